//! NIfTI-1 and NIfTI-2, as one file or as a `.hdr`/`.img` pair, optionally gzipped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::array;
use super::files::ImageFiles;
use super::format::{Candidate, Parsed, Request};
use crate::byte_order::ByteOrder;
use crate::codec::gzip;
use crate::error::{damaged, not_found, unsupported};
use crate::{Blob, Error, Result, SampleType, Selection, Storage};

/// The compressed bytes to read at a time while inflating a gzip file's NIfTI header.
const HEADER_INPUT_BYTES: u64 = 128 << 10;

/// The size of one NIfTI version's header, and the byte offsets of its fields.
struct HeaderLayout {
    size: usize,
    /// The sizes in bytes of a dimension, a floating-point field and a transform code.
    widths: [usize; 3],
    magic: usize,
    datatype: usize,
    dimensions: usize,
    spacing: usize,
    offset: usize,
    /// The offset of `scl_slope`, which `scl_inter` follows.
    scale: usize,
    /// The offset of `qform_code`, then `sform_code`, quaternion, qform offsets and sform rows.
    transforms: usize,
}

const VERSIONS: [HeaderLayout; 2] = [
    HeaderLayout {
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
    HeaderLayout {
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

/// The paths of the `.hdr`/`.img` pair that `path` is in, by name: an `.img` has no signature.
fn find_pair(storage: &Storage, path: &Path) -> Option<(PathBuf, PathBuf)> {
    let name = path.as_os_str().as_bytes();
    let (without_gz, own_suffix, other_suffix) = match name.strip_suffix(b".gz") {
        Some(without_gz) => (without_gz, ".gz", ""),
        None => (name, "", ".gz"),
    };
    let (stem, extension) = without_gz.split_last_chunk::<4>()?;
    let existing = |extension: &[u8], suffix: &str| {
        let name = [stem, extension, suffix.as_bytes()].concat();
        Some(PathBuf::from(OsStr::from_bytes(&name)))
            .filter(|path| storage.stamp(path, true).is_some())
    };
    // A pair may mix gzipped and plain files, unless the sibling has a partner with its own suffix.
    let sibling = |partner: &[u8]| {
        existing(partner, own_suffix).or_else(|| {
            existing(partner, other_suffix).filter(|_| existing(extension, other_suffix).is_none())
        })
    };
    match extension {
        b".hdr" => Some((path.into(), sibling(b".img")?)),
        b".HDR" => Some((path.into(), sibling(b".IMG")?)),
        b".img" => Some((sibling(b".hdr")?, path.into())),
        b".IMG" => Some((sibling(b".HDR")?, path.into())),
        _ => None,
    }
}

pub fn members(&Request { storage, path, .. }: &Request) -> Result<Option<ImageFiles>> {
    let Some((header, pixels)) = find_pair(storage, path) else { return Ok(None) };
    let open = |other: &Path| {
        let name_other =
            |error: Error| if other == path { error } else { error.at(other.display()) };
        storage.open(other).map_err(name_other)
    };
    Ok(Some(ImageFiles::pair(open(&header)?, open(&pixels)?)))
}

struct Header<'a> {
    bytes: &'a [u8],
    order: ByteOrder,
    version: &'a HeaderLayout,
}

impl Header<'_> {
    fn integer(&self, at: usize, width: usize) -> i64 {
        self.order.signed(&self.bytes[at..at + width])
    }

    fn floats<const N: usize>(&self, at: usize) -> [f64; N] {
        let width = self.version.widths[1];
        std::array::from_fn(|index| self.order.float(&self.bytes[at + index * width..][..width]))
    }

    /// The sample type, and the number of samples in a voxel.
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
            other_type => return Err(unsupported!("NIfTI datatype {other_type} is not supported")),
        })
    }

    /// The sizes of all seven dimensions, with 1 for unused ones, and the rank.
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
        let rank = rank as usize;
        Ok((std::array::from_fn(|axis| if axis < rank { sizes[axis] as u64 } else { 1 }), rank))
    }

    /// The voxel-to-world affine, as in nibabel: the sform, the qform, or a grid centred on zero.
    fn affine(&self, sizes: [u64; 7], rank: usize) -> [[f64; 4]; 4] {
        let at = self.version.transforms;
        let [_, float_bytes, code_bytes] = self.version.widths;
        let [has_qform, has_sform] =
            [0, code_bytes].map(|offset| (1..=5).contains(&self.integer(at + offset, code_bytes)));
        let [handedness, spacing @ ..] = self.floats::<4>(self.version.spacing);
        let mut spacing = spacing.map(|step| if step == 0.0 { 1.0 } else { step.abs() });
        let mut affine = [[0.0, 0.0, 0.0, 1.0]; 4];
        if has_sform {
            (0..3).for_each(|row| {
                affine[row] = self.floats(at + 2 * code_bytes + (6 + 4 * row) * float_bytes)
            });
        } else if has_qform {
            let [b, c, d, origin @ ..] = self.floats::<6>(at + 2 * code_bytes);
            spacing[2] *= if handedness == -1.0 { -1.0 } else { 1.0 };
            let tolerance = 3.0 * if float_bytes == 4 { f32::EPSILON.into() } else { f64::EPSILON };
            for (row, rotated) in rotation(b, c, d, tolerance).into_iter().enumerate() {
                let [x, y, z] = [0, 1, 2].map(|axis| rotated[axis] * spacing[axis]);
                affine[row] = [x, y, z, origin[row]];
            }
        } else {
            spacing[0] = -spacing[0];
            for axis in 0..3 {
                let step = if axis < rank { spacing[axis] } else { 1.0 };
                affine[axis][axis] = step;
                affine[axis][3] = -step * (sizes[axis] as f64 - 1.0) / 2.0;
            }
        }
        affine
    }
}

