//! [`Folder`]: the member files of an image that has too many to keep open, such as Zarr chunks.
//!
//! A member is opened for each read, so it holds no descriptor. Two checks keep a read from mixing
//! versions, or from taking a folder that has gone for one whose members are absent:
//!
//! - If the folder was listed, each member must still have the stamp that it had in the listing.
//! - The *anchor*, a file that describes the members, must still be the version that was opened.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lru::LruCache;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::{Error, ErrorKind, Result, hash, random};

use crate::blob::Blob;
use crate::fetch::Fetch;
use crate::listing::Listing;
use crate::lock;
use crate::monitor::{self, Caching};
use crate::store::{
    Entry, Opened, Profile, Stamp, Stat, Store, StoredFile, TreeLimit, Version, changed,
};

/// The number of members that stay open, in stores that are slow to open. Each takes about 1 KiB.
const MAX_OPEN_MEMBERS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// The most files that may be added to a folder without that counting as a change to it.
const MAX_ADDED_FILES: usize = 1024;

/// Open members, by the folder's id and a hash of their name.
struct OpenMembers(Mutex<LruCache<(u64, u64), OpenMember>>);

/// An open member, or `None` for one that is absent.
type OpenMember = Option<Arc<dyn StoredFile>>;

impl Default for OpenMembers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_OPEN_MEMBERS)))
    }
}

static OPEN_MEMBERS: PerProcess<OpenMembers> = PerProcess::new();

/// One version of a folder's files, which are named by their paths relative to it.
pub struct Folder {
    store: Arc<dyn Store>,
    path: PathBuf,
    /// Random, so that a folder that is opened again also opens its members again.
    id: u64,
    anchor_path: PathBuf,
    anchor: Version,
    /// `None` if the folder was not listed.
    listing: Option<Listing>,
    is_unreachable: AtomicBool,
}

impl Folder {
    /// `files` lists the folder that holds `anchor`, if that was possible.
    pub(crate) fn new(store: Arc<dyn Store>, anchor: &Blob, files: Option<Vec<Entry>>) -> Self {
        let path = anchor.path().parent().unwrap_or(Path::new(""));
        let listing = files.and_then(|files| Listing::new(path, &files));
        let mut folder = Self {
            store,
            path: path.into(),
            id: random(),
            anchor_path: anchor.path().into(),
            anchor: anchor.file().version(),
            listing,
            is_unreachable: AtomicBool::new(false),
        };
        // A listing is useless if its stamps are not those that opening gives.
        let listed = folder.listed(anchor.path().file_name().unwrap_or_default().as_ref());
        if listed.flatten().is_none_or(|stamp| stamp.version != anchor.stamp().version) {
            folder.listing = None;
        }
        folder
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What reading the members costs.
    pub fn profile(&self) -> &'static Profile {
        self.store.profile()
    }

    /// Whether [`Self::digests`] changes when a member does.
    pub fn is_listed(&self) -> bool {
        self.listing.is_some()
    }

    /// The digest and the lasting digest of the anchor and of all listed members.
    pub fn digests(&self) -> [u64; 2] {
        let anchor = [hash((self.anchor.digest, &self.path)), self.anchor.lasting_digest];
        let listed = self.listing.as_ref().map_or([0; 2], Listing::digests);
        [0, 1].map(|at| hash((anchor[at], listed[at])))
    }

    /// The approximate heap memory that the folder keeps, in bytes.
    pub fn memory_bytes(&self) -> usize {
        let paths = self.path.capacity() + self.anchor_path.capacity();
        size_of::<Self>() + paths + self.listing.as_ref().map_or(0, Listing::memory_bytes)
    }

    /// Whether the store has stopped answering, or no longer accepts the job's credentials.
    pub fn is_unreachable(&self) -> bool {
        self.is_unreachable.load(Relaxed)
    }

