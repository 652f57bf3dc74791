//! A handle to a slide or a volume.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{Opened, Query, Question};
use tilecache_protocol::{
    Details, Error, ErrorKind, Fingerprint, Halving, ImageInfo, ImageKind, ImageNumbers, Level,
    Location, Result, ScannedArea, Selection, VERSION,
};

use super::descriptor::{Contents, Descriptor, Frame, Geometry};
use super::placement::Placement;
use super::stored;
use crate::labels::Labels;

#[derive(Debug)]
struct Shared {
    contents: Contents,
    /// Unset while the geometry is that of another release. Set once, before any read: to a
    /// geometry that replaces the one in `contents`, or to `None`.
    rebound: OnceLock<Option<Box<Geometry>>>,
    id: AtomicU64,
}

/// An open slide or volume: a path, a fingerprint and the geometry. It holds no descriptor and
/// belongs to no client, so it is cheap to keep, and it outlives daemons.
#[derive(Clone, Debug)]
pub struct Image(Arc<Shared>);

impl Image {
    pub(crate) fn new(location: Location, selection: Selection, opened: Opened) -> Result<Self> {
        let Opened { id, fingerprint, info, details } = opened;
        let descriptor = Descriptor {
            location,
            selection,
            fingerprint,
            mpp: info.mpp,
            frame: None,
            labels: None,
        };
        Self::of(Contents {
            descriptor,
            geometry: Geometry { info, details },
            protocol: VERSION,
            id,
        })
    }

    pub(super) fn drawn(name: &Location, info: ImageInfo, labels: Labels) -> Result<Self> {
        let descriptor = Descriptor {
            location: name.clone(),
            selection: Selection::FIRST,
            fingerprint: Fingerprint { size: 0, modified: 0, header: 0 },
            mpp: None,
            frame: None,
            labels: Some(Arc::new(labels)),
        };
        let geometry = Geometry { info, details: Details::default() };
        Self::of(Contents { descriptor, geometry, protocol: VERSION, id: 0 })
    }

    fn of(contents: Contents) -> Result<Self> {
        let Contents { descriptor, geometry: Geometry { info, .. }, protocol, id } = &contents;
        let frame = descriptor.frame.as_ref();
        if !info.is_consistent() || !frame.is_none_or(|frame| is_consistent(frame)) {
            let error = Error::new(ErrorKind::Unsupported, "its geometry is impossible");
            return Err(error.at(&descriptor.location));
        }
        let is_bound = *protocol == VERSION || descriptor.labels.is_some();
        let rebound = if is_bound { None.into() } else { OnceLock::new() };
        Ok(Self(Arc::new(Shared { rebound, id: AtomicU64::new(*id), contents })))
    }

    #[inline]
    pub(super) fn descriptor(&self) -> &Descriptor {
        &self.0.contents.descriptor
    }

    #[inline]
    fn geometry(&self) -> &Geometry {
        self.0.rebound.get().and_then(Option::as_deref).unwrap_or(&self.0.contents.geometry)
    }

    /// A copy, with the geometry and the id as they are now.
    fn contents(&self) -> Contents {
        // Read first: a handle that another thread binds meanwhile must not pass for bound.
        let protocol = if self.is_bound() { VERSION } else { self.0.contents.protocol };
        let (descriptor, geometry) = (self.descriptor().clone(), self.geometry().clone());
        Contents { descriptor, geometry, protocol, id: self.id() }
    }

    /// A new handle that differs from this one by a `change`.
    pub(super) fn changed(&self, change: impl FnOnce(&mut Contents)) -> Result<Self> {
        let mut contents = self.contents();
        change(&mut contents);
        Self::of(contents)
    }

    /// The file's absolute path, or its URL without the query.
    pub fn path(&self) -> &Path {
        self.location().name()
    }

    /// What was opened. Unlike [`Self::path`], it opens a signed URL again.
    #[inline]
    pub fn location(&self) -> &Location {
        &self.descriptor().location
    }

    /// The geometry and the type of the stored pixels.
    #[inline]
    pub fn info(&self) -> &ImageInfo {
        &self.geometry().info
    }

    /// The levels that locations and level numbers refer to. A mask has those of its slide.
    #[inline]
    pub fn levels(&self) -> &[Level] {
        self.frame().map_or(&self.info().levels, |frame| &frame.levels)
    }

    /// Its place among the images of its file.
    pub fn numbers(&self) -> ImageNumbers {
        self.geometry().details.numbers
    }

    /// What the user should know of the file, though it opened: damage that may have cost it a
    /// level or its mpp, or annotations that may be misplaced.
    pub fn warnings(&self) -> &[Error] {
        &self.geometry().details.warnings
    }

    /// Micrometres per level-0 pixel, in x and y.
    pub fn mpp(&self) -> Option<[f64; 2]> {
        self.descriptor().mpp
    }

    /// The same image, with `mpp` in place of what its file says.
    pub fn with_mpp(&self, mpp: f64) -> Result<Self> {
        let mpp = positive_mpp(mpp)?;
        self.changed(|contents| contents.descriptor.mpp = Some([mpp; 2]))
    }

