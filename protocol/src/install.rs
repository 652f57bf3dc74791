//! Finds files that were installed beside tilecache, whatever `PATH` says.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// From `PREFIX/lib/python3/site-packages/tilecache` up to `PREFIX`.
const DEPTH: usize = 5;
/// What a search may take of a message.
const SEARCH_BYTES: usize = 8192;

/// The folder of the program or library that holds this code, then those above it. The list ends
/// at a folder where strangers could have put a file.
pub fn folders() -> Vec<PathBuf> {
    let Some(code) = own_file() else { return Vec::new() };
    let above = code.ancestors().skip(1).take(DEPTH);
    above.take_while(|folder| is_private(folder)).map(PathBuf::from).collect()
}

fn is_private(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| found.mode() & 0o002 == 0)
}

/// Where a process would find libopenslide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenSlideSearch {
    /// Its `TILECACHE_OPENSLIDE`.
    pub named: Option<OsString>,
    /// Its own folders, and those of its Python or conda environment.
    pub folders: Vec<OsString>,
}

impl OpenSlideSearch {
    /// The search of this process.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let mut candidates = folders();
        // The interpreter is PREFIX/bin/python.
        let program = std::env::current_exe().unwrap_or_default();
        candidates.extend(program.ancestors().nth(2).map(PathBuf::from));
        for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"] {
            candidates.extend(variable(name).iter().flat_map(std::env::split_paths));
        }
        candidates.extend(variable("HOME").map(|home| Path::new(&home).join(".local")));

        let named = variable("TILECACHE_OPENSLIDE").map(for_another_process);
        let named = named.filter(|named| named.len() <= SEARCH_BYTES / 2);
        let mut bytes = named.as_ref().map_or(0, |named| named.len());
        let mut folders = Vec::new();
        for folder in candidates.iter().filter_map(|folder| std::path::absolute(folder).ok()) {
            let needed = bytes + folder.as_os_str().len() + 4;
            if needed <= SEARCH_BYTES && is_private(&folder) && !folders.contains(&folder) {
                bytes = needed;
                folders.push(folder);
            }
        }
        Self { named, folders: folders.into_iter().map(OsString::from).collect() }
    }
}

/// A bare name is left for the system's search.
fn for_another_process(library: OsString) -> OsString {
    if !library.as_bytes().contains(&b'/') {
        return library;
    }
    std::path::absolute(&library).map_or(library, OsString::from)
}

fn own_file() -> Option<PathBuf> {
    let here = own_file as fn() -> _ as usize;
    std::fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&here).then(|| OsStr::from_bytes(path).into())
    })
}
