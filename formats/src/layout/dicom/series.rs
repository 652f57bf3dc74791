//! Finds a slide's files: the SOP instances in one folder that share a SeriesInstanceUID.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use dicom_dictionary_std::tags;
use lru::LruCache;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::hash;

use super::elements::{PREFIX_BYTES, is_dicom};
use super::header::Header;
use super::sop_class::is_not_a_slide;
use crate::error::{damaged, unsupported};
use crate::layout::files::{DamagedSibling, ImageFiles};
use crate::layout::format::Request;
use crate::layout::ifd::Tiff;
use crate::names::{self, file_name};
use crate::{Blob, Result, Storage, limits};

pub const EXTENSIONS: &[&str] = &["dcm", "dicom"];
/// A folder with more files may hold a whole cohort, so its listing is cached between slides.
const MAX_UNCACHED_FILES: usize = 32;
/// The limit on files in all cached listings together.
const MAX_CACHED_FILES: usize = 1 << 17;
/// A file can change without changing its folder's stamp. A cached listing therefore expires after
/// this multiple of the time that it took to build, or after [`MIN_TTL`] if that is longer.
const TTL_FACTOR: u32 = 20;
const MIN_TTL: Duration = Duration::from_secs(1);

/// Identifies a SOP instance and its role in a slide. Files with equal keys are copies.
#[derive(Clone, PartialEq, Eq, Hash)]
struct InstanceKey {
    series: String,
    instance: String,
    is_level: bool,
    size: [u32; 2],
    part: u32,
}

#[derive(Clone)]
enum FileClass {
    Instance(InstanceKey),
    Damaged(DamagedSibling),
    Other,
}

struct Entry {
    path: PathBuf,
    /// Identifies the file's version. `None` if the file cannot be opened.
    stamp: Option<u64>,
    class: FileClass,
}

impl Entry {
    fn key(&self) -> Option<&InstanceKey> {
        if let FileClass::Instance(key) = &self.class { Some(key) } else { None }
    }

    fn series(&self) -> Option<&str> {
        self.key().map(|key| &*key.series)
    }
}

struct Listing {
    stamp: Option<u64>,
    expires_at: Instant,
    /// The folder's files, sorted by SeriesInstanceUID and then by path.
    entries: Vec<Entry>,
    damaged_siblings: Vec<DamagedSibling>,
}

/// Listings by folder. Use only `try_lock`: a forked child may inherit the mutex locked.
static LISTINGS: LazyLock<Mutex<LruCache<PathBuf, Arc<Listing>>>> =
    LazyLock::new(|| Mutex::new(LruCache::unbounded()));

/// One lock for each folder that is being listed in a store that is slow to open. Its slides are
/// often opened together, and the lock lets all but the first reuse its requests for the headers.
static PREFIX_LOCKS: PerProcess<Mutex<HashMap<u64, Weak<Mutex<()>>>>> = PerProcess::new();

fn prefix_lock(files: &[(PathBuf, Option<u64>)]) -> Arc<Mutex<()>> {
    let files_hash = hash(files);
    let mut locks = PREFIX_LOCKS.get().lock().unwrap_or_else(PoisonError::into_inner);
    locks.retain(|_, mutex| mutex.strong_count() > 0);
    let mutex = locks.get(&files_hash).and_then(Weak::upgrade).unwrap_or_default();
    locks.insert(files_hash, Arc::downgrade(&mutex));
    mutex
}

fn has_dicom_extension(path: &Path) -> bool {
    names::has_extension(path, EXTENSIONS)
}

pub fn is_named_as_dicom(path: &Path) -> bool {
    has_dicom_extension(&names::completed_path(path, has_dicom_extension))
}

/// Whether the name allows DICOM, whose files are often named by a UID or have no extension.
pub fn may_be_dicom(path: &Path) -> bool {
    let completed = names::completed_path(path, has_dicom_extension);
    has_dicom_extension(&completed) || completed.extension().is_none_or(names::is_number)
}

/// Whether a file that is both DICOM and TIFF is read as TIFF. As in OpenSlide, its name decides.
pub fn is_read_as_tiff(file: &Blob) -> bool {
    names::has_extension(file.path(), names::TIFF_EXTENSIONS)
        && matches!(Tiff::open(file), Ok(Some(_)))
}

