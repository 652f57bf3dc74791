//! Finds the slides in a folder, or those that match a glob.
//!
//! Files count by their names, so that a damaged slide is reported when it is opened and does not
//! just go missing. Only DICOM files are looked into, to tell their series.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::bytes::{self, Entry};
use crate::layout::{DicomPart, data_folder, dicom_part};
use crate::{Error, ErrorKind, Result};

/// The last three are refused by name when they are opened.
const SLIDE_EXTENSIONS: &[&str] = &[
    "avs", "bif", "btf", "czi", "mrxs", "ndpi", "qptiff", "scn", "svs", "svslide", "tf2", "tf8",
    "tif", "tiff", "vms", "vmu", "isyntax", "vsi", "zarr",
];
const DICOM_EXTENSIONS: &[&str] = &["dcm", "dicom"];

/// The slides that `place` stands for, sorted: those in a folder and below it, those that match a
/// glob, or a file itself.
pub fn find_slides(place: &Path) -> Result<Vec<PathBuf>> {
    let mut search = Search::default();
    if bytes::is_folder(place) {
        search.walk(place).map_err(|error| error.at(place.display()))?;
    } else if bytes::exists(place) {
        search.found.push(place.into());
    } else if is_glob(place.as_os_str()) {
        search.glob(place)?;
    } else {
        return Err(Error::new(ErrorKind::NotFound, "no such file or folder").at(place.display()));
    }
    search.found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    search.found.dedup();
    Ok(search.found)
}

/// Whether `place` is a folder or a glob, and not the name of one file.
pub fn is_listing(place: &Path) -> bool {
    bytes::is_folder(place) || (is_glob(place.as_os_str()) && !bytes::exists(place))
}

fn is_glob(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|own| among.iter().any(|one| own.eq_ignore_ascii_case(one)))
}

/// A DICOM file is often named by its UID, or has no extension.
fn may_be_dicom(path: &Path) -> bool {
    let is_number = |text: &OsStr| text.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    has_extension(path, DICOM_EXTENSIONS) || path.extension().is_none_or(is_number)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A folder's entries, but for the hidden ones and the folders that are parts of slides.
fn entries(folder: &Path) -> Result<Vec<Entry>> {
    let mut all = bytes::entries(folder)?;
    let parts: HashSet<_> = all.iter().filter_map(|entry| data_folder(&entry.path)).collect();
    all.retain(|entry| {
        let name = name_of(&entry.path);
        !name.starts_with('.') && name != "lost+found" && !parts.contains(&entry.path)
    });
    all.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(all)
}

#[derive(Default)]
struct Search {
    found: Vec<PathBuf>,
    /// The stamps of the folders that were met. Links can lead to one twice, or in a circle.
    visited: HashSet<u64>,
}

impl Search {
    fn is_new(&mut self, folder: &Path) -> bool {
        bytes::stamp(folder).is_none_or(|stamp| self.visited.insert(stamp))
    }

    fn walk(&mut self, folder: &Path) -> Result<()> {
        if has_extension(folder, &["zarr"]) {
            self.found.push(folder.into());
        } else if self.is_new(folder) {
            let files = Files::new(self.enter(entries(folder)?), false);
            if files.series.len() == 1 && files.slides.is_empty() {
                self.found.push(folder.into());
            } else {
                self.found.extend(files.all());
            }
        }
        Ok(())
    }

    /// Walks the folders among `entries`, and returns the files.
    fn enter(&mut self, entries: Vec<Entry>) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for Entry { path, is_folder } in entries {
            if !is_folder {
                files.push(path);
            } else if self.walk(&path).is_err() {
                // Opening it will tell why it cannot be read.
                self.found.push(path);
            }
        }
        files
    }

    fn glob(&mut self, pattern: &Path) -> Result<()> {
        let mut folders = vec![PathBuf::new()];
        for part in pattern.parent().into_iter().flatten() {
            let mut next = Vec::new();
            for folder in folders {
                if part == "**" {
                    Self::default().add_tree(folder, &mut next)?;
                } else {
                    let matches = matching(&folder, part)?.into_iter();
                    next.extend(matches.filter(|entry| entry.is_folder).map(|entry| entry.path));
                }
            }
            folders = next;
        }
        let last = pattern.file_name().unwrap_or_default();
        // `*.nii` means those files, and `*` only the slides among all.
        let names_kind = Path::new(last).extension().is_some_and(|ending| ending != "*");
        for folder in folders {
            let files = self.enter(matching(&folder, last)?);
            self.found.extend(Files::new(files, names_kind).all());
        }
        Ok(())
    }

    /// Adds a folder, and all that are below it.
    fn add_tree(&mut self, folder: PathBuf, all: &mut Vec<PathBuf>) -> Result<()> {
        if self.is_new(&folder) {
            let below = matching(&folder, OsStr::new("*"))?;
            all.push(folder);
            for entry in below.into_iter().filter(|entry| entry.is_folder) {
                self.add_tree(entry.path, all)?;
            }
        }
        Ok(())
    }
}

/// The entries of a folder that one part of a glob names. A name that exists is no pattern.
fn matching(folder: &Path, part: &OsStr) -> Result<Vec<Entry>> {
    let path = folder.join(part);
    if bytes::exists(&path) {
        return Ok(vec![Entry { is_folder: bytes::is_folder(&path), path }]);
    }
    if !is_glob(part) {
        return Ok(Vec::new());
    }
    let pattern = Pattern::new(&part.to_string_lossy()).map_err(|error| {
        Error::invalid(format!("there is no such file, and it is no glob: {}", error.msg))
            .at(path.display())
    })?;
    let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let mut found = entries(listed).map_err(|error| error.at(listed.display()))?;
    found.retain(|entry| pattern.matches(&name_of(&entry.path)));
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
    /// Named as DICOM, but unreadable.
    damaged: Vec<PathBuf>,
}

impl Files {
    fn new(paths: Vec<PathBuf>, takes_all: bool) -> Self {
        let mut files = Self::default();
        for path in paths {
            if may_be_dicom(&path) {
                files.add_dicom(path);
            } else if takes_all || has_extension(&path, SLIDE_EXTENSIONS) {
                files.slides.push(path);
            }
        }
        files
    }

    fn add_dicom(&mut self, path: PathBuf) {
        match dicom_part(&path) {
            DicomPart::Level { series, size } => {
                if self.series.get(&series).is_none_or(|(largest, _)| *largest < size) {
                    self.series.insert(series, (size, path));
                }
            }
            DicomPart::Unreadable if has_extension(&path, DICOM_EXTENSIONS) => {
                self.damaged.push(path)
            }
            DicomPart::Unreadable | DicomPart::Other => {}
        }
    }

    fn all(self) -> impl Iterator<Item = PathBuf> {
        let series = self.series.into_values().map(|(_, path)| path);
        self.slides.into_iter().chain(series).chain(self.damaged)
    }
}
