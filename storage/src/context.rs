//! [`Storage`], which finds, lists and opens files for one query, and the [`Backends`] behind it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::settings::timeout_from_env;
use tilecache_protocol::url::Url;
use tilecache_protocol::{ErrorKind, Location, Result, Stats, hash};

use crate::blob::Blob;
use crate::counters::Counters;
use crate::disk::DiskCaches;
use crate::fetch::Fetch;
use crate::folder::Folder;
use crate::local::LocalStore;
use crate::remote::{Network, RemoteStore};
use crate::store::{Entry, Profile, Stamp, Stat, Store, TreeLimit, not_found};
use crate::{lock, monitor, remote};

/// The most open files that a query keeps: more than a DICOM series may have.
const MAX_KEPT_FILES: usize = 4096;
/// The most paths that a query remembers having visited. Any more are siblings in a listed folder.
const MAX_VISITED: usize = 32;

/// The backends of a process that opens or lists files itself, rather than through a daemon.
static PROCESS_BACKENDS: PerProcess<OnceLock<Result<Backends>>> = PerProcess::new();

/// The profile of the store that holds `path`, and a stand-in for its device. Does no I/O, so for a
/// local path the first components stand in for the mount.
pub fn locate(path: &Path) -> (&'static Profile, u64) {
    match Url::from_path(path) {
        Some(url) => (&Profile::OBJECT_STORE, remote::device_of(url)),
        None => (&Profile::FILE_SYSTEM, hash(path.components().take(3).collect::<PathBuf>())),
    }
}

/// The connections and disk caches that all of a daemon's jobs share.
pub struct Backends {
    network: Arc<Network>,
    disks: Arc<DiskCaches>,
    counters: Arc<Counters>,
}

impl Backends {
    /// `defaults` has the disk cache settings for jobs that set none themselves.
    pub fn new(defaults: &JobEnvironment) -> Result<Self> {
        let counters = Arc::<Counters>::default();
        let disks = Arc::new(DiskCaches::new(defaults, counters.clone())?);
        Ok(Self { network: Arc::new(Network::new(counters.clone())), disks, counters })
    }

    /// The storage that holds `path`, as a job with the environment `env` may access it.
    pub fn storage(&self, path: &Path, env: &JobEnvironment) -> Result<Storage> {
        let store: Arc<dyn Store> = match Url::from_path(path) {
            Some(_) => Arc::new(RemoteStore::new(self.network.clone(), env.clone())),
            None => Arc::new(LocalStore),
        };
        Ok(Storage::new(self.disks.wrap(store, env)?))
    }

    /// Cancels all requests, and stops the runtime's threads without waiting for them.
    pub fn shut_down(&self) {
        self.network.runtime.shut_down();
    }

    /// Fills in the remote and disk cache fields of `stats`.
    pub fn fill_stats(&self, stats: &mut Stats) {
        self.counters.fill_stats(stats);
        self.disks.fill_stats(stats);
    }

    /// Whether any request is being retried, or is waiting out a pause that its server requested.
    pub fn is_retrying(&self) -> bool {
        self.network.is_retrying()
    }
}

/// A folder's entries by name: a file's stamp, or `None` for a subfolder.
type Listing = Arc<BTreeMap<OsString, Option<Stamp>>>;

/// The results that a query keeps, if its store is slow to open.
#[derive(Default)]
struct Lookups {
    files: HashMap<PathBuf, Result<Blob>>,
    folders: HashMap<PathBuf, Listing>,
}

/// Finds, lists and opens the files of one store. It may keep its results without revalidating
/// them, so create one for each query.
pub struct Storage {
    store: Arc<dyn Store>,
    check: fn() -> Result<()>,
    lookups: Mutex<Lookups>,
    visited: Mutex<BTreeSet<PathBuf>>,
}