/// Classifies an unreadable file as damaged if it is named like a DICOM file. A name without a
/// DICOM extension counts only if it has a digit and the content `is_suspect`, which excludes
/// marker files such as `_SUCCESS`.
fn classify_unreadable(path: &Path, bytes: u64, is_zeroed: bool, is_suspect: bool) -> FileClass {
    let name = file_name(path);
    let is_numbered = may_be_dicom(path) && name.contains(|letter: char| letter.is_ascii_digit());
    match !name.starts_with('.') && (is_named_as_dicom(path) || (is_numbered && is_suspect)) {
        true => FileClass::Damaged(DamagedSibling { path: path.into(), bytes, is_zeroed }),
        false => FileClass::Other,
    }
}

fn classify(file: &Blob) -> Result<FileClass> {
    if !is_dicom(file) {
        let is_blank = file.head().iter().take(PREFIX_BYTES as usize).all(|&byte| byte == 0);
        let is_zeroed = is_blank && file.len() > PREFIX_BYTES;
        return Ok(classify_unreadable(file.path(), file.len(), is_zeroed, is_blank));
    }
    if is_read_as_tiff(file) {
        return Ok(FileClass::Other);
    }
    // A damaged file still belongs to its series if its SeriesInstanceUID can be read.
    let mut header = Header::default();
    let is_intact = match header.read(file, tags::TOTAL_PIXEL_MATRIX_ROWS) {
        Err(error) if error.kind().is_storage_failure() => return Err(error),
        read => read.is_ok(),
    };
    if !header.is_slide() {
        return Ok(FileClass::Other);
    }
    // An anonymiser may have emptied SeriesInstanceUID, so an intact header may lack it.
    if header.series_uid.is_empty() && !(is_intact && header.frame_size != [0; 2]) {
        return Ok(classify_unreadable(file.path(), file.len(), false, true));
    }
    let is_level = header.is_level();
    let Header { series_uid: series, instance_uid: instance, size, part_number: part, .. } = header;
    Ok(FileClass::Instance(InstanceKey { series, instance, is_level, size, part }))
}

fn classify_path(storage: &Storage, path: &Path) -> Result<FileClass> {
    match storage.open(path) {
        Ok(file) => classify(&file),
        Err(error) if error.kind().is_storage_failure() => Err(error.at(path.display())),
        Err(_) => Ok(FileClass::Other),
    }
}

/// The role of a possible DICOM file, for a search for slides.
pub enum DicomFileKind {
    Level {
        series: String,
        size: [u32; 2],
    },
    /// A slide's label, overview or thumbnail.
    Associated,
    /// An image that is not a slide, such as a CT scan.
    Other,
    Unreadable,
    /// The file is damaged or its server refused access, so it may be a slide.
    Unknown,
}

pub fn classify_dicom_file(storage: &Storage, path: &Path) -> Result<DicomFileKind> {
    let kind = tilecache_storage::with_outage_check(|| kind_of_path(storage, path));
    Ok(kind.map_err(|error| error.at(path.display()))?.unwrap_or(DicomFileKind::Unknown))
}

fn kind_of_path(storage: &Storage, path: &Path) -> DicomFileKind {
    let Ok(file) = storage.open(path) else { return DicomFileKind::Unreadable };
    match classify(&file) {
        Ok(FileClass::Instance(InstanceKey { series, size, is_level: true, .. })) => {
            DicomFileKind::Level { series, size }
        }
        Ok(FileClass::Instance(_)) => DicomFileKind::Associated,
        _ if !names::is_unfinished(path, has_dicom_extension) && is_not_a_slide(&file) => {
            DicomFileKind::Other
        }
        Ok(FileClass::Damaged(_)) => DicomFileKind::Unknown,
        _ => DicomFileKind::Unreadable,
    }
}

fn stamp(storage: &Storage, path: &Path) -> Option<u64> {
    storage.stamp(path, true).map(|stamp| stamp.digest())
}

/// Only a file system's folders have stamps. Any other listing expires only with time.
fn folder_stamp(storage: &Storage, folder: &Path) -> Option<u64> {
    if storage.profile().is_file_system { stamp(storage, folder) } else { None }
}

