//! A single version of a remote object. Every response is checked against that version.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectMeta;
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, ErrorKind, Result, hash, random};

use crate::disk::{CachedObject, DiskCache};
use crate::failure::{Cause, Failure};
use crate::lock;
use crate::network::Network;
use crate::piece_cache::{PIECE_BYTES, PieceEntry};
use crate::store::{ObjectLocation, Store};

/// The maximum number of pieces in one request, as readahead grows during sequential reads.
const MAX_READAHEAD_PIECES: u64 = 64;
/// The query parameters with which clouds sign a URL, by prefix and by full name. Any other
/// parameter may select a different object, so it is part of the object's identity.
const SIGNATURE_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];
const SIGNATURE_NAMES: [&str; 6] =
    ["awsaccesskeyid", "expires", "googleaccessid", "key-pair-id", "policy", "signature"];
const AZURE_SAS_NAMES: [&str; 16] = [
    "se", "si", "sig", "sip", "ske", "skoid", "sks", "skt", "sktid", "skv", "sp", "spr", "sr",
    "srt", "st", "sv",
];

/// Distinguishes the versions of an object.
#[derive(PartialEq, Eq, Hash)]
pub struct Version {
    size: u64,
    /// The ETag, or else the modification time in seconds. Empty if the server sends neither.
    validator: String,
}

impl Version {
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        let validator = match (&meta.e_tag, meta.last_modified.timestamp()) {
            // Listings do not always quote an ETag as response headers do.
            (Some(tag), _) => tag.trim_start_matches("W/").trim_matches('"').into(),
            (None, 0) => String::new(),
            (None, seconds) => seconds.to_string(),
        };
        Self { size: meta.size, validator }
    }
}

/// Whether a change to the object is certain to change its [`Version`]. `Last-Modified` has whole
/// seconds, so an object that was just written can change again without a new date.
fn has_reliable_version(meta: &ObjectMeta) -> bool {
    let age = SystemTime::from(meta.last_modified).elapsed().unwrap_or_default();
    meta.e_tag.is_some() || (meta.last_modified.timestamp() != 0 && age > Duration::from_secs(2))
}

/// An open remote object. It does not hold a connection.
pub struct Object {
    pub(crate) network: Arc<Network>,
    store: Arc<Store>,
    location: ObjectLocation,
    version: Version,
    modified: i64,
    digest: u64,
    lasting_hash: u64,
    pub(crate) cached: Option<CachedObject>,
    has_changed: AtomicBool,
    is_inaccessible: AtomicBool,
    /// Readahead state: the piece that a sequential read would need next, and the number of
    /// consecutive sequential fetches so far.
    readahead: Mutex<(u64, u32)>,
}

/// A 64 KiB piece of an object's headers or tables, which a read needs and may have to fetch.
#[derive(Clone)]
pub struct MetadataPiece {
    object: Arc<Object>,
    number: u64,
    entry: Arc<PieceEntry>,
}

fn without_signature(query: &str) -> Vec<&str> {
    let is_signature = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
        SIGNATURE_NAMES.iter().chain(&AZURE_SAS_NAMES).any(|known| *known == name)
            || SIGNATURE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    query.split('&').filter(|pair| !pair.is_empty() && !is_signature(pair)).collect()
}

