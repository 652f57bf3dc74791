//! Copies the rows of a stored array into regions. Array axes (i, j, k) become (z, y, x), so an
//! array with i varying fastest is transposed once here, rather than in every read.

use crate::byte_order::ByteOrder;
use crate::{Region, SampleType, Target};

/// The number of slices that are staged in one buffer and transposed together.
pub const STAGED_SLICES: usize = 16;
/// Bytes between staged slices, so that power-of-two slices do not map to the same CPU cache sets.
const SLICE_PADDING: usize = 64;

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
    bytes: &'a [u8],
}

impl<'a> VoxelRows<'a> {
    /// Makes `bytes` native-endian in place. Its slices are [`ArrayStorage::pitch`] bytes apart.
    pub(crate) fn new(storage: &'a ArrayStorage, region: Region, bytes: &'a mut [u8]) -> Self {
        storage.order.to_native(bytes, storage.sample.bytes());
        Self::from_native(storage, region, bytes)
    }

    pub(crate) fn from_native(storage: &'a ArrayStorage, region: Region, bytes: &'a [u8]) -> Self {
        let plane = region.plane - region.plane % storage.interleaved;
        Self { storage, region: Region { plane, ..region }, bytes }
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
        macro_rules! gather {
            ($type:ty) => {
                match self.storage.scale {
                    None => self.gather(&part, target, |bytes: [u8; size_of::<$type>()]| bytes),
                    Some((slope, intercept)) => self.gather(&part, target, |bytes| {
                        let value = <$type>::from_ne_bytes(bytes) as f64 * slope + intercept;
                        (value as f32).to_ne_bytes()
                    }),
                }
            };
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
        let mut strides = [interleaved, row_bytes / IN, interleaved];
        strides[slow] = self.storage.pitch(&self.region) / IN;
        // Rows are whole, so they start at the array's edge even if their region does not.
        let mut origin = self.region.start;
        origin[2 - slow] = 0;
        let before = |axis: usize| (part.start[axis] - origin[axis]) as usize * strides[axis];
        let first = before(0) + before(1) + before(2) + part.plane % interleaved;
        let source = &self.bytes.as_chunks::<IN>().0[first..];

        let [width, height, _] = target.region.shape();
        let corner = target.region.offset_of(part.start, 1);
        let out = &mut target.bytes().as_chunks_mut::<OUT>().0[corner..];
        let [across, down, deep] = part.shape();
        for y in 0..down {
            for z in 0..deep {
                let from = &source[y * strides[1] + z * strides[2]..];
                let row = &mut out[(z * height + y) * width..][..across];
                if strides[0] == 1 {
                    row.iter_mut().zip(from).for_each(|(to, from)| *to = convert(*from));
                } else {
                    for (x, to) in row.iter_mut().enumerate() {
                        *to = convert(from[x * strides[0]]);
                    }
                }
            }
        }
    }
}