    /// Fails if the anchor or a listed member has changed. For libraries that read by path.
    pub fn check_members(&self) -> Result<()> {
        let Some(listing) = &self.listing else { return self.check_anchor(false).wait() };
        let limit = TreeLimit { max_files: listing.len() + MAX_ADDED_FILES, stops_at: |_| false };
        let files = match self.store.list_tree(&self.path, limit).wait() {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            files => files.ok().flatten().unwrap_or_default(),
        };
        let is_unchanged = |file: &&Entry| {
            let old = file.path.strip_prefix(&self.path).ok().and_then(|name| listing.get(name));
            old.zip(file.stamp).is_some_and(|(old, new)| old.matches(&new))
        };
        if files.iter().filter(is_unchanged).count() == listing.len() {
            Ok(())
        } else {
            Err(changed())
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// A member's stamp in the listing. The outer `None` means that the folder was not listed.
    fn listed(&self, name: &Path) -> Option<Option<Stamp>> {
        Some(self.listing.as_ref()?.get(name))
    }

    /// A member, to read ranges of. `None` if it is absent.
    pub fn member(self: &Arc<Self>, name: &str) -> Result<Option<Blob>> {
        let (name, profile) = (PathBuf::from(name), self.store.profile());
        let path = self.path.join(&name);
        let found = match self.listed(&name) {
            Some(Some(stamp)) => Some((stamp, stamp.digest())),
            Some(None) if profile.is_slow_to_open => None,
            _ => {
                let key = Caching::Cached(hash((self.id, &name)));
                let file = monitor::read(key, || self.open_member(&name))?;
                let found = file.map(|file| (file.version().stamp, file.version().digest));
                // A file system that ignores case may have listed the file by another name.
                match self.listing.as_ref().zip(found) {
                    Some((listing, (stamp, _))) if !listing.has(&stamp) => return Err(changed()),
                    _ => found,
                }
            }
        };
        Ok(found.map(|(stamp, digest)| {
            let digest = hash((self.anchor.digest, &name, digest));
            let version = Version { stamp, digest, ..self.anchor };
            let member = Member { folder: self.clone(), name, version };
            Blob::new(path, profile, (Arc::new(member), Bytes::new()))
        }))
    }

    /// Reads a whole member with one request, and gives the digest of its version. `None` if absent.
    pub(crate) fn read_whole(
        self: &Arc<Self>,
        name: &Path,
        max_bytes: u64,
    ) -> Fetch<Option<(Bytes, u64)>> {
        let listed = self.listed(name);
        // Where opening is cheap, it also finds what a listing leaves out, such as an empty folder.
        if matches!(listed, Some(None)) && self.store.profile().is_slow_to_open {
            return Ok(None).into();
        }
        let check = move |opened: Option<Opened>| {
            let Some((file, bytes)) = opened else {
                return listed.flatten().map_or(Ok(None), |_| Err(changed()));
            };
            let Version { stamp, digest, .. } = file.version();
            let is_as_listed = listed.is_none_or(|old| old.is_some_and(|old| old.matches(&stamp)));
            if !is_as_listed || !file.is_unchanged() {
                return Err(changed());
            }
            if stamp.size > max_bytes {
                let message = format!("it has {} bytes, more than its contents need", stamp.size);
                return Err(Error::new(ErrorKind::Damaged, message));
            }
            Ok(Some((bytes, digest)))
        };
        self.open(name, max_bytes).and_then(move |opened| check(opened).into())
    }

    /// Like [`Self::open`], but keeps the file open if the store is slow to open.
    fn open_member(self: &Arc<Self>, name: &Path) -> Fetch<OpenMember> {
        let key = (self.id, hash(name));
        let Profile { is_slow_to_open, .. } = *self.store.profile();
        let members = is_slow_to_open.then(|| &OPEN_MEMBERS.get().0);
        if let Some(file) = members.and_then(|members| lock(members).get(&key).cloned()) {
            return Ok(file).into();
        }
        self.open(name, 0).map(move |opened| {
            let file = opened.map(|(file, _)| file);
            match members {
                Some(members) => lock(members).get_or_insert(key, || file).clone(),
                None => file,
            }
        })
    }

    /// Opens a member, and then checks the anchor. `None` if the member is absent.
    fn open(self: &Arc<Self>, name: &Path, head_bytes: u64) -> Fetch<Option<Opened>> {
        let (folder, path) = (self.clone(), self.path.join(name));
        self.store.open(&path, head_bytes).then(move |opened| {
            let checked = match &opened {
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.clone()).into(),
                opened => folder.check_anchor(opened.is_err()),
            };
            checked.then(move |checked| {
                folder.note_outcome(checked.and(match opened {
                    Err(error) if error.kind() == ErrorKind::NotFound => folder.absent(&path),
                    opened => opened.map(Some),
                }))
            })
        })
    }

    /// The outcome for a member that was not found: absent, unless a link to nothing leads to it.
    fn absent<T>(&self, path: &Path) -> Result<Option<T>> {
        for path in path.ancestors().take_while(|path| *path != self.path) {
            match self.store.stat(path)? {
                Stat::Missing => {}
                Stat::BrokenLink => {
                    return Err(Error::new(ErrorKind::Io, "it is behind a link to a missing file"));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// Fails if the anchor has changed or gone. That may take a request, which is made only if the
    /// caller `is_suspicious`.
    fn check_anchor(&self, is_suspicious: bool) -> Fetch<()> {
        let expected = self.anchor.stamp;
        let check = move |stamp| if expected.matches(&stamp) { Ok(()) } else { Err(changed()) };
        match self.store.stat(&self.anchor_path) {
            Err(error) => Err(error).into(),
            Ok(Stat::File(stamp)) => check(stamp).into(),
            Ok(Stat::Missing | Stat::BrokenLink | Stat::Folder(_)) => Err(changed()).into(),
            Ok(_) if !is_suspicious => Ok(()).into(),
            Ok(_) => self.store.open(&self.anchor_path, 0).then(move |opened| {
                Fetch::Ready(match opened {
                    Ok((file, _)) => check(file.version().stamp),
                    Err(error) if error.kind() == ErrorKind::NotFound => Err(changed()),
                    // The job opened the anchor earlier, so its credentials have expired.
                    Err(error) => Err(error.with_kind(ErrorKind::Unavailable)),
                })
            }),
        }
    }

    fn note_outcome<T>(&self, result: Result<T>) -> Fetch<T> {
        let is_outage = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
        if is_outage && self.store.profile().is_async {
            self.is_unreachable.store(true, Relaxed);
        }
        result.into()
    }
}

/// One version of a folder's member, which is opened when it is read.
struct Member {
    folder: Arc<Folder>,
    name: PathBuf,
    version: Version,
}

impl StoredFile for Member {
    fn version(&self) -> Version {
        self.version
    }

    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        self.read_ranges(vec![range]).and_then(|mut results| results.swap_remove(0).into())
    }

    fn read_ranges(self: Arc<Self>, ranges: Vec<Range<u64>>) -> Fetch<Vec<Result<Bytes>>> {
        self.folder.open_member(&self.name).and_then(move |file| {
            let Some(file) = file.filter(|file| self.version.stamp.matches(&file.version().stamp))
            else {
                return Err(changed()).into();
            };
            file.clone().read_ranges(ranges).and_then(move |results| {
                let failure = results.iter().find_map(|result| result.as_ref().err());
                match failure.filter(|_| file.is_gone()) {
                    Some(error) if error.kind() == ErrorKind::NotFound => Err(changed()).into(),
                    Some(error) => self.folder.note_outcome(Err(error.clone())),
                    None if file.is_unchanged() => Ok(results).into(),
                    None => Err(changed()).into(),
                }
            })
        })
    }

    // Each read makes its own checks.
    fn is_unchanged(&self) -> bool {
        true
    }

    fn is_at_path(&self, _: &Path) -> bool {
        true
    }

    fn is_gone(&self) -> bool {
        false
    }
}
