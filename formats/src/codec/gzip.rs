//! Inflating a gzip file from any offset, by resuming from saved states.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};

use crate::error::damaged;
use crate::sound::StreamId;
use crate::{Error, ErrorKind, Result};

/// Seek points per file. Each takes about 43 KiB.
const MOST_POINTS: u64 = 32;
/// The longest header of a member. It must be given in one piece.
pub const HEADER_BYTES: usize = 128 << 10;

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1F, 0x8B])
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Header,
    Body,
    Trailer,
    End,
}

/// All that it takes to go on inflating from one place.
#[derive(Clone)]
pub struct Inflater {
    state: Box<InflateState>,
    stage: Stage,
    /// The offset in the file.
    pub input: u64,
    /// The offset in the inflated data.
    pub output: u64,
    /// Of what this member gave so far.
    checksum: crc32fast::Hasher,
    size: u32,
}

impl Default for Inflater {
    fn default() -> Self {
        Self {
            state: InflateState::new_boxed(DataFormat::Raw),
            stage: Stage::Header,
            input: 0,
            output: 0,
            checksum: crc32fast::Hasher::new(),
            size: 0,
        }
    }
}

/// The length of a member's header, if `bytes` has all of it.
fn header_length(bytes: &[u8]) -> Option<usize> {
    let flags = *bytes.get(3)?;
    let mut rest = bytes.get(10..)?;
    if flags & 4 != 0 {
        let (length, extra) = rest.split_first_chunk()?;
        rest = extra.get(u16::from_le_bytes(*length).into()..)?;
    }
    for name_or_comment in [8, 16] {
        if flags & name_or_comment != 0 {
            rest = &rest[memchr::memchr(0, rest)? + 1..];
        }
    }
    let checksum = usize::from(flags & 2);
    Some(bytes.len() - rest.get(checksum..)?.len())
}

impl Inflater {
    pub fn has_ended(&self) -> bool {
        self.stage == Stage::End
    }

    /// Takes one step in a file of `file_bytes`, and says how much it wrote. `input` starts at
    /// [`Self::input`]. `None` if it is too short for a step.
    pub fn step(&mut self, input: &[u8], file_bytes: u64, out: &mut [u8]) -> Result<Option<usize>> {
        let is_all = self.input + input.len() as u64 == file_bytes;
        let written = match self.stage {
            Stage::Header if is_all || !input.is_empty() => self.read_header(input)?,
            Stage::Body => self.read_body(input, out)?,
            Stage::Trailer => self.read_trailer(input)?,
            _ => None,
        };
        if written.is_none() && is_all {
            return Err(damaged!("the gzip stream ends early: the file is truncated"));
        }
        Ok(written)
    }

    fn read_header(&mut self, input: &[u8]) -> Result<Option<usize>> {
        // Anything else is the end of the file, or padding.
        if input.first() != Some(&0x1F) {
            self.stage = Stage::End;
            return Ok(Some(0));
        }
        match header_length(input) {
            Some(length) if input[1..3] == [0x8B, 8] => self.input += length as u64,
            None if input.len() < HEADER_BYTES => return Ok(None),
            _ => return Err(damaged!("a gzip header is corrupt")),
        }
        self.state.reset(DataFormat::Raw);
        self.stage = Stage::Body;
        Ok(Some(0))
    }

    fn read_body(&mut self, input: &[u8], out: &mut [u8]) -> Result<Option<usize>> {
        let step = inflate(&mut self.state, input, out, MZFlush::None);
        self.checksum.update(&out[..step.bytes_written]);
        self.size = self.size.wrapping_add(step.bytes_written as u32);
        self.input += step.bytes_consumed as u64;
        self.output += step.bytes_written as u64;
        match step.status {
            Ok(MZStatus::StreamEnd) => self.stage = Stage::Trailer,
            Ok(_) | Err(MZError::Buf) if step.bytes_consumed + step.bytes_written > 0 => {}
            Ok(_) | Err(MZError::Buf) if input.is_empty() => return Ok(None),
            _ => return Err(damaged!("the gzip stream is corrupt near offset {}", self.input)),
        }
        Ok(Some(step.bytes_written))
    }

    fn read_trailer(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let Some(trailer) = input.get(..8) else { return Ok(None) };
        let found = [std::mem::take(&mut self.checksum).finalize(), std::mem::take(&mut self.size)];
        if trailer != found.map(u32::to_le_bytes).as_flattened() {
            return Err(damaged!("the gzip stream is corrupt: its checksum is wrong"));
        }
        self.input += 8;
        self.stage = Stage::Header;
        Ok(Some(0))
    }
}

/// What reads of one file have learnt: places to resume from, and whether it is sound.
pub struct Index {
    /// Points lie at `start` plus multiples of `spacing`.
    start: u64,
    spacing: u64,
    /// The inflated size that the data needs.
    end: u64,
    file_bytes: u64,
    id: StreamId,
    points: Mutex<BTreeMap<u64, Inflater>>,
    is_sound: AtomicBool,
    damage: OnceLock<Error>,
}

impl Index {
    /// Reads are expected to begin at multiples of `unit` past `start`.
    pub fn new(start: u64, end: u64, unit: u64, file_bytes: u64, id: StreamId) -> Self {
        Self {
            start,
            spacing: ((end - start) / MOST_POINTS).max(1 << 20).next_multiple_of(unit),
            end,
            file_bytes,
            id,
            points: Mutex::default(),
            is_sound: id.is_sound().into(),
            damage: OnceLock::new(),
        }
    }

    pub fn weight(&self) -> usize {
        ((self.end - self.start) / self.spacing) as usize * size_of::<InflateState>()
    }

    pub fn is_sound(&self) -> bool {
        self.is_sound.load(Relaxed)
    }

    /// Keeps a damaged file from being inflated again for every read.
    pub fn note_damage(&self, error: &Error) {
        if error.kind() == ErrorKind::Damaged {
            let _ = self.damage.set(error.clone());
        }
    }

    pub fn check_damage(&self) -> Result<()> {
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    fn points(&self) -> MutexGuard<'_, BTreeMap<u64, Inflater>> {
        self.points.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Resumes from the last saved point up to `offset`, if that lies ahead.
    pub fn skip_towards(&self, inflater: &mut Inflater, offset: u64) {
        if self.next_point(inflater) <= offset
            && let Some((_, point)) = self.points().range(inflater.output + 1..=offset).next_back()
        {
            inflater.clone_from(point);
        }
    }

    /// Where the next point belongs. A step must not go past it.
    pub fn next_point(&self, inflater: &Inflater) -> u64 {
        self.start + (inflater.output.saturating_sub(self.start) + 1).next_multiple_of(self.spacing)
    }

    /// Takes a [step](Inflater::step), and keeps what it shows of the file.
    pub fn inflate(
        &self,
        inflater: &mut Inflater,
        input: &[u8],
        out: &mut [u8],
    ) -> Result<Option<usize>> {
        let point = self.next_point(inflater);
        let written = inflater.step(input, self.file_bytes, out)?;
        if inflater.output == point && point < self.end {
            self.points().entry(point).or_insert_with(|| inflater.clone());
        }
        if inflater.has_ended() {
            if inflater.output < self.end {
                return Err(damaged!(
                    "the file is truncated: it inflates to {} bytes, and its header needs {}",
                    inflater.output,
                    self.end
                ));
            }
            self.is_sound.store(true, Relaxed);
            self.id.mark_sound();
        }
        Ok(written)
    }
}