    /// The same image, read at the locations, levels and mpp of `slide`.
    pub(super) fn in_frame_of(&self, slide: &Self, placement: Placement) -> Result<Self> {
        let frame =
            Frame { levels: slide.levels().into(), halvings: slide.halvings().into(), placement };
        self.changed(|contents| {
            contents.descriptor.mpp = slide.mpp();
            contents.descriptor.frame = Some(frame.into());
        })
    }

    /// The same image, with one more of [`Self::warnings`].
    pub(crate) fn with_warning(&self, warning: &str) -> Result<Self> {
        self.changed(|contents| contents.geometry.details.warnings.push(self.invalid(warning)))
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
        stored::encode(&self.contents())
    }

    /// Restores a saved handle, without touching the file or a daemon. One from another release
    /// may get other levels at its first read: see [`Self::is_bound`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut contents = stored::decode(bytes).filter(has_sound_labels).ok_or_else(|| {
            Error::invalid("these bytes are no saved tilecache handle, or one of a later release")
        })?;
        // With the id, this job would read with the keys of the one that saved it.
        if contents.descriptor.location.is_url() {
            contents.id = 0;
        }
        Self::of(contents)
    }

    /// Whether the levels are final. They are not in a handle that another release saved, until its
    /// first read or [`Client::bind`](crate::Client::bind).
    #[inline]
    pub fn is_bound(&self) -> bool {
        self.0.rebound.get().is_some()
    }

    /// Makes the geometry final: that of `found` if it lays out the same picture in another way.
    /// Otherwise the saved one stays, and reads report any difference.
    pub(crate) fn bind(&self, found: Option<Opened>) {
        let saved = &self.0.contents.geometry.info;
        let picture =
            |info: &ImageInfo| (info.kind, info.sample_type, info.channels, info.levels[0].size);
        let geometry = |Opened { info, details, .. }: Opened| {
            let is_same_picture = info.is_consistent() && picture(&info) == picture(saved);
            let info = if has_tiles_of(&info, saved) { saved.clone() } else { info };
            is_same_picture.then(|| Geometry { info, details }.into())
        };
        // The saved id is that of another release's daemon.
        self.0.rebound.get_or_init(|| {
            self.0.id.store(0, Relaxed);
            found.clone().and_then(geometry)
        });
        let _ = found.map(|found| self.go_on_with(&found));
    }

    #[inline]
    pub(super) fn frame(&self) -> Option<&Frame> {
        self.descriptor().frame.as_deref()
    }

    #[inline]
    pub(crate) fn is_mask(&self) -> bool {
        self.frame().is_some()
    }

    #[inline]
    pub(crate) fn labels(&self) -> Option<&Labels> {
        self.descriptor().labels.as_deref()
    }

    /// See [`Details::regular`].
    pub(crate) fn is_regular(&self) -> bool {
        self.geometry().details.regular
    }

    /// See [`Details::scanned_area`].
    pub(crate) fn scanned_area(&self) -> Option<ScannedArea> {
        self.geometry().details.scanned_area.filter(|_| !self.is_mask())
    }

    fn halvings(&self) -> &[Option<Halving>] {
        self.frame().map_or(&self.geometry().details.halvings, |frame| &frame.halvings)
    }

    /// How one of [`Self::levels`] is read at half the resolution, if it can be.
    pub(crate) fn halving(&self, level: usize) -> Option<Halving> {
        *self.halvings().get(level)?
    }

    /// A question about this image, in a version of its file that is like the one it knows.
    pub(crate) fn query(
        &self,
        search: &OpenSlideSearch,
        timeout: Duration,
        question: Question,
    ) -> Query {
        let &Descriptor { selection, fingerprint, .. } = self.descriptor();
        let query = Query::open(self.location(), selection, search, timeout);
        Query { expected: Some(fingerprint), question, ..query }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id.load(Relaxed)
    }

    pub(crate) fn invalid(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {message}", self.location()))
    }

    pub(crate) fn keeps_changing(&self) -> Error {
        Error::new(ErrorKind::Changed, "the file keeps changing").at(self.location())
    }

    /// Takes a daemon's id for the file as it is now, unless the geometry has changed.
    pub(crate) fn go_on_with(&self, found: &Opened) -> Result<()> {
        let (fingerprint, info) = (&self.descriptor().fingerprint, self.info());
        // Of an unchanged file, a later release may read the spacing better than the handle's did.
        let has_same_spacing =
            found.fingerprint == *fingerprint || spacing(&found.info) == spacing(info);
        if !has_tiles_of(&found.info, info) || !has_same_spacing {
            let message = "its geometry changed after it was opened: open it again";
            return Err(Error::new(ErrorKind::Changed, message).at(self.location()));
        }
        self.0.id.store(found.id, Relaxed);
        Ok(())
    }
}

fn is_consistent(frame: &Frame) -> bool {
    !frame.levels.is_empty()
        && frame.levels.iter().all(Level::is_consistent)
        && frame.placement.is_consistent()
}

fn has_sound_labels(Contents { descriptor, geometry, .. }: &Contents) -> bool {
    let Some(labels) = descriptor.labels.as_deref() else { return true };
    let has_levels = descriptor.frame.as_ref().is_some_and(|frame| {
        matches!(labels, Labels::Runs(_)) || frame.levels.len() == geometry.info.levels.len()
    });
    has_levels && labels.is_consistent(geometry.info.pixel_bytes())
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
