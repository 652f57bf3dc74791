//! Incrementally inflates a gzip file of one or more members.

use super::zlib::{Wrapper, ZStream};
use crate::Result;
use crate::error::damaged;

const MAGIC: [u8; 2] = [0x1F, 0x8B];
/// The highest compression ratio that deflate can reach.
pub const MAX_RATIO: u64 = 1032;

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&MAGIC)
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    InMember,
    AfterMember,
    End,
}

/// Resumable inflate state. A clone serves as a seek point.
#[derive(Clone)]
pub struct Inflater {
    state: ZStream,
    stage: Stage,
    /// The offset of the next compressed byte in the file.
    pub input_offset: u64,
    /// The offset of the next byte in the inflated data.
    pub output_offset: u64,
}

impl Default for Inflater {
    fn default() -> Self {
        let state = ZStream::new(Wrapper::Gzip);
        Self { state, stage: Stage::InMember, input_offset: 0, output_offset: 0 }
    }
}

impl Inflater {
    /// Whether the end of the file has been reached, with every checksum verified.
    pub fn has_ended(&self) -> bool {
        self.stage == Stage::End
    }

    /// Inflates some of `input`, which starts at [`Self::input_offset`] in a file of `file_bytes`.
    /// Returns the bytes written, or `None` if more input is needed. `out` must not be empty.
    pub fn step(&mut self, input: &[u8], file_bytes: u64, out: &mut [u8]) -> Result<Option<usize>> {
        let is_at_end = self.input_offset == file_bytes;
        if self.stage != Stage::InMember {
            match input.first() {
                None if !is_at_end => return Ok(None),
                Some(&first) if first == MAGIC[0] => self.stage = Stage::InMember,
                // Bytes after a member that do not start another member are padding.
                _ => self.stage = Stage::End,
            }
            self.state.reset();
            return Ok(Some(0));
        }
        let step = self.state.inflate(input, out).map_err(|cause| {
            damaged!("the gzip stream is corrupt after offset {}: {cause}", self.input_offset)
        })?;
        self.input_offset += step.read as u64;
        self.output_offset += step.written as u64;
        if step.has_ended {
            self.stage = Stage::AfterMember;
        } else if step.read + step.written == 0 {
            return match is_at_end {
                true => Err(damaged!("the gzip stream ends early: the file is truncated")),
                false => Ok(None),
            };
        }
        Ok(Some(step.written))
    }
}
