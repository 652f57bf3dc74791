//! A volume that is stored as one plain array, gzipped or not.

use std::sync::Arc;

use super::interface::Layout;
use crate::codec::gzip;
use crate::description::{Access, Cost, Description};
use crate::error::damaged;
use crate::order::ByteOrder;
use crate::recipe::{Method, Progress, Recipe, Voxels};
use crate::sound::StreamId;
use crate::{
    Blob, Colouring, Details, ImageInfo, ImageKind, ImageNumbers, Level, Region, Result,
    SampleType, limits,
};

/// A chunk's extent along x, y and z, where it does not span the axis.
const CHUNK: [u32; 3] = [48, 32, 32];
/// A gzipped chunk spans as many rows as fit here, since they are inflated anyway.
const GZIP_CHUNK_BYTES: u64 = 64 << 20;
/// What one recipe takes of a gzip file.
const GZIP_INPUT_BYTES: u64 = 1 << 20;

/// What a header says of its array.
pub struct Header {
    pub format: &'static str,
    /// Along i, j and k.
    pub shape: [u64; 3],
    /// Whole volumes that follow each other.
    pub volumes: u64,
    /// Channels that are stored side by side in each voxel.
    pub interleaved: u64,
    pub i_is_fastest: bool,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// Slope and intercept, if they change the values. The result is `f32`.
    pub scale: Option<(f64, f64)>,
    pub offset: u64,
    pub affine: [[f64; 4]; 4],
}

struct Array {
    header: Header,
    description: Description,
    /// The axis, x or z, along which the file's slices follow each other.
    slow: usize,
    row_bytes: u64,
    gzip: Option<Arc<gzip::Index>>,
}

pub fn open(file: &Blob, header: Header, gzipped: bool) -> Result<Box<dyn Layout>> {
    let [i, j, k] = header.shape;
    let planes = u128::from(header.volumes) * u128::from(header.interleaved);
    if header.shape.contains(&0) || planes == 0 {
        return Err(damaged!("a dimension is zero"));
    }
    limits::check("a dimension", i.max(j).max(k), limits::SIDE)?;
    limits::check("the number of channels", planes, limits::PLANES)?;
    let end = u128::from(i * j) * u128::from(k) * planes * header.sample.bytes() as u128
        + u128::from(header.offset);
    limits::check("the volume's size in bytes", end, 1 << 48)?;
    let end = end as u64;

    let size = [k, j, i].map(|side| side as u32);
    let slow = if header.i_is_fastest { 0 } else { 2 };
    let row_bytes = u64::from(size[2 - slow]) * header.interleaved * header.sample.bytes() as u64;
    let band_bytes =
        row_bytes * u64::from(CHUNK[1].min(size[1])) * u64::from(CHUNK[slow].min(size[slow]));
    limits::check("a chunk's size in bytes", band_bytes, limits::CHUNK_BYTES)?;
    let mut chunk = CHUNK;
    chunk[2 - slow] = size[2 - slow];
    if gzipped {
        chunk[1] *= (GZIP_CHUNK_BYTES / band_bytes).clamp(1, 1 << 20) as u32;
    } else {
        file.data().check_range(header.offset, end - header.offset)?;
    }
    let level = Level {
        size,
        chunk: std::array::from_fn(|axis| chunk[axis].min(size[axis])),
        tile: [0; 3],
        seams: [1; 2],
        downsample: 1.0,
    };
    // Slices are loaded in groups that are up to half of a chunk.
    let stored = header.interleaved as f32;
    let cost = match gzipped {
        true => {
            Cost { access: Access::Streamed, stored: 0.05, working: stored / 2.0, halved: None }
        }
        false => Cost { access: Access::Cropped, stored, working: stored / 2.0, halved: None },
    };
    let description = Description {
        info: ImageInfo {
            kind: ImageKind::Volume,
            format: header.format.into(),
            sample_type: if header.scale.is_some() { SampleType::F32 } else { header.sample },
            channels: 1,
            opacity: false,
            colouring: Colouring::Unknown,
            planes: planes as u32,
            levels: vec![level],
            mpp: None,
            affine: Some(Box::new(header.affine)),
        },
        details: Details { numbers: ImageNumbers::ONLY, regular: true, halvings: Vec::new() },
        codec: if gzipped { "gzip" } else { "uncompressed" },
        costs: vec![cost],
    };
    let gzip = gzipped.then(|| {
        let unit = row_bytes * j * u64::from(CHUNK[slow]);
        let file_bytes = file.data().len();
        let id = StreamId::new(file.data(), &(0..file_bytes));
        Arc::new(gzip::Index::new(header.offset, end, unit, file_bytes, id))
    });
    Ok(Box::new(Array { header, description, slow, row_bytes, gzip }))
}

impl Array {
    /// The region's rows are read whole, in one piece from each slice.
    fn voxels(&self, region: &Region) -> Voxels {
        let Header { offset, interleaved, sample, order, scale, .. } = self.header;
        let size = self.description.info.levels[0].size.map(u64::from);
        let volume = region.plane as u64 / interleaved;
        let slice = volume * size[self.slow] + u64::from(region.start[self.slow]);
        Voxels {
            start: offset + (slice * size[1] + u64::from(region.start[1])) * self.row_bytes,
            slice_bytes: size[1] * self.row_bytes,
            run_bytes: region.shape()[1] * self.row_bytes as usize,
            slices: region.shape()[self.slow],
            row_bytes: self.row_bytes as usize,
            slow: self.slow,
            interleaved: interleaved as usize,
            sample,
            order,
            scale,
        }
    }
}

impl Layout for Array {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, file: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe> {
        let voxels = self.voxels(region);
        let Some(index) = &self.gzip else { return Ok(Recipe(Method::Voxels(voxels))) };
        index.check_damage()?;
        let state = progress.inflating.get_or_insert_default();
        let wanted = state.wanted(&voxels);
        index.skip_towards(&mut state.inflater, wanted);
        let start = state.inflater.input;
        let input = start..file.data().len().min(start + GZIP_INPUT_BYTES);
        Ok(Recipe(Method::Inflate(voxels, input, index.clone())))
    }

    fn weight(&self) -> usize {
        self.gzip.as_deref().map_or(0, gzip::Index::weight)
    }
}
