//! Inflates the voxels of a gzipped array.

use crate::codec::sized;
use crate::gzipped::{Gzipped, Pass};
use crate::voxels::Rows;
use crate::{Fetched, Result};

/// The most bytes that are inflated per step when skipping the data before and after the voxels.
const SKIPPED_BYTES: u64 = 64 << 10;

/// Inflates as far as the fetched bytes allow, passing all rows to `sink`. Returns true once the
/// pass is finished. Until then, the rows are unverified.
pub fn run(
    file: &Gzipped,
    fetched: &Fetched,
    pass: &mut Pass,
    sink: &mut dyn FnMut(&Rows),
) -> Result<bool> {
    let end = file.offset(pass.stretches.end);
    while pass.inflater.output < end || pass.is_check {
        let input = fetched.starting_at(pass.inflater.input);
        let has_stepped = match file.bytes.contains(&pass.inflater.output) {
            true => load(file, input, pass, sink)?,
            false => skip(file, input, pass)?,
        };
        if pass.inflater.has_ended() {
            file.note_end(&pass.inflater)?;
            break;
        }
        if !has_stepped {
            return Ok(false);
        }
    }
    Ok(true)
}

fn load(
    file: &Gzipped,
    input: &[u8],
    pass: &mut Pass,
    sink: &mut dyn FnMut(&Rows),
) -> Result<bool> {
    let region = file.rows_at(pass.inflater.output - pass.filled as u64);
    let slices = region.shape()[0];
    let run_bytes = file.storage.run_bytes(&region);
    let pitch = file.storage.pitch(&region);
    let loaded = sized(&mut pass.loaded, slices * pitch);
    let out = &mut loaded[pass.filled / run_bytes * pitch..][pass.filled % run_bytes..run_bytes];
    let Some(written) = pass.inflater.step(input, file.file_bytes, out)? else { return Ok(false) };
    pass.filled += written;
    if pass.filled == slices * run_bytes {
        pass.filled = 0;
        file.note_place(&pass.inflater);
        sink(&Rows::new(&file.storage, region, loaded));
    }
    Ok(true)
}

fn skip(file: &Gzipped, input: &[u8], pass: &mut Pass) -> Result<bool> {
    let before = file.bytes.start.checked_sub(pass.inflater.output).unwrap_or(SKIPPED_BYTES);
    let out = sized(&mut pass.loaded, before.min(SKIPPED_BYTES) as usize);
    Ok(pass.inflater.step(input, file.file_bytes, out)?.is_some())
}
