//! Voxels of a gzipped array. Only the checksum at a file's end shows that any of it is right, so
//! the first read of a file goes on to there.

use super::target::Target;
use super::voxels::{self, GROUP};
use crate::codec::gzip::Index;
use crate::recipe::{Inflating, Voxels};
use crate::{Fetched, Result};

/// What is inflated at once of the data that is passed over.
const SKIPPED_BYTES: usize = 256 << 10;

/// Inflates as far as the fetched bytes go. True once the target is full and the file is sound.
pub fn decode(
    stored: &Voxels,
    index: &Index,
    fetched: &Fetched,
    state: &mut Inflating,
    target: &mut Target,
) -> Result<bool> {
    let pitch = voxels::pitch(stored);
    state.loaded.resize(GROUP.min(stored.slices) * pitch, 0);
    let mut skipped = vec![0; SKIPPED_BYTES];
    while state.slices < stored.slices || !index.is_sound() {
        let wanted = state.wanted(stored);
        let inflater = &mut state.inflater;
        index.skip_towards(inflater, wanted);
        let is_wanted = inflater.output == wanted;
        let out = if is_wanted {
            &mut state.loaded[state.slices % GROUP * pitch..][state.filled..stored.run_bytes]
        } else {
            let left = wanted.min(index.next_point(inflater)) - inflater.output;
            &mut skipped[..left.min(SKIPPED_BYTES as u64) as usize]
        };
        let input = fetched.starting_at(inflater.input);
        let Some(written) = index.inflate(inflater, input, out)? else { return Ok(false) };
        if is_wanted {
            state.filled += written;
        }
        if state.filled == stored.run_bytes {
            let first = state.slices / GROUP * GROUP;
            state.filled = 0;
            state.slices += 1;
            if state.slices == stored.slices.min(first + GROUP) {
                voxels::place(stored, first..state.slices, &mut state.loaded, target);
            }
        }
    }
    Ok(true)
}
