//! A volume that is stored as one plain array, gzipped or not.
//!
//! Its axes (i, j, k) become (z, y, x), so an array with i fastest is transposed here, once, and
//! not in every read.

use std::ops::Range;

use super::{ByteOrder, gzip};
use crate::error::damaged;
use crate::reader::Reader;
use crate::{
    Description, Fetched, Level, Number, Region, Result, Sample, SourceFile, Workspace, codec,
    limits,
};

/// A chunk's extent along x, y and z, where it does not span the axis.
const CHUNK: [u32; 3] = [48, 32, 32];
/// A gzipped chunk spans as many rows as fit here, since they are inflated anyway.
const GZIP_CHUNK_BYTES: u64 = 64 << 20;
/// Slices that are inflated before they are transposed.
const GZIP_SLICES: usize = 16;
/// Keeps slices whose size is a power of two out of each other's cache sets.
const SLICE_PADDING: usize = 64;

/// What a header says of its array.
pub struct Layout {
    pub format: &'static str,
    /// Along i, j and k.
    pub shape: [u64; 3],
    /// Whole volumes that follow each other.
    pub volumes: u64,
    /// Channels that are stored side by side in each voxel.
    pub interleaved: u64,
    pub i_is_fastest: bool,
    pub sample: Sample,
    pub order: ByteOrder,
    /// Slope and intercept, if they change the values. The result is `f32`.
    pub scale: Option<(f64, f64)>,
    pub offset: u64,
    pub affine: [[f64; 4]; 4],
}

struct Array {
    layout: Layout,
    description: Description,
    /// The axis, x or z, along which the file's slices follow each other.
    slow: usize,
    row_bytes: u64,
    gzip: Option<gzip::Index>,
}

fn data(file: &SourceFile) -> &SourceFile {
    file.companion().unwrap_or(file)
}

pub fn open(file: &SourceFile, layout: Layout, gzipped: bool) -> Result<Box<dyn Reader>> {
    let [i, j, k] = layout.shape;
    let planes = u128::from(layout.volumes) * u128::from(layout.interleaved);
    if layout.shape.contains(&0) || planes == 0 {
        return Err(damaged!("a dimension is zero"));
    }
    limits::check("a dimension", i.max(j).max(k), limits::SIDE)?;
    limits::check("the number of channels", planes, limits::PLANES)?;
    let end = u128::from(i * j) * u128::from(k) * planes * layout.sample.bytes as u128
        + u128::from(layout.offset);
    limits::check("the volume's size in bytes", end, 1 << 48)?;
    let end = end as u64;

    let size = [k, j, i].map(|side| side as u32);
    let slow = if layout.i_is_fastest { 0 } else { 2 };
    let row_bytes = u64::from(size[2 - slow]) * layout.interleaved * layout.sample.bytes as u64;
    let band_bytes =
        row_bytes * u64::from(CHUNK[1].min(size[1])) * u64::from(CHUNK[slow].min(size[slow]));
    limits::check("a chunk's size in bytes", band_bytes, limits::CHUNK_BYTES)?;
    let mut chunk = CHUNK;
    chunk[2 - slow] = size[2 - slow];
    if gzipped {
        chunk[1] *= (GZIP_CHUNK_BYTES / band_bytes).clamp(1, 1 << 20) as u32;
    } else {
        data(file).check_range(layout.offset, end - layout.offset)?;
    }
    let description = Description {
        format: layout.format.into(),
        codec: if gzipped { "gzip" } else { "uncompressed" },
        through_openslide: false,
        regular: true,
        numbers: crate::ImageNumbers::ONLY,
        colouring: crate::Colouring::Unknown,
        sample: layout.scale.map_or(layout.sample, |_| Sample { number: Number::Float, bytes: 4 }),
        channels: 1,
        planes: planes as u32,
        levels: vec![Level {
            size,
            chunk: [0, 1, 2].map(|axis| chunk[axis].min(size[axis])),
            seams: [1; 2],
            downsample: 1.0,
            crops: !gzipped,
        }],
        mpp: None,
        affine: Some(layout.affine),
    };
    let gzip = gzipped
        .then(|| gzip::Index::new(layout.offset, end, row_bytes * j * u64::from(CHUNK[slow])));
    Ok(Box::new(Array { layout, description, slow, row_bytes, gzip }))
}

impl Array {
    /// The size of the region's rows in one slice. They are read whole, in one piece.
    fn span(&self, region: &Region) -> usize {
        region.shape()[1] * self.row_bytes as usize
    }

