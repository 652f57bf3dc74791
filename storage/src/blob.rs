//! [`Blob`]: one version of a file, as parsers read it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tilecache_protocol::{Error, ErrorKind, Fingerprint, Result, hash};

use crate::lock;
use crate::monitor::{self, Caching};
use crate::pages::{self, Page};
use crate::store::{DiskFailure, Opened, Profile, Stamp, StoredFile, changed};

/// The number of bytes at a file's start that an open blob keeps, and that its fingerprint covers.
const HEAD_BYTES: usize = 4096;

/// Identifies one version of one file, or of all the files of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    /// The device or remote host that stores the file.
    pub device: u64,
    /// The size, modification time and header checksum, which a copy of the file shares.
    pub fingerprint: Fingerprint,
    /// A hash that distinguishes this version from all other files and versions.
    pub digest: u64,
    /// Like `digest`, but the same after a remount, on other machines and for other credentials.
    pub version: u64,
}

impl FileIdentity {
    /// Mixes another digest and version into `digest` and `version`.
    pub fn mix(&mut self, others: [u64; 2]) {
        for (own, other) in [&mut self.digest, &mut self.version].into_iter().zip(others) {
            *own = own.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29) ^ other;
        }
    }
}

/// One version of a file. Clones share it.
#[derive(Clone)]
pub struct Blob(Arc<Inner>);

struct Inner {
    path: PathBuf,
    file: Arc<dyn StoredFile>,
    profile: &'static Profile,
    stamp: Stamp,
    identity: FileIdentity,
    head: Box<[u8]>,
    /// The page that a sequential reader would miss next, and its number of sequential misses.
    readahead: Mutex<(u64, u32)>,
}

impl Blob {
    /// Wraps a file that was opened with its first page, or with no bytes at all.
    pub(crate) fn new(path: PathBuf, profile: &'static Profile, (file, first): Opened) -> Self {
        let version = file.version();
        let head = &first[..first.len().min(HEAD_BYTES)];
        // Objects have no `touch`, so a new ETag means new bytes, which a handle must not accept.
        let header = (crc32fast::hash(head) ^ version.checksum).into();
        let stamp = version.stamp;
        let mut identity = FileIdentity {
            device: version.device,
            fingerprint: Fingerprint { size: stamp.size, modified: version.modified, header },
            digest: version.digest,
            version: version.lasting_digest,
        };
        identity.mix([header; 2]);
        if first.len() > head.len() {
            pages::insert((identity.digest, 0), &first);
        }
        let (head, readahead) = (head.into(), Mutex::default());
        Self(Arc::new(Inner { path, file, profile, stamp, identity, head, readahead }))
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The version that was opened.
    pub fn identity(&self) -> FileIdentity {
        self.0.identity
    }

    /// The version that was opened, as a listing would give it.
    pub fn stamp(&self) -> Stamp {
        self.0.stamp
    }

    /// What reading the file costs.
    pub fn profile(&self) -> &'static Profile {
        self.0.profile
    }

    /// The file's size in bytes.
    pub fn len(&self) -> u64 {
        self.0.stamp.size
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first 4 KiB of the file, or all of a shorter file. Empty for a member of a folder.
    pub fn head(&self) -> &[u8] {
        &self.0.head
    }

    pub(crate) fn file(&self) -> Arc<dyn StoredFile> {
        self.0.file.clone()
    }

    /// Where the warning appears if the disk cache that holds the file's bytes fails.
    pub fn disk_failure(&self) -> Option<DiskFailure> {
        self.0.file.disk_failure()
    }

    /// Whether the file was deleted while open, or no longer accepts the job's credentials.
    pub fn is_gone(&self) -> bool {
        self.0.file.is_gone()
    }

    /// Fails if the file was written, replaced or deleted since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        if self.0.file.is_unchanged() { Ok(()) } else { Err(changed()) }
    }

    /// Fails if the path now leads to another file, through a symlink for example.
    pub fn check_path(&self) -> Result<()> {
        if self.0.file.is_at_path(self.path()) { Ok(()) } else { Err(changed()) }
    }

    /// Fails unless the file has `bytes` bytes at `offset`.
    pub fn check_range(&self, offset: u64, bytes: u64) -> Result<()> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.len()) {
            let message = format!(
                "{bytes} bytes at offset {offset} lie past the end of the file, which has {}: it is truncated or corrupt",
                self.len()
            );
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        Ok(())
    }

    /// Reads a header or table. Up to two pages go through the page cache, and more bypass it.
    pub fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let length = range.end - range.start;
        self.check_range(range.start, length)?;
        if length > 2 * self.profile().page_bytes {
            return monitor::read(Caching::Uncached, || self.file().read(range)).map(Vec::from);
        }
        let mut bytes = vec![0; length as usize];
        self.read_pages(range.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Like [`Self::read_range`], but fills `out` with the bytes at `offset`.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let length = out.len() as u64;
        self.check_range(offset, length)?;
        if length > 2 * self.profile().page_bytes {
            out.copy_from_slice(&self.read_range(offset..offset + length)?);
            return Ok(());
        }
        self.read_pages(offset, out)
    }

    fn read_pages(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let page_bytes = self.profile().page_bytes;
        while !out.is_empty() {
            let page;
            let part = if offset < self.head().len() as u64 {
                &self.head()[offset as usize..]
            } else {
                page = self.page(offset / page_bytes)?;
                &page[(offset % page_bytes) as usize..]
            };
            let (now, later) = out.split_at_mut(part.len().min(out.len()));
            now.copy_from_slice(&part[..now.len()]);
            offset += now.len() as u64;
            out = later;
        }
        Ok(())
    }

    fn page(&self, number: u64) -> Result<Page> {
        let (digest, page_bytes) = (self.identity().digest, self.profile().page_bytes);
        if let Some(page) = pages::get((digest, number)) {
            return Ok(page);
        }
        let end = (number + self.pages_to_fetch(number)).saturating_mul(page_bytes);
        let fetch = || {
            self.file().read(number * page_bytes..end.min(self.len())).map(move |bytes| {
                let (first, ahead) = bytes.split_at(bytes.len().min(page_bytes as usize));
                for (number, page) in (number + 1..).zip(ahead.chunks(page_bytes as usize)) {
                    pages::insert((digest, number), page);
                }
                pages::insert((digest, number), first)
            })
        };
        monitor::read(Caching::Cached(hash((digest, number))), fetch)
    }

    /// The number of pages to fetch after a miss. It grows exponentially while a parser that may
    /// block reads sequentially.
    fn pages_to_fetch(&self, number: u64) -> u64 {
        if !monitor::may_block() {
            return 1;
        }
        let (next, streak) = &mut *lock(&self.0.readahead);
        *streak = if (*next..*next + 4).contains(&number) { streak.saturating_add(1) } else { 0 };
        let count = self.profile().max_readahead_pages.min(1 << streak.saturating_sub(2).min(16));
        *next = number + count;
        count
    }

    /// Gets a page that `derive` computes from the file, such as part of a compressed table, through
    /// the page cache. `key` tells it from the file's other derived pages.
    pub fn derived_page(
        &self,
        key: impl std::hash::Hash,
        derive: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<[u8]>> {
        let key = (hash((self.identity().digest, key)), 0);
        pages::get(key).map_or_else(|| Ok(pages::insert(key, &derive()?)), Ok)
    }
}
