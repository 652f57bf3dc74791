//! One image of a series: a file, or a concatenation of several.

use super::encoding;
use super::frames::Frames;
use super::header::Header;
use super::order::Order;
use crate::codec::{Codec, Encoding};
use crate::description::Access;
use crate::error::damaged;
use crate::layout::streams;
use crate::recipe::{Chunks, Framing, Place, Stream};
use crate::sound::StreamId;
use crate::{Blob, Error, Region, Result, limits};

/// A file of the series.
pub struct Member<'a> {
    pub file: &'a Blob,
    /// Where it starts in the blob of them all.
    pub offset: u64,
    pub header: Header,
}

pub fn in_member(file: &Blob, error: Error) -> Error {
    error.at(file.path().file_name().unwrap_or_default().display())
}

struct Part {
    file: Blob,
    offset: u64,
    /// The number of its first frame in the image.
    first: u64,
    frames: Frames,
}

pub struct Image {
    pub size: [u32; 2],
    pub samples: u32,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    pub order: Order,
    parts: Vec<Part>,
}

/// One focal plane of one optical path.
#[derive(Clone, Copy, Default)]
pub struct Layer {
    pub path: usize,
    pub plane: usize,
    /// How far into each pixel its samples go.
    pub channel_offset: usize,
}

fn check_parts(members: &[&Member]) -> Result<()> {
    let first = &members[0].header;
    if first.concatenation.is_empty() {
        return Ok(());
    }
    let numbers = 1..=first.parts.max(members.len() as u32);
    let has = |number: u32| members.get(number as usize - 1).map(|member| member.header.part);
    if let Some(lost) = numbers.into_iter().find(|&number| has(number) != Some(number)) {
        return Err(damaged!("part {lost} of its concatenation is missing from the folder"));
    }
    let storage = |header: &Header| (header.size, header.frame_size, header.samples, header.bits);
    let is_alike =
        |other: &Header| storage(other) == storage(first) && other.syntax == first.syntax;
    if !members.iter().all(|member| is_alike(&member.header)) {
        return Err(damaged!("the parts of its concatenation differ in size or compression"));
    }
    Ok(())
}

impl Image {
    /// `members` are its parts, in order.
    pub fn new(members: &[&Member]) -> Result<Self> {
        Self::of_parts(members).map_err(|error| in_member(members[0].file, error))
    }

    fn of_parts(members: &[&Member]) -> Result<Self> {
        let header = &members[0].header;
        let size = header.size;
        if size.contains(&0) {
            return Err(damaged!("its total pixel matrix has no rows or no columns"));
        }
        limits::check("a dimension", size[0].max(size[1]), limits::SIDE)?;
        check_parts(members)?;
        let codec = encoding::codec(header)?;
        let encoding = encoding::encoding(header, codec)?;
        let mut parts = Vec::new();
        let mut first = 0;
        for Member { file, offset, header } in members {
            let frames = Frames::new(file, header)?;
            if frames.is_plain() != (codec.cost.access == Access::Direct) {
                return Err(damaged!("its pixel data do not suit its transfer syntax"));
            }
            let next = first + frames.count;
            parts.push(Part { file: (*file).clone(), offset: *offset, first, frames });
            first = next;
        }
        let order = Order::new(&members.iter().map(|member| &member.header).collect::<Vec<_>>())?;
        Ok(Self { size, samples: header.samples, codec, encoding, order, parts })
    }

    /// The file that has its first frame.
    pub fn file(&self) -> &Blob {
        &self.parts[0].file
    }

    pub fn chunk(&self) -> [u32; 3] {
        [self.encoding.chunk[0], self.encoding.chunk[1], 1]
    }

    pub fn weight(&self) -> usize {
        let part = |part: &Part| size_of::<Part>() + part.frames.weight();
        size_of::<Self>() + self.order.weight() + self.parts.iter().map(part).sum::<usize>()
    }

    pub fn has_index(&self) -> bool {
        self.order.is_sparse() || self.parts.iter().any(|part| part.frames.was_walked())
    }

    /// Adds the streams of a layer's frame, for the part of `region` that is in it. False if the
    /// file leaves it out.
    pub fn add_frame(
        &self,
        region: &Region,
        cell: [u32; 3],
        layer: Layer,
        may_use_hints: bool,
        chunks: &mut Chunks,
    ) -> Result<bool> {
        let Some(frame) = self.order.frame(layer.path, layer.plane, cell) else { return Ok(false) };
        let Part { file, offset, first, frames } =
            &self.parts[self.parts.partition_point(|part| part.first <= frame) - 1];
        let number = frame - first;
        let place = Place { level: region.level, cell, is_strip: false };
        let layers = self.samples as usize / self.encoding.samples;
        let bytes = if number >= frames.count {
            Err(damaged!(
                "it lacks frame {frame}, or the last part of its concatenation is missing"
            ))
        } else if frames.is_plain() {
            frames.plain(file, number, (layers * self.encoding.chunk_bytes()) as u64)
        } else if let Some(bytes) = may_use_hints.then(|| frames.hinted(file, number)).flatten() {
            chunks.has_hints = true;
            Ok(bytes)
        } else {
            frames.searched(file, number)
        };
        let bytes = bytes.map_err(|error| in_member(file, error).at(place))?;

        let whole = self.chunk();
        let shape = region.scaled(whole);
        let length = (bytes.end - bytes.start) / layers as u64;
        for sample in 0..layers {
            let start = offset + bytes.start + sample as u64 * length;
            let stream = Stream {
                id: StreamId::new(file, &bytes),
                bytes: start..start + length,
                framing: if frames.is_plain() { Framing::Bare } else { Framing::Items },
                codec: self.codec,
                encoding: self.encoding,
                tables: 0..0,
                corner: [0, 1].map(|axis| cell[axis] * shape[axis]),
                visible: [0, 1]
                    .map(|axis| whole[axis].min(self.size[axis] - cell[axis] * whole[axis])),
                part: region.within(cell, shape),
                channel_offset: layer.channel_offset + sample * self.encoding.pixel_bytes(),
                place,
            };
            streams::add(stream, chunks).map_err(|error| error.at(place))?;
        }
        Ok(true)
    }
}

/// Finds the frames under a region. Each layer gives some of the channels.
pub fn plan(layers: &[(&Image, Layer)], region: &Region, may_use_hints: bool) -> Result<Chunks> {
    let mut chunks = Chunks::default();
    for cell in region.cells(region.scaled(layers[0].0.chunk())) {
        let mut found = 0;
        for (image, layer) in layers {
            found +=
                usize::from(image.add_frame(region, cell, *layer, may_use_hints, &mut chunks)?);
        }
        chunks.has_gaps |= found < layers.len();
        if found == 0 {
            chunks.missing.push(cell);
        }
    }
    streams::check_size(&chunks)?;
    Ok(chunks)
}
