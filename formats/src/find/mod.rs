//! Finds the slides in a folder, or the slides that match a glob.
//!
//! Slides are recognised by file name, so a damaged slide or an unfinished download is listed and
//! fails when it is opened, rather than silently going missing. Only DICOM files and OME-TIFFs are
//! read, to group the files of one image.

mod masks;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;
use tilecache_protocol::Location;
use tilecache_protocol::url::Url;
use tilecache_storage::{Entry, with_io_check, with_outage_check};

use self::masks::without_masks;
use crate::error::not_found;
use crate::layout::table::{self, FORMATS, is_file_name, is_slide_name};
use crate::layout::{
    DicomFileKind, Shape, classify_dicom_file, is_named_as_dicom, may_be_dicom,
    without_other_members,
};
use crate::names::{self, file_name};
use crate::{Error, ErrorKind, Result, Storage};

fn exists(storage: &Storage, path: &Path) -> bool {
    storage.stamp(path, is_file_name(path)).is_some()
}

fn is_folder(storage: &Storage, path: &Path) -> bool {
    storage.is_folder(path, is_file_name(path))
}

fn shape_by_name(path: &Path) -> Option<Shape> {
    table::by_extension(path).map(|format| format.shape)
}

/// Whether `path` has the extension of a slide that is a folder.
fn is_named_as_slide_folder(path: &Path) -> bool {
    matches!(shape_by_name(path), Some(Shape::Folder { .. }))
}

fn is_in_slide_folder(path: &Path) -> bool {
    path.ancestors().any(is_named_as_slide_folder)
}

/// The slide whose files are in `folder`, if one of its `entries` is the marker of a format.
fn slide_with_folder(folder: &Path, entries: &[Entry]) -> Option<PathBuf> {
    let has = |marker: &&str| entries.iter().any(|entry| entry.path.ends_with(marker));
    FORMATS.iter().find_map(|format| match format.shape {
        // If the slide's own file is missing, opening it will say so.
        Shape::FileAndFolder { marker } if has(&marker) => {
            Some(folder.with_added_extension(format.extensions[0]))
        }
        // A Zarr group may be a collection of slides.
        Shape::Folder { markers } if markers.iter().any(has) => {
            (!entries.iter().any(|entry| is_slide_name(&entry.path))).then(|| folder.into())
        }
        _ => None,
    })
}

/// Whether the contents of the file at `path` must be read to tell which slide it belongs to.
fn may_be_in_series(path: &Path) -> bool {
    let completed = names::completed_path(path, is_slide_name);
    may_be_dicom(path) && matches!(shape_by_name(&completed), None | Some(Shape::Series))
}

/// Lists the slides at `location`, sorted. The location may be a folder or bucket prefix (searched
/// recursively), a glob or one file. `storage` must have been made for that location.
pub fn find_slides(storage: &Storage, location: &Location) -> Result<Vec<Location>> {
    let Search { mut found, groups, .. } = Search::run(storage, location)?;
    let files = groups.iter().flat_map(|group| &group.files);
    let dicom: Vec<_> = files.filter(|path| may_be_in_series(path)).cloned().collect();
    let mut kinds =
        storage.inspect_all(&dicom, |path| classify_dicom_file(storage, path))?.into_iter();
    for FolderFiles { files, folder, any_name } in groups {
        let files = FolderSlides::new(files, any_name, &mut kinds);
        match folder {
            Some(folder) if files.series.len() == 1 && files.slides.is_empty() => {
                found.push(folder)
            }
            _ => found.extend(without_other_members(storage, files.into_paths().collect())?),
        }
    }
    Ok(sorted(without_masks(found), location))
}

/// Like [`find_slides`], but lists files of every kind.
pub fn find_files(storage: &Storage, location: &Location) -> Result<Vec<Location>> {
    let Search { mut found, groups, .. } = Search::run(storage, location)?;
    found.extend(groups.into_iter().flat_map(|group| group.files));
    Ok(sorted(found, location))
}

/// Sorts and deduplicates `paths`. A path that names `location` itself keeps its URL query.
fn sorted(mut paths: Vec<PathBuf>, location: &Location) -> Vec<Location> {
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths.dedup();
    let located =
        |path| if path == location.name() { location.clone() } else { Location::new(path) };
    paths.into_iter().map(located).collect()
}

/// Whether `location` is a folder or a glob, rather than one file or slide.
pub fn is_listing(storage: &Storage, location: &Location) -> Result<bool> {
    let name = location.name();
    let probe =
        || Ok(is_pattern(storage, name) || (!is_in_slide_folder(name) && is_folder(storage, name)));
    match with_io_check(probe) {
        // Credentials that may not list a bucket may still read an object in it.
        Err(error) if error.kind() != ErrorKind::Interrupted && exists(storage, name) => Ok(false),
        result => result.map_err(|error| error.at(name.display())),
    }
}

