//! Saved handles. The first byte is the version.
//!
//! Version 4 is [`Contents`] in MessagePack, with named fields. Versions 1 to 3 are positional, so
//! their structs are frozen here, and no other module knows of them.

use std::ffi::OsString;
use std::sync::Arc;

use serde::Deserialize;
use tilecache_protocol::{
    Colouring, Details, Fingerprint, Halving, ImageInfo, ImageKind, ImageNumbers, Level,
    SampleType, Selection,
};

use super::descriptor::{Contents, Descriptor, Frame, Geometry};
use super::placement::Placement;
use crate::labels::{Labels, Ring, Runs, Shapes};

const VERSION: u8 = 4;
/// The protocol version of the last release that saved positional handles.
const POSITIONAL_PROTOCOL: u32 = 6;

pub fn encode(contents: &Contents) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, contents).expect("handles always serialise");
    bytes
}

/// `None` if the bytes are no handle of any version so far.
pub fn decode(bytes: &[u8]) -> Option<Contents> {
    match bytes.split_first()? {
        (1, rest) => {
            let (handle, id): (HandleV1, _) = postcard::from_bytes(rest).ok()?;
            migrate(handle.into(), None, id)
        }
        (2, rest) => {
            let (handle, id) = postcard::from_bytes(rest).ok()?;
            migrate(handle, None, id)
        }
        (3, rest) => {
            let (handle, labels) = postcard::from_bytes(rest).ok()?;
            migrate(handle, Some(labels), 0)
        }
        (&VERSION, rest) => rmp_serde::from_slice(rest).ok(),
        _ => None,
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

/// Version 3 is version 2 with labels in place of the id.
#[derive(Deserialize)]
struct HandleV2 {
    path: OsString,
    selection: SelectionV2,
    fingerprint: FingerprintV1,
    info: InfoV1,
    /// The image's own number, the count, and the number of the largest.
    numbers: [u32; 3],
    regular: bool,
    /// For a mask, those of its slide.
    halvings: Vec<Option<Halving>>,
    mpp: Option<[f64; 2]>,
    frame: Option<InfoV1>,
}

/// The size, the time and the header's hash.
type FingerprintV1 = (u64, i64, u64);
/// The size, the chunk, the tile, the seams and the downsample.
type LevelV1 = ([u32; 3], [u32; 3], [u32; 3], [u32; 2], f64);
/// The points, the label, the shape, and whether it is a hole.
type RingV3 = (Vec<[f64; 2]>, i32, u32, bool);

#[derive(Deserialize)]
enum SelectionV2 {
    Image(u32),
    OpenSlide,
    Legacy,
    Srgb(u32),
}

/// Its enums are stored by their variants' positions, so new variants go last.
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
        let (selection, numbers, regular) = (SelectionV2::Legacy, [0, 1, 0], !info.opacity);
        let halvings = Vec::new();
        Self { path, selection, fingerprint, info, numbers, regular, halvings, mpp, frame }
    }
}

impl From<InfoV1> for ImageInfo {
    fn from(old: InfoV1) -> Self {
        let InfoV1 {
            kind,
            format,
            sample_type,
            channels,
            opacity,
            colouring,
            planes,
            mpp,
            affine,
            ..
        } = old;
        let level =
            |(size, chunk, tile, seams, downsample)| Level { size, chunk, tile, seams, downsample };
        let levels = old.levels.into_iter().map(level).collect();
        Self {
            kind,
            format,
            sample_type,
            channels,
            opacity,
            colouring,
            planes,
            levels,
            mpp,
            affine,
        }
    }
}

fn migrate(old: HandleV2, labels: Option<LabelsV3>, id: u64) -> Option<Contents> {
    let info = ImageInfo::from(old.info);
    let frame = old.frame.map(ImageInfo::from);
    if ![&info].into_iter().chain(&frame).all(ImageInfo::is_consistent) {
        return None;
    }
    let (halvings, frame) = match frame {
        None => (old.halvings, None),
        Some(mut slide) => {
            // Version 1 had OpenSlide read DICOM, and keeps that geometry.
            if slide.format == "dicom" && !slide.opacity {
                remove_padding(&mut slide.levels);
            }
            let placement = Placement::without_padding(&info.levels, &slide.levels[0]);
            let placement = placement.unwrap_or(Placement::Whole);
            (
                Vec::new(),
                Some(Box::new(Frame { levels: slide.levels, halvings: old.halvings, placement })),
            )
        }
    };
    let mut info = info;
    let labels = match labels {
        None => None,
        Some(LabelsV3::Shapes(rings)) => {
            let ring = |(points, label, shape, is_hole)| Ring { points, label, shape, is_hole };
            // Polygons have the levels of their slide.
            for (own, slide) in info.levels.iter_mut().zip(&frame.as_ref()?.levels) {
                (own.size, own.downsample) = (slide.size, slide.downsample);
            }
            Some(Labels::Shapes(Shapes::in_order(rings.into_iter().map(ring).collect()).ok()?))
        }
        Some(LabelsV3::Runs { pixel_bytes, rows, ends, values }) => {
            Some(Labels::Runs(Runs { pixel_bytes, rows, ends, values }))
        }
    };
    let (size, modified, header) = old.fingerprint;
    let descriptor = Descriptor {
        location: tilecache_protocol::Location::new(old.path),
        selection: match old.selection {
            SelectionV2::Image(number) => Selection::Image(number),
            SelectionV2::OpenSlide => Selection::OpenSlide,
            SelectionV2::Legacy => Selection::Legacy,
            SelectionV2::Srgb(number) => Selection::Srgb(number),
        },
        fingerprint: Fingerprint { size, modified, header },
        mpp: old.mpp,
        frame,
        labels: labels.map(Arc::new),
    };
    let [own, count, largest] = old.numbers;
    let numbers = ImageNumbers { own, count, largest };
    let details = Details { numbers, regular: old.regular, halvings, ..Details::default() };
    Some(Contents {
        descriptor,
        geometry: Geometry { info, details },
        protocol: POSITIONAL_PROTOCOL,
        id,
    })
}

/// Corrects the levels of a padded DICOM slide, whose downsamples were the ratios of their sizes.
///
/// A slide's own handle gets its levels from the daemon again. A mask does not know its slide's
/// file, so the sizes must tell: each downsample is the power of two that pads to its level's size,
/// and repeats the last step where several do.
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
                let least = (base.size[axis] - base.chunk[axis]) / downsample;
                let most = base.size[axis].div_ceil(downsample);
                least <= level.size[axis] && level.size[axis] - level.chunk[axis] < most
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