    /// Reads those rows for some of the region's slices.
    fn load(
        &self,
        region: &Region,
        slices: Range<usize>,
        out: &mut [u8],
        mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let size = self.description.levels[0].size.map(u64::from);
        let first = region.plane as u64 / self.layout.interleaved * size[self.slow]
            + u64::from(region.start[self.slow]);
        let span = self.span(region);
        for (slice, out) in slices.zip(out.chunks_mut(span + SLICE_PADDING)) {
            let row = (first + slice as u64) * size[1] + u64::from(region.start[1]);
            read(self.layout.offset + row * self.row_bytes, &mut out[..span])?;
            self.layout.order.to_native(&mut out[..span], self.layout.sample.bytes);
        }
        Ok(())
    }

    /// Moves loaded slices to their places in the region's pixels.
    fn place(&self, region: &Region, slices: Range<usize>, loaded: &[u8], out: &mut [u8]) {
        macro_rules! gather {
            ($type:ty) => {
                match self.layout.scale {
                    None => self.gather(
                        region,
                        slices,
                        loaded,
                        out,
                        |bytes: [u8; size_of::<$type>()]| bytes,
                    ),
                    Some((slope, intercept)) => self.gather(region, slices, loaded, out, |bytes| {
                        ((<$type>::from_ne_bytes(bytes) as f64 * slope + intercept) as f32)
                            .to_ne_bytes()
                    }),
                }
            };
        }
        match (self.layout.sample.number, self.layout.sample.bytes) {
            (Number::Unsigned, 1) => gather!(u8),
            (Number::Unsigned, 2) => gather!(u16),
            (Number::Unsigned, 4) => gather!(u32),
            (Number::Unsigned, _) => gather!(u64),
            (Number::Signed, 1) => gather!(i8),
            (Number::Signed, 2) => gather!(i16),
            (Number::Signed, 4) => gather!(i32),
            (Number::Signed, _) => gather!(i64),
            (Number::Float, 4) => gather!(f32),
            (Number::Float, _) => gather!(f64),
        }
    }

    fn gather<const IN: usize, const OUT: usize>(
        &self,
        region: &Region,
        slices: Range<usize>,
        loaded: &[u8],
        out: &mut [u8],
        convert: impl Fn([u8; IN]) -> [u8; OUT],
    ) {
        let (loaded, out) = (loaded.as_chunks::<IN>().0, out.as_chunks_mut::<OUT>().0);
        let (shape @ [width, height, _], voxel) =
            (region.shape(), self.layout.interleaved as usize);
        let mut strides = [voxel, self.row_bytes as usize / IN, voxel];
        strides[self.slow] = (self.span(region) + SLICE_PADDING) / IN;
        let mut ranges = shape.map(|side| 0..side);
        ranges[self.slow] = slices;
        let first = region.start[2 - self.slow] as usize * voxel + region.plane % voxel;
        let [xs, ys, zs] = ranges;
        for y in ys {
            for z in zs.clone() {
                let source = loaded[first + y * strides[1] + (z - zs.start) * strides[2]..]
                    .iter()
                    .step_by(strides[0]);
                let row = &mut out[(z * height + y) * width..][xs.clone()];
                row.iter_mut().zip(source).for_each(|(to, from)| *to = convert(*from));
            }
        }
    }
}

impl Reader for Array {
    fn description(&self) -> &Description {
        &self.description
    }

    fn fetch(&self, file: &SourceFile, region: &Region, fetched: &mut Fetched) -> Result<()> {
        if let Some(index) = &self.gzip {
            return index.verify(data(file));
        }
        let count = region.shape()[self.slow];
        let load = |out: &mut [u8]| {
            self.load(region, 0..count, out, |offset, out| data(file).read(offset, out))
        };
        fetched.append(count * (self.span(region) + SLICE_PADDING), load).map(drop)
    }

    fn decode(
        &self,
        file: &SourceFile,
        region: &Region,
        fetched: &Fetched,
        work: &mut Workspace,
    ) -> Result<()> {
        let (out, count) =
            (work.pixels.reshape(region, self.description.sample.bytes), region.shape()[self.slow]);
        let Some(index) = &self.gzip else {
            self.place(region, 0..count, &fetched.bytes, out);
            return Ok(());
        };
        let loaded = codec::sized(
            &mut work.codecs.scratch,
            GZIP_SLICES.min(count) * (self.span(region) + SLICE_PADDING),
        );
        let mut cursor = gzip::Cursor::new(data(file));
        for first in (0..count).step_by(GZIP_SLICES) {
            let slices = first..count.min(first + GZIP_SLICES);
            self.load(region, slices.clone(), loaded, |offset, out| {
                index.read(&mut cursor, offset, out)
            })?;
            self.place(region, slices, loaded, out);
        }
        Ok(())
    }

    fn weight(&self) -> usize {
        self.gzip.as_ref().map_or(0, gzip::Index::weight)
    }
}
