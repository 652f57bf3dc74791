//! One version of one object. Every reply is checked to be of that version.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectMeta;
use tilecache_protocol::environment::Environment;
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, ErrorKind, Result, hash, random};

use crate::disk::{Disk, Kept};
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;
use crate::network::Network;
use crate::pieces::{Cell, PIECE_BYTES};
use crate::store::{Location, Store};

/// A read that goes through a file gets more pieces with each request, up to so many.
const MOST_AHEAD: u64 = 64;
/// The parameters by which the clouds sign a URL. Any other may say which object is meant.
const SIGNATURE_STARTS: [&str; 2] = ["x-amz-", "x-goog-"];
const SIGNATURE_NAMES: [&str; 22] = [
    "awsaccesskeyid",
    "expires",
    "googleaccessid",
    "key-pair-id",
    "policy",
    "signature",
    "se",
    "si",
    "sig",
    "sip",
    "ske",
    "skoid",
    "sks",
    "skt",
    "sktid",
    "skv",
    "sp",
    "spr",
    "sr",
    "srt",
    "st",
    "sv",
];

/// What tells an object's versions apart.
#[derive(PartialEq, Eq, Hash)]
pub struct Version {
    size: u64,
    /// The ETag, or else the date. Empty if the server gives neither.
    mark: String,
}

impl Version {
    pub fn of(found: &ObjectMeta) -> Self {
        let mark = match (&found.e_tag, found.last_modified.timestamp()) {
            // Not all listings quote it as headers do.
            (Some(tag), _) => tag.trim_start_matches("W/").trim_matches('"').into(),
            (None, 0) => String::new(),
            (None, seconds) => seconds.to_string(),
        };
        Self { size: found.size, mark }
    }
}

/// Whether the next version is sure to differ in what the server says of it. A date has whole
/// seconds, so an object that was just written can change again under the same one.
fn is_versioned(found: &ObjectMeta) -> bool {
    let age = SystemTime::from(found.last_modified).elapsed().unwrap_or_default();
    found.e_tag.is_some() || (found.last_modified.timestamp() != 0 && age > Duration::from_secs(2))
}

/// An opened object. It holds no connection.
pub struct Object {
    pub(crate) network: Arc<Network>,
    store: Arc<Store>,
    location: Location,
    version: Version,
    modified: i64,
    digest: u64,
    pub(crate) kept: Option<Kept>,
    has_changed: AtomicBool,
    is_lost: AtomicBool,
    /// The piece after the last that a waiting read fetched, and how many fetches led up to it.
    streak: Mutex<(u64, u32)>,
}

/// A piece of an object that is not here yet.
#[derive(Clone)]
pub struct Piece {
    object: Arc<Object>,
    number: u64,
    cell: Arc<Cell>,
}

fn without_signature(query: &str) -> Vec<&str> {
    let is_signature = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
        SIGNATURE_NAMES.contains(&&*name)
            || SIGNATURE_STARTS.iter().any(|start| name.starts_with(start))
    };
    query.split('&').filter(|pair| !pair.is_empty() && !is_signature(pair)).collect()
}

impl Object {
    /// Takes one request, which also brings the first piece. [`Piece::keep`] that.
    pub(crate) async fn open(
        network: Arc<Network>,
        name: PathBuf,
        environment: Arc<Environment>,
        disk: Option<Arc<Disk>>,
    ) -> Result<Piece> {
        let url = Url::of(&name).ok_or_else(|| Error::invalid("it is no URL"))?;
        let query = &environment.query;
        let first = |store: Arc<Store>| async move {
            let location = store.locate(url, query)?;
            let (found, head) = store.get(&location, 0..PIECE_BYTES).await?;
            Outcome::Ok((store, location, found, head))
        };
        let (store, location, found, head) =
            match network.stores.ask(url, &environment, first).await {
                Err(Failure { cause: Cause::PastTheEnd, .. }) => {
                    return Err(Error::new(ErrorKind::Unsupported, "the file is empty"));
                }
                opened => opened?,
            };
        let version = Version::of(&found);
        let about =
            (&store.address, url.key, without_signature(query), version.size, &version.mark);
        let is_versioned = is_versioned(&found);
        let kept =
            disk.filter(|_| is_versioned).map(|disk| Kept::new(disk, &about, &head, version.size));
        // Without a version, no earlier opening's bytes or tiles are known to be this one's.
        let nonce = (!is_versioned).then(random);
        let object = Arc::new(Self {
            digest: hash((&about, &environment, crc32fast::hash(&head), nonce)),
            modified: found.last_modified.timestamp_nanos_opt().unwrap_or(0),
            network,
            store,
            location,
            version,
            kept,
            has_changed: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
            streak: Mutex::default(),
        });
        Ok(object.piece_of(0, head))
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.version.size
    }

    /// When it was written, in nanoseconds.
    pub fn modified(&self) -> i64 {
        self.modified
    }

    /// The same for all objects of a bucket or server.
    pub fn host(&self) -> u64 {
        hash(&self.store.address)
    }

    /// A hash of the version, as a listing gives it too.
    pub fn stamp(&self) -> u64 {
        hash(&self.version)
    }

