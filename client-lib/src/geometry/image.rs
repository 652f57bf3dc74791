//! Image handles. A handle is a descriptor, which says what the user opened, and a binding: one
//! daemon's id, levels and tiling for it. The id is replaced when the daemon or the file changes.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tilecache_protocol::message::OpenedImage;
use tilecache_protocol::mounts::lasting_mounts_id;
use tilecache_protocol::{
    Alignment, Cropping, Error, ErrorKind, Fingerprint, Halving, ImageDetails, ImageInfo,
    ImageKind, ImageNumbers, Level, Location, Result, ScannedArea, Selection, Subpixel, VERSION,
};
use tilecache_transforms::mix;

use super::channel_map::{ChannelMap, MAX_CHOSEN_CHANNELS};
use super::descriptor::{Descriptor, Geometry, HandleContents, SlideFrame};
use super::placement::Placement;
use super::stored;
use crate::labels::Labels;

#[derive(Debug)]
struct ImageInner {
    contents: HandleContents,
    /// Unset while the geometry comes from another release. Set once, before any read: to a
    /// geometry that replaces the one in `contents`, or to `None` if that one stays.
    rebound: OnceLock<Option<Box<Geometry>>>,
    id: AtomicU64,
}

/// A handle to a slide, volume or mask: its path, a fingerprint of its file, and its geometry.
///
/// A handle holds no file descriptor and belongs to no client, so it is cheap to keep and to clone,
/// and it stays valid when the daemon restarts.
#[derive(Clone, Debug)]
pub struct Image(Arc<ImageInner>);

impl Image {
    pub(crate) fn new(
        location: Location,
        selection: Selection,
        opened: OpenedImage,
    ) -> Result<Self> {
        let OpenedImage { id, fingerprint, info, details, .. } = opened;
        let mpp = info.mpp;
        let descriptor = Descriptor {
            location,
            selection,
            fingerprint,
            mpp,
            channels: None,
            frame: None,
            labels: None,
        };
        let geometry = Geometry { info, details, channel_map: None };
        Self::from_contents(HandleContents {
            descriptor,
            geometry,
            protocol: VERSION,
            mounts: 0,
            id,
        })
    }

    pub(super) fn in_memory(name: &Location, info: ImageInfo, labels: Labels) -> Result<Self> {
        let descriptor = Descriptor {
            location: name.clone(),
            selection: Selection::FIRST,
            fingerprint: Fingerprint { size: 0, modified: 0, header: 0 },
            mpp: None,
            channels: None,
            frame: None,
            labels: Some(Arc::new(labels)),
        };
        let geometry = Geometry { info, details: ImageDetails::default(), channel_map: None };
        Self::from_contents(HandleContents {
            descriptor,
            geometry,
            protocol: VERSION,
            mounts: 0,
            id: 0,
        })
    }

    fn from_contents(mut contents: HandleContents) -> Result<Self> {
        let HandleContents { descriptor, geometry, protocol, id, .. } = &mut contents;
        let frame = descriptor.frame.as_ref();
        if !geometry.info.is_consistent()
            || !frame.is_none_or(|frame| is_valid_frame(frame))
            || !has_valid_channels(descriptor, &geometry.info)
        {
            let error = Error::new(ErrorKind::Unsupported, "its geometry is invalid");
            return Err(error.at(&descriptor.location));
        }
        geometry.map_channels(descriptor);
        let is_bound = *protocol == VERSION || descriptor.labels.is_some();
        let rebound = if is_bound { None.into() } else { OnceLock::new() };
        Ok(Self(Arc::new(ImageInner { rebound, id: AtomicU64::new(*id), contents })))
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0.contents.descriptor
    }

    #[inline]
    fn geometry(&self) -> &Geometry {
        self.0.rebound.get().and_then(Option::as_deref).unwrap_or(&self.0.contents.geometry)
    }

    /// Returns a copy of the contents with the current geometry and id.
    fn contents(&self) -> HandleContents {
        // Read this first, or a concurrent `bind` could pair the old geometry with the new version.
        let protocol = if self.is_bound() { VERSION } else { self.0.contents.protocol };
        let (descriptor, geometry) = (self.descriptor().clone(), self.geometry().clone());
        HandleContents { descriptor, geometry, protocol, mounts: 0, id: self.id() }
    }

    pub(super) fn modified(&self, change: impl FnOnce(&mut HandleContents)) -> Result<Self> {
        let mut contents = self.contents();
        change(&mut contents);
        Self::from_contents(contents)
    }

    /// The file's absolute path, or its URL without the query string.
    pub fn path(&self) -> &Path {
        self.location().name()
    }

    /// The full location. Unlike [`Self::path`], it keeps the signature needed to reopen a URL.
    #[inline]
    pub fn location(&self) -> &Location {
        &self.descriptor().location
    }

    /// A hash of the file's size and first bytes. Copies of a file have the same, even on other
    /// hosts. Conversion to sRGB gives other pixels, and so another hash.
    pub fn fingerprint(&self) -> u64 {
        let Fingerprint { size, header, .. } = self.descriptor().fingerprint;
        mix(size) ^ header ^ u64::from(matches!(self.descriptor().selection, Selection::Srgb(_)))
    }

