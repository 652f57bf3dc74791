//! The disk cache. `docs/remote.md` describes its layout.
//!
//! The cache has no index and no journal. A file's name determines its contents, and each block is
//! verified when it is read, so damage from a crash or another daemon causes at worst a miss.

mod budget;
mod cached_object;
mod folder;
mod segment;
mod settings;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::{Result, Stats};

pub use self::cached_object::CachedObject;
pub use self::folder::DiskCache;
use self::settings::DiskSettings;
use crate::counters::Counters;
use crate::lock;

type FolderAndSize = (PathBuf, Option<u64>);

/// The disk caches that jobs have configured. Usually there is only one.
pub struct DiskCaches {
    defaults: JobEnvironment,
    disks: Mutex<HashMap<FolderAndSize, Arc<DiskCache>>>,
    last_used: Mutex<Option<(DiskSettings, Arc<DiskCache>)>>,
    counters: Arc<Counters>,
}

impl DiskCaches {
    pub fn new(defaults: &JobEnvironment, counters: Arc<Counters>) -> Result<Self> {
        let settings = DiskSettings::from_env(defaults, defaults)?;
        let disks = Self {
            defaults: defaults.clone(),
            disks: Mutex::default(),
            last_used: Mutex::default(),
            counters,
        };
        // Open the default cache now, so that an unusable folder is reported at start-up.
        settings.map(|settings| disks.open(settings));
        Ok(disks)
    }

    fn open(&self, settings: DiskSettings) -> Arc<DiskCache> {
        let key = (settings.folder.clone(), settings.size);
        let existing = lock(&self.disks).get(&key).cloned();
        // Open with no lock held: the disk may block, and the session loop must not wait for it.
        let disk = existing.unwrap_or_else(|| {
            let new = DiskCache::open(&settings, self.counters.clone());
            lock(&self.disks).entry(key).or_insert(Arc::new(new)).clone()
        });
        *lock(&self.last_used) = Some((settings, disk.clone()));
        disk
    }

    /// The cache for a job's remote objects, if the job or the daemon configures one.
    pub fn for_objects(&self, env: &JobEnvironment) -> Result<Option<Arc<DiskCache>>> {
        Ok(DiskSettings::from_env(env, &self.defaults)?.map(|settings| self.open(settings)))
    }

    /// The cache for a local file, if the file is under one of the configured mounts.
    pub fn for_file(&self, path: &Path, env: &JobEnvironment) -> Result<Option<Arc<DiskCache>>> {
        if env.variables.is_empty() && self.defaults.get("TILECACHE_DISK_MOUNTS").is_none() {
            return Ok(None);
        }
        let Some(settings) = DiskSettings::from_env(env, &self.defaults)? else {
            return Ok(None);
        };
        // Check the resolved path too, because a cohort is often a folder of symbolic links.
        let paths = [std::path::absolute(path), path.canonicalize()];
        let is_inside =
            |path: &PathBuf| settings.mounts.iter().any(|mount| path.starts_with(mount));
        Ok(paths.iter().flatten().any(is_inside).then(|| self.open(settings)))
    }

    pub fn fill_stats(&self, stats: &mut Stats) {
        if let Some((settings, disk)) = &*lock(&self.last_used) {
            stats.disk = Some(settings.folder.display().to_string());
            stats.disk_mounts.clone_from(&settings.mounts);
            disk.fill_stats(stats);
        }
    }
}