impl Listing {
    /// Classifies `files`, opening only those that changed since the `earlier` listing.
    fn entries(
        storage: &Storage,
        files: Vec<(PathBuf, Option<u64>)>,
        earlier: Option<&Self>,
    ) -> Result<Vec<Entry>> {
        let known = earlier.iter().flat_map(|listing| &listing.entries);
        let known: HashMap<_, _> = known.map(|old| ((&old.path, old.stamp), &old.class)).collect();
        let mut entries = Vec::new();
        let is_new =
            |path, stamp: Option<u64>| stamp.is_some() && !known.contains_key(&(path, stamp));
        let new = files.iter().filter(|(path, stamp)| is_new(path, *stamp));
        let new: Vec<_> = new.map(|(path, _)| path.clone()).collect();
        let mut read = storage.inspect_all(&new, |path| classify_path(storage, path))?.into_iter();
        for (path, stamp) in files {
            let class = match known.get(&(&path, stamp)) {
                Some(&class) => class.clone(),
                None if stamp.is_none() => classify_unreadable(&path, 0, false, true),
                None => read.next().unwrap_or(FileClass::Other),
            };
            entries.push(Entry { path, stamp, class });
        }
        entries.sort_by(|a, b| (a.series(), &a.path).cmp(&(b.series(), &b.path)));
        Ok(entries)
    }

    /// The damaged files among `entries`, except leftovers of downloads that have finished.
    fn damaged_siblings(entries: &[Entry]) -> Vec<DamagedSibling> {
        let paths: HashSet<_> = entries.iter().map(|entry| &entry.path).collect();
        let sibling = |entry: &Entry| match &entry.class {
            FileClass::Damaged(file)
                if !names::is_leftover(&file.path, &paths, has_dicom_extension) =>
            {
                Some(file.clone())
            }
            _ => None,
        };
        entries.iter().filter_map(sibling).collect()
    }

    fn of_series(&self, series: &str) -> &[Entry] {
        let start = self.entries.partition_point(|entry| entry.series() < Some(series));
        let end = self.entries.partition_point(|entry| entry.series() <= Some(series));
        &self.entries[start..end]
    }

    fn is_current(&self, storage: &Storage, folder: &Path, series: &str) -> bool {
        let members = self.of_series(series);
        let paths: Vec<_> = members.iter().map(|entry| entry.path.clone()).collect();
        let stamps = || storage.inspect_all(&paths, |path| Ok(stamp(storage, path)));
        Instant::now() < self.expires_at
            && self.stamp == folder_stamp(storage, folder)
            && !members.is_empty()
            && stamps().is_ok_and(|stamps| members.iter().map(|entry| entry.stamp).eq(stamps))
    }
}

fn cache_listing(folder: &Path, listing: &Arc<Listing>) {
    let Ok(mut listings) = LISTINGS.try_lock() else { return };
    listings.put(folder.into(), listing.clone());
    let mut files: usize = listings.iter().map(|(_, listing)| listing.entries.len()).sum();
    while files > MAX_CACHED_FILES
        && listings.len() > 1
        && let Some((_, oldest)) = listings.pop_lru()
    {
        files -= oldest.entries.len();
    }
}

/// Lists a folder, or reuses a cached listing that is still current for `series`.
fn listing(storage: &Storage, folder: &Path, series: Option<&str>) -> Result<Arc<Listing>> {
    let earlier = || LISTINGS.try_lock().ok().and_then(|mut all| all.get(folder).cloned());
    if let Some((earlier, series)) = earlier().zip(series)
        && earlier.is_current(storage, folder, series)
    {
        return Ok(earlier);
    }
    let began = Instant::now();
    let stamp = folder_stamp(storage, folder);
    // On a web server, which cannot list folders, a DICOM file is opened without its series.
    let listed = if storage.can_list(folder) { storage.list(folder, true)? } else { Vec::new() };
    // If inspecting a file costs a request, skip the names that cannot be DICOM.
    let is_slow = storage.profile().is_slow_to_open;
    let files: Vec<_> = (listed.into_iter())
        .filter(|entry| !entry.is_folder && (!is_slow || may_be_dicom(&entry.path)))
        .map(|entry| (entry.path, entry.stamp.map(|stamp| stamp.digest())))
        .collect();
    let mutex = (is_slow && files.len() > MAX_UNCACHED_FILES).then(|| prefix_lock(&files));
    let _guard = mutex.as_ref().map(|mutex| mutex.lock().unwrap_or_else(PoisonError::into_inner));
    let entries = Listing::entries(storage, files, earlier().as_deref())?;
    let expires_at = Instant::now() + MIN_TTL.max(TTL_FACTOR * began.elapsed());
    let damaged_siblings = Listing::damaged_siblings(&entries);
    let listing = Arc::new(Listing { stamp, expires_at, entries, damaged_siblings });
    if listing.entries.len() > MAX_UNCACHED_FILES {
        cache_listing(folder, &listing);
    }
    Ok(listing)
}

