//! Copies voxels from the fetched rows of an uncompressed array.

use std::ops::Range;

use super::target::Workspace;
use crate::codec::scratch_slice;
use crate::order::ByteOrder;
use crate::recipe::Voxels;
use crate::voxels::{Rows, STAGED_SLICES};
use crate::{Fetched, Target};

pub fn decode(voxels: &Voxels, fetched: &Fetched, workspace: &mut Workspace, target: &mut Target) {
    let storage = &voxels.storage;
    let whole = target.region;
    let region_of = |slices: Range<usize>| {
        let mut region = whole;
        region.start[storage.slow] += slices.start as u32;
        region.end[storage.slow] = region.start[storage.slow] + slices.len() as u32;
        region
    };
    // With no transpose or byte swap to do, copy straight from the fetched bytes without staging.
    if storage.slow == 2 && storage.order == ByteOrder::NATIVE {
        for slice in 0..voxels.slices {
            let run = fetched.get(&voxels.range(slice));
            Rows::from_native(storage, region_of(slice..slice + 1), run).copy_to(target);
        }
        return;
    }
    let pitch = storage.pitch(&whole);
    for first in (0..voxels.slices).step_by(STAGED_SLICES) {
        let slices = first..voxels.slices.min(first + STAGED_SLICES);
        let staged = scratch_slice(&mut workspace.samples, slices.len() * pitch);
        for (slice, run) in slices.clone().zip(staged.chunks_mut(pitch)) {
            run[..voxels.run_bytes].copy_from_slice(fetched.get(&voxels.range(slice)));
        }
        Rows::new(storage, region_of(slices), staged).copy_to(target);
    }
}
