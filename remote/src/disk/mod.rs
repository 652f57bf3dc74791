//! The disk cache. `docs/remote.md` has its layout.
//!
//! It has no index and no journal. What a name holds never changes, and each block is checked when
//! it is read, so whatever a crash or another daemon has done to a file is at worst a miss.

mod budget;
mod folder;
mod kept;
mod segment;
mod settings;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tilecache_protocol::environment::Environment;
use tilecache_protocol::{Result, Stats};

pub use self::folder::Disk;
pub use self::kept::Kept;
use self::settings::Settings;
use crate::counters::Counters;
use crate::lock;

type FolderAndSize = (PathBuf, Option<u64>);

/// The disk caches that jobs have named. As a rule that is one.
pub struct Disks {
    defaults: Environment,
    has_default_mounts: bool,
    disks: Mutex<HashMap<FolderAndSize, Arc<Disk>>>,
    last: Mutex<Option<(Settings, Arc<Disk>)>>,
    counters: Arc<Counters>,
}

impl Disks {
    pub fn new(defaults: &Environment, counters: Arc<Counters>) -> Result<Self> {
        let settings = Settings::of(defaults, defaults)?;
        let disks = Self {
            defaults: defaults.clone(),
            has_default_mounts: defaults.get("TILECACHE_DISK_MOUNTS").is_some(),
            disks: Mutex::default(),
            last: Mutex::default(),
            counters,
        };
        // A daemon that was given a folder says at once if that is of no use.
        settings.map(|settings| disks.open(settings));
        Ok(disks)
    }

    fn open(&self, settings: Settings) -> Arc<Disk> {
        let key = (settings.folder.clone(), settings.size);
        let known = lock(&self.disks).get(&key).cloned();
        // Not under the lock, which the server's thread must always get at once.
        let disk = known.unwrap_or_else(|| {
            let new = Disk::open(&settings, self.counters.clone());
            lock(&self.disks).entry(key).or_insert(Arc::new(new)).clone()
        });
        *lock(&self.last) = Some((settings, disk.clone()));
        disk
    }

    pub fn for_objects(&self, environment: &Environment) -> Result<Option<Arc<Disk>>> {
        Ok(Settings::of(environment, &self.defaults)?.map(|settings| self.open(settings)))
    }

    pub fn for_file(&self, path: &Path, environment: &Environment) -> Result<Option<Arc<Disk>>> {
        if environment.variables.is_empty() && !self.has_default_mounts {
            return Ok(None);
        }
        let Some(settings) = Settings::of(environment, &self.defaults)? else { return Ok(None) };
        // Cohorts are often folders of links.
        let paths = [std::path::absolute(path), path.canonicalize()];
        let is_inside =
            |path: &PathBuf| settings.mounts.iter().any(|mount| path.starts_with(mount));
        Ok(paths.iter().flatten().any(is_inside).then(|| self.open(settings)))
    }

    pub fn describe(&self, stats: &mut Stats) {
        if let Some((settings, disk)) = &*lock(&self.last) {
            stats.disk = Some(settings.folder.display().to_string());
            stats.disk_mounts.clone_from(&settings.mounts);
            disk.describe(stats);
        }
    }
}
