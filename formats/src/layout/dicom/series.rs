//! Finds the files of a slide: those in its folder that have its SeriesInstanceUID.

use std::collections::{HashMap, HashSet};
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
use crate::bytes::Stray;
use crate::error::{damaged, unsupported};
use crate::layout::refused;
use crate::layout::tiff::directory::Tiff;
use crate::names::{self, is_named_as_dicom, may_be_dicom, name_of};
use crate::{Blob, Caller, Result, bytes, limits};

/// A cohort may share one folder, which is then not searched again for each slide. A folder with
/// no more files than this always is.
const FEW_FILES: usize = 32;
/// The files of all folders that are remembered.
const REMEMBERED_FILES: usize = 1 << 17;
/// A file can change without its folder showing it. So a listing is trusted only for so many times
/// as long as it took to make, or for a second.
const TRUST: u32 = 20;
const LEAST_TRUST: Duration = Duration::from_secs(1);

/// The preamble, and the letters DICM.
const PREFIX_BYTES: usize = 132;

/// A file's place in a slide. Files that agree in all of it are copies.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Role {
    series: String,
    instance: String,
    is_level: bool,
    size: [u32; 2],
    part: u32,
}

/// What a file in a folder of DICOM slides turns out to be.
#[derive(Clone)]
enum Content {
    Member(Role),
    Stray(Stray),
    Other,
}

struct Entry {
    path: PathBuf,
    /// `None` if the file cannot be opened.
    stamp: Option<u64>,
    content: Content,
}

impl Entry {
    fn role(&self) -> Option<&Role> {
        if let Content::Member(role) = &self.content { Some(role) } else { None }
    }

    fn series(&self) -> Option<&str> {
        self.role().map(|role| &*role.series)
    }
}

struct Listing {
    stamp: Option<u64>,
    trusted_until: Instant,
    /// By series, then by path.
    entries: Vec<Entry>,
    strays: Vec<Stray>,
}

/// Nobody waits for it, since a forked child may inherit it locked.
static LISTINGS: LazyLock<Mutex<LruCache<PathBuf, Arc<Listing>>>> =
    LazyLock::new(|| Mutex::new(LruCache::unbounded()));

/// The slides under one prefix are opened together. They take turns, so that only the first has to
/// ask for all its files.
static TURNS: PerProcess<Mutex<HashMap<u64, Weak<Mutex<()>>>>> = PerProcess::new();

fn turn_at(files: &[(PathBuf, Option<u64>)]) -> Arc<Mutex<()>> {
    let key = hash(files);
    let mut turns = TURNS.get().lock().unwrap_or_else(PoisonError::into_inner);
    turns.retain(|_, turn| turn.strong_count() > 0);
    let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
    turns.insert(key, Arc::downgrade(&turn));
    turn
}

/// A DICOM file can be a TIFF too. OpenSlide then goes by its name.
pub fn is_taken_for_tiff(file: &Blob) -> bool {
    let extension = file.path().extension().unwrap_or_default().to_ascii_lowercase();
    (extension == "tif" || extension == "tiff") && matches!(Tiff::open(file), Ok(Some(_)))
}

/// A stray, if the name is that of a DICOM file. A name without the extension counts only if it has
/// a digit and the content `is_suspect`, so that markers such as `_SUCCESS` do not.
fn stray(path: &Path, bytes: u64, is_zeroed: bool, is_suspect: bool) -> Content {
    let name = name_of(path);
    let is_numbered = may_be_dicom(path) && name.contains(|letter: char| letter.is_ascii_digit());
    match !name.starts_with('.') && (is_named_as_dicom(path) || (is_numbered && is_suspect)) {
        true => Content::Stray(Stray { path: path.into(), bytes, is_zeroed }),
        false => Content::Other,
    }
}

fn content_of(file: &Blob) -> Result<Content> {
    if !is_dicom(file) {
        let is_blank = file.head().iter().take(PREFIX_BYTES).all(|&byte| byte == 0);
        let is_zeroed = is_blank && file.len() > PREFIX_BYTES as u64;
        return Ok(stray(file.path(), file.len(), is_zeroed, is_blank));
    }
    if is_taken_for_tiff(file) {
        return Ok(Content::Other);
    }
    // A damaged file is still of its series, as long as it names that.
    let mut header = Header::default();
    let is_whole = match header.read(file, tags::TOTAL_PIXEL_MATRIX_ROWS) {
        Err(error) if error.kind().is_storage_failure() => return Err(error),
        read => read.is_ok(),
    };
    if !header.is_slide() {
        return Ok(Content::Other);
    }
    // An anonymiser may have emptied the series' UID.
    if header.series.is_empty() && !(is_whole && header.frame_size != [0; 2]) {
        return Ok(stray(file.path(), file.len(), false, true));
    }
    let is_level = header.is_level();
    let Header { series, instance, size, part, .. } = header;
    Ok(Content::Member(Role { series, instance, is_level, size, part }))
}

fn content_at(caller: &Caller, path: &Path) -> Result<Content> {
    match bytes::open(caller, path) {
        Ok(file) => content_of(&file),
        Err(error) if error.kind().is_storage_failure() => Err(error.at(path.display())),
        Err(_) => Ok(Content::Other),
    }
}

/// What a file is to a search for slides.
pub enum DicomPart {
    Level {
        series: String,
        size: [u32; 2],
    },
    /// A slide's label, overview or thumbnail.
    Associated,
    /// A CT image or the like.
    Other,
    Unreadable,
    /// It is damaged, or its server refused it, so it may be a slide.
    Unknown,
}

