//! Copies voxels from the fetched rows of an uncompressed array.

use std::ops::Range;

use tilecache_storage::FetchedExtent;

use super::target::Workspace;
use crate::Target;
use crate::byte_order::ByteOrder;
use crate::codec::scratch_slice;
use crate::read_plan::VoxelPlan;
use crate::voxels::{STAGED_SLICES, VoxelRows};

pub fn decode(
    voxels: &VoxelPlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
) {
    let storage = &voxels.storage;
    let whole = target.region;
    let region_of = |slices: Range<usize>| {
        let mut region = whole;
        region.start[storage.slice_axis] += slices.start as u32;
        region.end[storage.slice_axis] = region.start[storage.slice_axis] + slices.len() as u32;
        region
    };
    // With no transpose or byte swap to do, copy straight from the fetched bytes without staging.
    if storage.slice_axis == 2 && storage.order == ByteOrder::NATIVE {
        for (slice, run) in fetched.iter().map(|run| run.as_slice()).enumerate() {
            VoxelRows::from_native(storage, region_of(slice..slice + 1), run).copy_to(target);
        }
        return;
    }
    let pitch = storage.pitch(&whole);
    for first in (0..fetched.len()).step_by(STAGED_SLICES) {
        let slices = first..fetched.len().min(first + STAGED_SLICES);
        let staged = scratch_slice(&mut workspace.samples, slices.len() * pitch);
        for (slice, run) in slices.clone().zip(staged.chunks_mut(pitch)) {
            run[..voxels.run_bytes].copy_from_slice(fetched[slice].as_slice());
        }
        VoxelRows::new(storage, region_of(slices), staged).copy_to(target);
    }
}
