//! A handle to a slide or a volume.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{Opened, Query, Question};
use tilecache_protocol::url::is_url;
use tilecache_protocol::{
    Details, Error, ErrorKind, Fingerprint, Halving, ImageInfo, ImageKind, ImageNumbers, Result,
    Selection,
};

use crate::labels::Labels;

/// The first byte of a saved handle.
const FORMAT: u8 = 2;
/// That of one which has its labels after it.
const FORMAT_WITH_LABELS: u8 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Handle {
    path: OsString,
    selection: Selection,
    fingerprint: Fingerprint,
    info: ImageInfo,
    details: Details,
    mpp: Option<[f64; 2]>,
    /// For a mask, the slide whose coordinates it is read in.
    frame: Option<Box<ImageInfo>>,
    /// For a mask that is no file, what it is drawn from.
    #[serde(skip)]
    labels: Option<Arc<Labels>>,
}

/// A saved handle of version 1.
#[derive(Deserialize)]
struct HandleV1 {
    path: OsString,
    fingerprint: Fingerprint,
    info: ImageInfo,
    mpp: Option<[f64; 2]>,
    frame: Option<Box<ImageInfo>>,
}

impl From<HandleV1> for Handle {
    fn from(HandleV1 { path, fingerprint, info, mpp, frame }: HandleV1) -> Self {
        let numbers = ImageNumbers { own: 0, count: 1, largest: 0 };
        let details = Details { numbers, regular: !info.opacity, halvings: Vec::new() };
        let selection = Selection::Legacy;
        Self { path, selection, fingerprint, info, details, mpp, frame, labels: None }
    }
}

/// An open slide or volume: a path, a fingerprint and the geometry. It holds no descriptor and
/// belongs to no client, so it is cheap to keep, and it outlives daemons.
#[derive(Clone, Debug)]
pub struct Image(Arc<(Handle, AtomicU64)>);

impl Image {
    pub(crate) fn new(path: OsString, selection: Selection, opened: Opened) -> Result<Self> {
        let Opened { id, fingerprint, info, details } = opened;
        let mpp = info.mpp;
        Self::of(
            Handle { path, selection, fingerprint, info, details, mpp, frame: None, labels: None },
            id,
        )
    }

    pub(super) fn drawn(name: &Path, info: ImageInfo, labels: Labels) -> Result<Self> {
        let handle = Handle {
            path: name.into(),
            selection: Selection::FIRST,
            fingerprint: Fingerprint { size: 0, modified: 0, header: 0 },
            info,
            details: Details { numbers: ImageNumbers::ONLY, regular: true, halvings: Vec::new() },
            mpp: None,
            frame: None,
            labels: Some(Arc::new(labels)),
        };
        Self::of(handle, 0)
    }

