//! An open file, read with `pread`: a mapping would turn a truncated file into SIGBUS.

use std::fs::{File, Metadata, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use lru::LruCache;
use parking_lot::Mutex;

use crate::error::{damaged, unsupported};
use crate::{Error, ErrorKind, Result, vendor};

const PAGE_BYTES: usize = 4096;
const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

type Page = Arc<[u8]>;

/// Directories and chunk tables of all files share these 16 MiB: whole tables would take gigabytes.
/// Nobody waits for the lock, since a forked child may inherit it locked.
static PAGES: LazyLock<Mutex<LruCache<(u64, u64), Page>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CACHED_PAGES)));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Status {
    device: u64,
    inode: u64,
    size: u64,
    modified: i64,
    changed: i64,
}

impl Status {
    fn of(found: Metadata) -> Result<Self> {
        if !found.is_file() {
            let what = if found.is_dir() { "a directory" } else { "a device, pipe or socket" };
            return Err(unsupported!("it is {what}, not an image file"));
        }
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Ok(Self {
            device: found.dev(),
            inode: found.ino(),
            size: found.size(),
            modified: nanoseconds(found.mtime(), found.mtime_nsec()),
            changed: nanoseconds(found.ctime(), found.ctime_nsec()),
        })
    }
}

/// One version of one file on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The device that holds the file.
    pub device: u64,
    /// The size in bytes.
    pub size: u64,
    /// The modification time in nanoseconds.
    pub modified: i64,
    /// A checksum of the first bytes.
    pub header: u64,
    /// A hash of all that, the inode and the change time.
    pub(crate) digest: u64,
}

fn open_for_reading(path: &Path) -> std::io::Result<File> {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        // Samba or an NFS server has a lease on the file, and was just asked to give it up.
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => File::open(path),
        opened => opened,
    }
}

/// An open file, with the file of its pixels if they are apart from the header.
pub struct SourceFile {
    path: PathBuf,
    file: File,
    status: Status,
    identity: Identity,
    head: Page,
    companion: Option<Box<SourceFile>>,
}

impl SourceFile {
    /// Opens a file and learns its identity, without parsing it.
    pub fn open(path: &Path) -> Result<Self> {
        let Some((header, pixels)) = vendor::nifti::pair(path) else {
            return Self::open_one(path, None);
        };
        Self::open_one(&header, Some(Box::new(Self::open_one(&pixels, None)?)))
    }

    fn open_one(path: &Path, companion: Option<Box<Self>>) -> Result<Self> {
        let open = || {
            let file = open_for_reading(path)?;
            let status = Status::of(file.metadata()?)
                .map_err(|error| vendor::refused::folder(path).unwrap_or(error))?;
            let mut head = vec![0; status.size.min(PAGE_BYTES as u64) as usize];
            file.read_exact_at(&mut head, 0)?;
            Ok((file, status, head))
        };
        let (file, status, head) = open().map_err(|error: Error| error.at(path.display()))?;
        let pixels = companion.as_ref().map(|companion| companion.identity);
        let header = u64::from(crc32fast::hash(&head)) | pixels.map_or(0, |p| p.header << 32);
        let mut hasher = DefaultHasher::new();
        // The file of an MRXS is a mere stub, which other slides may share.
        let folder = vendor::foreign::data_folder(path).and_then(|folder| folder.metadata().ok());
        let folder = folder.map(|found| (found.ino(), found.mtime(), found.mtime_nsec()));
        (status, header, pixels, folder).hash(&mut hasher);
        let identity = Identity {
            device: status.device,
            size: status.size + pixels.map_or(0, |p| p.size),
            modified: status.modified.wrapping_add(pixels.map_or(0, |p| p.modified)),
            header,
            digest: hasher.finish(),
        };
        Ok(Self { path: path.into(), file, status, identity, head: head.into(), companion })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version that was opened.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub(crate) fn len(&self) -> u64 {
        self.status.size
    }

    /// The first 4 KiB.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn companion(&self) -> Option<&Self> {
        self.companion.as_deref()
    }

    /// Fails if the file was written, replaced or deleted since it was opened.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.check_is(self.file.metadata())?;
        self.companion().map_or(Ok(()), Self::check_unchanged)
    }

    /// Fails if the path now leads to another file, as when a link was changed.
    pub(crate) fn check_path(&self) -> Result<()> {
        self.check_is(self.path.metadata())
    }

    fn check_is(&self, found: std::io::Result<Metadata>) -> Result<()> {
        match found.map(Status::of) {
            Ok(Ok(status)) if status == self.status => Ok(()),
            _ => Err(Error::new(ErrorKind::Changed, "the file changed after it was opened")),
        }
    }

    /// Fails unless the file has `bytes` bytes at `offset`.
    pub(crate) fn check_range(&self, offset: u64, bytes: u64) -> Result<()> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.len()) {
            return Err(damaged!(
                "{bytes} bytes at offset {offset} lie past the end of the file, which has {}: it is truncated or corrupt",
                self.len()
            ));
        }
        Ok(())
    }

    pub(crate) fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check_range(offset, out.len() as u64)?;
        Ok(self.file.read_exact_at(out, offset)?)
    }

    /// Reads bytes that will be wanted again: directories and tables, not pixels.
    pub(crate) fn read_cached(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        self.check_range(offset, out.len() as u64)?;
        if out.len() > 2 * PAGE_BYTES {
            return self.read(offset, out);
        }
        while !out.is_empty() {
            let page = self.page(offset / PAGE_BYTES as u64)?;
            let part = &page[offset as usize % PAGE_BYTES..];
            let (now, later) = out.split_at_mut(part.len().min(out.len()));
            now.copy_from_slice(&part[..now.len()]);
            (offset, out) = (offset + now.len() as u64, later);
        }
        Ok(())
    }

    fn page(&self, number: u64) -> Result<Page> {
        if number == 0 {
            return Ok(self.head.clone());
        }
        let key = (self.identity.digest, number);
        if let Some(page) = PAGES.try_lock().and_then(|mut pages| pages.get(&key).cloned()) {
            return Ok(page);
        }
        let start = number * PAGE_BYTES as u64;
        let bytes = &mut [0; PAGE_BYTES][..(self.len() - start).min(PAGE_BYTES as u64) as usize];
        self.read(start, bytes)?;
        let page = Page::from(&*bytes);
        if let Some(mut pages) = PAGES.try_lock() {
            pages.put(key, page.clone());
        }
        Ok(page)
    }
}
