//! NIfTI-1 and NIfTI-2, in one file or as a header and an image, gzipped or not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::array;
use super::interface::Layout;
use crate::codec::gzip;
use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Blob, Caller, Result, SampleType, bytes};

/// What is read at once of a gzip file whose first bytes do not give the header.
const HEADER_INPUT_BYTES: u64 = 128 << 10;

/// Where a version of the header keeps its fields.
struct Version {
    size: usize,
    /// The sizes of a dimension, a real number and a transform code.
    widths: [usize; 3],
    magic: usize,
    datatype: usize,
    dimensions: usize,
    spacing: usize,
    offset: usize,
    /// The slope, then the intercept.
    scale: usize,
    /// The qform's code and the sform's; then the quaternion, its offsets and the sform's rows.
    transforms: usize,
}

const VERSIONS: [Version; 2] = [
    Version {
        size: 348,
        widths: [2, 4, 2],
        magic: 344,
        datatype: 70,
        dimensions: 40,
        spacing: 76,
        offset: 108,
        scale: 112,
        transforms: 252,
    },
    Version {
        size: 540,
        widths: [8, 8, 4],
        magic: 4,
        datatype: 12,
        dimensions: 16,
        spacing: 104,
        offset: 168,
        scale: 176,
        transforms: 344,
    },
];

/// The header and the image, if `path` names one of such a pair. An image file has no signature,
/// so this alone goes by name.
pub fn pair(caller: &Caller, path: &Path) -> Option<(PathBuf, PathBuf)> {
    let name = path.as_os_str().as_bytes();
    let (plain, own, other) = match name.strip_suffix(b".gz") {
        Some(plain) => (plain, ".gz", ""),
        None => (name, "", ".gz"),
    };
    let (stem, extension) = plain.split_last_chunk::<4>()?;
    let existing = |extension: &[u8], suffix: &str| {
        let name = [stem, extension, suffix.as_bytes()].concat();
        Some(PathBuf::from(OsStr::from_bytes(&name))).filter(|path| bytes::exists(caller, path))
    };
    // One of a pair may be gzipped alone, unless that file has a partner of its own kind.
    let sibling = |wanted: &[u8]| {
        existing(wanted, own)
            .or_else(|| existing(wanted, other).filter(|_| existing(extension, other).is_none()))
    };
    match extension {
        b".hdr" => Some((path.into(), sibling(b".img")?)),
        b".HDR" => Some((path.into(), sibling(b".IMG")?)),
        b".img" => Some((sibling(b".hdr")?, path.into())),
        b".IMG" => Some((sibling(b".HDR")?, path.into())),
        _ => None,
    }
}

struct Header<'a> {
    bytes: &'a [u8],
    order: ByteOrder,
    version: &'a Version,
}

impl Header<'_> {
    fn integer(&self, at: usize, width: usize) -> i64 {
        self.order.signed(&self.bytes[at..at + width])
    }

    fn reals<const N: usize>(&self, at: usize) -> [f64; N] {
        let width = self.version.widths[1];
        std::array::from_fn(|index| self.order.float(&self.bytes[at + index * width..][..width]))
    }

    /// The type of a sample, and the number in each voxel.
    fn sample(&self) -> Result<(SampleType, u64)> {
        Ok(match self.integer(self.version.datatype, 2) {
            2 => (SampleType::U8, 1),
            4 => (SampleType::I16, 1),
            8 => (SampleType::I32, 1),
            16 => (SampleType::F32, 1),
            64 => (SampleType::F64, 1),
            128 => (SampleType::U8, 3),
            256 => (SampleType::I8, 1),
            512 => (SampleType::U16, 1),
            768 => (SampleType::U32, 1),
            1024 => (SampleType::I64, 1),
            1280 => (SampleType::U64, 1),
            2304 => (SampleType::U8, 4),
            32 | 1792 | 2048 => return Err(unsupported!("complex NIfTI data is not supported")),
            other => return Err(unsupported!("NIfTI datatype {other} is not supported")),
        })
    }

    /// All seven sizes, with one for those not in use, and how many are.
    fn dimensions(&self) -> Result<([u64; 7], usize)> {
        let width = self.version.widths[0];
        let [rank, sizes @ ..]: [i64; 8] = std::array::from_fn(|index| {
            self.integer(self.version.dimensions + index * width, width)
        });
        if !(1..=7).contains(&rank) || sizes[..rank as usize].iter().any(|&size| size < 1) {
            return Err(damaged!(
                "the NIfTI header has impossible dimensions: {rank} of {sizes:?}"
            ));
        }
        Ok((
            std::array::from_fn(|axis| if axis < rank as usize { sizes[axis] as u64 } else { 1 }),
            rank as usize,
        ))
    }

    /// The sform, else the qform, else a grid around the centre, as nibabel chooses.
    fn affine(&self, sizes: [u64; 7], rank: usize) -> [[f64; 4]; 4] {
        let at = self.version.transforms;
        let [_, real, code] = self.version.widths;
        let [has_qform, has_sform] =
            [0, code].map(|offset| (1..=5).contains(&self.integer(at + offset, code)));
        let [handedness, spacing @ ..] = self.reals::<4>(self.version.spacing);
        let mut spacing = spacing.map(|step| if step == 0.0 { 1.0 } else { step.abs() });
        let mut affine = [[0.0, 0.0, 0.0, 1.0]; 4];
        if has_sform {
            (0..3).for_each(|row| affine[row] = self.reals(at + 2 * code + (6 + 4 * row) * real));
        } else if has_qform {
            let [b, c, d, origin @ ..] = self.reals::<6>(at + 2 * code);
            spacing[2] *= if handedness == -1.0 { -1.0 } else { 1.0 };
            let rounding = 3.0 * if real == 4 { f32::EPSILON.into() } else { f64::EPSILON };
            for (row, turn) in rotation(b, c, d, rounding).into_iter().enumerate() {
                affine[row] =
                    [turn[0] * spacing[0], turn[1] * spacing[1], turn[2] * spacing[2], origin[row]];
            }
        } else {
            for axis in 0..3 {
                let step = if axis >= rank {
                    1.0
                } else if axis == 0 {
                    -spacing[0]
                } else {
                    spacing[axis]
                };
                (affine[axis][axis], affine[axis][3]) =
                    (step, -step * (sizes[axis] as f64 - 1.0) / 2.0);
            }
        }
        affine
    }
}

