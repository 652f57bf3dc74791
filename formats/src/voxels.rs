//! Copies the rows of a stored array into regions. Array axes (i, j, k) become (z, y, x), so an
//! array with i varying fastest is transposed once here, rather than in every read.

use std::convert::identity;

use crate::byte_order::ByteOrder;
use crate::{Region, SampleType, Target};

/// The number of slices that are staged in one buffer and transposed together.
pub const STAGED_SLICES: usize = 16;
/// Bytes between staged slices, so that power-of-two slices do not map to the same CPU cache sets.
const SLICE_PADDING: usize = 64;
const TRANSPOSED_ROWS: usize = 8;

/// How an array's rows are stored.
#[derive(Clone, Copy)]
pub struct ArrayStorage {
    pub row_bytes: usize,
    /// The axis along which slices follow each other: 0 (x) or 2 (z).
    pub slice_axis: usize,
    /// The number of channels that are interleaved in each voxel.
    pub interleaved: usize,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// Slope and intercept, unless they are the identity. Scaled samples are `f32`.
    pub scale: Option<(f64, f64)>,
}

impl ArrayStorage {
    /// The bytes in each slice of the whole rows that `region` touches.
    pub fn run_bytes(&self, region: &Region) -> usize {
        region.shape()[1] * self.row_bytes
    }

    /// The distance in bytes between the staged slices of `region`.
    pub fn pitch(&self, region: &Region) -> usize {
        self.run_bytes(region) + SLICE_PADDING
    }
}

/// Whole rows from consecutive slices of a volume, held in memory.
pub struct VoxelRows<'a> {
    storage: &'a ArrayStorage,
    region: Region,
    /// The stored bytes of the region's rows in each slice.
    slices: Vec<&'a [u8]>,
}

impl<'a> VoxelRows<'a> {
    pub(crate) fn new(storage: &'a ArrayStorage, region: Region, slices: Vec<&'a [u8]>) -> Self {
        let plane = region.plane - region.plane % storage.interleaved;
        Self { storage, region: Region { plane, ..region }, slices }
    }

    /// The regions that the rows cover, one for each interleaved plane.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        let planes = self.region.plane..self.region.plane + self.storage.interleaved;
        planes.map(|plane| Region { plane, ..self.region })
    }

    /// Copies the voxels that lie inside the target's region, if there are any.
    pub fn copy_to(&self, target: &mut Target) {
        let channel = target.region.plane.wrapping_sub(self.region.plane);
        let part = target.region.intersection(&self.region);
        if channel >= self.storage.interleaved || part.pixels() == 0 {
            return;
        }
        let is_native = self.storage.order == ByteOrder::NATIVE;
        macro_rules! gather {
            ($type:ty) => {{
                let value = |bytes| match <$type>::from_ne_bytes(bytes) {
                    value if is_native => value,
                    _ => <$type>::from_ne_bytes(reversed(bytes)),
                };
                match self.storage.scale {
                    None if is_native => {
                        self.gather::<{ size_of::<$type>() }, _>(&part, target, identity)
                    }
                    None => self.gather::<{ size_of::<$type>() }, _>(&part, target, reversed),
                    Some((slope, intercept)) => self.gather(&part, target, |bytes| {
                        ((value(bytes) as f64 * slope + intercept) as f32).to_ne_bytes()
                    }),
                }
            }};
        }
        match self.storage.sample {
            SampleType::U8 => gather!(u8),
            SampleType::U16 => gather!(u16),
            SampleType::U32 => gather!(u32),
            SampleType::U64 => gather!(u64),
            SampleType::I8 => gather!(i8),
            SampleType::I16 => gather!(i16),
            SampleType::I32 => gather!(i32),
            SampleType::I64 => gather!(i64),
            SampleType::F32 => gather!(f32),
            SampleType::F64 => gather!(f64),
        }
    }

    fn gather<const IN: usize, const OUT: usize>(
        &self,
        part: &Region,
        target: &mut Target,
        convert: impl Fn([u8; IN]) -> [u8; OUT],
    ) {
        let ArrayStorage { row_bytes, slice_axis: slow, interleaved, .. } = *self.storage;
        let before = |axis: usize| (part.start[axis] - self.region.start[axis]) as usize;
        // Rows are whole, so they start at the array's edge even if their region does not.
        let (pitch, skipped) = (row_bytes / IN, part.start[2 - slow] as usize);
        let first = before(1) * pitch + skipped * interleaved + part.plane % interleaved;
        let slices = self.slices[before(slow)..][..part.shape()[slow]].iter();
        let slices = Vec::from_iter(slices.map(|slice| &slice.as_chunks::<IN>().0[first..]));

        let [width, height, _] = target.region.shape();
        let corner = target.region.offset_of(part.start, 1);
        let out = &mut target.bytes().as_chunks_mut::<OUT>().0[corner..];
        let [across, down, deep] = part.shape();
        let steps = Steps { from: interleaved, to: width * height, count: deep };
        if slow == 2 {
            for (slice, out) in slices.iter().zip(out.chunks_mut(width * height)) {
                for (from, to) in slice.chunks(pitch).zip(out.chunks_mut(width)).take(down) {
                    let to = to[..across].iter_mut();
                    match interleaved {
                        1 => to.zip(from).for_each(|(to, from)| *to = convert(*from)),
                        _ => to
                            .zip(from.iter().step_by(interleaved))
                            .for_each(|(to, from)| *to = convert(*from)),
                    }
                }
            }
        } else if width == 1 {
            transpose(&Vec::from_iter(slices[0].chunks(pitch).take(down)), steps, out, &convert);
        } else {
            let mut rows = Vec::with_capacity(across);
            for y in 0..down {
                rows.clear();
                rows.extend(slices.iter().map(|slice| &slice[y * pitch..]));
                transpose(&rows, steps, &mut out[y * width..], &convert);
            }
        }
    }
}

fn reversed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    bytes.reverse();
    bytes
}

/// How far apart the `count` voxels of a stored row are, in the file and in the target.
#[derive(Clone, Copy)]
struct Steps {
    from: usize,
    to: usize,
    count: usize,
}

/// Writes stored rows as neighbouring columns of `out`, several at a time to fill whole vectors.
fn transpose<const IN: usize, const OUT: usize>(
    rows: &[&[[u8; IN]]],
    steps: Steps,
    out: &mut [[u8; OUT]],
    convert: &impl Fn([u8; IN]) -> [u8; OUT],
) {
    let (groups, rest) = rows.as_chunks::<TRANSPOSED_ROWS>();
    let span = (steps.count - 1) * steps.from + 1;
    for (group, first) in groups.iter().zip((0..).step_by(TRANSPOSED_ROWS)) {
        let rows = group.map(|row| &row[..span]);
        for (at, to) in (0..span).step_by(steps.from).zip(out[first..].chunks_mut(steps.to)) {
            to[..TRANSPOSED_ROWS].copy_from_slice(&std::array::from_fn::<_, TRANSPOSED_ROWS, _>(
                |row| convert(rows[row][at]),
            ));
        }
    }
    for (row, first) in rest.iter().zip(rows.len() - rest.len()..) {
        let pairs =
            row[..span].iter().step_by(steps.from).zip(out[first..].iter_mut().step_by(steps.to));
        pairs.for_each(|(from, to)| *to = convert(*from));
    }
}