    /// The image's stored levels and tiling, and the type of the pixels that reads return.
    #[inline]
    pub fn info(&self) -> &ImageInfo {
        self.channel_map().map_or(self.stored(), |map| &map.info)
    }

    /// Like [`Self::info`], with all the channels that the file and its tiles have.
    #[inline]
    pub(crate) fn stored(&self) -> &ImageInfo {
        &self.geometry().info
    }

    #[inline]
    pub(crate) fn channel_map(&self) -> Option<&ChannelMap> {
        self.geometry().channel_map.as_deref()
    }

    pub(super) fn details(&self) -> &ImageDetails {
        &self.geometry().details
    }

    /// The levels that patch locations and level numbers refer to. A mask has those of its slide.
    #[inline]
    pub fn levels(&self) -> &[Level] {
        self.frame().map_or(&self.info().levels, |frame| &frame.levels)
    }

    /// The image's number in its file, the file's image count, and the number of the largest image.
    pub fn numbers(&self) -> ImageNumbers {
        self.details().numbers
    }

    /// Problems that did not stop the file from opening: damage that may have cost it a level or
    /// its mpp, or annotations that may be misplaced.
    pub fn warnings(&self) -> &[Error] {
        &self.details().warnings
    }

    /// Micrometres per level-0 pixel, in x and y.
    pub fn mpp(&self) -> Option<[f64; 2]> {
        self.descriptor().mpp
    }

    /// Returns a handle to the same image with `mpp` in place of the file's value.
    pub fn with_mpp(&self, mpp: f64) -> Result<Self> {
        let mpp = positive_mpp(mpp)?;
        self.modified(|contents| contents.descriptor.mpp = Some([mpp; 2]))
    }

    /// Returns a handle that reads these pixels at the locations, levels and mpp of `slide`.
    pub(super) fn in_frame_of(&self, slide: &Self, placement: Placement) -> Result<Self> {
        let (levels, halvings) = (slide.levels().into(), slide.halvings().into());
        self.modified(|contents| {
            contents.descriptor.mpp = slide.mpp();
            contents.descriptor.frame = Some(SlideFrame { levels, halvings, placement }.into());
        })
    }

    pub(crate) fn with_warning(&self, warning: &str) -> Result<Self> {
        self.modified(|contents| contents.geometry.details.warnings.push(self.invalid(warning)))
    }

    /// Returns an error unless the image is of the given kind.
    pub fn expect(&self, kind: ImageKind) -> Result<()> {
        let advice = match self.info().kind {
            found if found == kind => return Ok(()),
            ImageKind::Slide => "it is a slide, not a volume: use `open` and `read_region`",
            ImageKind::Volume => "it is a volume, not a slide: use `open_volume` and `read`",
        };
        Err(self.invalid(advice))
    }