fn is_pattern(storage: &Storage, location: &Path) -> bool {
    // Only a URL's key can be a glob: its host has brackets if it is an IPv6 address.
    let name = Url::from_path(location).map_or(location.as_os_str(), |url| url.key.as_ref());
    is_glob(name) && !exists(storage, location)
}

fn is_glob(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// A folder's entries, sorted, without hidden entries and slides' data folders.
fn visible(mut all: Vec<Entry>) -> Vec<Entry> {
    let has_folder =
        |path: &&PathBuf| matches!(shape_by_name(path), Some(Shape::FileAndFolder { .. }));
    let with_folders = all.iter().map(|entry| &entry.path).filter(has_folder);
    let mut skipped: HashSet<_> = with_folders.map(|path| path.with_extension("")).collect();
    let paths: HashSet<_> = all.iter().map(|entry| &entry.path).collect();
    skipped.extend(
        paths
            .iter()
            .copied()
            .filter(|path| names::is_leftover(path, &paths, is_slide_name))
            .cloned(),
    );
    all.retain(|entry| {
        let name = file_name(&entry.path);
        !name.starts_with('.') && name != "lost+found" && !skipped.contains(&entry.path)
    });
    all.sort_by(|a, b| a.path.cmp(&b.path));
    all
}

struct FolderFiles {
    files: Vec<PathBuf>,
    /// The folder, if `files` is all of its files rather than the matches of a glob.
    folder: Option<PathBuf>,
    /// Whether to accept the files whatever their extension, because the glob named one.
    any_name: bool,
}

struct Search<'a> {
    storage: &'a Storage,
    /// Paths that go into the result without further checks.
    found: Vec<PathBuf>,
    groups: Vec<FolderFiles>,
    /// The stamps of visited folders. Symlinks can lead to a folder twice, or form a cycle.
    visited: HashSet<u64>,
}

impl<'a> Search<'a> {
    fn new(storage: &'a Storage) -> Self {
        Self { storage, found: Vec::new(), groups: Vec::new(), visited: HashSet::new() }
    }

    fn run(storage: &'a Storage, location: &Location) -> Result<Self> {
        let mut search = Self::new(storage);
        let name = location.name();
        let at_location = |error: Error| error.at(name.display());
        if is_pattern(storage, name) {
            search.glob(name)?;
        } else if with_io_check(|| Ok(is_folder(storage, name))).map_err(at_location)? {
            search.walk(name).map_err(at_location)?;
        } else if (is_in_slide_folder(name) && !storage.can_list(name))
            || with_io_check(|| Ok(exists(storage, name))).map_err(at_location)?
        {
            search.found.push(name.into());
        } else {
            return Err(at_location(not_found!("no such file or folder")));
        }
        Ok(search)
    }

    fn mark_visited(&mut self, folder: &Path) -> bool {
        // Only a file system has links.
        let stamp =
            self.storage.profile().is_file_system.then(|| self.storage.stamp(folder, false));
        stamp.flatten().is_none_or(|stamp| self.visited.insert(stamp.digest()))
    }

    /// Lists a bucket's prefix recursively, at one request per 1,000 objects, unless it holds slides
    /// that are folders, whose chunks could number millions.
    fn list_below(&self, folder: &Path) -> Result<()> {
        self.storage.prefetch_listings(folder, is_in_slide_folder)
    }

    fn walk(&mut self, folder: &Path) -> Result<()> {
        if is_named_as_slide_folder(folder) {
            self.found.push(folder.into());
            return Ok(());
        }
        self.list_below(folder)?;
        if self.mark_visited(folder) {
            let entries = self.storage.list(folder, false)?;
            if let Some(slide) = slide_with_folder(folder, &entries) {
                self.found.push(slide);
                return Ok(());
            }
            let files = self.walk_subfolders(visible(entries))?;
            self.groups.push(FolderFiles { files, folder: Some(folder.into()), any_name: false });
        }
        Ok(())
    }