impl Object {
    /// Opens an object with one request, and returns its first piece. The caller should call
    /// [`MetadataPiece::add_to_caches`] on it, outside the async runtime.
    pub(crate) async fn open(
        network: Arc<Network>,
        name: PathBuf,
        env: Arc<JobEnvironment>,
        disk: Option<Arc<DiskCache>>,
    ) -> Result<MetadataPiece> {
        let url = Url::from_path(&name).ok_or_else(|| Error::invalid("it is not a URL"))?;
        let query = &env.query;
        let fetch_first_piece = |store: Arc<Store>| async move {
            let location = store.locate(url, query)?;
            let (meta, head) = store.get(&location, 0..PIECE_BYTES).await?;
            Ok::<_, Failure>((store, location, meta, head))
        };
        let (store, location, meta, head) =
            match network.stores.with_store(url, &env, fetch_first_piece).await {
                Err(Failure { cause: Cause::RangeNotSatisfiable, .. }) => {
                    return Err(Error::new(ErrorKind::Unsupported, "the file is empty"));
                }
                opened => opened?,
            };
        let version = Version::from_meta(&meta);
        let identity =
            (&store.address, url.key, without_signature(query), version.size, &version.validator);
        let is_versioned = has_reliable_version(&meta);
        let cached = disk
            .filter(|_| is_versioned)
            .map(|disk| CachedObject::new(disk, &identity, &head, version.size));
        // With no reliable version, an earlier open's bytes and tiles may be stale, so share none.
        let nonce = (!is_versioned).then(random);
        let lasting_hash = hash((&identity, crc32fast::hash(&head), nonce));
        let object = Arc::new(Self {
            digest: hash((lasting_hash, &env)),
            lasting_hash,
            modified: meta.last_modified.timestamp_nanos_opt().unwrap_or(0),
            network,
            store,
            location,
            version,
            cached,
            has_changed: AtomicBool::new(false),
            is_inaccessible: AtomicBool::new(false),
            readahead: Mutex::default(),
        });
        Ok(object.fetched_piece(0, head))
    }

    /// The object's size in bytes.
    pub fn size(&self) -> u64 {
        self.version.size
    }

    /// The object's modification time, in nanoseconds since the Unix epoch.
    pub fn modified(&self) -> i64 {
        self.modified
    }

    /// An id that is the same for all objects of one bucket or web server.
    pub fn host_id(&self) -> u64 {
        hash(&self.store.address)
    }

    /// A hash of the object's size and ETag or date, equal to the hash that a listing gives.
    pub fn version_hash(&self) -> u64 {
        hash(&self.version)
    }

    /// A CRC-32 of the ETag or date. Saved handles depend on it, so it is stable across releases.
    pub fn version_checksum(&self) -> u32 {
        crc32fast::hash(self.version.validator.as_bytes())
    }

    /// A hash of the name and version, which is the same for every job.
    pub fn lasting_hash(&self) -> u64 {
        self.lasting_hash
    }

    /// A hash of the name, version and job environment, so no job reads with another's credentials.
    pub fn identity_hash(&self) -> u64 {
        self.digest
    }

    /// The object's entry in the disk cache, if it is cached on disk.
    pub fn cached(&self) -> Option<&CachedObject> {
        self.cached.as_ref()
    }

    /// Whether a response has shown that the object changed after it was opened.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }

    /// Whether the object was deleted, or its credentials stopped working. Reopening it may help.
    pub fn is_inaccessible(&self) -> bool {
        self.is_inaccessible.load(Relaxed)
    }

