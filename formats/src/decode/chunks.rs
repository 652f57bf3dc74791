//! Decodes stored chunks, each with its codec.

use tilecache_storage::FetchedExtent;

use super::framing;
use super::target::{Target, Workspace};
use crate::Result;
use crate::codec::{EncodedChunk, StridedRows, Window, scratch_slice};
use crate::read_plan::{ChunkPlan, ChunkStream};
use crate::verified::StreamId;

/// Whether every stream has valid framing, which shows that its hinted offset was right.
pub fn hints_are_valid(chunks: &ChunkPlan, fetched: &[FetchedExtent]) -> bool {
    let mut streams = chunks.streams.iter().zip(fetched);
    streams.all(|(stream, bytes)| framing::is_intact(stream.framing, bytes.as_slice()))
}

pub fn decode(
    chunks: &ChunkPlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    if chunks.has_gaps {
        target.bytes().fill(0);
    }
    for (stream, fetched) in chunks.streams.iter().zip(fetched) {
        let tables = &chunks.tables[stream.tables.clone()];
        decode_stream(stream, fetched, tables, workspace, target.window(&stream.region))?;
    }
    Ok(())
}

/// Decodes the pixels of `stream.region` into `out`. An error names the chunk.
pub fn decode_stream(
    stream: &ChunkStream,
    fetched: &FetchedExtent,
    tables: &[u8],
    workspace: &mut Workspace,
    out: StridedRows,
) -> Result<()> {
    let id = StreamId::new(fetched.id);
    decode_bytes(stream, fetched.as_slice(), tables, id.is_verified(), workspace, out)
        .map_err(|error| error.at(stream.location))?;
    id.mark_verified();
    Ok(())
}

fn decode_bytes(
    stream: &ChunkStream,
    bytes: &[u8],
    tables: &[u8],
    is_verified: bool,
    workspace: &mut Workspace,
    mut out: StridedRows,
) -> Result<()> {
    let (bytes, tables) = framing::extract(stream.framing, bytes, tables, &mut workspace.joined)?;
    let [x, y] = stream.origin;
    let ([left, top, _], [right, bottom, _]) = (stream.region.start, stream.region.end);
    let chunk = &EncodedChunk {
        bytes,
        tables,
        encoding: &stream.encoding,
        visible: stream.visible,
        window: Window { left: left - x, top: top - y, right: right - x, bottom: bottom - y },
        is_halved: stream.region.is_halved,
        is_verified,
    };
    let size = stream.encoding.pixel_bytes();
    let stride = out.row_bytes / stream.region.shape()[0];
    if size == stride {
        return stream.codec.decode(chunk, &mut workspace.codecs, &mut out);
    }
    // The stream has only some of the channels, so decode it to a buffer and interleave from there.
    let row_bytes = stream.region.shape()[0] * size;
    let samples = scratch_slice(&mut workspace.samples, stream.region.pixels() * size);
    let mut packed = StridedRows::packed(samples, row_bytes);
    stream.codec.decode(chunk, &mut workspace.codecs, &mut packed)?;
    for (source, row) in samples.chunks_exact(row_bytes).zip(out.each_row()) {
        let pixels = row[stream.channel_offset..].chunks_mut(stride);
        match size {
            1 => scatter::<1>(source, pixels),
            2 => scatter::<2>(source, pixels),
            _ => {
                for (samples, pixel) in source.chunks(size).zip(pixels) {
                    pixel[..size].copy_from_slice(samples);
                }
            }
        }
    }
    Ok(())
}

fn scatter<'a, const N: usize>(source: &[u8], pixels: impl Iterator<Item = &'a mut [u8]>) {
    for (sample, pixel) in source.as_chunks::<N>().0.iter().zip(pixels) {
        pixel[..N].copy_from_slice(sample);
    }
}
