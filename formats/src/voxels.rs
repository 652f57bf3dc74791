//! Moves the rows of an array into regions. Its axes (i, j, k) become (z, y, x), so an array with i
//! fastest is transposed here, once, and not in every read.

use crate::order::ByteOrder;
use crate::{Region, SampleType, Target};

/// Slices that are loaded side by side, and then transposed together.
pub const GROUP: usize = 16;
/// Keeps slices whose size is a power of two out of each other's cache sets.
const PADDING: usize = 64;

/// How an array's rows are stored.
#[derive(Clone, Copy)]
pub struct Storage {
    pub row_bytes: usize,
    /// The axis, x or z, along which the slices follow each other.
    pub slow: usize,
    /// Channels side by side in each voxel.
    pub interleaved: usize,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// Slope and intercept, if they change the values. The result is `f32`.
    pub scale: Option<(f64, f64)>,
}

impl Storage {
    /// The bytes that a region's rows have in each slice.
    pub fn run_bytes(&self, region: &Region) -> usize {
        region.shape()[1] * self.row_bytes
    }

    /// The distance between its slices, once they are loaded.
    pub fn pitch(&self, region: &Region) -> usize {
        self.run_bytes(region) + PADDING
    }
}

/// Whole rows of some slices of a volume, in memory.
pub struct Rows<'a> {
    storage: &'a Storage,
    region: Region,
    bytes: &'a [u8],
}

impl<'a> Rows<'a> {
    /// `bytes` has the rows of `region` as they are stored, [`Storage::pitch`] apart.
    pub(crate) fn new(storage: &'a Storage, region: Region, bytes: &'a mut [u8]) -> Self {
        storage.order.to_native(bytes, storage.sample.bytes());
        Self::of_native(storage, region, bytes)
    }

    /// The same, where the bytes are in this machine's order already.
    pub(crate) fn of_native(storage: &'a Storage, mut region: Region, bytes: &'a [u8]) -> Self {
        region.plane -= region.plane % storage.interleaved;
        Self { storage, region, bytes }
    }

    /// What they have of each plane.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        let planes = self.region.plane..self.region.plane + self.storage.interleaved;
        planes.map(|plane| Region { plane, ..self.region })
    }

    /// Writes what they have of the target's region, if anything.
    pub fn copy_to(&self, target: &mut Target) {
        let channel = target.region.plane.wrapping_sub(self.region.plane);
        let part = target.region.overlap(&self.region);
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
        let Storage { row_bytes, slow, interleaved, .. } = *self.storage;
        let mut strides = [interleaved, row_bytes / IN, interleaved];
        strides[slow] = self.storage.pitch(&self.region) / IN;
        // Rows start at the array's edge, wherever their region does.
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
