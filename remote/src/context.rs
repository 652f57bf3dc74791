//! The request context: opens and lists objects with one job's credentials.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::settings::timeout_from_env;
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, Location, Result, hash};

use crate::disk::CachedObject;
use crate::lock;
use crate::network::Network;
use crate::object::{Object, Version};
use crate::store::Store;

/// The maximum number of open objects that a context caches: more than a DICOM series may have.
const MAX_CACHED_OBJECTS: usize = 4096;
const MAX_CONCURRENT_OPENS: usize = 64;

/// The network of a process that opens or lists objects itself, rather than through a daemon.
static PROCESS_NETWORK: PerProcess<OnceLock<Result<Arc<Network>>>> = PerProcess::new();

/// A folder's entries by name: an [`Object::version_hash`], or `None` for a subfolder.
pub type Listing = Arc<BTreeMap<String, Option<u64>>>;

#[derive(Default)]
struct LookupCache {
    objects: HashMap<PathBuf, Result<Arc<Object>>>,
    folders: HashMap<PathBuf, Listing>,
}

/// Opens and lists objects with one job's environment, which also supplies the URLs' query string.
/// A context caches its results and never revalidates them, so create one for each query.
pub struct RequestContext {
    network: Arc<Network>,
    env: Arc<JobEnvironment>,
    check: fn() -> Result<()>,
    lookups: Mutex<LookupCache>,
}

impl RequestContext {
    /// Creates a context for a job with this environment.
    pub fn new(network: Arc<Network>, env: JobEnvironment) -> Self {
        Self { network, env: Arc::new(env), check: || Ok(()), lookups: Mutex::default() }
    }

    /// Creates a context for `location` from the calling process's own environment, with no daemon.
    pub fn for_this_process(location: &Location) -> Result<Self> {
        let create = || Network::new(&JobEnvironment::default());
        let network = PROCESS_NETWORK.get().get_or_init(create).clone()?;
        Ok(Self::new(network, JobEnvironment::for_file(location, timeout_from_env()?)))
    }

    /// Makes blocking calls run `check` every 50 ms, and return its error if it fails.
    pub fn with_interrupt_check(self, check: fn() -> Result<()>) -> Self {
        Self { check, ..self }
    }

    /// The disk cache's entry for a version of a local file, if the file is under a cached mount.
    pub fn cached_file(
        &self,
        path: &Path,
        version: impl Serialize,
        size: u64,
    ) -> Result<Option<CachedObject>> {
        let disk = self.network.disks.for_file(path, &self.env)?;
        let identity = (path.as_os_str().as_encoded_bytes(), version);
        Ok(disk.map(|disk| CachedObject::new(disk, &identity, &[], size)))
    }

    /// Opens an object.
    pub fn open(&self, name: &Path) -> Result<Arc<Object>> {
        self.open_all(&[name.into()])?;
        lock(&self.lookups).objects[name].clone()
    }

    /// Opens objects concurrently, and caches each result, even an error, for [`Self::open`].
    pub fn open_all(&self, names: &[PathBuf]) -> Result<()> {
        let disk = self.network.disks.for_objects(&self.env)?;
        let mut lookups = lock(&self.lookups);
        if lookups.objects.len() > MAX_CACHED_OBJECTS {
            lookups.objects.clear();
        }
        let open = |name: &PathBuf| {
            let (network, name) = (self.network.clone(), name.clone());
            let opening = Object::open(network, name.clone(), self.env.clone(), disk.clone());
            opening.map(|opened| (name, opened))
        };
        let opening: Vec<_> =
            names.iter().filter(|name| !lookups.objects.contains_key(*name)).map(open).collect();
        if opening.is_empty() {
            return Ok(());
        }
        let all = stream::iter(opening).buffer_unordered(MAX_CONCURRENT_OPENS).collect::<Vec<_>>();
        for (name, first) in self.network.wait(all.map(Ok), self.check)? {
            let object = first.map(|piece| {
                piece.add_to_caches();
                piece.object().clone()
            });
            lookups.objects.insert(name, object);
        }
        Ok(())
    }

    /// The listing of a prefix, if this context has already fetched it.
    pub fn cached_listing(&self, folder: &Path) -> Option<Listing> {
        lock(&self.lookups).folders.get(folder).cloned()
    }

    /// Lists one level of a prefix. A prefix that no object has gives an empty listing.
    pub fn list(&self, folder: &Path) -> Result<Listing> {
        self.fetch_listing(folder, false)
    }

    /// Lists a prefix recursively, so that [`Self::list`] needs no request for any prefix below it.
    pub fn list_recursively(&self, folder: &Path) -> Result<()> {
        let is_fully_cached = |listing: &Listing| {
            let mut subfolders = listing.iter().filter(|(_, version)| version.is_none());
            subfolders.all(|(name, _)| lock(&self.lookups).folders.contains_key(&folder.join(name)))
        };
        if !self.cached_listing(folder).as_ref().is_some_and(is_fully_cached) {
            lock(&self.lookups).folders.remove(folder);
            self.fetch_listing(folder, true)?;
        }
        Ok(())
    }

    fn fetch_listing(&self, folder: &Path, is_recursive: bool) -> Result<Listing> {
        if let Some(listing) = self.cached_listing(folder) {
            return Ok(listing);
        }
        let url = Url::from_path(folder).ok_or_else(|| Error::invalid("it is not a URL"))?;
        let network = self.network.clone();
        let env = self.env.clone();
        let name = folder.to_path_buf();
        let listing = async move {
            let url = Url::from_path(&name).expect("the URL was parsed above");
            let list = |store: Arc<Store>| async move { store.list(url, is_recursive).await };
            Ok(network.stores.with_store(url, &env, list).await?)
        };
        let (objects, prefixes) = self.network.wait(listing, self.check)?;

        let objects =
            objects.iter().map(|meta| (&meta.location, Some(hash(Version::from_meta(meta)))));
        let mut folders =
            HashMap::<_, BTreeMap<_, _>>::from([(folder.to_path_buf(), BTreeMap::new())]);
        for (key, version) in objects.chain(prefixes.iter().map(|prefix| (prefix, None))) {
            let name = PathBuf::from(format!("{}/{key}", url.origin));
            let versions = std::iter::once(version).chain(std::iter::repeat(None));
            let ancestors =
                name.ancestors().take_while(|name| *name != folder && name.starts_with(folder));
            for (name, version) in ancestors.zip(versions) {
                let Some((parent, file_name)) = name.parent().zip(name.file_name()) else { break };
                let listing = folders.entry(parent.into()).or_default();
                // A name that is both an object and a prefix counts as a folder, because cloud
                // consoles mark a folder with an empty object of the same name.
                let entry = listing.entry(file_name.to_string_lossy().into()).or_insert(version);
                *entry = entry.and(version);
            }
        }
        let mut lookups = lock(&self.lookups);
        lookups.folders.extend(folders.into_iter().map(|(name, map)| (name, Arc::new(map))));
        Ok(lookups.folders[folder].clone())
    }
}