    /// Serialises the handle, so that another process or host can use [`Self::from_bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let contents = self.contents();
        let mounts = if contents.id == 0 { 0 } else { lasting_mounts_id() };
        stored::encode(&HandleContents { mounts, ..contents })
    }

    /// Restores a saved handle, without touching the file or a daemon. A handle from another
    /// release may get different levels at its first read: see [`Self::is_bound`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let message = "these bytes are not a saved tilecache handle, or a later release saved it";
        let contents = stored::decode(bytes).filter(has_valid_labels);
        let mut contents = contents.ok_or_else(|| Error::invalid(message))?;
        // The saved id would let this job read with the credentials of the job that saved it, or
        // read another container's file.
        if contents.descriptor.location.is_url() || contents.mounts != lasting_mounts_id() {
            contents.id = 0;
        }
        Self::from_contents(contents)
    }

    /// Whether the levels are final. False for a handle that another release saved, until its first
    /// read or [`Client::bind`](crate::Client::bind).
    #[inline]
    pub fn is_bound(&self) -> bool {
        self.0.rebound.get().is_some()
    }

    /// Makes the geometry final. Adopts the geometry of `opened` if that has the same kind, size
    /// and pixel type. Otherwise the saved geometry stays, and reads report any mismatch.
    pub(crate) fn bind(&self, opened: Option<OpenedImage>) {
        let saved = &self.0.contents.geometry.info;
        let identity =
            |info: &ImageInfo| (info.kind, info.sample_type, info.channels, info.levels[0].size);
        let geometry = |OpenedImage { info, details, .. }: OpenedImage| {
            let is_same_image = info.is_consistent() && identity(&info) == identity(saved);
            let info = match has_compatible_tiles(&info, saved) {
                true => ImageInfo { colouring: info.colouring, ..saved.clone() },
                false => info,
            };
            let mut geometry =
                is_same_image.then_some(Geometry { info, details, channel_map: None })?;
            geometry.map_channels(self.descriptor());
            Some(geometry.into())
        };
        // Discard the saved id, which came from another release's daemon.
        self.0.rebound.get_or_init(|| {
            self.0.id.store(0, Relaxed);
            opened.clone().and_then(geometry)
        });
        let _ = opened.map(|opened| self.adopt_id(&opened));
    }

    #[inline]
    pub(super) fn frame(&self) -> Option<&SlideFrame> {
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

    /// Whether the file's other images are further scanned regions, as in a DICOM series.
    pub fn has_other_regions(&self) -> bool {
        self.details().has_other_regions
    }

    pub(crate) fn subpixel(&self) -> Subpixel {
        self.details().subpixel
    }

    /// See [`ImageDetails::painted_levels`](tilecache_protocol::ImageDetails::painted_levels).
    pub(crate) fn is_always_painted(&self, level: u32) -> bool {
        self.details().painted_levels.unbounded_shr(level) & 1 == 1
    }

    pub(crate) fn cropping(&self) -> Cropping {
        self.details().cropping
    }

    pub(crate) fn is_read_through_openslide(&self) -> bool {
        self.details().openslide_reason.is_some()
    }

    /// See [`ImageDetails::scanned_area`]. A mask has none.
    pub(crate) fn scanned_area(&self) -> Option<ScannedArea> {
        self.details().scanned_area.filter(|_| !self.is_mask())
    }

    /// See [`ImageDetails::alignment`].
    pub(super) fn alignment(&self) -> Option<Alignment> {
        self.details().alignment
    }

    fn halvings(&self) -> &[Option<Halving>] {
        self.frame().map_or(&self.details().halvings, |frame| &frame.halvings)
    }

    /// How `level` of [`Self::levels`] is decoded at half resolution, or `None` if it cannot be.
    pub(crate) fn halving(&self, level: usize) -> Option<Halving> {
        *self.halvings().get(level)?
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id.load(Relaxed)
    }

    pub(crate) fn invalid(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {message}", self.location()))
    }

    pub(crate) fn unstable_error(&self) -> Error {
        Error::new(ErrorKind::Changed, "the file keeps changing").at(self.location())
    }

    /// Adopts the daemon's id for the file's current version. Fails if the geometry has changed.
    pub(crate) fn adopt_id(&self, opened: &OpenedImage) -> Result<()> {
        let (fingerprint, info) = (&self.descriptor().fingerprint, self.stored());
        // If the file is unchanged, a new spacing only means that another release parsed it.
        let has_same_spacing =
            opened.fingerprint == *fingerprint || spacing_bits(&opened.info) == spacing_bits(info);
        if !has_compatible_tiles(&opened.info, info) || !has_same_spacing {
            let message = "its geometry changed after it was opened: open it again";
            return Err(Error::new(ErrorKind::Changed, message).at(self.location()));
        }
        self.0.id.store(opened.id, Relaxed);
        Ok(())
    }
}

fn is_valid_frame(frame: &SlideFrame) -> bool {
    !frame.levels.is_empty()
        && frame.levels.iter().all(Level::is_consistent)
        && frame.placement.is_consistent()
}

fn has_valid_channels(descriptor: &Descriptor, info: &ImageInfo) -> bool {
    let is_slide_file = info.kind == ImageKind::Slide && descriptor.labels.is_none();
    let has_groups = info.channel_group.is_some();
    let is_valid = |chosen: &[u32]| {
        (1..=MAX_CHOSEN_CHANNELS).contains(&chosen.len())
            && chosen.iter().all(|&channel| channel < info.channels)
    };
    (descriptor.channels.is_none() && !has_groups)
        || (is_slide_file
            && info.channels as usize <= MAX_CHOSEN_CHANNELS
            && descriptor.channels.as_deref().is_none_or(is_valid))
}

fn has_valid_labels(HandleContents { descriptor, geometry, .. }: &HandleContents) -> bool {
    let Some(labels) = descriptor.labels.as_deref() else { return true };
    let has_levels = descriptor.frame.as_ref().is_some_and(|frame| {
        matches!(labels, Labels::Runs(_)) || frame.levels.len() == geometry.info.levels.len()
    });
    has_levels && labels.is_consistent(geometry.info.pixel_bytes())
}

/// The mpp and the affine matrix as bit patterns, which compare equal even if a file has NaN.
fn spacing_bits(info: &ImageInfo) -> Vec<u64> {
    let affine = info.affine.iter().flat_map(|rows| rows.as_flattened());
    info.mpp.iter().flatten().chain(affine).map(|number| number.to_bits()).collect()
}

/// Whether tiles of `found` suit a handle that expects `known`. Extra levels and planes are fine.
fn has_compatible_tiles(found: &ImageInfo, known: &ImageInfo) -> bool {
    let pixels =
        |info: &ImageInfo| (info.sample_type, info.channels, info.channel_group, info.opacity);
    pixels(found) == pixels(known)
        && found.planes >= known.planes
        && found.levels.starts_with(&known.levels)
}

pub(crate) fn positive_mpp(mpp: f64) -> Result<f64> {
    Some(mpp)
        .filter(|mpp| mpp.is_normal() && *mpp > 0.0)
        .ok_or_else(|| Error::invalid(format!("mpp must be a positive number, not {mpp}")))
}
