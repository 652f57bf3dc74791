//! Inflates the voxels of a gzipped array.

use crate::Result;
use crate::codec::scratch_slice;
use crate::gzip_volume::{GzipVolume, InflatePass};
use crate::voxels::VoxelRows;

/// The most bytes that are inflated per step when skipping the data before and after the voxels.
const MAX_SKIP_BYTES: u64 = 64 << 10;

/// Inflates the fetched bytes into `sink`. True once the pass ends: only then are rows verified.
pub fn run(
    file: &GzipVolume,
    fetched: &[u8],
    pass: &mut InflatePass,
    sink: &mut dyn FnMut(&VoxelRows),
) -> Result<bool> {
    let end = file.offset(pass.segments.end);
    let start = pass.inflater.input_offset;
    while pass.inflater.output_offset < end || pass.verifies_file {
        let input = &fetched[(pass.inflater.input_offset - start) as usize..];
        let made_progress = match file.bytes.contains(&pass.inflater.output_offset) {
            true => inflate_rows(file, input, pass, sink)?,
            false => skip_non_voxels(file, input, pass)?,
        };
        if pass.inflater.has_ended() {
            file.finish_verification(&pass.inflater)?;
            break;
        }
        if !made_progress {
            return Ok(false);
        }
    }
    Ok(true)
}

fn inflate_rows(
    file: &GzipVolume,
    input: &[u8],
    pass: &mut InflatePass,
    sink: &mut dyn FnMut(&VoxelRows),
) -> Result<bool> {
    let region = file.rows_at(pass.inflater.output_offset - pass.filled as u64);
    let slices = region.shape()[0];
    let run_bytes = file.storage.run_bytes(&region);
    let pitch = file.storage.pitch(&region);
    let staged = scratch_slice(&mut pass.staged, slices * pitch);
    let out = &mut staged[pass.filled / run_bytes * pitch..][pass.filled % run_bytes..run_bytes];
    let Some(written) = pass.inflater.step(input, file.file_bytes, out)? else { return Ok(false) };
    pass.filled += written;
    if pass.filled == slices * run_bytes {
        pass.filled = 0;
        file.save_seek_point(&pass.inflater);
        sink(&VoxelRows::new(&file.storage, region, staged.chunks(pitch).collect()));
    }
    Ok(true)
}

fn skip_non_voxels(file: &GzipVolume, input: &[u8], pass: &mut InflatePass) -> Result<bool> {
    let before =
        file.bytes.start.checked_sub(pass.inflater.output_offset).unwrap_or(MAX_SKIP_BYTES);
    let out = scratch_slice(&mut pass.staged, before.min(MAX_SKIP_BYTES) as usize);
    Ok(pass.inflater.step(input, file.file_bytes, out)?.is_some())
}
