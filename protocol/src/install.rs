//! Finds files that were installed beside tilecache, whatever `PATH` says.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// From `PREFIX/lib/python3/site-packages/tilecache` up to `PREFIX`.
const DEPTH: usize = 5;

/// The folder of the program or library that holds this code, then those above it. The list ends
/// at a folder where strangers could have put a file.
pub fn folders() -> Vec<PathBuf> {
    let Some(code) = own_file() else { return Vec::new() };
    let private =
        |folder: &&std::path::Path| folder.metadata().is_ok_and(|m| m.mode() & 0o002 == 0);
    code.ancestors().skip(1).take(DEPTH).take_while(private).map(PathBuf::from).collect()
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