    /// `id` is a hint: what some daemon last called the file.
    fn of(handle: Handle, id: u64) -> Result<Self> {
        if !handle.info.is_consistent()
            || handle.frame.as_ref().is_some_and(|frame| !frame.is_consistent())
        {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{}: its geometry is impossible", handle.path.display()),
            ));
        }
        Ok(Self(Arc::new((handle, id.into()))))
    }

    /// The file's absolute path, or its URL. That has its query, which may be a secret.
    pub fn path(&self) -> &Path {
        Path::new(&self.0.0.path)
    }

    /// The geometry and the type of the pixels.
    #[inline]
    pub fn info(&self) -> &ImageInfo {
        &self.0.0.info
    }

    /// Its place among the images of its file.
    pub fn numbers(&self) -> ImageNumbers {
        self.0.0.details.numbers
    }

    /// Micrometres per level-0 pixel, in x and y.
    pub fn mpp(&self) -> Option<[f64; 2]> {
        self.0.0.mpp
    }

    /// The same image, with `mpp` in place of what its file says.
    pub fn with_mpp(&self, mpp: f64) -> Result<Self> {
        Self::of(Handle { mpp: Some([positive_mpp(mpp)?; 2]), ..self.0.0.clone() }, self.id())
    }

    /// The same image, read at the locations, levels and mpp of `slide`.
    pub(super) fn in_frame_of(&self, slide: &Self) -> Result<Self> {
        if matches!(self.0.0.selection, Selection::Srgb(_)) {
            return Err(self.invalid("a mask's labels cannot be converted to sRGB"));
        }
        let frame = Some(Box::new(slide.info().clone()));
        let halvings = slide.0.0.details.halvings.clone();
        let details = Details { halvings, ..self.0.0.details };
        Self::of(Handle { mpp: slide.mpp(), frame, details, ..self.0.0.clone() }, self.id())
    }

    /// Fails unless the image is of this kind.
    pub fn expect(&self, kind: ImageKind) -> Result<()> {
        match self.info().kind {
            found if found == kind => Ok(()),
            ImageKind::Slide => {
                Err(self.invalid("it is a slide, not a volume: use `open` and `read_region`"))
            }
            ImageKind::Volume => {
                Err(self.invalid("it is a volume, not a slide: use `open_volume` and `read`"))
            }
        }
    }

    /// Saves the handle, for another process or host.
    pub fn to_bytes(&self) -> Vec<u8> {
        let saved = match self.labels() {
            Some(labels) => postcard::to_stdvec(&(FORMAT_WITH_LABELS, &self.0.0, labels)),
            None => postcard::to_stdvec(&(FORMAT, &self.0.0, self.id())),
        };
        saved.expect("handles always serialise")
    }

    /// Restores a saved handle, without touching the file or a daemon.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let saved = match bytes {
            [1, rest @ ..] => {
                postcard::from_bytes(rest).ok().map(|(old, id)| (HandleV1::into(old), id))
            }
            [FORMAT, rest @ ..] => postcard::from_bytes(rest).ok(),
            [FORMAT_WITH_LABELS, rest @ ..] => with_labels(rest).map(|handle| (handle, 0)),
            _ => None,
        };
        let (handle, id) = saved.ok_or_else(|| {
            Error::invalid("these bytes are no saved tilecache handle, or one of a later release")
        })?;
        // With the id, this job would read with the keys of the one that saved it.
        let id = if is_url(Path::new(&handle.path)) { 0 } else { id };
        Self::of(handle, id)
    }

    /// The geometry that locations and levels refer to.
    #[inline]
    pub(crate) fn frame(&self) -> &ImageInfo {
        self.0.0.frame.as_deref().unwrap_or(self.info())
    }

    #[inline]
    pub(crate) fn is_mask(&self) -> bool {
        self.0.0.frame.is_some()
    }

    #[inline]
    pub(crate) fn labels(&self) -> Option<&Labels> {
        self.0.0.labels.as_deref()
    }

    /// See [`Details::regular`].
    pub(crate) fn is_regular(&self) -> bool {
        self.0.0.details.regular
    }

    /// How a level of [`Self::frame`] is read at half the resolution, if it can be.
    pub(crate) fn halving(&self, level: usize) -> Option<Halving> {
        *self.0.0.details.halvings.get(level)?
    }

    /// A question about this image, in a version of its file that is like the one it knows.
    pub(crate) fn query(
        &self,
        search: &OpenSlideSearch,
        timeout: Duration,
        question: Question,
    ) -> Query {
        let handle = &self.0.0;
        let query = Query::open(self.path(), handle.selection, search, timeout);
        Query { expected: Some(handle.fingerprint), question, ..query }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.1.load(Relaxed)
    }

    pub(crate) fn invalid(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {message}", self.path().display()))
    }

    pub(crate) fn keeps_changing(&self) -> Error {
        Error::new(ErrorKind::Changed, "the file keeps changing").at(self.path().display())
    }

    /// Takes a daemon's id for the file as it is now, unless the geometry has changed.
    pub(crate) fn go_on_with(&self, found: &Opened) -> Result<()> {
        let Handle { fingerprint, info, .. } = &self.0.0;
        // Of an unchanged file, a later release may read the spacing better than the handle's did.
        let has_same_spacing =
            found.fingerprint == *fingerprint || spacing(&found.info) == spacing(info);
        if !has_tiles_of(&found.info, info) || !has_same_spacing {
            let message = "its geometry changed after it was opened: open it again";
            return Err(Error::new(ErrorKind::Changed, message).at(self.path().display()));
        }
        self.0.1.store(found.id, Relaxed);
        Ok(())
    }
}

fn with_labels(saved: &[u8]) -> Option<Handle> {
    let (handle, labels): (Handle, Labels) = postcard::from_bytes(saved).ok()?;
    let has_levels = match labels {
        Labels::Shapes(_) => handle.frame.as_ref()?.levels.len() == handle.info.levels.len(),
        Labels::Runs(_) => handle.frame.is_some(),
    };
    let is_sound = has_levels && labels.is_consistent(handle.info.pixel_bytes());
    is_sound.then(|| Handle { labels: Some(Arc::new(labels)), ..handle })
}

/// As bits, since a file's numbers may be NaN.
fn spacing(info: &ImageInfo) -> Vec<u64> {
    let affine = info.affine.iter().flat_map(|rows| rows.as_flattened());
    info.mpp.iter().flatten().chain(affine).map(|number| number.to_bits()).collect()
}

/// The daemon may find more levels and planes in a file than an older handle knows.
fn has_tiles_of(found: &ImageInfo, known: &ImageInfo) -> bool {
    let pixels = |info: &ImageInfo| (info.sample_type, info.channels, info.opacity);
    pixels(found) == pixels(known)
        && found.planes >= known.planes
        && found.levels.starts_with(&known.levels)
}

pub(crate) fn positive_mpp(mpp: f64) -> Result<f64> {
    Some(mpp)
        .filter(|mpp| mpp.is_normal() && *mpp > 0.0)
        .ok_or_else(|| Error::invalid(format!("mpp must be a positive number, not {mpp}")))
}