    /// Searches the folders among `entries`, and returns the files among them.
    fn walk_subfolders(&mut self, entries: Vec<Entry>) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for Entry { path, is_folder, .. } in entries {
            if !is_folder {
                files.push(path);
                continue;
            }
            match self.walk(&path) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // List an unreadable folder as a slide, so that opening it reports the cause.
                Err(_) => self.found.push(path),
            }
        }
        Ok(files)
    }

    fn glob(&mut self, pattern: &Path) -> Result<()> {
        let storage = self.storage;
        let parent = pattern.parent().unwrap_or(pattern);
        // In a bucket, list only below the longest prefix that has no wildcard.
        let literal_prefix = parent
            .ancestors()
            .find(|folder| Url::from_path(folder).is_some() && !is_glob(folder.as_os_str()));
        let start = literal_prefix.unwrap_or(Path::new(""));
        let last = pattern.file_name().unwrap_or_default();
        // `*.nii` matches every such file, whereas `*` matches only slides.
        let names_extension = Path::new(last).extension().is_some_and(|ending| ending != "*");
        if start != parent || !names_extension {
            self.list_below(start)?;
        }
        let mut folders = vec![start.to_path_buf()];
        for component in parent.iter().skip(start.iter().count()) {
            let mut next = Vec::new();
            for folder in folders {
                if component == "**" {
                    Self::new(storage).collect_folders(folder, &mut next)?;
                } else {
                    let matches = matching_entries(storage, &folder, component)?.into_iter();
                    next.extend(matches.filter(|entry| entry.is_folder).map(|entry| entry.path));
                }
            }
            folders = next;
        }
        for folder in folders {
            let files = self.walk_subfolders(matching_entries(storage, &folder, last)?)?;
            self.groups.push(FolderFiles { files, folder: None, any_name: names_extension });
        }
        Ok(())
    }

    /// Appends `folder` and all its descendant folders to `all`, for a `**` in a glob.
    fn collect_folders(&mut self, folder: PathBuf, all: &mut Vec<PathBuf>) -> Result<()> {
        if self.mark_visited(&folder) {
            let below = matching_entries(self.storage, &folder, OsStr::new("*"))?;
            all.push(folder);
            for entry in below.into_iter().filter(|entry| entry.is_folder) {
                self.collect_folders(entry.path, all)?;
            }
        }
        Ok(())
    }
}

/// The entries of `folder` that match `name`, one component of a glob. An exact match wins.
fn matching_entries(storage: &Storage, folder: &Path, name: &OsStr) -> Result<Vec<Entry>> {
    let path = folder.join(name);
    let probe = || exists(storage, &path).then(|| is_folder(storage, &path));
    let found = with_outage_check(probe).map_err(|error| error.at(path.display()))?;
    if let Some(is_folder) = found.flatten() {
        return Ok(vec![Entry { is_folder, path, stamp: None }]);
    }
    if !is_glob(name) {
        return Ok(Vec::new());
    }
    let pattern = Pattern::new(&name.to_string_lossy()).map_err(|error| {
        Error::invalid(format!("there is no such file, and it is no glob: {}", error.msg))
            .at(path.display())
    })?;
    let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let mut found =
        visible(storage.list(listed, false).map_err(|error| error.at(listed.display()))?);
    let matches = |path: &Path| pattern.matches(&file_name(path));
    found.retain(|entry| {
        matches(&entry.path) || matches(&names::completed_path(&entry.path, is_slide_name))
    });
    for entry in &mut found {
        entry.path = folder.join(entry.path.file_name().unwrap_or_default());
    }
    Ok(found)
}

/// The slides among the files of one folder, with DICOM files grouped by series.
#[derive(Default)]
struct FolderSlides {
    slides: Vec<PathBuf>,
    /// By series UID: the size and path of the series' largest level.
    series: BTreeMap<String, ([u32; 2], PathBuf)>,
    /// A DICOM label or overview image, which is listed only if the folder has no DICOM level.
    associated: Option<PathBuf>,
    /// Files that may be DICOM but cannot be read.
    damaged: Vec<PathBuf>,
}

impl FolderSlides {
    /// `kinds` yields one item for each path that satisfies [`may_be_in_series`], in order.
    fn new(
        paths: Vec<PathBuf>,
        any_name: bool,
        kinds: &mut impl Iterator<Item = DicomFileKind>,
    ) -> Self {
        let mut files = Self::default();
        for path in paths {
            if may_be_in_series(&path) {
                files.add_dicom(path, kinds.next().unwrap_or(DicomFileKind::Unknown));
            } else if any_name || is_slide_name(&names::completed_path(&path, is_slide_name)) {
                files.slides.push(path);
            }
        }
        files
    }

    fn add_dicom(&mut self, path: PathBuf, kind: DicomFileKind) {
        match kind {
            DicomFileKind::Level { series, size } => {
                if self.series.get(&series).is_none_or(|(largest, _)| *largest < size) {
                    self.series.insert(series, (size, path));
                }
            }
            DicomFileKind::Associated => self.associated = self.associated.take().or(Some(path)),
            DicomFileKind::Unreadable if is_named_as_dicom(&path) => self.damaged.push(path),
            DicomFileKind::Unknown => self.damaged.push(path),
            DicomFileKind::Unreadable | DicomFileKind::Other => {}
        }
    }

    fn into_paths(self) -> impl Iterator<Item = PathBuf> {
        let associated =
            self.associated.filter(|_| self.series.is_empty() && self.damaged.is_empty());
        let series = self.series.into_values().map(|(_, path)| path);
        self.slides.into_iter().chain(series).chain(self.damaged).chain(associated)
    }
}