/// Opens a series' files. Among copies of an instance, the `opened` file wins, or else
/// the longest, since shorter copies may still be in transfer.
fn open_series(
    storage: &Storage,
    path: &Path,
    listing: &Listing,
    series: &str,
    opened: Option<(&Blob, &InstanceKey)>,
) -> Result<ImageFiles> {
    let entries = listing.of_series(series);
    let count = entries.len() as u64;
    limits::check("the number of files in its series", count, limits::MAX_SERIES_FILES)?;
    let opened_key = opened.map(|(_, key)| key);
    let mut longest = HashMap::<_, Blob>::new();
    let others = entries.iter().filter(|entry| entry.key() != opened_key);
    let paths: Vec<_> = others.clone().map(|entry| entry.path.clone()).collect();
    let open = |path: &Path| storage.open(path).map_err(|error| error.at(path.display()));
    for (entry, file) in others.zip(storage.inspect_all(&paths, open)?) {
        if longest.get(&entry.key()).is_none_or(|other| other.len() < file.len()) {
            longest.insert(entry.key(), file);
        }
    }
    let mut members: Vec<_> =
        longest.into_values().chain(opened.map(|(file, _)| file.clone())).collect();
    members.sort_by(|a, b| a.path().file_name().cmp(&b.path().file_name()));
    let joined =
        ImageFiles::series(path, members).with_damaged_siblings(listing.damaged_siblings.clone());
    // Image 0 is the pyramid of the opened file. If that may not be the largest pyramid, the
    // identity must depend on which instance was opened.
    let mut levels = entries.iter().filter_map(Entry::key).filter(|key| key.is_level);
    let is_ambiguous = opened_key.is_some_and(|opened| {
        opened.is_level && levels.any(|key| key != opened && key.size >= opened.size)
    });
    Ok(if is_ambiguous { joined.with_stamp(hash(opened_key)) } else { joined })
}

/// The series that the requested file belongs to, or the only one in the requested folder.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Request { storage, path, is_file_name, .. } = *request;
    let file = match request.file() {
        Ok(file) => file,
        Err(error) if error.kind().is_storage_failure() => return Ok(None),
        Err(_) if storage.is_folder(path, is_file_name) => return open_from_folder(storage, path),
        Err(_) => return Ok(None),
    };
    let FileClass::Instance(key) = classify(file)? else { return Ok(None) };
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let listing = listing(storage, folder.unwrap_or(Path::new(".")), Some(&key.series))?;
    open_series(storage, path, &listing, &key.series, Some((file, &key))).map(Some)
}

/// The series in a folder. `None` if there is none, and an error for several.
fn open_from_folder(storage: &Storage, folder: &Path) -> Result<Option<ImageFiles>> {
    let listing = listing(storage, folder, None)?;
    let is_level = |entry: &&Entry| entry.key().is_some_and(|key| key.is_level);
    let mut levels: Vec<_> = listing.entries.iter().filter(is_level).collect();
    levels.dedup_by_key(|entry| entry.series());
    match levels[..] {
        [] => listing.damaged_siblings.first().map_or(Ok(None), |sibling| {
            let name = file_name(&sibling.path);
            Err(damaged!("{name} is damaged or unreadable, and no other file is a level"))
        }),
        [only] => open_series(storage, folder, &listing, only.series().unwrap_or_default(), None)
            .map(Some),
        [first, second, ..] => Err(unsupported!(
            "it holds {} DICOM series, each a slide: open a file of one, such as {} or {}",
            levels.len(),
            first.path.display(),
            second.path.display()
        )),
    }
}
