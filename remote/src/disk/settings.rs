//! What the environment says of the disk cache.

use std::path::PathBuf;

use tilecache_protocol::environment::{DISK, Environment};
use tilecache_protocol::size::{format_size, parse_size};
use tilecache_protocol::{Error, Result};

const LEAST_SIZE: u64 = 1 << 20;

pub struct Settings {
    pub folder: PathBuf,
    pub size: Option<u64>,
    /// The folders whose local files are kept too.
    pub mounts: Vec<String>,
}

fn size_of(text: &str) -> Result<u64> {
    match parse_size(text)? {
        size @ LEAST_SIZE.. => Ok(size),
        size => {
            Err(Error::invalid(format!("{} is too small: the least is 1 MiB", format_size(size))))
        }
    }
}

impl Settings {
    /// Each is the job's, or else the daemon's. `None` if neither names a folder.
    pub fn of(job: &Environment, daemon: &Environment) -> Result<Option<Self>> {
        let [folder, size, mounts] = DISK.map(|name| job.get(name).or(daemon.get(name)));
        let size = size.map(size_of).transpose().map_err(|error| error.at(DISK[1]))?;
        let mounts = mounts.unwrap_or_default().split(':').filter(|mount| !mount.is_empty());
        let mounts: Vec<String> = mounts.map(String::from).collect();
        if let Some(mount) = mounts.iter().find(|mount| !mount.starts_with('/')) {
            let advice = "list folders from the root, as in /mnt/slides:/lustre";
            return Err(Error::invalid(format!(
                "{}: {mount:?} is no absolute path: {advice}",
                DISK[2]
            )));
        }
        Ok(folder.map(|folder| Self { folder: folder.into(), size, mounts }))
    }
}
