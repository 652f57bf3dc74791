//! The disk cache's settings, from environment variables.

use std::path::PathBuf;

use tilecache_protocol::environment::{DISK_VARIABLES, JobEnvironment};
use tilecache_protocol::size::{format_size, parse_size};
use tilecache_protocol::{Error, Result};

const MIN_SIZE: u64 = 1 << 20;

#[derive(Clone)]
pub struct DiskSettings {
    pub folder: PathBuf,
    pub size: Option<u64>,
    /// Mounted folders whose files are also cached.
    pub mounts: Vec<String>,
}

fn parse_budget(text: &str) -> Result<u64> {
    let size = parse_size(text)?;
    let too_small = || format!("{} is too small: the minimum is 1 MiB", format_size(size));
    if size < MIN_SIZE { Err(Error::invalid(too_small())) } else { Ok(size) }
}

impl DiskSettings {
    /// Takes each setting from the job, or else from the daemon. `None` if neither sets a folder.
    pub fn from_env(job: &JobEnvironment, daemon: &JobEnvironment) -> Result<Option<Self>> {
        let [folder, size, mounts] = DISK_VARIABLES.map(|name| job.get(name).or(daemon.get(name)));
        let size =
            size.map(parse_budget).transpose().map_err(|error| error.at(DISK_VARIABLES[1]))?;
        let mounts = mounts.unwrap_or_default().split(':').filter(|mount| !mount.is_empty());
        let mounts: Vec<String> = mounts.map(String::from).collect();
        if let Some(mount) = mounts.iter().find(|mount| !mount.starts_with('/')) {
            let advice = "list folders from the root, as in /mnt/slides:/lustre";
            let message = format!("{mount:?} is not an absolute path: {advice}");
            return Err(Error::invalid(message).at(DISK_VARIABLES[2]));
        }
        Ok(folder.map(|folder| Self { folder: folder.into(), size, mounts }))
    }
}
