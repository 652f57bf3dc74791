//! Expands the folders and globs in a command's file arguments.

use std::path::{Path, PathBuf};

use tilecache_client::{Error, ErrorKind, Location, Result};
use tilecache_formats::{Storage, find_slides, is_listing};

use crate::threads::map_concurrently;

pub struct Files {
    pub paths: Vec<Location>,
    /// Whether any argument was invalid or matched no slide. Its error has been printed.
    pub has_failed: bool,
}

pub fn expand(arguments: &[PathBuf]) -> Files {
    let mut files = Files { paths: Vec::new(), has_failed: false };
    for argument in arguments {
        match slides_in(argument) {
            Ok(found) => files.paths.extend(found),
            Err(error) => {
                eprintln!("error: {error}");
                files.has_failed = true;
            }
        }
    }
    files
}

fn slides_in(argument: &Path) -> Result<Vec<Location>> {
    let location = Location::parse(argument)?;
    let storage = Storage::for_this_process(&location)?;
    if !is_listing(&storage, &location)? {
        return Ok(vec![location]);
    }
    let found = find_slides(&storage, &location)?;
    if found.is_empty() {
        let advice = "no slide is there: name files, or a glob such as '*.nii.gz'";
        return Err(Error::new(ErrorKind::NotFound, advice).at(location));
    }
    Ok(found)
}

/// Yields each path with its result, in order. If any is a URL, many run at once to hide latency.
pub fn map_in_order<'a, T: Send>(
    paths: &'a [Location],
    work: &'a (impl Fn(&Location) -> T + Sync),
) -> impl Iterator<Item = (&'a Location, T)> {
    const MAX_CONCURRENT_URLS: usize = 64;
    let count = if paths.iter().any(Location::is_url) { MAX_CONCURRENT_URLS } else { 1 };
    let run = move |paths: &'a [Location]| paths.iter().zip(map_concurrently(paths, work));
    paths.chunks(count).flat_map(run)
}
