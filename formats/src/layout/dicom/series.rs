//! Finds the files of a slide: those in its folder that have its SeriesInstanceUID.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use dicom_dictionary_std::tags;
use lru::LruCache;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::hash;
use tilecache_protocol::url::is_url;

use super::elements::is_dicom;
use super::header::Header;
use crate::error::unsupported;
use crate::layout::refused;
use crate::layout::tiff::directory::Tiff;
use crate::{Blob, Caller, ErrorKind, Result, bytes, limits};

/// A cohort may share one folder, which is then not searched again for each slide. A folder with
/// no more files than this always is.
const FEW_FILES: usize = 32;
/// The files of all folders that are remembered.
const REMEMBERED_FILES: usize = 1 << 17;
/// A file can change without its folder showing it. So a listing is trusted only for so many times
/// as long as it took to make, or for a second.
const TRUST: u32 = 20;
const LEAST_TRUST: Duration = Duration::from_secs(1);

/// A file's place in a slide. Files that agree in all of it are copies.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Role {
    series: String,
    instance: String,
    is_level: bool,
    size: [u32; 2],
    part: u32,
}

struct Entry {
    path: PathBuf,
    stamp: u64,
    /// `None` for a file that is no part of a slide.
    role: Option<Role>,
}

impl Entry {
    fn series(&self) -> Option<&str> {
        self.role.as_ref().map(|role| &*role.series)
    }
}

struct Listing {
    stamp: Option<u64>,
    trusted_until: Instant,
    /// By series, then by path.
    entries: Vec<Entry>,
}

/// Nobody waits for it, since a forked child may inherit it locked.
static LISTINGS: LazyLock<Mutex<LruCache<PathBuf, Arc<Listing>>>> =
    LazyLock::new(|| Mutex::new(LruCache::unbounded()));

/// The slides under one prefix are opened together. They take turns, so that only the first has to
/// ask for all its files.
static TURNS: PerProcess<Mutex<HashMap<u64, Weak<Mutex<()>>>>> = PerProcess::new();

fn turn_at(files: &[(PathBuf, u64)]) -> Arc<Mutex<()>> {
    let key = hash(files);
    let mut turns = TURNS.get().lock().unwrap_or_else(PoisonError::into_inner);
    turns.retain(|_, turn| turn.strong_count() > 0);
    let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
    turns.insert(key, Arc::downgrade(&turn));
    turn
}

pub fn is_named_as_dicom(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["dcm", "dicom"].iter().any(|one| extension.eq_ignore_ascii_case(one))
}

/// A DICOM file is often named by its UID, or has no extension.
pub fn may_be_dicom(path: &Path) -> bool {
    let is_number = |text: &OsStr| text.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    is_named_as_dicom(path) || path.extension().is_none_or(is_number)
}

/// A DICOM file can be a TIFF too. OpenSlide then goes by its name.
pub fn is_taken_for_tiff(file: &Blob) -> bool {
    let extension = file.path().extension().unwrap_or_default().to_ascii_lowercase();
    (extension == "tif" || extension == "tiff") && matches!(Tiff::open(file), Ok(Some(_)))
}

fn role_of(file: &Blob) -> Result<Option<Role>> {
    if !is_dicom(file) || is_taken_for_tiff(file) {
        return Ok(None);
    }
    // A damaged file is still of its series, as long as it names that.
    let mut header = Header::default();
    let is_whole = match header.read(file, tags::TOTAL_PIXEL_MATRIX_ROWS) {
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        read => read.is_ok(),
    };
    let is_level = header.is_level();
    // An anonymiser may have emptied the series' UID.
    let is_member = header.is_slide() && (is_whole || !header.series.is_empty());
    let Header { series, instance, size, part, .. } = header;
    Ok(is_member.then_some(Role { series, instance, is_level, size, part }))
}

fn role_at(caller: &Caller, path: &Path) -> Result<Option<Role>> {
    match bytes::open(caller, path) {
        Ok(file) => role_of(&file),
        Err(error) if error.kind() == ErrorKind::Io => Err(error.at(path.display())),
        Err(_) => Ok(None),
    }
}

/// What a file is to a search for slides.
pub enum DicomPart {
    Level {
        series: String,
        size: [u32; 2],
    },
    /// A label, a CT image or the like.
    Other,
    Unreadable,
    /// Its server did not give it, so it may be anything.
    Unknown,
}

pub fn dicom_part(caller: &Caller, path: &Path) -> DicomPart {
    bytes::strictly(|| Ok(part_at(caller, path))).unwrap_or(DicomPart::Unknown)
}

fn part_at(caller: &Caller, path: &Path) -> DicomPart {
    let Ok(file) = bytes::open(caller, path) else { return DicomPart::Unreadable };
    match role_of(&file) {
        Ok(Some(Role { series, size, is_level: true, .. })) => DicomPart::Level { series, size },
        Ok(Some(_)) => DicomPart::Other,
        _ if refused::check(&file).is_err() => DicomPart::Other,
        _ => DicomPart::Unreadable,
    }
}

/// A prefix has none, so its listing is trusted by the time alone.
fn folder_stamp(caller: &Caller, folder: &Path) -> Option<u64> {
    if is_url(folder) { None } else { bytes::stamp(caller, folder) }
}

