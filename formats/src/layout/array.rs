//! A volume that is stored as one contiguous array, optionally gzipped.

use std::ops::Range;
use std::sync::Arc;

use tilecache_storage::Extent;

use super::interface::Layout;
use crate::byte_order::ByteOrder;
use crate::codec::gzip;
use crate::description::{Access, Description, ReadCost};
use crate::error::damaged;
use crate::gzip_volume::GzipVolume;
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress, VoxelPlan};
use crate::voxels::ArrayStorage;
use crate::{
    Blob, Colouring, ImageInfo, ImageKind, Level, Region, Result, SampleType, limits, tiling,
};

/// A chunk's size in voxels along x, y and z, except that it spans the file's fastest axis.
const CHUNK: [u32; 3] = [48, 32, 32];
/// A chunk of a gzipped volume spans as many rows as fit in this many bytes.
const GZIP_CHUNK_BYTES: u64 = 64 << 20;
/// Slices get no tiles of their own if the rows under one tile have more bytes than this.
const MAX_SLICE_CHUNK_BYTES: u64 = 16 << 20;

pub struct Header {
    pub format: &'static str,
    /// The size in voxels along i, j and k.
    pub shape: [u64; 3],
    /// The number of whole volumes that are stored one after another.
    pub volumes: u64,
    /// Channels per voxel.
    pub interleaved: u64,
    pub i_is_fastest: bool,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// The slope and intercept, unless they leave values unchanged. Scaled samples are `f32`.
    pub scale: Option<(f64, f64)>,
    /// The byte offset of the first voxel, after inflating if the file is gzipped.
    pub offset: u64,
    pub affine: [[f64; 4]; 4],
}

struct Array {
    file: Blob,
    offset: u64,
    description: Description,
    storage: ArrayStorage,
    gzipped: Option<Arc<GzipVolume>>,
}

/// Opens the array that `header` describes in `file`. If gzipped, its fastest axis must be i.
pub fn open(file: &Blob, header: Header, is_gzipped: bool) -> Result<Arc<dyn Layout>> {
    let [i, j, k] = header.shape;
    let planes = u128::from(header.volumes) * u128::from(header.interleaved);
    if header.shape.contains(&0) || planes == 0 {
        return Err(damaged!("a dimension is zero"));
    }
    limits::check("a dimension", i.max(j).max(k), limits::MAX_SIDE)?;
    limits::check("the number of channels", planes, limits::MAX_PLANES)?;
    let end = u128::from(i * j) * u128::from(k) * planes * header.sample.bytes() as u128
        + u128::from(header.offset);
    limits::check("the volume's size in bytes", end, 1 << 48)?;
    let end = end as u64;

    let size = [k, j, i].map(|side| side as u32);
    let slow = if header.i_is_fastest { 0 } else { 2 };
    let row_bytes = u64::from(size[2 - slow]) * header.interleaved * header.sample.bytes() as u64;
    let band_bytes =
        row_bytes * u64::from(CHUNK[1].min(size[1])) * u64::from(CHUNK[slow].min(size[slow]));
    limits::check("a chunk's size in bytes", band_bytes, limits::MAX_CHUNK_BYTES)?;
    let mut chunk = CHUNK;
    chunk[2 - slow] = size[2 - slow];
    if is_gzipped {
        let file_bytes = file.len();
        if end / gzip::MAX_RATIO > file_bytes {
            return Err(damaged!(
                "the file is truncated: its header needs {end} bytes, which {file_bytes} cannot inflate to"
            ));
        }
        chunk[1] *= (GZIP_CHUNK_BYTES / band_bytes).clamp(1, 1 << 20) as u32;
    } else {
        file.check_range(header.offset, end - header.offset)?;
    }
    let chunk = std::array::from_fn(|axis| chunk[axis].min(size[axis]));
    let sample_type = if header.scale.is_some() { SampleType::F32 } else { header.sample };
    let mut levels = vec![Level { size, chunk, tile: [0; 3], seams: [1; 2], downsample: 1.0 }];
    // A slice across the file's rows needs all of the file, so it gains nothing from such tiles.
    let sliced = |axis| tiling::sliced_level(size, axis, 2 - slow, sample_type.bytes());
    let is_cheap = |level: &Level| {
        let rows = u64::from(level.chunk[slow]) * u64::from(level.chunk[1]);
        !is_gzipped && rows * row_bytes <= MAX_SLICE_CHUNK_BYTES
    };
    levels.extend([slow, 1].into_iter().map(sliced).filter(is_cheap));
    let storage = ArrayStorage {
        row_bytes: row_bytes as usize,
        slice_axis: slow,
        interleaved: header.interleaved as usize,
        sample: header.sample,
        order: header.order,
        scale: header.scale,
    };
    let gzipped = is_gzipped
        .then(|| Arc::new(GzipVolume::new(file, storage, size, header.offset..end, CHUNK[0])));
    // Slices are decoded in groups of up to half a chunk, which bounds the working memory.
    let stored_ratio = header.interleaved as f32;
    let (access, working_ratio, codec) = match &gzipped {
        Some(file) => (Access::Streamed(file.segment_shape), 1.0, "gzip"),
        None => (Access::Cropped, stored_ratio / 2.0, "uncompressed"),
    };
    let cost = ReadCost { access, stored_ratio, working_ratio, halving: None };
    let info = ImageInfo {
        kind: ImageKind::Volume,
        format: header.format.into(),
        sample_type,
        channels: 1,
        channel_group: None,
        opacity: false,
        colouring: Colouring::Unknown,
        planes: planes as u32,
        levels,
        mpp: None,
        affine: Some(Box::new(header.affine)),
    };
    let costs = vec![cost; info.levels.len()];
    let description = Description::new(info, codec, costs);
    Ok(Arc::new(Array { file: file.clone(), offset: header.offset, description, storage, gzipped }))
}

impl Array {
    /// Plans one byte range for each slice of the region, covering the region's rows in full.
    fn voxels(&self, region: &Region) -> VoxelPlan {
        let ArrayStorage { slice_axis: slow, interleaved, .. } = self.storage;
        let row_bytes = self.storage.row_bytes as u64;
        let size = self.description.info.levels[0].size.map(u64::from);
        let volume = (region.plane / interleaved) as u64;
        let slice = volume * size[slow] + u64::from(region.start[slow]);
        let run_bytes = self.storage.run_bytes(region);
        let run = |slice| {
            let start = self.offset + (slice * size[1] + u64::from(region.start[1])) * row_bytes;
            Extent::Range(self.file.clone(), start..start + run_bytes as u64)
        };
        let runs = (slice..).take(region.shape()[slow]).map(run).collect();
        VoxelPlan { region: *region, runs, storage: self.storage }
    }
}

impl Layout for Array {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        _: &Blob,
        region: &Region,
        _: Range<u32>,
        progress: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let Some(file) = &self.gzipped else {
            return Ok(ReadPlan(PlanKind::Voxels(self.voxels(region))));
        };
        let pass = match &mut progress.pass {
            Some(pass) => pass,
            none => none.insert(Box::new(file.begin_pass(region)?)),
        };
        let input = Extent::Range(self.file.clone(), file.next_input(pass));
        Ok(ReadPlan(PlanKind::Inflate(file.clone(), input)))
    }

    fn memory_bytes(&self) -> usize {
        self.gzipped.as_deref().map_or(0, GzipVolume::memory_bytes)
    }

    /// Closing a gzipped volume would lose its seek points.
    fn is_slow_to_open(&self) -> bool {
        self.memory_bytes() > 0
    }
}
