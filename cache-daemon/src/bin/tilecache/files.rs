//! Folders and globs among a command's files.

use std::path::PathBuf;

use tilecache_client::{Error, ErrorKind};
use tilecache_formats::{find_slides, is_listing};

pub struct Files {
    pub paths: Vec<PathBuf>,
    /// Whether a folder or a glob gave nothing, which was reported.
    pub has_failed: bool,
}

pub fn expand(places: &[PathBuf]) -> Files {
    let mut files = Files { paths: Vec::new(), has_failed: false };
    for place in places {
        if !is_listing(place) {
            files.paths.push(place.clone());
            continue;
        }
        let error = match find_slides(place) {
            Ok(found) if found.is_empty() => {
                let advice = "no slide is there: name files, or a glob such as '*.nii.gz'";
                Error::new(ErrorKind::NotFound, advice).at(place.display())
            }
            Ok(found) => {
                files.paths.extend(found);
                continue;
            }
            Err(error) => error,
        };
        eprintln!("error: {error}");
        files.has_failed = true;
    }
    files
}
