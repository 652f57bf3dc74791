//! The serialised form of handles. The first byte is the format's version.
//!
//! Version 4 is [`HandleContents`] in MessagePack, with named fields. Versions 1 to 3 use postcard,
//! which stores fields and variants by position, so their structs are frozen here. Only [`migrate`]
//! reads them, and no other module knows of them.

use std::ffi::OsString;
use std::sync::Arc;

use serde::Deserialize;
use tilecache_protocol::{
    Colouring, Fingerprint, Halving, ImageDetails, ImageInfo, ImageKind, ImageNumbers, Level,
    SampleType, Selection, Subpixel,
};

use super::descriptor::{Descriptor, Geometry, HandleContents, SlideFrame};
use super::placement::Placement;
use crate::labels::{Labels, Ring, RunLengthImage, Shapes};

const VERSION: u8 = 4;
/// The protocol version of the last release that saved handles of versions 1 to 3.
const POSITIONAL_PROTOCOL: u32 = 6;

pub fn encode(contents: &HandleContents) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, contents).expect("handles always serialise");
    bytes
}

/// Decodes a handle of any known version, or returns `None` if the bytes are not one.
pub fn decode(bytes: &[u8]) -> Option<HandleContents> {
    match bytes.split_first()? {
        (&VERSION, rest) => rmp_serde::from_slice(rest).ok(),
        (&version, rest) => migrate(version, rest),
    }
}

#[derive(Deserialize)]
struct HandleV1 {
    path: OsString,
    fingerprint: FingerprintV1,
    info: InfoV1,
    mpp: Option<[f64; 2]>,
    frame: Option<InfoV1>,
}

/// A handle of version 2, which is followed by its id, or of version 3, followed by its labels.
#[derive(Deserialize)]
struct HandleV2 {
    path: OsString,
    selection: SelectionV2,
    fingerprint: FingerprintV1,
    info: InfoV1,
    /// The image's own number, the file's image count, and the number of the largest image.
    numbers: [u32; 3],
    regular: bool,
    /// How each level decodes at half resolution. For a mask, these are the slide's levels.
    halvings: Vec<Option<Halving>>,
    mpp: Option<[f64; 2]>,
    frame: Option<InfoV1>,
}

/// The file's size, modification time and header hash.
type FingerprintV1 = (u64, i64, u64);
/// A level's size, chunk shape, tile shape, seams and downsample.
type LevelV1 = ([u32; 3], [u32; 3], [u32; 3], [u32; 2], f64);
/// A ring's points, label and shape number, and whether it is a hole.
type RingV3 = (Vec<[f64; 2]>, i32, u32, bool);

#[derive(Deserialize)]
enum SelectionV2 {
    Image(u32),
    OpenSlide,
    Version1,
    Srgb(u32),
}

/// The enums in this struct are stored by variant position, so their new variants must go last.
#[derive(Deserialize)]
struct InfoV1 {
    kind: ImageKind,
    format: String,
    sample_type: SampleType,
    channels: u32,
    opacity: bool,
    colouring: Colouring,
    planes: u32,
    levels: Vec<LevelV1>,
    mpp: Option<[f64; 2]>,
    affine: Option<Box<[[f64; 4]; 4]>>,
}

#[derive(Deserialize)]
enum LabelsV3 {
    Shapes(Vec<RingV3>),
    Runs { pixel_bytes: usize, rows: Vec<usize>, ends: Vec<u32>, values: Vec<u8> },
}

impl From<HandleV1> for HandleV2 {
    fn from(HandleV1 { path, fingerprint, info, mpp, frame }: HandleV1) -> Self {
        let (selection, numbers, regular) = (SelectionV2::Version1, [0, 1, 0], !info.opacity);
        let halvings = Vec::new();
        Self { path, selection, fingerprint, info, numbers, regular, halvings, mpp, frame }
    }
}

impl From<InfoV1> for ImageInfo {
    fn from(old: InfoV1) -> Self {
        let level =
            |(size, chunk, tile, seams, downsample)| Level { size, chunk, tile, seams, downsample };
        Self {
            kind: old.kind,
            format: old.format,
            sample_type: old.sample_type,
            channels: old.channels,
            channel_group: None,
            opacity: old.opacity,
            colouring: old.colouring,
            planes: old.planes,
            levels: old.levels.into_iter().map(level).collect(),
            mpp: old.mpp,
            affine: old.affine,
        }
    }
}

