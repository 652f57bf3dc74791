//! Voxels of a plain array. Its axes (i, j, k) become (z, y, x), so an array with i fastest is
//! transposed here, once, and not in every read.

use std::ops::Range;

use super::target::{Target, Workspace};
use crate::codec::sized;
use crate::recipe::Voxels;
use crate::{Fetched, SampleType};

/// Slices that are loaded side by side, and then transposed together.
pub const GROUP: usize = 16;
/// Keeps slices whose size is a power of two out of each other's cache sets.
const PADDING: usize = 64;

/// The distance between loaded slices.
pub fn pitch(voxels: &Voxels) -> usize {
    voxels.run_bytes + PADDING
}

pub fn decode(voxels: &Voxels, fetched: &Fetched, workspace: &mut Workspace, target: &mut Target) {
    let loaded = sized(&mut workspace.part, GROUP.min(voxels.slices) * pitch(voxels));
    for first in (0..voxels.slices).step_by(GROUP) {
        let slices = first..voxels.slices.min(first + GROUP);
        for (slice, run) in slices.clone().zip(loaded.chunks_mut(pitch(voxels))) {
            run[..voxels.run_bytes].copy_from_slice(fetched.get(&voxels.range(slice)));
        }
        place(voxels, slices, loaded, target);
    }
}

/// Moves loaded slices to their places in the target.
pub fn place(voxels: &Voxels, slices: Range<usize>, loaded: &mut [u8], target: &mut Target) {
    voxels.order.to_native(loaded, voxels.sample.bytes());
    macro_rules! gather {
        ($type:ty) => {
            match voxels.scale {
                None => {
                    gather(voxels, slices, loaded, target, |bytes: [u8; size_of::<$type>()]| bytes)
                }
                Some((slope, intercept)) => gather(voxels, slices, loaded, target, |bytes| {
                    let value = <$type>::from_ne_bytes(bytes) as f64 * slope + intercept;
                    (value as f32).to_ne_bytes()
                }),
            }
        };
    }
    match voxels.sample {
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
    voxels: &Voxels,
    slices: Range<usize>,
    loaded: &[u8],
    target: &mut Target,
    convert: impl Fn([u8; IN]) -> [u8; OUT],
) {
    let region = target.region;
    let loaded = loaded.as_chunks::<IN>().0;
    let out = target.bytes().as_chunks_mut::<OUT>().0;
    let shape @ [width, height, _] = region.shape();
    let voxel = voxels.interleaved;
    let mut strides = [voxel, voxels.row_bytes / IN, voxel];
    strides[voxels.slow] = pitch(voxels) / IN;
    let mut ranges = shape.map(|side| 0..side);
    ranges[voxels.slow] = slices;
    let first = region.start[2 - voxels.slow] as usize * voxel + region.plane % voxel;
    let [xs, ys, zs] = ranges;
    for y in ys {
        for z in zs.clone() {
            let start = first + y * strides[1] + (z - zs.start) * strides[2];
            let source = loaded[start..].iter().step_by(strides[0]);
            let row = &mut out[(z * height + y) * width..][xs.clone()];
            row.iter_mut().zip(source).for_each(|(to, from)| *to = convert(*from));
        }
    }
}
