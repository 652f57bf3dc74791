//! Extracts a codec's stream from its framing: DICOM items or JPEG restart markers.

use crate::Result;
use crate::error::damaged;
use crate::read_plan::Framing;

/// DICOM's Item tag (FFFE,E000), in little-endian order.
pub const ITEM_TAG: [u8; 4] = [0xFE, 0xFF, 0x00, 0xE0];
pub const SEQUENCE_DELIMITER_TAG: [u8; 4] = [0xFE, 0xFF, 0xDD, 0xE0];
pub const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];

/// The RSTn marker that follows restart interval `number` of a JPEG.
pub fn restart_marker(number: u64) -> [u8; 2] {
    [0xFF, 0xD0 + (number % 8) as u8]
}

/// Splits `bytes` into the value of its first DICOM item and the bytes after it.
fn split_item(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.strip_prefix(&ITEM_TAG)?.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

/// A restart interval's entropy-coded segment. `None` if the markers around it are wrong.
fn strip_markers(bytes: &[u8], number: u64, is_last: bool) -> Option<&[u8]> {
    let coded = match number.checked_sub(1) {
        Some(before) => bytes.strip_prefix(&restart_marker(before))?,
        None => bytes.get(2..)?,
    };
    if is_last { Some(coded) } else { coded.strip_suffix(&restart_marker(number)) }
}

/// Whether `bytes` starts and ends as `framing` requires.
pub fn is_intact(framing: Framing, mut bytes: &[u8]) -> bool {
    match framing {
        Framing::Bare => true,
        Framing::RestartInterval { number, is_last } => {
            strip_markers(bytes, number, is_last).is_some()
        }
        Framing::DicomItems => {
            while let Some((_, rest)) = split_item(bytes) {
                bytes = rest;
            }
            bytes.is_empty()
        }
    }
}

/// Returns the stream and tables to give the codec. A stream in pieces is assembled in `joined`.
pub fn extract<'a>(
    framing: Framing,
    mut bytes: &'a [u8],
    tables: &'a [u8],
    joined: &'a mut Vec<u8>,
) -> Result<(&'a [u8], &'a [u8])> {
    joined.clear();
    match framing {
        Framing::Bare => return Ok((bytes, tables)),
        Framing::RestartInterval { number, is_last } => {
            let coded = strip_markers(bytes, number, is_last)
                .ok_or_else(|| damaged!("a restart marker is missing: the stream is corrupt"))?;
            joined.extend_from_slice(tables);
            joined.extend_from_slice(coded);
            joined.extend_from_slice(&END_OF_IMAGE);
        }
        Framing::DicomItems => {
            while !bytes.is_empty() {
                let (fragment, rest) = split_item(bytes)
                    .ok_or_else(|| damaged!("the frame's items are truncated or corrupt"))?;
                if joined.is_empty() && rest.is_empty() {
                    return Ok((fragment, &[]));
                }
                joined.extend_from_slice(fragment);
                bytes = rest;
            }
        }
    }
    Ok((joined, &[]))
}
