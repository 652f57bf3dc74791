//! Copies voxels from the fetched rows of an uncompressed array.

use tilecache_storage::FetchedExtent;

use crate::Target;
use crate::read_plan::VoxelPlan;
use crate::voxels::VoxelRows;

pub fn decode(voxels: &VoxelPlan, fetched: &[FetchedExtent], target: &mut Target) {
    let slices = fetched.iter().map(FetchedExtent::as_slice).collect();
    VoxelRows::new(&voxels.storage, target.region, slices).copy_to(target);
}