/// Converts a handle of version 1, 2 or 3, given without its version byte, to the current form.
fn migrate(version: u8, bytes: &[u8]) -> Option<HandleContents> {
    let (old, labels, id): (HandleV2, Option<LabelsV3>, u64) = match version {
        1 => postcard::from_bytes(bytes).map(|(old, id)| (HandleV1::into(old), None, id)).ok()?,
        2 => postcard::from_bytes(bytes).map(|(old, id)| (old, None, id)).ok()?,
        3 => postcard::from_bytes(bytes).map(|(old, labels)| (old, Some(labels), 0)).ok()?,
        _ => return None,
    };
    let mut info = ImageInfo::from(old.info);
    let frame = old.frame.map(ImageInfo::from);
    if ![&info].into_iter().chain(&frame).all(ImageInfo::is_consistent) {
        return None;
    }
    let (halvings, frame) = match frame {
        None => (old.halvings, None),
        Some(mut slide) => {
            // Version 1 read DICOM through OpenSlide (`opacity` is set), and keeps that geometry.
            if slide.format == "dicom" && !slide.opacity {
                remove_padding(&mut slide.levels);
            }
            let placement = Placement::from_padding(&info.levels, &slide.levels[0]);
            let placement = placement.unwrap_or(Placement::Whole);
            let frame = SlideFrame { levels: slide.levels, halvings: old.halvings, placement };
            (Vec::new(), Some(Box::new(frame)))
        }
    };

    let labels = match labels {
        None => None,
        Some(LabelsV3::Shapes(rings)) => {
            let ring = |(points, label, shape, is_hole)| Ring { points, label, shape, is_hole };
            // A polygon mask has the same levels as its slide.
            for (level, slide) in info.levels.iter_mut().zip(&frame.as_ref()?.levels) {
                (level.size, level.downsample) = (slide.size, slide.downsample);
            }
            Some(Labels::Shapes(Shapes::in_order(rings.into_iter().map(ring).collect()).ok()?))
        }
        Some(LabelsV3::Runs { pixel_bytes, rows, ends, values }) => {
            Some(Labels::Runs(RunLengthImage { pixel_bytes, rows, ends, values }))
        }
    };
    let (size, modified, header) = old.fingerprint;
    let descriptor = Descriptor {
        location: tilecache_protocol::Location::new(old.path),
        selection: match old.selection {
            SelectionV2::Image(number) => Selection::Image(number),
            SelectionV2::OpenSlide => Selection::OpenSlide,
            SelectionV2::Version1 => Selection::Version1,
            SelectionV2::Srgb(number) => Selection::Srgb(number),
        },
        fingerprint: Fingerprint { size, modified, header },
        mpp: old.mpp,
        channels: None,
        frame,
        labels: labels.map(Arc::new),
    };
    let [own, count, largest] = old.numbers;
    let numbers = ImageNumbers { own, count, largest };
    let subpixel = if old.regular { Subpixel::Interpolated } else { Subpixel::Painted };
    let details = ImageDetails { numbers, subpixel, halvings, ..ImageDetails::default() };
    let geometry = Geometry { info, details, channel_map: None };
    Some(HandleContents { descriptor, geometry, protocol: POSITIONAL_PROTOCOL, mounts: 0, id })
}

/// Corrects the levels of a padded DICOM slide, whose saved downsamples are ratios of padded sizes.
///
/// A slide's handle gets its levels from the daemon again, but a mask does not know its slide's
/// file, so they are inferred. Each downsample is the power of two that gives the level's size
/// after padding. If several do, the previous level's step is preferred.
fn remove_padding(levels: &mut [Level]) {
    let is_whole =
        |level: &Level| (0..2).all(|axis| level.size[axis].is_multiple_of(level.chunk[axis]));
    if !levels.iter().all(is_whole) {
        return;
    }
    let base = levels[0].clone();
    let (mut previous, mut step) = (1u32, 2);
    let mut corrected = Vec::new();
    for level in &levels[1..] {
        let pads_to_size = |&downsample: &u32| {
            (0..2).all(|axis| {
                let min = (base.size[axis] - base.chunk[axis]) / downsample;
                let max = base.size[axis].div_ceil(downsample);
                min <= level.size[axis] && level.size[axis] - level.chunk[axis] < max
            })
        };
        let candidates = [step].into_iter().chain((1..u32::BITS).map(|power| 1 << power));
        let found = candidates.filter_map(|step| previous.checked_mul(step)).find(pads_to_size);
        let Some(downsample) = found else { return };
        let size = [0, 1, 2].map(|axis| level.size[axis].min(base.size[axis].div_ceil(downsample)));
        corrected.push(Level { size, downsample: downsample.into(), ..level.clone() });
        (previous, step) = (downsample, downsample / previous);
    }
    levels[1..].clone_from_slice(&corrected);
}
