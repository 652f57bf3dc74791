//! [`Format`], a row of the format table, and what the functions in a row are given.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::{Cropping, Subpixel};
use tilecache_storage::Storage;

use super::files::ImageFiles;
use super::ifd::Tiff;
use super::interface::{Layout, Opened};
use crate::{Blob, Error, ErrorKind, OpenSlideSearch, Result, Selection};

/// Everything that opening, finding and refusing need to know about a format.
pub struct Format {
    /// The name in messages.
    pub name: &'static str,
    /// The extensions of its images' names, in lower case.
    pub extensions: &'static [&'static str],
    pub shape: Shape,
    /// Finds the files of an image that has several. `None` for a path that is not in this format.
    pub members: fn(&Request) -> Result<Option<ImageFiles>>,
    /// Whether the files are in this format. It sees only those that no earlier row has claimed.
    pub detect: fn(&Candidate) -> Result<bool>,
    pub reader: Reader,
    pub subpixel: Subpixel,
    pub cropping: Cropping,
}

/// How a format's images appear in a folder, for a search for slides.
#[derive(Clone, Copy)]
pub enum Shape {
    /// Each image is a file.
    File,
    /// Each image is a file, beside a folder of the same stem that holds the file `marker`.
    FileAndFolder { marker: &'static str },
    /// Each image is a folder that has one of the format's extensions, or holds one of `markers`.
    Folder { markers: &'static [&'static str] },
    /// Each image is a series of files, which only their contents can group.
    Series,
    /// The images are not slides, so a search does not list them.
    Volume,
}

pub enum Reader {
    Native(fn(&Candidate) -> Result<Parsed>),
    OpenSlide,
    /// The format is recognised, but not read. The text tells the user what to do.
    Refused(&'static str),
}

/// The outcome of a native parser that has found no damage.
pub enum Parsed {
    Opened(Opened),
    /// The parser does not understand this variant, so OpenSlide should open `file`.
    Declined {
        reason: Error,
        file: Blob,
    },
}

impl Parsed {
    /// The outcome of parsing the only image in `file`. An unsupported variant is declined.
    pub fn or_declined(file: &Blob, parsed: Result<impl Layout + 'static>) -> Result<Self> {
        match parsed {
            Ok(layout) => Ok(Self::Opened((Arc::new(layout), Selection::FIRST))),
            Err(reason) if reason.kind() == ErrorKind::Unsupported => {
                Ok(Self::Declined { reason, file: file.clone() })
            }
            Err(error) => Err(error),
        }
    }
}

impl Format {
    /// A single-file slide format whose tiles lie on a pixel grid. Rows override the other fields.
    pub const fn new(
        name: &'static str,
        extensions: &'static [&'static str],
        detect: fn(&Candidate) -> Result<bool>,
        reader: Reader,
    ) -> Self {
        Self {
            name,
            extensions,
            shape: Shape::File,
            members: |_| Ok(None),
            detect,
            reader,
            subpixel: Subpixel::Interpolated,
            cropping: Cropping::USUAL,
        }
    }
}

/// A path whose image's files are to be found.
pub struct Request<'a> {
    pub storage: &'a Storage,
    pub path: &'a Path,
    pub selection: Selection,
    /// Whether the path has the extension of a file, so that it is unlikely to be a folder.
    pub is_file_name: bool,
    pub(super) file: OnceCell<Result<Blob>>,
}

impl Request<'_> {
    /// The file at the path, which is opened at the first call. A folder gives an error.
    pub fn file(&self) -> &Result<Blob> {
        self.file.get_or_init(|| self.storage.try_open(self.path))
    }
}

/// An image's files, whose format is to be detected and parsed.
pub struct Candidate<'a> {
    pub files: &'a ImageFiles,
    /// The main file of `files`.
    pub file: &'a Blob,
    pub selection: Selection,
    pub search: &'a OpenSlideSearch,
    tiff: OnceCell<Result<Option<Tiff<'a>>>>,
}

impl<'a> Candidate<'a> {
    pub fn new(files: &'a ImageFiles, selection: Selection, search: &'a OpenSlideSearch) -> Self {
        Self { files, file: files.main(), selection, search, tiff: OnceCell::new() }
    }

    /// The file's TIFF directories, which are read at the first call. `None` if it is no TIFF.
    pub fn try_tiff(&self) -> Result<Option<&Tiff<'a>>> {
        let parsed = self.tiff.get_or_init(|| Tiff::open(self.file));
        parsed.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// Applies `test` to a TIFF whose directories are intact. False for any other file.
    pub fn is_tiff_with(&self, test: impl FnOnce(&Tiff) -> Result<bool>) -> Result<bool> {
        self.try_tiff().ok().flatten().map_or(Ok(false), test)
    }

    /// The TIFF directories of a file that was detected as a TIFF.
    pub fn tiff(&self) -> Result<&Tiff<'a>> {
        self.try_tiff()?.ok_or_else(|| Error::invalid("it is not a TIFF"))
    }
}
