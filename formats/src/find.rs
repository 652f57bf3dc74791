//! Finds the slides in a folder, or those that match a glob.
//!
//! Files count by their names, so that a damaged slide is reported when it is opened and does not
//! just go missing. An unfinished download counts for the same reason. Only DICOM files are looked
//! into, to tell their series.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;
use tilecache_protocol::Location;
use tilecache_protocol::url::{Url, is_url};

use crate::bytes::{self, Entry, strictly, unless_unavailable};
use crate::layout::{DicomPart, data_folder, dicom_part};
use crate::names::{
    self, has_extension, is_named_as_dicom, is_named_as_slide, may_be_dicom, name_of,
};
use crate::{Caller, Error, ErrorKind, Result};

/// The slides that `place` stands for, sorted: those in a folder and below it, those that match a
/// glob, or a file itself. A bucket's prefix is a folder. The `caller` is for this place.
pub fn find_slides(caller: &Caller, place: &Location) -> Result<Vec<Location>> {
    let Search { mut found, groups, .. } = Search::through(caller, place)?;
    let files = groups.iter().flat_map(|group| &group.files);
    let dicom: Vec<_> = files.filter(|path| may_be_dicom(path)).cloned().collect();
    let mut parts =
        bytes::look_at_all(caller, &dicom, |path| dicom_part(caller, path))?.into_iter();
    for Group { files, folder, takes_all } in groups {
        let files = Files::new(files, takes_all, &mut parts);
        match folder {
            Some(folder) if files.series.len() == 1 && files.slides.is_empty() => {
                found.push(folder)
            }
            _ => found.extend(files.all()),
        }
    }
    Ok(sorted(without_masks(found), place))
}

/// Leaves out the TIFFs that are named as the mask of another slide among `paths`.
fn without_masks(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut owners = HashMap::<String, Vec<PathBuf>>::new();
    for path in &paths {
        // A slide may itself be called `a_tissue.tif`, but files in `masks/` own no mask.
        let slide = names::as_mask(path).map(|mask| mask.slide);
        for stem in names::stems(path).into_iter().filter(|stem| Some(stem) != slide.as_ref()) {
            owners.entry(stem).or_default().push(path.clone());
        }
    }
    paths.retain(|path| {
        let Some(mask) = names::as_mask(path) else { return true };
        let owns = |owner: &PathBuf| {
            owner != path && (!mask.is_doubtful || owner.parent() == path.parent())
        };
        !owners.get(&mask.slide).is_some_and(|owners| owners.iter().any(owns))
    });
    paths
}

/// Like [`find_slides`], but it gives files of every kind.
pub fn find_files(caller: &Caller, place: &Location) -> Result<Vec<Location>> {
    let Search { mut found, groups, .. } = Search::through(caller, place)?;
    found.extend(groups.into_iter().flat_map(|group| group.files));
    Ok(sorted(found, place))
}

/// A path that is `place` itself gets its query back.
fn sorted(mut paths: Vec<PathBuf>, place: &Location) -> Vec<Location> {
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths.dedup();
    let located = |path| if path == place.name() { place.clone() } else { Location::new(path) };
    paths.into_iter().map(located).collect()
}

/// Whether `place` is a folder or a glob, and not the name of one file.
pub fn is_listing(caller: &Caller, place: &Location) -> Result<bool> {
    let place = place.name();
    match strictly(|| Ok(is_pattern(caller, place) || bytes::is_folder(caller, place))) {
        // Keys that may not list may yet read.
        Err(error) if error.kind() != ErrorKind::Interrupted && bytes::exists(caller, place) => {
            Ok(false)
        }
        known => known.map_err(|error| error.at(place.display())),
    }
}

fn is_pattern(caller: &Caller, place: &Path) -> bool {
    // An IPv6 address has brackets.
    let name = Url::of(place).map_or(place.as_os_str(), |url| url.key.as_ref());
    is_glob(name) && !bytes::exists(caller, place)
}