pub fn dicom_part(caller: &Caller, path: &Path) -> Result<DicomPart> {
    let part = bytes::unless_unavailable(|| part_at(caller, path));
    Ok(part.map_err(|error| error.at(path.display()))?.unwrap_or(DicomPart::Unknown))
}

fn part_at(caller: &Caller, path: &Path) -> DicomPart {
    let Ok(file) = bytes::open(caller, path) else { return DicomPart::Unreadable };
    match content_of(&file) {
        Ok(Content::Member(Role { series, size, is_level: true, .. })) => {
            DicomPart::Level { series, size }
        }
        Ok(Content::Member(_)) => DicomPart::Associated,
        _ if !names::is_unfinished(path) && refused::check(&file).is_err() => DicomPart::Other,
        Ok(Content::Stray(_)) => DicomPart::Unknown,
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
        files: Vec<(PathBuf, Option<u64>)>,
        earlier: Option<&Self>,
    ) -> Result<Vec<Entry>> {
        let known = earlier.iter().flat_map(|listing| &listing.entries);
        let known: HashMap<_, _> =
            known.map(|old| ((&old.path, old.stamp), &old.content)).collect();
        let mut entries = Vec::new();
        let new = files
            .iter()
            .filter(|(path, stamp)| stamp.is_some() && !known.contains_key(&(path, *stamp)));
        let new: Vec<_> = new.map(|(path, _)| path.clone()).collect();
        let mut read =
            bytes::look_at_all(caller, &new, |path| content_at(caller, path))?.into_iter();
        for (path, stamp) in files {
            let content = match known.get(&(&path, stamp)) {
                Some(&content) => content.clone(),
                None if stamp.is_none() => stray(&path, 0, false, true),
                None => read.next().unwrap_or(Content::Other),
            };
            entries.push(Entry { path, stamp, content });
        }
        entries.sort_by(|a, b| (a.series(), &a.path).cmp(&(b.series(), &b.path)));
        Ok(entries)
    }

    /// An unfinished download is none if the finished file is there too.
    fn strays(entries: &[Entry]) -> Vec<Stray> {
        let paths: HashSet<_> = entries.iter().map(|entry| &entry.path).collect();
        let is_left_over =
            |path: &Path| names::is_unfinished(path) && paths.contains(&names::finished(path));
        let stray = |entry: &Entry| match &entry.content {
            Content::Stray(stray) if !is_left_over(&stray.path) => Some(stray.clone()),
            _ => None,
        };
        entries.iter().filter_map(stray).collect()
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
            && stamps().is_ok_and(|stamps| members.iter().map(|entry| entry.stamp).eq(stamps))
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
    let listing =
        Arc::new(Listing { stamp, trusted_until, strays: Listing::strays(&entries), entries });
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
    listing: &Listing,
    series: &str,
    opened: Option<(&Blob, &Role)>,
) -> Result<Blob> {
    let entries = listing.of_series(series);
    limits::check("the number of files in its series", entries.len() as u64, limits::SERIES_FILES)?;
    let own = opened.map(|(_, role)| role);
    let mut longest = HashMap::<_, Blob>::new();
    let others = entries.iter().filter(|entry| entry.role() != own);
    let paths: Vec<_> = others.clone().map(|entry| entry.path.clone()).collect();
    let open = |path: &Path| bytes::open(caller, path).map_err(|error| error.at(path.display()));
    for (entry, file) in others.zip(bytes::look_at_all(caller, &paths, open)?) {
        if longest.get(&entry.role()).is_none_or(|other| other.len() < file.len()) {
            longest.insert(entry.role(), file);
        }
    }
    let mut members: Vec<_> =
        longest.into_values().chain(opened.map(|(file, _)| file.clone())).collect();
    members.sort_by(|a, b| a.path().file_name().cmp(&b.path().file_name()));
    let joined = bytes::join(path, members)?.with_strays(listing.strays.clone());
    // Image 0 is the pyramid of the file that was opened, or else that of the largest level.
    let rivals = |own: &Role| {
        let mut levels = entries.iter().filter_map(Entry::role).filter(|role| role.is_level);
        own.is_level && levels.any(|role| role != own && role.size >= own.size)
    };
    Ok(if own.is_some_and(rivals) { joined.with_stamp(hash(own)) } else { joined })
}

/// The slide that `file` is part of, or else the file itself.
pub fn around(caller: &Caller, file: Blob) -> Result<Blob> {
    let Content::Member(role) = content_of(&file)? else { return Ok(file) };
    let folder = file.path().parent().filter(|folder| !folder.as_os_str().is_empty());
    let listing = listing(caller, folder.unwrap_or(Path::new(".")), Some(&role.series))?;
    join(caller, file.path(), &listing, &role.series, Some((&file, &role)))
}

/// The slide in a folder, if it has one.
pub fn in_folder(caller: &Caller, folder: &Path) -> Result<Option<Blob>> {
    let listing = listing(caller, folder, None)?;
    let is_level = |entry: &&Entry| entry.role().is_some_and(|role| role.is_level);
    let mut levels: Vec<_> = listing.entries.iter().filter(is_level).collect();
    levels.dedup_by_key(|entry| entry.series());
    match levels[..] {
        [] => listing.strays.first().map_or(Ok(None), |stray| {
            Err(damaged!(
                "{} is damaged or unreadable, and no other file is a level",
                name_of(&stray.path)
            ))
        }),
        [only] => join(caller, folder, &listing, only.series().unwrap_or_default(), None).map(Some),
        [first, second, ..] => Err(unsupported!(
            "it holds {} DICOM series, each a slide: open a file of one, such as {} or {}",
            levels.len(),
            first.path.display(),
            second.path.display()
        )),
    }
}
