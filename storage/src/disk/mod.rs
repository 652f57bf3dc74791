//! The disk cache. `docs/remote.md` describes its layout.
//!
//! The cache has no index and no journal. A file's name determines its contents, and each block is
//! verified when it is read, so damage from a crash or another daemon causes at worst a miss.

mod budget;
mod cached_object;
mod folder;
mod segment;
mod settings;
mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::{Result, Stats};

use self::folder::DiskCache;
use self::settings::DiskSettings;
use self::store::{CachedStore, FindDisk};
use crate::counters::Counters;
use crate::lock;
use crate::store::Store;

type FolderAndSize = (PathBuf, Option<u64>);

/// The disk caches that jobs have configured. Usually there is only one.
pub struct DiskCaches {
    defaults: JobEnvironment,
    disks: Mutex<HashMap<FolderAndSize, Arc<DiskCache>>>,
    last_used: Mutex<Option<(DiskSettings, Arc<DiskCache>)>>,
    counters: Arc<Counters>,
}

/// The resolved path counts too, because a cohort is often a folder of symbolic links.
fn is_mounted(path: &Path, mounts: &[String]) -> bool {
    let paths = [std::path::absolute(path), path.canonicalize()];
    paths.iter().flatten().any(|path| mounts.iter().any(|mount| path.starts_with(mount)))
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

    /// Puts `store` behind the disk cache, if the job or the daemon configures one. Of a file
    /// system, only the files under the configured mounts are cached.
    pub fn wrap(
        self: &Arc<Self>,
        store: Arc<dyn Store>,
        env: &JobEnvironment,
    ) -> Result<Arc<dyn Store>> {
        let needs_mount = store.profile().is_file_system;
        let has_mounts = |env: &JobEnvironment| env.get("TILECACHE_DISK_MOUNTS").is_some();
        if needs_mount && !has_mounts(env) && !has_mounts(&self.defaults) {
            return Ok(store);
        }
        let Some(settings) = DiskSettings::from_env(env, &self.defaults)? else { return Ok(store) };
        let (disks, disk) = (self.clone(), OnceLock::new());
        let find_disk: FindDisk = Box::new(move |path| {
            let is_cached = !needs_mount || is_mounted(path, &settings.mounts);
            is_cached.then(|| disk.get_or_init(|| disks.open(settings.clone())).clone())
        });
        Ok(Arc::new(CachedStore { inner: store, find_disk }))
    }

    pub fn fill_stats(&self, stats: &mut Stats) {
        if let Some((settings, disk)) = &*lock(&self.last_used) {
            stats.disk = Some(settings.folder.display().to_string());
            stats.disk_mounts.clone_from(&settings.mounts);
            disk.fill_stats(stats);
        }
    }
}
