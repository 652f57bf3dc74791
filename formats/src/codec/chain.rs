//! Chains of codecs from bytes to bytes, as Zarr has them.

use std::ops::Range;

use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective, get_error_name};

use super::zlib::{Wrapper, ZStream};
use super::{CodecState, blosc, scratch_slice};
use crate::error::damaged;
use crate::{Blob, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compressor {
    Blosc,
    Gzip,
    Zlib,
    Zstd,
}

/// An optional compressor, with a CRC-32C after the bytes on either side of it.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    pub has_inner_checksum: bool,
    pub compressor: Option<Compressor>,
    pub has_outer_checksum: bool,
}

/// What is fetched of a stream in place of all of it.
pub enum Excerpt {
    /// Exactly the needed bytes, which are not compressed.
    Plain,
    /// Some Blosc blocks, which make a stream when they follow this head.
    Blosc(Vec<u8>),
}

pub const CHECKSUM_BYTES: usize = 4;
/// The most of a Blosc stream's start that is read for its table: enough for 1,020 blocks.
const MAX_BLOSC_HEAD_BYTES: u64 = 4096;

/// Checks the CRC-32C at the end of `bytes`, and returns what precedes it.
pub fn strip_checksum(bytes: &[u8]) -> Result<&[u8]> {
    let is_valid =
        |(data, sum): &(&[u8], &[u8; 4])| crc32c::crc32c(data) == u32::from_le_bytes(**sum);
    let data = bytes.split_last_chunk().filter(is_valid).map(|(data, _)| data);
    data.ok_or_else(|| damaged!("its checksum is wrong: it is truncated or corrupt"))
}

impl Chain {
    pub fn name(&self) -> &'static str {
        match self.compressor {
            None => "uncompressed",
            Some(Compressor::Blosc) => "Blosc",
            Some(Compressor::Gzip) => "gzip",
            Some(Compressor::Zlib) => "zlib",
            Some(Compressor::Zstd) => "zstd",
        }
    }

    /// Whether some of a stream's bytes can be decoded without the others.
    pub fn has_excerpts(&self) -> bool {
        matches!(self.compressor, None | Some(Compressor::Blosc))
            && !self.has_inner_checksum
            && !self.has_outer_checksum
    }

    /// Narrows `stored`, a stream in `file` that holds `size` bytes, to what `needed` takes. An
    /// irregular stream is left whole, so that decoding it reports the damage.
    pub fn narrow(
        &self,
        file: &Blob,
        stored: &mut Range<u64>,
        size: usize,
        needed: &Range<usize>,
    ) -> Result<Option<Excerpt>> {
        let length = stored.end - stored.start;
        let found = match self.compressor {
            _ if !self.has_excerpts() => None,
            None => (length == size as u64).then(|| (needed.clone(), None)),
            Some(_) => {
                let head = stored.start..stored.start + length.min(MAX_BLOSC_HEAD_BYTES);
                blosc::locate(&file.read_range(head)?, [length as usize, size], needed)
            }
        };
        Ok(found.map(|(part, head)| {
            *stored = stored.start + part.start as u64..stored.start + part.end as u64;
            head.map_or(Excerpt::Plain, Excerpt::Blosc)
        }))
    }

    /// Decodes a stream of `size` bytes. Only the bytes in `needed` are valid in the result. A
    /// stream that `is_verified` has been decoded to its end before, so decoding may stop early.
    pub fn decode<'a>(
        &self,
        mut stream: &'a [u8],
        size: usize,
        mut needed: Range<usize>,
        is_verified: bool,
        state: &'a mut CodecState,
    ) -> Result<&'a [u8]> {
        if self.has_outer_checksum {
            stream = strip_checksum(stream)?;
        }
        let size = size + if self.has_inner_checksum { CHECKSUM_BYTES } else { 0 };
        if self.has_inner_checksum {
            needed = 0..size;
        }
        if let Some(compressor) = self.compressor {
            // A spare byte lets a decoder reach its checksum, and reveals a stream that is too long.
            let out = scratch_slice(&mut state.whole, size + 1);
            let stop = if is_verified && needed.end < size { needed.end } else { size + 1 };
            let found = match compressor {
                Compressor::Blosc => {
                    blosc::decompress(stream, &needed, &mut out[..size]).map(|()| None)
                }
                Compressor::Gzip => inflate(Wrapper::Gzip, stream, &mut out[..stop]),
                Compressor::Zlib => inflate(Wrapper::Zlib, stream, &mut out[..stop]),
                Compressor::Zstd => {
                    unzstd(state.zstd.get_or_insert_default(), stream, &mut out[..stop])
                }
            };
            let at_codec = |cause| damaged!("cannot decode its {} data: {cause}", self.name());
            let length = match found.map_err(at_codec)? {
                Some(length) => length,
                None if stop > size && compressor != Compressor::Blosc => size + 1,
                None => size,
            };
            stream = &out[..length];
        }
        if stream.len() != size {
            let found = if stream.len() > size { "more".into() } else { stream.len().to_string() };
            return Err(damaged!(
                "it should hold {size} bytes, but has {found}: it is truncated or corrupt"
            ));
        }
        if self.has_inner_checksum { strip_checksum(stream) } else { Ok(stream) }
    }
}

/// The number of bytes that a stream held, or `None` if it filled the buffer without ending.
type Length = std::result::Result<Option<usize>, String>;

fn inflate(wrapper: Wrapper, stream: &[u8], out: &mut [u8]) -> Length {
    match ZStream::new(wrapper).inflate(stream, out)? {
        step if step.has_ended => Ok(Some(step.written)),
        step if step.written == out.len() => Ok(None),
        _ => Err("the stream is truncated".into()),
    }
}

fn unzstd(context: &mut DCtx, stream: &[u8], out: &mut [u8]) -> Length {
    context.reset(ResetDirective::SessionOnly).map_err(get_error_name)?;
    let (mut input, mut output) = (InBuffer::around(stream), OutBuffer::around(out));
    loop {
        let has_ended =
            context.decompress_stream(&mut output, &mut input).map_err(get_error_name)? == 0;
        match input.pos() == stream.len() {
            true if has_ended => return Ok(Some(output.pos())),
            _ if output.pos() == output.capacity() => return Ok(None),
            true => return Err("the stream is truncated".into()),
            // Another frame follows.
            false => {}
        }
    }
}