fn is_glob(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// A folder's entries, but for the hidden ones and the folders that are parts of slides.
fn entries(caller: &Caller, folder: &Path) -> Result<Vec<Entry>> {
    let mut all = bytes::entries(caller, folder)?;
    let mut parts: HashSet<_> = all.iter().filter_map(|entry| data_folder(&entry.path)).collect();
    // What is left of a download that was completed later is no further slide.
    let paths: HashSet<_> = all.iter().map(|entry| &entry.path).collect();
    let is_left_over =
        |path: &Path| names::is_unfinished(path) && paths.contains(&names::finished(path));
    parts.extend(paths.iter().filter(|path| is_left_over(path)).map(|&path| path.clone()));
    all.retain(|entry| {
        let name = name_of(&entry.path);
        !name.starts_with('.') && name != "lost+found" && !parts.contains(&entry.path)
    });
    all.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(all)
}

/// The files that were met in one folder.
struct Group {
    files: Vec<PathBuf>,
    /// The folder, if they are all of its files.
    folder: Option<PathBuf>,
    /// Whether they count whatever their extension.
    takes_all: bool,
}

struct Search<'a> {
    caller: &'a Caller,
    /// What counts without a look at it.
    found: Vec<PathBuf>,
    groups: Vec<Group>,
    /// The stamps of the folders that were met. Links can lead to one twice, or in a circle.
    visited: HashSet<u64>,
}

impl<'a> Search<'a> {
    fn new(caller: &'a Caller) -> Self {
        Self { caller, found: Vec::new(), groups: Vec::new(), visited: HashSet::new() }
    }

    fn through(caller: &'a Caller, place: &Location) -> Result<Self> {
        let mut search = Self::new(caller);
        let name = place.name();
        let at_place = |error: Error| error.at(name.display());
        if is_pattern(caller, name) {
            search.glob(name)?;
        } else if strictly(|| Ok(bytes::is_folder(caller, name))).map_err(at_place)? {
            search.walk(name).map_err(at_place)?;
        } else if strictly(|| Ok(bytes::exists(caller, name))).map_err(at_place)? {
            search.found.push(name.into());
        } else {
            return Err(at_place(Error::new(ErrorKind::NotFound, "no such file or folder")));
        }
        Ok(search)
    }

    fn is_new(&mut self, folder: &Path) -> bool {
        bytes::stamp(self.caller, folder).is_none_or(|stamp| self.visited.insert(stamp))
    }

    /// A bucket lists a thousand objects with each request, however many folders they are in.
    fn list_below(&self, folder: &Path) -> Result<()> {
        if is_url(folder) { self.caller.list_below(folder) } else { Ok(()) }
    }

    fn walk(&mut self, folder: &Path) -> Result<()> {
        if has_extension(folder, &["zarr"]) {
            self.found.push(folder.into());
            return Ok(());
        }
        self.list_below(folder)?;
        if self.is_new(folder) {
            let entries = entries(self.caller, folder)?;
            if entries.iter().any(|entry| name_of(&entry.path) == "Slidedat.ini") {
                // The data of an MRXS. Opening its file will tell if that is missing.
                self.found.push(folder.with_added_extension("mrxs"));
                return Ok(());
            }
            let files = self.enter(entries)?;
            self.groups.push(Group { files, folder: Some(folder.into()), takes_all: false });
        }
        Ok(())
    }

