//! Opens and lists, for one question of one job.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tilecache_protocol::environment::Environment;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::settings::timeout_from_env;
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, Location, Result, hash};

use crate::disk::Kept;
use crate::lock;
use crate::network::Network;
use crate::object::{Object, Version};
use crate::store::Store;

/// More than a DICOM series may have.
const REMEMBERED_OBJECTS: usize = 4096;
const OPENED_TOGETHER: usize = 64;

/// That of a process which reads for itself, with no daemon.
static OWN: PerProcess<OnceLock<Result<Arc<Network>>>> = PerProcess::new();

/// What is in a folder, by name: an object's [stamp](Object::stamp), or `None` for a folder.
pub type Listed = Arc<BTreeMap<String, Option<u64>>>;

#[derive(Default)]
struct Seen {
    objects: HashMap<PathBuf, Result<Arc<Object>>>,
    folders: HashMap<PathBuf, Listed>,
}

/// A job that asks. It remembers what servers have told it, so make one for each question. Names
/// that it gets have no query.
pub struct Caller {
    network: Arc<Network>,
    environment: Arc<Environment>,
    check: fn() -> Result<()>,
    seen: Mutex<Seen>,
}

impl Caller {
    /// One for a job with this environment.
    pub fn new(network: Arc<Network>, environment: Environment) -> Self {
        Self {
            network,
            environment: Arc::new(environment),
            check: || Ok(()),
            seen: Mutex::default(),
        }
    }

    /// This process itself, asking about a path or URL.
    pub fn own(place: &Location) -> Result<Self> {
        let network = OWN.get().get_or_init(|| Network::new(&Environment::default())).clone()?;
        Ok(Self::new(network, Environment::for_file(place, timeout_from_env()?)))
    }

    /// Has its waits call `check` every 50 ms, and end if that fails.
    pub fn with_check(self, check: fn() -> Result<()>) -> Self {
        Self { check, ..self }
    }

    /// The disk cache's place for one version of a local file, if it is in a folder that is cached.
    pub fn keep_file(
        &self,
        path: &Path,
        version: impl Serialize,
        size: u64,
    ) -> Result<Option<Kept>> {
        let disk = self.network.disks.for_file(path, &self.environment)?;
        Ok(disk.map(|disk| {
            Kept::new(disk, &(path.as_os_str().as_encoded_bytes(), version), &[], size)
        }))
    }

    /// Opens an object.
    pub fn open(&self, name: &Path) -> Result<Arc<Object>> {
        self.open_all(&[name.into()])?;
        lock(&self.seen).objects[name].clone()
    }

    /// Opens objects together, so that [`Self::open`] has them at once. Only that tells of their faults.
    pub fn open_all(&self, names: &[PathBuf]) -> Result<()> {
        let disk = self.network.disks.for_objects(&self.environment)?;
        let mut seen = lock(&self.seen);
        if seen.objects.len() > REMEMBERED_OBJECTS {
            seen.objects.clear();
        }
        let open = |name: &PathBuf| {
            let opening = Object::open(
                self.network.clone(),
                name.clone(),
                self.environment.clone(),
                disk.clone(),
            );
            let name = name.clone();
            opening.map(|opened| (name, opened))
        };
        let opening: Vec<_> =
            names.iter().filter(|name| !seen.objects.contains_key(*name)).map(open).collect();
        if opening.is_empty() {
            return Ok(());
        }
        let all = stream::iter(opening).buffer_unordered(OPENED_TOGETHER).collect::<Vec<_>>();
        for (name, first) in self.network.wait(all.map(Ok), self.check)? {
            let object = first.map(|piece| {
                piece.keep();
                piece.object().clone()
            });
            seen.objects.insert(name, object);
        }
        Ok(())
    }

    /// What is under a prefix, if that is known without a request.
    pub fn listing_of(&self, folder: &Path) -> Option<Listed> {
        lock(&self.seen).folders.get(folder).cloned()
    }

    /// What is under a prefix. One that nothing has is empty.
    pub fn list(&self, folder: &Path) -> Result<Listed> {
        self.list_to_depth(folder, false)
    }

    /// Lists a prefix to any depth, so that [`Self::list`] has all that are below it at once.
    pub fn list_below(&self, folder: &Path) -> Result<()> {
        let is_known = |listed: &Listed| {
            let mut below = listed.iter().filter(|(_, stamp)| stamp.is_none());
            below.all(|(name, _)| lock(&self.seen).folders.contains_key(&folder.join(name)))
        };
        if !self.listing_of(folder).as_ref().is_some_and(is_known) {
            lock(&self.seen).folders.remove(folder);
            self.list_to_depth(folder, true)?;
        }
        Ok(())
    }

    fn list_to_depth(&self, folder: &Path, at_any_depth: bool) -> Result<Listed> {
        if let Some(listed) = self.listing_of(folder) {
            return Ok(listed);
        }
        let url = Url::of(folder).ok_or_else(|| Error::invalid("it is no URL"))?;
        let network = self.network.clone();
        let environment = self.environment.clone();
        let name = folder.to_path_buf();
        let listing = async move {
            let url = Url::of(&name).expect("it was checked");
            let list = |store: Arc<Store>| async move { store.list(url, at_any_depth).await };
            Ok(network.stores.ask(url, &environment, list).await?)
        };
        let (objects, prefixes) = self.network.wait(listing, self.check)?;

        let objects = objects.iter().map(|found| (&found.location, Some(hash(Version::of(found)))));
        let mut folders =
            HashMap::<_, BTreeMap<_, _>>::from([(folder.to_path_buf(), BTreeMap::new())]);
        for (key, stamp) in objects.chain(prefixes.iter().map(|prefix| (prefix, None))) {
            let name = PathBuf::from(format!("{}/{key}", url.origin));
            let stamps = std::iter::once(stamp).chain(std::iter::repeat(None));
            let inside =
                name.ancestors().take_while(|name| *name != folder && name.starts_with(folder));
            for (name, stamp) in inside.zip(stamps) {
                let Some((parent, own)) = name.parent().zip(name.file_name()) else { break };
                let entry =
                    folders.entry(parent.into()).or_default().entry(own.to_string_lossy().into());
                // Consoles mark a folder with an empty object of its name.
                let entry = entry.or_insert(stamp);
                *entry = entry.and(stamp);
            }
        }
        let mut seen = lock(&self.seen);
        seen.folders.extend(folders.into_iter().map(|(name, listed)| (name, Arc::new(listed))));
        Ok(seen.folders[folder].clone())
    }
}
