//! One image of a series: a single SOP instance, or a concatenation of several.

use tilecache_storage::Extent;

use super::encoding;
use super::frame_map::FrameMap;
use super::frames::FrameIndex;
use super::header::Header;
use crate::codec::{Codec, Encoding};
use crate::description::Access;
use crate::error::damaged;
use crate::layout::streams;
use crate::read_plan::{ChunkLocation, ChunkPlan, ChunkStream, Framing};
use crate::{Blob, Error, Region, Result, limits};

/// A SOP instance: one file of the series.
pub struct Instance<'a> {
    pub file: &'a Blob,
    pub header: Header,
}

pub fn in_file(file: &Blob, error: Error) -> Error {
    error.at(file.path().file_name().unwrap_or_default().display())
}

struct ImagePart {
    file: Blob,
    /// The number of this instance's first frame within the concatenation.
    first_frame: u64,
    frames: FrameIndex,
}

pub struct Image {
    pub size: [u32; 2],
    pub samples: u32,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    pub frame_map: FrameMap,
    parts: Vec<ImagePart>,
}

/// One focal plane of one optical path.
#[derive(Clone, Copy, Default)]
pub struct Layer {
    pub path: usize,
    pub plane: usize,
    /// The byte offset of the layer's samples within an output pixel.
    pub channel_offset: usize,
}

fn check_concatenation(instances: &[&Instance]) -> Result<()> {
    let first = &instances[0].header;
    if first.concatenation_uid.is_empty() {
        return Ok(());
    }
    let numbers = 1..=first.part_count.max(instances.len() as u32);
    let number_at = |at: u32| instances.get(at as usize - 1).map(|part| part.header.part_number);
    if let Some(absent) = numbers.into_iter().find(|&number| number_at(number) != Some(number)) {
        return Err(damaged!("part {absent} of its concatenation is missing from the folder"));
    }
    let storage = |header: &Header| (header.size, header.frame_size, header.samples, header.bits);
    let is_alike =
        |other: &Header| storage(other) == storage(first) && other.syntax == first.syntax;
    if !instances.iter().all(|instance| is_alike(&instance.header)) {
        return Err(damaged!("the parts of its concatenation differ in size or compression"));
    }
    Ok(())
}

impl Image {
    /// `instances` are the image's files, in concatenation order.
    pub fn new(instances: &[&Instance]) -> Result<Self> {
        Self::from_instances(instances).map_err(|error| in_file(instances[0].file, error))
    }

    fn from_instances(instances: &[&Instance]) -> Result<Self> {
        let header = &instances[0].header;
        let size = header.size;
        if size.contains(&0) {
            return Err(damaged!("its total pixel matrix has no rows or no columns"));
        }
        limits::check("a dimension", size[0].max(size[1]), limits::MAX_SIDE)?;
        check_concatenation(instances)?;
        let codec = encoding::codec(header)?;
        let encoding = encoding::encoding(header, codec)?;
        let mut parts = Vec::new();
        let mut first_frame = 0;
        for Instance { file, header } in instances {
            let frames = FrameIndex::new(file, header)?;
            if frames.is_native() != (codec.cost.access == Access::Direct) {
                return Err(damaged!("its pixel data do not match its transfer syntax"));
            }
            let next = first_frame + frames.count;
            parts.push(ImagePart { file: (*file).clone(), first_frame, frames });
            first_frame = next;
        }
        let frame_map =
            FrameMap::new(&instances.iter().map(|instance| &instance.header).collect::<Vec<_>>())?;
        Ok(Self { size, samples: header.samples, codec, encoding, frame_map, parts })
    }

    /// The file that holds the image's first frame.
    pub fn file(&self) -> &Blob {
        &self.parts[0].file
    }

    pub fn chunk(&self) -> [u32; 3] {
        [self.encoding.chunk[0], self.encoding.chunk[1], 1]
    }

    pub fn memory_bytes(&self) -> usize {
        let parts = self.parts.iter().map(|part| size_of_val(part) + part.frames.memory_bytes());
        size_of::<Self>() + self.frame_map.memory_bytes() + parts.sum::<usize>()
    }

    /// Whether reopening would rebuild an index from frame positions or a scan of the items.
    pub fn has_slow_index(&self) -> bool {
        self.frame_map.is_sparse() || self.parts.iter().any(|part| part.frames.was_scanned())
    }

    /// Adds the streams for `region` in a layer's frame at `cell`. False if the file omits it.
    pub fn add_frame(
        &self,
        region: &Region,
        cell: [u32; 3],
        layer: Layer,
        may_use_hints: bool,
        chunks: &mut ChunkPlan,
    ) -> Result<bool> {
        let Layer { path, plane, channel_offset } = layer;
        let Some(frame) = self.frame_map.frame(path, plane, cell) else { return Ok(false) };
        let ImagePart { file, first_frame, frames } =
            &self.parts[self.parts.partition_point(|part| part.first_frame <= frame) - 1];
        let number = frame - first_frame;
        let location = ChunkLocation { level: region.level, cell, is_strip: false };
        let sample_planes = self.samples as usize / self.encoding.samples;
        let bytes = if number >= frames.count {
            Err(damaged!(
                "it lacks frame {frame}, or the last part of its concatenation is missing"
            ))
        } else if frames.is_native() {
            frames.native_range(file, number, (sample_planes * self.encoding.chunk_bytes()) as u64)
        } else if let Some(bytes) =
            may_use_hints.then(|| frames.range_from_table(file, number)).flatten()
        {
            chunks.has_hints = true;
            Ok(bytes)
        } else {
            frames.range_from_scan(file, number)
        };
        let bytes = bytes.map_err(|error| in_file(file, error).at(location))?;

        let shape = region.scale_shape(self.chunk());
        let length = (bytes.end - bytes.start) / sample_planes as u64;
        for sample in 0..sample_planes {
            let start = bytes.start + sample as u64 * length;
            let stream = ChunkStream {
                extent: Extent::Range(file.clone(), start..start + length),
                framing: if frames.is_native() { Framing::Bare } else { Framing::DicomItems },
                codec: self.codec,
                encoding: self.encoding,
                tables: 0..0,
                origin: [0, 1].map(|axis| cell[axis] * shape[axis]),
                visible: self.encoding.visible_size(self.size, cell),
                region: region.clip_to_cell(cell, shape),
                channel_offset: channel_offset + sample * self.encoding.pixel_bytes(),
                location,
            };
            streams::add(stream, chunks).map_err(|error| error.at(location))?;
        }
        Ok(true)
    }
}

/// Locates the frames that a region overlaps. Each layer supplies some of the channels.
pub fn plan(layers: &[(&Image, Layer)], region: &Region, may_use_hints: bool) -> Result<ChunkPlan> {
    let mut chunks = ChunkPlan::default();
    for cell in region.cells(region.scale_shape(layers[0].0.chunk())) {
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