    /// Fetches `range`, which must lie within the object, with one request.
    pub(crate) async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        match self.store.get(&self.location, range).await {
            Ok((meta, bytes)) if Version::from_meta(&meta) == self.version => Ok(bytes),
            Ok(_) | Err(Failure { cause: Cause::RangeNotSatisfiable, .. }) => {
                self.has_changed.store(true, Relaxed);
                Err(Error::new(ErrorKind::Changed, "the object changed after it was opened"))
            }
            Err(mut failure) => {
                let is_lost = failure.is_access_denied() || failure.cause == Cause::NotFound;
                self.is_inaccessible.fetch_or(is_lost, Relaxed);
                // The job opened this object earlier, so its credentials or signed URL expired.
                if failure.cause == Cause::Forbidden {
                    failure.cause = Cause::Unauthenticated;
                }
                Err(failure.into())
            }
        }
    }

    fn span(&self, pieces: Range<u64>) -> Range<u64> {
        pieces.start * PIECE_BYTES..self.size().min(pieces.end.saturating_mul(PIECE_BYTES))
    }

    fn fetched_piece(self: &Arc<Self>, number: u64, bytes: Bytes) -> MetadataPiece {
        let entry = Arc::new(PieceEntry { outcome: Ok(bytes).into(), ..PieceEntry::default() });
        MetadataPiece { object: self.clone(), number, entry }
    }

    /// A piece's bytes from the memory or disk cache, or else the piece to fetch.
    fn cached_piece(self: &Arc<Self>, number: u64) -> std::result::Result<Bytes, MetadataPiece> {
        let entry = self.network.pieces.entry((self.digest, number));
        if let Some(Ok(bytes)) = entry.outcome.get() {
            return Ok(bytes.clone());
        }
        let span = || self.span(number..number + 1);
        if let Some(bytes) = self.cached.as_ref().and_then(|cached| cached.get(span())) {
            entry.is_on_disk.store(true, Relaxed);
            let _ = entry.outcome.set(Ok(bytes.clone()));
            return Ok(bytes);
        }
        Err(MetadataPiece { object: self.clone(), number, entry })
    }

    /// Fetches a piece and blocks until it arrives. During sequential reads, the same request also
    /// fetches an exponentially growing number of the following pieces.
    fn fetch_with_readahead(self: &Arc<Self>, piece: MetadataPiece) -> Result<Bytes> {
        let number = piece.number;
        let (next, streak) = *lock(&self.readahead);
        let streak = if (next..next + 4).contains(&number) { streak + 1 } else { 0 };
        let count = MAX_READAHEAD_PIECES.min(1 << streak.saturating_sub(2).min(16));
        *lock(&self.readahead) = (number + count, streak);
        if count == 1 {
            let fetch = async move { piece.fetch().await.map(|bytes| (piece, bytes)) };
            let (piece, bytes) = self.network.wait(fetch, || Ok(()))?;
            piece.add_to_caches();
            return Ok(bytes);
        }
        let object = self.clone();
        let span = self.span(number..number + count);
        let all = self.network.wait(async move { object.fetch(span).await }, || Ok(()))?;
        for (number, bytes) in (number..).zip(all.chunks(PIECE_BYTES as usize)) {
            self.fetched_piece(number, Bytes::copy_from_slice(bytes)).add_to_caches();
        }
        Ok(all)
    }

    fn copy<E>(
        self: &Arc<Self>,
        mut offset: u64,
        mut out: &mut [u8],
        on_miss: impl Fn(MetadataPiece) -> std::result::Result<Bytes, E>,
    ) -> std::result::Result<(), E> {
        while !out.is_empty() {
            let bytes = self.cached_piece(offset / PIECE_BYTES).or_else(&on_miss)?;
            let part = &bytes[(offset % PIECE_BYTES) as usize..];
            let (filled, rest) = out.split_at_mut(part.len().min(out.len()));
            filled.copy_from_slice(&part[..filled.len()]);
            offset += filled.len() as u64;
            out = rest;
        }
        Ok(())
    }

    /// Fills `out` from `offset`, within the object. Blocks to fetch what the piece cache lacks.
    pub fn read(self: &Arc<Self>, offset: u64, out: &mut [u8]) -> Result<()> {
        self.copy(offset, out, |piece| self.fetch_with_readahead(piece))
    }

    /// Like [`Self::read`], but makes no request. The error is the first piece that is not cached.
    pub fn try_read(
        self: &Arc<Self>,
        offset: u64,
        out: &mut [u8],
    ) -> std::result::Result<(), MetadataPiece> {
        self.copy(offset, out, Err)
    }
}

impl MetadataPiece {
    pub(crate) fn object(&self) -> &Arc<Object> {
        &self.object
    }

    pub(crate) async fn fetch(&self) -> Result<Bytes> {
        let Self { object, number, entry } = self;
        entry.outcome.get_or_init(|| object.fetch(object.span(*number..number + 1))).await.clone()
    }

    /// Adds a fetched piece to the memory and disk caches. May block on the disk.
    pub(crate) fn add_to_caches(&self) {
        let Self { object, number, entry } = self;
        let Some(Ok(bytes)) = entry.outcome.get() else { return };
        object.network.pieces.put((object.digest, *number), entry.clone());
        if let Some(cached) = &object.cached
            && !entry.is_on_disk.swap(true, Relaxed)
        {
            cached.put_if_missing(number * PIECE_BYTES, bytes);
        }
    }
}
