//! NumPy's `.npy`: (i, j, k) or (channels, i, j, k), in C or Fortran order.

use super::array::{self, Header};
use super::format::{Candidate, Parsed};
use crate::byte_order::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Result, SampleType, Selection};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The text that follows `key` and its colon in the header's Python dictionary.
fn value<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(key)?.1.split_once(':')?.1.trim_start())
}

fn shape(header: &str) -> Option<Vec<u64>> {
    let sizes = value(header, "shape")?.strip_prefix('(')?.split_once(')')?.0;
    let sizes = sizes.split(',').map(str::trim).filter(|size| !size.is_empty());
    sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect()
}

fn sample(header: &str) -> Option<(SampleType, ByteOrder)> {
    let descr = value(header, "descr")?.as_bytes();
    let &[b'\'' | b'"', order, kind, size, b'\'' | b'"', ..] = descr else { return None };
    let sample = match (kind, size) {
        (b'u' | b'b', b'1') => SampleType::U8,
        (b'u' | b'b', b'2') => SampleType::U16,
        (b'u' | b'b', b'4') => SampleType::U32,
        (b'u' | b'b', b'8') => SampleType::U64,
        (b'i', b'1') => SampleType::I8,
        (b'i', b'2') => SampleType::I16,
        (b'i', b'4') => SampleType::I32,
        (b'i', b'8') => SampleType::I64,
        (b'f', b'4') => SampleType::F32,
        (b'f', b'8') => SampleType::F64,
        _ => return None,
    };
    Some((sample, if order == b'>' { ByteOrder::Big } else { ByteOrder::Little }))
}

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.file.head().starts_with(MAGIC))
}

pub fn open(&Candidate { file, .. }: &Candidate) -> Result<Parsed> {
    let corrupt = || damaged!("the .npy header is truncated or corrupt");
    let start = if file.head().get(MAGIC.len()) == Some(&1) { 10 } else { 12 };
    let end =
        start + ByteOrder::Little.unsigned(file.head().get(8..start).ok_or_else(corrupt)?) as usize;
    let header = String::from_utf8_lossy(&file.head()[start..end.min(file.head().len())]);

    let sizes = shape(&header).ok_or_else(corrupt)?;
    let (sample, order) = sample(&header).ok_or_else(|| {
        unsupported!("only arrays of integers, booleans, float32 and float64 are supported")
    })?;
    let i_is_fastest = value(&header, "fortran_order").ok_or_else(corrupt)?.starts_with("True");
    let (channels, shape) = match sizes[..] {
        [i, j, k] => (1, [i, j, k]),
        [channels, i, j, k] => (channels, [i, j, k]),
        _ => {
            return Err(unsupported!(
                "a volume has 3 dimensions, or 4 with channels first; this array has {}",
                sizes.len()
            ));
        }
    };
    let (volumes, interleaved) = if i_is_fastest { (1, channels) } else { (channels, 1) };
    let affine = std::array::from_fn(|row| std::array::from_fn(|column| f64::from(row == column)));
    let header = Header {
        format: "npy",
        shape,
        volumes,
        interleaved,
        i_is_fastest,
        sample,
        order,
        scale: None,
        offset: end as u64,
        affine,
    };
    Ok(Parsed::Opened((array::open(file, header, false)?, Selection::FIRST)))
}