impl Listing {
    /// Files that are as they were in an `earlier` one are not opened again.
    fn entries(
        caller: &Caller,
        files: Vec<(PathBuf, u64)>,
        earlier: Option<&Self>,
    ) -> Result<Vec<Entry>> {
        let known = earlier.iter().flat_map(|listing| &listing.entries);
        let known: HashMap<_, _> = known.map(|old| ((&old.path, old.stamp), &old.role)).collect();
        let mut entries = Vec::new();
        let new = files.iter().filter(|(path, stamp)| !known.contains_key(&(path, *stamp)));
        let new: Vec<_> = new.map(|(path, _)| path.clone()).collect();
        let mut roles = bytes::look_at_all(caller, &new, |path| role_at(caller, path))?.into_iter();
        for (path, stamp) in files {
            let role = match known.get(&(&path, stamp)) {
                Some(&role) => role.clone(),
                None => roles.next().flatten(),
            };
            entries.push(Entry { path, stamp, role });
        }
        entries.sort_by(|a, b| (a.series(), &a.path).cmp(&(b.series(), &b.path)));
        Ok(entries)
    }

    fn of_series(&self, series: &str) -> &[Entry] {
        let start = self.entries.partition_point(|entry| entry.series() < Some(series));
        let end = self.entries.partition_point(|entry| entry.series() <= Some(series));
        &self.entries[start..end]
    }

    fn is_current(&self, caller: &Caller, folder: &Path, series: &str) -> bool {
        let members = self.of_series(series);
        let paths: Vec<_> = members.iter().map(|entry| entry.path.clone()).collect();
        let stamps = || bytes::look_at_all(caller, &paths, |path| Ok(bytes::stamp(caller, path)));
        Instant::now() < self.trusted_until
            && self.stamp == folder_stamp(caller, folder)
            && !members.is_empty()
            && stamps().is_ok_and(|stamps| members.iter().map(|entry| Some(entry.stamp)).eq(stamps))
    }
}

fn remember(folder: &Path, listing: &Arc<Listing>) {
    let Ok(mut listings) = LISTINGS.try_lock() else { return };
    listings.put(folder.into(), listing.clone());
    let mut files: usize = listings.iter().map(|(_, listing)| listing.entries.len()).sum();
    while files > REMEMBERED_FILES
        && listings.len() > 1
        && let Some((_, oldest)) = listings.pop_lru()
    {
        files -= oldest.entries.len();
    }
}

/// A listing that is right about this series, or about all.
fn listing(caller: &Caller, folder: &Path, series: Option<&str>) -> Result<Arc<Listing>> {
    let earlier = || LISTINGS.try_lock().ok().and_then(|mut all| all.get(folder).cloned());
    if let Some((earlier, series)) = earlier().zip(series)
        && earlier.is_current(caller, folder, series)
    {
        return Ok(earlier);
    }
    let began = Instant::now();
    let stamp = folder_stamp(caller, folder);
    let mut files = bytes::list(caller, folder)?;
    // A look at an object costs a request.
    files.retain(|(path, _)| !is_url(path) || may_be_dicom(path));
    let turn = (is_url(folder) && files.len() > FEW_FILES).then(|| turn_at(&files));
    let _alone = turn.as_ref().map(|turn| turn.lock().unwrap_or_else(PoisonError::into_inner));
    let entries = Listing::entries(caller, files, earlier().as_deref())?;
    let trusted_until = Instant::now() + LEAST_TRUST.max(TRUST * began.elapsed());
    let listing = Arc::new(Listing { stamp, trusted_until, entries });
    if listing.entries.len() > FEW_FILES {
        remember(folder, &listing);
    }
    Ok(listing)
}

/// Opens a series' files. Of copies it takes that which was `opened`, or else the longest: the others
/// may be on their way.
fn join(
    caller: &Caller,
    path: &Path,
    entries: &[Entry],
    opened: Option<(&Blob, &Role)>,
) -> Result<Blob> {
    limits::check("the number of files in its series", entries.len() as u64, limits::SERIES_FILES)?;
    let own = opened.map(|(_, role)| role);
    let mut longest = HashMap::<_, Blob>::new();
    let others = entries.iter().filter(|entry| entry.role.as_ref() != own);
    let paths: Vec<_> = others.clone().map(|entry| entry.path.clone()).collect();
    let open = |path: &Path| bytes::open(caller, path).map_err(|error| error.at(path.display()));
    for (entry, file) in others.zip(bytes::look_at_all(caller, &paths, open)?) {
        if longest.get(&entry.role).is_none_or(|other| other.len() < file.len()) {
            longest.insert(&entry.role, file);
        }
    }
    let mut members: Vec<_> =
        longest.into_values().chain(opened.map(|(file, _)| file.clone())).collect();
    members.sort_by(|a, b| a.path().file_name().cmp(&b.path().file_name()));
    bytes::join(path, members)
}

/// The slide that `file` is part of, or else the file itself.
pub fn around(caller: &Caller, file: Blob) -> Result<Blob> {
    let Some(role) = role_of(&file)? else { return Ok(file) };
    let folder = file.path().parent().filter(|folder| !folder.as_os_str().is_empty());
    let listing = listing(caller, folder.unwrap_or(Path::new(".")), Some(&role.series))?;
    join(caller, file.path(), listing.of_series(&role.series), Some((&file, &role)))
}

/// The slide in a folder, if it has one.
pub fn in_folder(caller: &Caller, folder: &Path) -> Result<Option<Blob>> {
    let listing = listing(caller, folder, None)?;
    let is_level = |entry: &&Entry| entry.role.as_ref().is_some_and(|role| role.is_level);
    let mut levels: Vec<_> = listing.entries.iter().filter(is_level).collect();
    levels.dedup_by_key(|entry| entry.series());
    match levels[..] {
        [] => Ok(None),
        [only] => join(caller, folder, listing.of_series(only.series().unwrap_or_default()), None)
            .map(Some),
        [first, second, ..] => Err(unsupported!(
            "it holds {} DICOM series, each a slide: open a file of one, such as {} or {}",
            levels.len(),
            first.path.display(),
            second.path.display()
        )),
    }
}
