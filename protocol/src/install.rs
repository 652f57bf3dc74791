//! Finds files that were installed alongside tilecache, regardless of `PATH`.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The search depth: from `PREFIX/lib/python3/site-packages/tilecache` up to `PREFIX`.
const MAX_ANCESTORS: usize = 5;
/// The maximum size of the paths in an [`OpenSlideSearch`], which is sent with every query.
const MAX_SEARCH_BYTES: usize = 8192;

/// The folder of the program or library that contains this code, followed by its ancestors. The
/// list stops before the first folder in which another user could have planted a file.
pub fn folders() -> Vec<PathBuf> {
    let Some(binary) = own_binary() else { return Vec::new() };
    let (ancestors, is_trusted) = (binary.ancestors().skip(1).take(MAX_ANCESTORS), trust());
    ancestors.take_while(|folder| is_trusted(folder)).map(PathBuf::from).collect()
}

/// Tells whether a folder exists, and is as safe to run code from as tilecache's own.
///
/// Where every folder is world-writable, as on a Windows drive, anyone could replace tilecache
/// itself, so the mode says nothing. A sticky folder such as `/tmp` is meant for all users' files.
fn trust() -> impl Fn(&Path) -> bool {
    const WORLD_WRITABLE: u32 = 0o002;
    const STICKY: u32 = 0o1000;
    let mode = |folder: &Path| Some(folder.metadata().ok()?.mode() & (WORLD_WRITABLE | STICKY));
    let is_open = own_binary().and_then(|binary| mode(binary.parent()?)) == Some(WORLD_WRITABLE);
    move |folder| {
        mode(folder).is_some_and(|it| it & WORLD_WRITABLE == 0 || (is_open && it & STICKY == 0))
    }
}

/// The places where a process would look for libopenslide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenSlideSearch {
    /// The library that `TILECACHE_OPENSLIDE` names, if set.
    pub explicit_library: Option<OsString>,
    /// The folders to search: tilecache's own, and those of the Python or conda environment.
    pub folders: Vec<OsString>,
}

impl OpenSlideSearch {
    /// The search locations of the calling process.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let mut candidates = folders();
        // A Python interpreter is at `PREFIX/bin/python`, so this adds `PREFIX`.
        let program = std::env::current_exe().unwrap_or_default();
        candidates.extend(program.ancestors().nth(2).map(PathBuf::from));
        for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"] {
            candidates.extend(variable(name).iter().flat_map(std::env::split_paths));
        }
        candidates.extend(variable("HOME").map(|home| Path::new(&home).join(".local")));

        let named = variable("TILECACHE_OPENSLIDE").map(absolute_unless_bare);
        let named = named.filter(|named| named.len() <= MAX_SEARCH_BYTES / 2);
        let mut bytes = named.as_ref().map_or(0, |named| named.len());
        let (mut folders, is_trusted) = (Vec::new(), trust());
        for folder in candidates.iter().filter_map(|folder| std::path::absolute(folder).ok()) {
            let needed = bytes + folder.as_os_str().len() + 4;
            if needed <= MAX_SEARCH_BYTES && is_trusted(&folder) && !folders.contains(&folder) {
                bytes = needed;
                folders.push(folder);
            }
        }
        Self { explicit_library: named, folders: folders.into_iter().map(OsString::from).collect() }
    }
}

/// Makes a library's path absolute for another process. A bare name is left to the dynamic loader.
fn absolute_unless_bare(library: OsString) -> OsString {
    if !library.as_bytes().contains(&b'/') {
        return library;
    }
    std::path::absolute(&library).map_or(library, OsString::from)
}

/// The path of the program or shared library that contains this function.
fn own_binary() -> Option<PathBuf> {
    let code_address = own_binary as fn() -> _ as usize;
    mapped_files()
        .into_iter()
        .find_map(|(range, path)| range.contains(&code_address).then_some(path))
}

/// The address range and the path of each of this process's mappings of a file.
pub fn mapped_files() -> Vec<(Range<usize>, PathBuf)> {
    let parse = |line: &[u8]| {
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some((range, OsStr::from_bytes(path).into()))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
}
