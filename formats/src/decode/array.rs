//! Voxels of a plain array.

use super::target::Workspace;
use crate::codec::sized;
use crate::recipe::Voxels;
use crate::voxels::{GROUP, Rows};
use crate::{Fetched, Target};

pub fn decode(voxels: &Voxels, fetched: &Fetched, workspace: &mut Workspace, target: &mut Target) {
    let storage = &voxels.storage;
    let whole = target.region;
    let pitch = storage.pitch(&whole);
    for first in (0..voxels.slices).step_by(GROUP) {
        let slices = first..voxels.slices.min(first + GROUP);
        let loaded = sized(&mut workspace.part, slices.len() * pitch);
        for (slice, run) in slices.clone().zip(loaded.chunks_mut(pitch)) {
            run[..voxels.run_bytes].copy_from_slice(fetched.get(&voxels.range(slice)));
        }
        let mut region = whole;
        region.start[storage.slow] += slices.start as u32;
        region.end[storage.slow] = region.start[storage.slow] + slices.len() as u32;
        Rows::new(storage, region, loaded).copy_to(target);
    }
}
