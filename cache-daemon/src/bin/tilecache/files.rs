//! Folders and globs among a command's files.

use std::path::{Path, PathBuf};

use tilecache_client::{Error, ErrorKind, Location, Result};
use tilecache_formats::{Caller, find_slides, is_listing};

use crate::threads::together;

pub struct Files {
    pub paths: Vec<Location>,
    /// Whether a folder or a glob gave nothing, which was reported.
    pub has_failed: bool,
}

pub fn expand(places: &[PathBuf]) -> Files {
    let mut files = Files { paths: Vec::new(), has_failed: false };
    for place in places {
        match slides_in(place) {
            Ok(found) => files.paths.extend(found),
            Err(error) => {
                eprintln!("error: {error}");
                files.has_failed = true;
            }
        }
    }
    files
}

fn slides_in(place: &Path) -> Result<Vec<Location>> {
    let place = Location::parse(place)?;
    let caller = Caller::own(&place)?;
    if !is_listing(&caller, &place)? {
        return Ok(vec![place]);
    }
    let found = find_slides(&caller, &place)?;
    if found.is_empty() {
        let advice = "no slide is there: name files, or a glob such as '*.nii.gz'";
        return Err(Error::new(ErrorKind::NotFound, advice).at(place));
    }
    Ok(found)
}

/// Does `work` for each path, in order. That for URLs waits for servers, so many are at it together.
pub fn each<'a, T: Send>(
    paths: &'a [Location],
    work: &'a (impl Fn(&Location) -> T + Sync),
) -> impl Iterator<Item = (&'a Location, T)> {
    const TOGETHER: usize = 64;
    let count = if paths.iter().any(Location::is_url) { TOGETHER } else { 1 };
    paths.chunks(count).flat_map(move |paths| paths.iter().zip(together(paths, |path| work(path))))
}