/// The rotation of a unit quaternion whose first part is left out.
fn rotation(b: f64, c: f64, d: f64, rounding: f64) -> [[f64; 3]; 3] {
    let rest = b * b + c * c + d * d;
    let a = if 1.0 - rest < rounding { 0.0 } else { (1.0 - rest).sqrt() };
    let s = 2.0 / (a * a + rest);
    [
        [1.0 - s * (c * c + d * d), s * (b * c - a * d), s * (b * d + a * c)],
        [s * (b * c + a * d), 1.0 - s * (b * b + d * d), s * (c * d - a * b)],
        [s * (b * d - a * c), s * (c * d + a * b), 1.0 - s * (b * b + c * c)],
    ]
}

/// The start of a gzip file's data: enough for a header, if there is that much.
fn inflate_header(file: &Blob) -> Result<Vec<u8>> {
    let mut inflater = gzip::Inflater::default();
    let mut header = vec![0; VERSIONS[1].size];
    let mut input = file.head().to_vec();
    while inflater.output < header.len() as u64 && !inflater.has_ended() {
        let start = inflater.input;
        let out = &mut header[inflater.output as usize..];
        if inflater.step(&input, file.len(), out)?.is_some() {
            input.drain(..(inflater.input - start) as usize);
        } else {
            input = file.read_range(start..file.len().min(start + HEADER_INPUT_BYTES))?;
        }
    }
    header.truncate(inflater.output as usize);
    Ok(header)
}

pub fn open(file: &Blob) -> Result<Option<Box<dyn Layout>>> {
    let is_gzip = gzip::is_gzip(file.head());
    let bytes = &if is_gzip { inflate_header(file)? } else { file.head().to_vec() };
    let mut headers = VERSIONS.iter().flat_map(|version| {
        [ByteOrder::Little, ByteOrder::Big].map(|order| Header { bytes, order, version })
    });
    let Some(header) = headers
        .find(|header| bytes.len() >= 4 && header.integer(0, 4) == header.version.size as i64)
    else {
        return Ok(None);
    };
    let version = header.version;
    if bytes.len() < version.size {
        return Err(damaged!(
            "the NIfTI header is truncated: expected {} bytes, found {}",
            version.size,
            bytes.len()
        ));
    }
    let (least_offset, gzipped) = match (&bytes[version.magic..][..2], file.companion()) {
        (b"n+" | b"ni", Some(image)) => {
            (0, image.path().extension().is_some_and(|extension| extension == "gz"))
        }
        (b"n+", None) => (version.size as u64 + 4, is_gzip),
        (b"ni", None) => {
            return Err(crate::Error::new(
                crate::ErrorKind::NotFound,
                "this NIfTI header has no .img file beside it",
            ));
        }
        _ => return Err(unsupported!("Analyze 7.5 is not supported: convert it to NIfTI")),
    };
    let offset = match version.widths[0] {
        8 => header.integer(version.offset, 8).max(0) as u64,
        _ => header.reals::<1>(version.offset)[0] as u64,
    };
    let (sample, interleaved) = header.sample()?;
    let (sizes, rank) = header.dimensions()?;
    let [slope, intercept] =
        header.reals(version.scale).map(|value| if value.is_finite() { value } else { 0.0 });
    let array = array::Header {
        format: "nifti",
        shape: [sizes[0], sizes[1], sizes[2]],
        volumes: sizes[3..].iter().fold(1, |product: u64, &size| product.saturating_mul(size)),
        interleaved,
        i_is_fastest: true,
        sample,
        order: header.order,
        scale: Some((slope, intercept))
            .filter(|&scale| slope != 0.0 && scale != (1.0, 0.0) && interleaved == 1),
        offset: offset.max(least_offset),
        affine: header.affine(sizes, rank),
    };
    array::open(file, array, gzipped).map(Some)
}