/// The rotation matrix of a unit quaternion whose real part is implied by `b`, `c` and `d`.
fn rotation(b: f64, c: f64, d: f64, tolerance: f64) -> [[f64; 3]; 3] {
    let imaginary_norm = b * b + c * c + d * d;
    let a = if 1.0 - imaginary_norm < tolerance { 0.0 } else { (1.0 - imaginary_norm).sqrt() };
    let s = 2.0 / (a * a + imaginary_norm);
    [
        [1.0 - s * (c * c + d * d), s * (b * c - a * d), s * (b * d + a * c)],
        [s * (b * c + a * d), 1.0 - s * (b * b + d * d), s * (c * d - a * b)],
        [s * (b * d - a * c), s * (c * d + a * b), 1.0 - s * (b * b + c * c)],
    ]
}

/// Inflates the start of a gzip file, up to the size of the largest NIfTI header.
fn inflate_header(file: &Blob) -> Result<Vec<u8>> {
    let mut inflater = gzip::Inflater::default();
    let mut header = vec![0; VERSIONS[1].size];
    let mut input = file.head().to_vec();
    while inflater.output_offset < header.len() as u64 && !inflater.has_ended() {
        let start = inflater.input_offset;
        let out = &mut header[inflater.output_offset as usize..];
        if inflater.step(&input, file.len(), out)?.is_some() {
            input.drain(..(inflater.input_offset - start) as usize);
        } else {
            input = file.read_range(start..file.len().min(start + HEADER_INPUT_BYTES))?;
        }
    }
    header.truncate(inflater.output_offset as usize);
    Ok(header)
}

/// The bytes that would hold a header: the file's first ones, inflated if need be.
fn header_bytes(file: &Blob) -> Result<Vec<u8>> {
    if gzip::is_gzip(file.head()) { inflate_header(file) } else { Ok(file.head().to_vec()) }
}

/// Finds the version and byte order from the header's first field, which is its size.
fn find_header(bytes: &[u8]) -> Option<Header<'_>> {
    let mut headers = VERSIONS.iter().flat_map(|version| {
        [ByteOrder::Little, ByteOrder::Big].map(|order| Header { bytes, order, version })
    });
    headers.find(|header| bytes.len() >= 4 && header.integer(0, 4) == header.version.size as i64)
}

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(find_header(&header_bytes(candidate.file)?).is_some())
}

pub fn open(&Candidate { files, file, .. }: &Candidate) -> Result<Parsed> {
    let bytes = &header_bytes(file)?;
    let header = find_header(bytes).ok_or_else(|| damaged!("it has no NIfTI header"))?;
    let image = files.open_files().get(1);
    let version = header.version;
    let (size, found) = (version.size, bytes.len());
    if found < size {
        return Err(damaged!(
            "the NIfTI header is truncated: expected {size} bytes, found {found}"
        ));
    }
    let (min_offset, gzipped) = match (&bytes[version.magic..][..2], image) {
        (b"n+" | b"ni", Some(image)) => (0, image.path().extension() == Some("gz".as_ref())),
        (b"n+", None) => (version.size as u64 + 4, gzip::is_gzip(file.head())),
        (b"ni", None) => return Err(not_found!("this NIfTI header has no .img file beside it")),
        _ => return Err(unsupported!("Analyze 7.5 is not supported: convert it to NIfTI")),
    };
    let offset = match version.widths[0] {
        8 => header.integer(version.offset, 8).max(0) as u64,
        _ => header.floats::<1>(version.offset)[0] as u64,
    };
    let (sample, interleaved) = header.sample()?;
    let (sizes, rank) = header.dimensions()?;
    let [slope, intercept] =
        header.floats(version.scale).map(|value| if value.is_finite() { value } else { 0.0 });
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
        offset: offset.max(min_offset),
        affine: header.affine(sizes, rank),
    };
    Ok(Parsed::Opened((array::open(image.unwrap_or(file), array, gzipped)?, Selection::FIRST)))
}
