//! A store in memory with injected faults, for tests and fuzzers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tilecache_protocol::{Error, ErrorKind, Result, random};

use crate::backoff::with_retries;
use crate::fetch::Fetch;
use crate::lock;
use crate::runtime::Runtime;
use crate::store::{
    Entry, Opened, Profile, Stamp, Stat, Store, StoredFile, TreeLimit, Version, changed, not_found,
};

/// Decides whether a request fails, from the number of requests before it and its path.
type Fault = Box<dyn FnMut(usize, &Path) -> Option<ErrorKind> + Send>;

#[derive(Default)]
struct Contents {
    files: BTreeMap<PathBuf, (Stamp, Bytes)>,
    requests: usize,
    fault: Option<Fault>,
}

/// Files in memory, which behave like those of a store with a given profile. Clones share them.
#[derive(Clone)]
pub struct MemoryStore {
    profile: &'static Profile,
    runtime: Arc<Runtime>,
    contents: Arc<Mutex<Contents>>,
}

impl MemoryStore {
    /// Creates an empty store.
    pub fn new(profile: &'static Profile) -> Self {
        Self { profile, runtime: Arc::default(), contents: Arc::default() }
    }

    /// Writes a new version of a file.
    pub fn write(&self, path: impl Into<PathBuf>, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let stamp = Stamp::new(bytes.len() as u64, random());
        lock(&self.contents).files.insert(path.into(), (stamp, bytes));
    }

    /// Deletes a file, or a folder with all its files.
    pub fn remove(&self, path: impl AsRef<Path>) {
        lock(&self.contents).files.retain(|other, _| !other.starts_with(&path));
    }

    /// The number of opens, reads and listings so far, including retries.
    pub fn requests(&self) -> usize {
        lock(&self.contents).requests
    }

    /// Fails each request for which `fault` returns a kind of error. `fault` gets the number of
    /// requests since this call, and the request's path.
    pub fn inject(&self, fault: impl FnMut(usize, &Path) -> Option<ErrorKind> + Send + 'static) {
        let mut contents = lock(&self.contents);
        contents.requests = 0;
        contents.fault = Some(Box::new(fault));
    }

    fn request<T: Send + 'static>(
        &self,
        path: &Path,
        serve: impl Fn(&Contents) -> Result<T> + Send + 'static,
    ) -> Fetch<T> {
        let (contents, path) = (self.contents.clone(), path.to_path_buf());
        let attempt = move || {
            let mut contents = lock(&contents);
            let number = contents.requests;
            contents.requests += 1;
            match contents.fault.as_mut().and_then(|fault| fault(number, &path)) {
                Some(kind) => Err(Error::new(kind, "an injected fault")),
                None => serve(&contents),
            }
        };
        match self.profile.is_async {
            true => Fetch::pending(&self.runtime, async move { with_retries(attempt) }),
            false => with_retries(attempt).into(),
        }
    }
}

impl Contents {
    fn files_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = Entry> + 'a {
        let below = self.files.iter().filter(move |(path, _)| path.starts_with(folder));
        below.filter(move |(path, _)| *path != folder).map(|(path, (stamp, _))| Entry {
            path: path.clone(),
            is_folder: false,
            stamp: Some(*stamp),
        })
    }
}

impl Store for MemoryStore {
    fn profile(&self) -> &'static Profile {
        self.profile
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        let contents = lock(&self.contents);
        Ok(match contents.files.get(path) {
            _ if self.profile.is_slow_to_open => Stat::MaybeFileOrFolder,
            Some((stamp, _)) => Stat::File(*stamp),
            None if contents.files_below(path).next().is_none() => Stat::Missing,
            None => Stat::Folder(Stamp::new(0, random())),
        })
    }

    fn list(&self, folder: &Path, _: bool) -> Fetch<Vec<Entry>> {
        let parent = folder.to_path_buf();
        self.request(folder, move |contents| {
            let child = |file: Entry| {
                let path = file.path.ancestors().find(|path| path.parent() == Some(&parent))?;
                let is_folder = path != file.path;
                let stamp = file.stamp.filter(|_| !is_folder);
                Some(Entry { path: path.into(), is_folder, stamp })
            };
            let mut entries: Vec<_> = contents.files_below(&parent).filter_map(child).collect();
            entries.dedup_by(|a, b| a.path == b.path);
            Ok(entries)
        })
    }

    fn list_tree(&self, folder: &Path, limit: TreeLimit) -> Fetch<Option<Vec<Entry>>> {
        let root = folder.to_path_buf();
        self.request(folder, move |contents| {
            let files: Vec<_> = contents.files_below(&root).collect();
            let stops = files.iter().any(|file| (limit.stops_at)(&file.path));
            Ok((files.len() <= limit.max_files && !stops).then_some(files))
        })
    }

    fn open(&self, path: &Path, head_bytes: u64) -> Fetch<Opened> {
        let (store, own_path) = (self.clone(), path.to_path_buf());
        self.request(path, move |contents| {
            let (stamp, bytes) = contents.files.get(&own_path).ok_or_else(not_found)?;
            let file = MemoryFile { store: store.clone(), path: own_path.clone(), stamp: *stamp };
            Ok((Arc::new(file) as _, bytes.slice(..head_bytes.min(stamp.size) as usize)))
        })
    }
}

struct MemoryFile {
    store: MemoryStore,
    path: PathBuf,
    stamp: Stamp,
}

impl MemoryFile {
    fn bytes<'a>(&self, contents: &'a Contents) -> Option<&'a Bytes> {
        let (current, bytes) = contents.files.get(&self.path)?;
        self.stamp.matches(current).then_some(bytes)
    }
}

impl StoredFile for MemoryFile {
    fn version(&self) -> Version {
        let [digest, lasting_digest] = self.stamp.digests();
        Version { stamp: self.stamp, device: 0, modified: 0, checksum: 0, digest, lasting_digest }
    }

    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        let file = self.clone();
        self.store.request(&self.path, move |contents| {
            let bytes = file.bytes(contents).ok_or_else(changed)?;
            Ok(bytes.slice(range.start as usize..range.end as usize))
        })
    }

    fn is_unchanged(&self) -> bool {
        self.bytes(&lock(&self.store.contents)).is_some()
    }

    fn is_at_path(&self, _: &Path) -> bool {
        self.is_unchanged()
    }

    fn is_gone(&self) -> bool {
        !lock(&self.store.contents).files.contains_key(&self.path)
    }
}