    /// A checksum of the ETag or date, which stays the same in every release.
    pub fn mark(&self) -> u32 {
        crc32fast::hash(self.version.mark.as_bytes())
    }

    /// Differs between objects, versions and jobs' environments, so that no job reads with another's keys.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Its place in the disk cache.
    pub fn kept(&self) -> Option<&Kept> {
        self.kept.as_ref()
    }

    /// Whether a reply was of another version.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }

    /// Whether it has gone, or its credentials no longer work. Opening it again may help.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Makes one request, for a range that lies inside it.
    pub(crate) async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        match self.store.get(&self.location, range).await {
            Ok((found, bytes)) if Version::of(&found) == self.version => Ok(bytes),
            Ok(_) | Err(Failure { cause: Cause::PastTheEnd, .. }) => {
                self.has_changed.store(true, Relaxed);
                Err(Error::new(ErrorKind::Changed, "the object changed after it was opened"))
            }
            Err(mut failure) => {
                self.is_lost
                    .fetch_or(failure.is_denial() || failure.cause == Cause::Missing, Relaxed);
                // The job could open the object, so its credentials or its link have expired.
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

    fn piece_of(self: &Arc<Self>, number: u64, bytes: Bytes) -> Piece {
        let cell = Arc::new(Cell { outcome: Ok(bytes).into(), ..Cell::default() });
        Piece { object: self.clone(), number, cell }
    }

    /// A piece from memory or from the disk.
    fn find(self: &Arc<Self>, number: u64) -> std::result::Result<Bytes, Piece> {
        let cell = self.network.pieces.cell((self.digest, number));
        if let Some(Ok(bytes)) = cell.outcome.get() {
            return Ok(bytes.clone());
        }
        if let Some(bytes) =
            self.kept.as_ref().and_then(|kept| kept.get(self.span(number..number + 1)))
        {
            cell.is_on_disk.store(true, Relaxed);
            let _ = cell.outcome.set(Ok(bytes.clone()));
            return Ok(bytes);
        }
        Err(Piece { object: self.clone(), number, cell })
    }

    /// Fetches a piece, and those after it if reads have been going that way.
    fn wait_for(self: &Arc<Self>, piece: Piece) -> Result<Bytes> {
        let number = piece.number;
        let (next, length) = *lock(&self.streak);
        let length = if (next..next + 4).contains(&number) { length + 1 } else { 0 };
        let count = MOST_AHEAD.min(1 << length.saturating_sub(2).min(16));
        *lock(&self.streak) = (number + count, length);
        if count == 1 {
            let piece = self
                .network
                .wait(async move { piece.fetch().await.map(|bytes| (piece, bytes)) }, || Ok(()));
            return piece.map(|(piece, bytes)| {
                piece.keep();
                bytes
            });
        }
        let object = self.clone();
        let span = self.span(number..number + count);
        let all = self.network.wait(async move { object.fetch(span).await }, || Ok(()))?;
        for (number, bytes) in (number..).zip(all.chunks(PIECE_BYTES as usize)) {
            self.piece_of(number, Bytes::copy_from_slice(bytes)).keep();
        }
        Ok(all)
    }

    fn copy<E>(
        self: &Arc<Self>,
        mut offset: u64,
        mut out: &mut [u8],
        on_miss: impl Fn(Piece) -> std::result::Result<Bytes, E>,
    ) -> std::result::Result<(), E> {
        while !out.is_empty() {
            let bytes = self.find(offset / PIECE_BYTES).or_else(&on_miss)?;
            let part = &bytes[(offset % PIECE_BYTES) as usize..];
            let (now, later) = out.split_at_mut(part.len().min(out.len()));
            now.copy_from_slice(&part[..now.len()]);
            offset += now.len() as u64;
            out = later;
        }
        Ok(())
    }

    /// Fills `out` from a range that lies inside it, by way of its pieces.
    pub fn read(self: &Arc<Self>, offset: u64, out: &mut [u8]) -> Result<()> {
        self.copy(offset, out, |piece| self.wait_for(piece))
    }

    /// Like [`Self::read`], but it asks no server. It gives the first piece that it would need one for.
    pub fn try_read(
        self: &Arc<Self>,
        offset: u64,
        out: &mut [u8],
    ) -> std::result::Result<(), Piece> {
        self.copy(offset, out, Err)
    }
}

impl Piece {
    pub(crate) fn object(&self) -> &Arc<Object> {
        &self.object
    }

    pub(crate) async fn fetch(&self) -> Result<Bytes> {
        let Self { object, number, cell } = self;
        cell.outcome.get_or_init(|| object.fetch(object.span(*number..number + 1))).await.clone()
    }

    /// Puts it in the caches once it is fetched. That may wait for the disk.
    pub(crate) fn keep(&self) {
        let Self { object, number, cell } = self;
        let Some(Ok(bytes)) = cell.outcome.get() else { return };
        object.network.pieces.put((object.digest, *number), cell.clone());
        if let Some(kept) = object.kept.as_ref().filter(|_| !cell.is_on_disk.swap(true, Relaxed)) {
            kept.put_if_missing(number * PIECE_BYTES, bytes);
        }
    }
}