    /// Walks the folders among `entries`, and returns the files.
    fn enter(&mut self, entries: Vec<Entry>) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for Entry { path, is_folder } in entries {
            if !is_folder {
                files.push(path);
                continue;
            }
            match self.walk(&path) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // Opening it will tell why it cannot be read.
                Err(_) => self.found.push(path),
            }
        }
        Ok(files)
    }

    fn glob(&mut self, pattern: &Path) -> Result<()> {
        let caller = self.caller;
        let parent = pattern.parent().unwrap_or(pattern);
        // Of a bucket, only what is below the plain part of the pattern is listed.
        let plain =
            parent.ancestors().find(|folder| is_url(folder) && !is_glob(folder.as_os_str()));
        let start = plain.unwrap_or(Path::new(""));
        let last = pattern.file_name().unwrap_or_default();
        // `*.nii` means those files, and `*` only the slides among all.
        let names_kind = Path::new(last).extension().is_some_and(|ending| ending != "*");
        if start != parent || !names_kind {
            self.list_below(start)?;
        }
        let mut folders = vec![start.to_path_buf()];
        for part in parent.iter().skip(start.iter().count()) {
            let mut next = Vec::new();
            for folder in folders {
                if part == "**" {
                    Self::new(caller).add_tree(folder, &mut next)?;
                } else {
                    let matches = matching(caller, &folder, part)?.into_iter();
                    next.extend(matches.filter(|entry| entry.is_folder).map(|entry| entry.path));
                }
            }
            folders = next;
        }
        for folder in folders {
            let files = self.enter(matching(caller, &folder, last)?)?;
            self.groups.push(Group { files, folder: None, takes_all: names_kind });
        }
        Ok(())
    }

    /// Adds a folder, and all that are below it.
    fn add_tree(&mut self, folder: PathBuf, all: &mut Vec<PathBuf>) -> Result<()> {
        if self.is_new(&folder) {
            let below = matching(self.caller, &folder, OsStr::new("*"))?;
            all.push(folder);
            for entry in below.into_iter().filter(|entry| entry.is_folder) {
                self.add_tree(entry.path, all)?;
            }
        }
        Ok(())
    }
}

/// The entries of a folder that one part of a glob names. A name that exists is no pattern.
fn matching(caller: &Caller, folder: &Path, part: &OsStr) -> Result<Vec<Entry>> {
    let path = folder.join(part);
    let look = || bytes::exists(caller, &path).then(|| bytes::is_folder(caller, &path));
    let found = unless_unavailable(look).map_err(|error| error.at(path.display()))?;
    if let Some(is_folder) = found.flatten() {
        return Ok(vec![Entry { is_folder, path }]);
    }
    if !is_glob(part) {
        return Ok(Vec::new());
    }
    let pattern = Pattern::new(&part.to_string_lossy()).map_err(|error| {
        Error::invalid(format!("there is no such file, and it is no glob: {}", error.msg))
            .at(path.display())
    })?;
    let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let mut found = entries(caller, listed).map_err(|error| error.at(listed.display()))?;
    let matches = |path: &Path| pattern.matches(&name_of(path));
    found.retain(|entry| matches(&entry.path) || matches(&names::finished(&entry.path)));
    for entry in &mut found {
        entry.path = folder.join(entry.path.file_name().unwrap_or_default());
    }
    Ok(found)
}

/// The slides among some files of one folder.
#[derive(Default)]
struct Files {
    slides: Vec<PathBuf>,
    /// The size and the file of each DICOM series' largest level.
    series: BTreeMap<String, ([u32; 2], PathBuf)>,
    /// A label or an overview, to report if no file of the folder is a level.
    picture: Option<PathBuf>,
    /// Named as DICOM, but unreadable.
    damaged: Vec<PathBuf>,
}

impl Files {
    /// `parts` has one for each path that may be DICOM.
    fn new(
        paths: Vec<PathBuf>,
        takes_all: bool,
        parts: &mut impl Iterator<Item = DicomPart>,
    ) -> Self {
        let mut files = Self::default();
        for path in paths {
            if may_be_dicom(&path) {
                files.add_dicom(path, parts.next().unwrap_or(DicomPart::Unknown));
            } else if takes_all || is_named_as_slide(&path) {
                files.slides.push(path);
            }
        }
        files
    }

    fn add_dicom(&mut self, path: PathBuf, part: DicomPart) {
        match part {
            DicomPart::Level { series, size } => {
                if self.series.get(&series).is_none_or(|(largest, _)| *largest < size) {
                    self.series.insert(series, (size, path));
                }
            }
            DicomPart::Associated => self.picture = self.picture.take().or(Some(path)),
            DicomPart::Unreadable if is_named_as_dicom(&path) => self.damaged.push(path),
            DicomPart::Unknown => self.damaged.push(path),
            DicomPart::Unreadable | DicomPart::Other => {}
        }
    }

    fn all(self) -> impl Iterator<Item = PathBuf> {
        let picture = self.picture.filter(|_| self.series.is_empty() && self.damaged.is_empty());
        let series = self.series.into_values().map(|(_, path)| path);
        self.slides.into_iter().chain(series).chain(self.damaged).chain(picture)
    }
}
