//! The caches on disk, and their sizes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use tilecache_protocol::environment::DISK_VARIABLES;
use tilecache_protocol::settings::{cache_folder, size_from_env};
use tilecache_protocol::size::format_size;

use super::finding::Finding;

/// On a network mount, adding up millions of files would take far longer than this.
const MAX_SCAN_TIME: Duration = Duration::from_secs(5);
const MIN_FREE_BYTES: u64 = 1 << 30;

/// The disk space of the subfolders of `folder` that start with `prefix`: one for each layout.
fn size_of(folder: &Path, prefix: &str) -> String {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let is_ours = |name: &[u8]| name.starts_with(prefix.as_bytes());
    let mut unseen =
        Vec::from_iter(entries(folder).filter(|it| is_ours(it.file_name().as_encoded_bytes())));
    let (mut bytes, began) = (0, Instant::now());
    while let Some(entry) = unseen.pop() {
        if began.elapsed() > MAX_SCAN_TIME {
            return format!("more than {}", format_size(bytes));
        }
        match entry.metadata() {
            Ok(info) if info.is_dir() => unseen.extend(entries(&entry.path())),
            Ok(info) => bytes += 512 * info.blocks(),
            Err(_) => {}
        }
    }
    format_size(bytes)
}

/// `variable` sets the cache's `folder`, and the same name with `_SIZE` its limit.
fn check_cache(
    name: &'static str,
    variable: &str,
    prefix: &str,
    folder: Option<PathBuf>,
) -> Finding {
    let limit = match size_from_env(&format!("{variable}_SIZE")) {
        Ok(limit) => limit,
        Err(error) => return Finding::new(name, "invalid").fail(error),
    };
    let Some(folder) = folder.and_then(|folder| std::path::absolute(folder).ok()) else {
        return Finding::new(name, format!("off; {variable} turns it on"));
    };
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(&folder);
    let is_writable = existing.is_dir() && access(existing, AccessFlags::W_OK).is_ok();
    // Some FUSE mounts report a size of 0.
    let disk = statvfs(existing).ok().filter(|disk| disk.blocks() > 0);
    let free = disk.map(|disk| disk.blocks_available() * disk.fragment_size());
    let mut value = format!("{} in {}", size_of(&folder, prefix), folder.display());
    value.extend(limit.map(|limit| format!(", limit {}", format_size(limit))));
    value.extend(free.map(|free| format!(", {} free", format_size(free))));
    Finding::new(name, value)
        .warn_if(!is_writable, format!("it cannot be written: set {variable} to another folder"))
        .warn_if(
            free.is_some_and(|free| free < MIN_FREE_BYTES),
            format!("its disk is nearly full: set {variable} to another folder"),
        )
}

pub fn check() -> Vec<Finding> {
    let in_home =
        |name, variable, prefix| check_cache(name, variable, prefix, cache_folder(variable));
    let disk = std::env::var_os(DISK_VARIABLES[0]).filter(|it| !it.is_empty()).map(PathBuf::from);
    vec![
        check_cache("disk cache", DISK_VARIABLES[0], "tilecache-", disk),
        in_home("tissue cache", "TILECACHE_TISSUE", "tissue-"),
        in_home("prepared volumes", "TILECACHE_PREPARED", "prepared-"),
    ]
}