impl Storage {
    /// Creates the storage for any store.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, check: || Ok(()), lookups: Mutex::default(), visited: Mutex::default() }
    }

    /// The storage that holds `location`, with the calling process's own environment and no daemon.
    pub fn for_this_process(location: &Location) -> Result<Self> {
        let create = || Backends::new(&JobEnvironment::default());
        let backends = PROCESS_BACKENDS.get().get_or_init(create).as_ref().map_err(Clone::clone)?;
        backends.storage(location.name(), &JobEnvironment::for_file(location, timeout_from_env()?))
    }

    /// Makes blocking calls run `check` every 50 ms, and return its error if it fails.
    pub fn with_interrupt_check(self, check: fn() -> Result<()>) -> Self {
        Self { check, ..self }
    }

    /// What the store's operations cost.
    pub fn profile(&self) -> &'static Profile {
        self.store.profile()
    }

    /// The local paths that have been opened, listed or looked up, whether or not they exist.
    pub fn take_visited(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut lock(&self.visited))
    }

    fn visit(&self, path: &Path) {
        let mut visited = lock(&self.visited);
        if self.profile().is_file_system && visited.len() < MAX_VISITED {
            visited.insert(path.into());
        }
    }

    fn start_opening(&self, path: &Path) -> Fetch<Blob> {
        self.visit(path);
        if let Some(kept) = lock(&self.lookups).files.get(path) {
            return kept.clone().into();
        }
        let listing = path.parent().and_then(|parent| self.kept_listing(parent));
        if listing.zip(path.file_name()).is_some_and(|(listing, name)| !listing.contains_key(name))
        {
            return Err(not_found()).into();
        }
        let (own_path, profile) = (path.to_path_buf(), self.profile());
        self.store.open(path, profile.page_bytes).map(|opened| Blob::new(own_path, profile, opened))
    }

    /// Opens files concurrently. A file that fails to open does not count as a failure of the query.
    pub fn try_open_all(&self, paths: &[PathBuf]) -> Result<Vec<Result<Blob>>> {
        let mut all = Vec::with_capacity(paths.len());
        for paths in paths.chunks(self.profile().concurrency) {
            let opening = || Fetch::all(paths.iter().map(|path| self.start_opening(path)));
            all.extend(monitor::look_up(|| opening().wait_checking(self.check))?);
        }
        if self.profile().is_slow_to_open {
            let files = &mut lock(&self.lookups).files;
            if files.len() > MAX_KEPT_FILES {
                files.clear();
            }
            files.extend(paths.iter().cloned().zip(all.iter().cloned()));
        }
        Ok(all)
    }

    /// Like [`Self::open`], but a failure to open the file does not count as one of the query.
    pub fn try_open(&self, path: &Path) -> Result<Blob> {
        self.try_open_all(&[path.into()])?.swap_remove(0)
    }

    /// Opens the current version of a file.
    pub fn open(&self, path: &Path) -> Result<Blob> {
        monitor::look_up(|| self.try_open(path))
    }

    /// Calls `inspect` on each path. Files that are slow to open are first opened concurrently.
    pub fn inspect_all<T>(
        &self,
        paths: &[PathBuf],
        mut inspect: impl FnMut(&Path) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::with_capacity(paths.len());
        for paths in paths.chunks(self.profile().concurrency) {
            if self.profile().is_slow_to_open {
                self.try_open_all(paths)?;
            }
            for path in paths {
                found.push(inspect(path)?);
            }
        }
        Ok(found)
    }

    fn kept_listing(&self, folder: &Path) -> Option<Listing> {
        lock(&self.lookups).folders.get(folder).cloned()
    }

    /// What the store, or a listing that the query has kept, says about `path` without a request.
    fn stat(&self, path: &Path) -> Stat {
        self.visit(path);
        let folder = || Stat::Folder(Stamp::new(0, hash(path)));
        if let Some(listing) = path.parent().and_then(|parent| self.kept_listing(parent)) {
            let entry = path.file_name().and_then(|name| listing.get(name));
            return entry.map_or(Stat::Missing, |stamp| stamp.map_or_else(folder, Stat::File));
        }
        if self.kept_listing(path).is_some_and(|listing| !listing.is_empty()) {
            return folder();
        }
        monitor::look_up(|| self.store.stat(path)).unwrap_or(Stat::Missing)
    }

    /// The stamp of the file or folder at `path`, or `None` if there is none. If the name
    /// `is_file_name`, no request is spent on looking for a folder.
    pub fn stamp(&self, path: &Path, is_file_name: bool) -> Option<Stamp> {
        match self.stat(path) {
            Stat::Missing | Stat::BrokenLink => None,
            Stat::File(stamp) | Stat::Folder(stamp) => Some(stamp),
            Stat::MaybeFile | Stat::MaybeFileOrFolder => {
                let folder =
                    || self.is_folder(path, is_file_name).then(|| Stamp::new(0, hash(path)));
                self.open(path).ok().map(|file| file.stamp()).or_else(folder)
            }
        }
    }

    /// Whether `path` is a folder. If the name `is_file_name`, no request is spent on the answer.
    pub fn is_folder(&self, path: &Path, is_file_name: bool) -> bool {
        match self.stat(path) {
            Stat::Folder(_) => true,
            Stat::MaybeFileOrFolder if !is_file_name => {
                self.list(path, false).is_ok_and(|entries| !entries.is_empty())
            }
            _ => false,
        }
    }

    /// Whether the store can list the folder that holds `path`. A web server cannot.
    pub fn can_list(&self, path: &Path) -> bool {
        !matches!(self.store.stat(path), Ok(Stat::MaybeFile))
    }

    /// The files and subfolders in `folder`. Stamps may be left out unless `with_stamps` is set.
    pub fn list(&self, folder: &Path, with_stamps: bool) -> Result<Vec<Entry>> {
        self.visit(folder);
        if self.kept_listing(folder).is_none() {
            let list = || self.store.list(folder, with_stamps).wait_checking(self.check);
            let entries = monitor::look_up(list)?;
            if !self.profile().is_slow_to_open {
                return Ok(entries);
            }
            self.keep_listings(folder, entries);
        }
        let entry = |(name, stamp): (&OsString, &Option<Stamp>)| Entry {
            path: folder.join(name),
            is_folder: stamp.is_none(),
            stamp: *stamp,
        };
        Ok(self.kept_listing(folder).iter().flat_map(|listing| listing.iter()).map(entry).collect())
    }

    /// Prepares to list `folder` and every folder below it, with as few requests as possible. Gives
    /// up at a file that `stops_at`, such as the first of a million chunks.
    pub fn prefetch_listings(&self, folder: &Path, stops_at: fn(&Path) -> bool) -> Result<()> {
        let has_subfolders = |listing: &Listing| {
            let mut subfolders = listing.iter().filter(|(_, stamp)| stamp.is_none());
            subfolders.all(|(name, _)| self.kept_listing(&folder.join(name)).is_some())
        };
        let is_kept = self.kept_listing(folder).as_ref().is_some_and(has_subfolders);
        if self.profile().is_slow_to_open && !is_kept {
            let limit = TreeLimit { max_files: usize::MAX, stops_at };
            let list = || self.store.list_tree(folder, limit).wait_checking(self.check);
            if let Some(files) = monitor::look_up(list)? {
                self.keep_listings(folder, files);
            }
        }
        Ok(())
    }

    /// Keeps the listing of `folder`, and of each folder between it and one of `entries`.
    fn keep_listings(&self, folder: &Path, entries: Vec<Entry>) {
        let mut folders = HashMap::<_, BTreeMap<_, _>>::from([(folder.into(), BTreeMap::new())]);
        for Entry { path, stamp, .. } in entries {
            let stamps = std::iter::once(stamp).chain(std::iter::repeat(None));
            let below =
                path.ancestors().take_while(|path| *path != folder && path.starts_with(folder));
            for (path, stamp) in below.zip(stamps) {
                let Some((parent, name)) = path.parent().zip(path.file_name()) else { break };
                let listing = folders.entry(parent.to_path_buf()).or_default();
                // A name that is both an object and a prefix counts as a folder, because cloud
                // consoles mark a folder with an empty object of the same name.
                let entry = listing.entry(name.into()).or_insert(stamp);
                *entry = entry.and(stamp);
            }
        }
        let listings = folders.into_iter().map(|(path, listing)| (path, Arc::new(listing)));
        lock(&self.lookups).folders.extend(listings);
    }

    /// Opens the folder that holds each of `anchors`, and lists it if it has at most `max_files`.
    /// [`Folder`] explains anchors.
    pub fn open_folders(&self, anchors: &[Blob], max_files: usize) -> Result<Vec<Arc<Folder>>> {
        anchors.iter().filter_map(|anchor| anchor.path().parent()).for_each(|it| self.visit(it));
        let list = |anchor: &Blob| match anchor.path().parent() {
            Some(folder) if max_files > 0 => {
                self.store.list_tree(folder, TreeLimit { max_files, stops_at: |_| false })
            }
            _ => Ok(None).into(),
        };
        let listings = || Fetch::all(anchors.iter().map(list)).wait_checking(self.check);
        let open = |(anchor, listing): (_, Result<Option<_>>)| match listing {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            // A job that may not list a folder may still read its files.
            listing => {
                Ok(Arc::new(Folder::new(self.store.clone(), anchor, listing.ok().flatten())))
            }
        };
        anchors.iter().zip(monitor::look_up(listings)?).map(open).collect()
    }
}
