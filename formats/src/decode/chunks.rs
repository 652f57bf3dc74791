//! Stored chunks, each through its codec.

use super::target::{Target, Workspace};
use crate::codec::{Chunk, Strided, Window, sized};
use crate::recipe::{Chunks, Stream};
use crate::{Fetched, Result};

pub fn decode(
    chunks: &Chunks,
    fetched: &Fetched,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    if chunks.has_gaps {
        target.bytes().fill(0);
    }
    for stream in &chunks.streams {
        let [x, y] = stream.corner;
        let chunk = Chunk {
            bytes: fetched.get(&stream.bytes),
            tables: &chunks.tables[stream.tables.clone()],
            encoding: &stream.encoding,
            visible: stream.visible,
            want: Window {
                left: stream.part.start[0] - x,
                top: stream.part.start[1] - y,
                right: stream.part.end[0] - x,
                bottom: stream.part.end[1] - y,
            },
            is_halved: stream.part.is_halved,
            sound: stream.id.is_sound(),
        };
        decode_one(stream, &chunk, workspace, target).map_err(|error| error.at(stream.place))?;
        stream.id.mark_sound();
    }
    Ok(())
}

fn decode_one(
    stream: &Stream,
    chunk: &Chunk,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let size = stream.encoding.pixel_bytes();
    let stride = target.pixel_bytes;
    let mut out = target.window(&stream.part);
    if size == stride {
        return stream.codec.decode(chunk, &mut workspace.codecs, &mut out);
    }
    // It has only some of the channels.
    let row_bytes = stream.part.shape()[0] * size;
    let samples = sized(&mut workspace.part, stream.part.pixels() * size);
    stream.codec.decode(chunk, &mut workspace.codecs, &mut Strided::packed(samples, row_bytes))?;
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
