//! Reading a gzip file at any offset, by resuming from saved inflater states.

use std::collections::BTreeMap;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};
use parking_lot::Mutex;

use crate::error::damaged;
use crate::sound::Stream;
use crate::{Error, Result, SourceFile};

const BUFFER_BYTES: usize = 256 << 10;
/// Seek points per file. Each takes about 43 KiB.
const MOST_POINTS: u64 = 32;

pub fn is_gzip(file: &SourceFile) -> bool {
    file.head().starts_with(&[0x1F, 0x8B])
}

fn truncated() -> Error {
    damaged!("the gzip stream ends early: the file is truncated")
}

/// All that it takes to go on inflating from one place.
#[derive(Clone)]
struct Point {
    state: Box<InflateState>,
    /// The offset in the file.
    input: u64,
    /// The offset in the inflated data.
    output: u64,
    /// Inside a member: the checksum and size of what it gave so far.
    member: Option<(crc32fast::Hasher, u32)>,
}

/// Inflates forwards.
pub struct Cursor<'a> {
    file: &'a SourceFile,
    at: Point,
    buffer: Vec<u8>,
    /// How much of `buffer` lies before `at.input`.
    used: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a SourceFile) -> Self {
        Self::resume(
            file,
            Point {
                state: InflateState::new_boxed(DataFormat::Raw),
                input: 0,
                output: 0,
                member: None,
            },
        )
    }

    fn resume(file: &'a SourceFile, at: Point) -> Self {
        Self { file, at, buffer: Vec::new(), used: 0 }
    }

    /// Has unused input in `buffer`, unless the file is at its end.
    fn refill(&mut self) -> Result<()> {
        if self.used == self.buffer.len() {
            // Start small: opening a file needs only its header.
            let wanted = (2 * self.buffer.len()).clamp(4096, BUFFER_BYTES) as u64;
            self.buffer.resize(wanted.min(self.file.len() - self.at.input) as usize, 0);
            self.file.read(self.at.input, &mut self.buffer)?;
            self.used = 0;
        }
        Ok(())
    }

    /// Reads a little-endian number of `count` bytes.
    fn number(&mut self, count: u32) -> Result<u64> {
        (0..count).try_fold(0, |value, index| {
            self.refill()?;
            let byte = *self.buffer.get(self.used).ok_or_else(truncated)?;
            (self.used, self.at.input) = (self.used + 1, self.at.input + 1);
            Ok(value | u64::from(byte) << (8 * index))
        })
    }

    /// Reads a member's header. False at the end of the file, or at padding.
    fn begin_member(&mut self) -> Result<bool> {
        self.refill()?;
        if self.buffer.get(self.used) != Some(&0x1F) {
            return Ok(false);
        }
        let (magic, flags) = (self.number(3)?, self.number(7)?);
        if magic != 0x08_8B1F {
            return Err(damaged!("a gzip header is corrupt"));
        }
        let extra = if flags & 4 != 0 { self.number(2)? } else { 0 };
        (0..extra).try_for_each(|_| self.number(1).map(drop))?;
        for name_or_comment in [8, 16] {
            while flags & name_or_comment != 0 && self.number(1)? != 0 {}
        }
        self.number(flags as u32 & 2)?;
        self.at.state.reset(DataFormat::Raw);
        self.at.member = Some(Default::default());
        Ok(true)
    }

    /// Inflates into `out`, and says how much. It is less than all only at the end.
    pub fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        let mut written = 0;
        while written < out.len() && (self.at.member.is_some() || self.begin_member()?) {
            self.refill()?;
            let step = inflate(
                &mut self.at.state,
                &self.buffer[self.used..],
                &mut out[written..],
                MZFlush::None,
            );
            let (checksum, size) = self.at.member.get_or_insert_default();
            checksum.update(&out[written..][..step.bytes_written]);
            *size = size.wrapping_add(step.bytes_written as u32);
            (self.used, self.at.input) =
                (self.used + step.bytes_consumed, self.at.input + step.bytes_consumed as u64);
            (written, self.at.output) =
                (written + step.bytes_written, self.at.output + step.bytes_written as u64);
            match step.status {
                Ok(MZStatus::StreamEnd) => self.end_member()?,
                Ok(_) | Err(MZError::Buf) if step.bytes_consumed + step.bytes_written > 0 => {}
                Ok(_) | Err(MZError::Buf) => return Err(truncated()),
                Err(_) => {
                    return Err(damaged!(
                        "the gzip stream is corrupt near offset {}",
                        self.at.input
                    ));
                }
            }
        }
        Ok(written)
    }

    fn end_member(&mut self) -> Result<()> {
        let (checksum, size) = self.at.member.take().unwrap_or_default();
        if (self.number(4)?, self.number(4)?) != (checksum.finalize().into(), size.into()) {
            return Err(damaged!("the gzip stream is corrupt: its checksum is wrong"));
        }
        Ok(())
    }

    /// Inflates and drops everything before `offset`, or the end.
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        let mut waste =
            vec![0; offset.saturating_sub(self.at.output).min(BUFFER_BYTES as u64) as usize];
        while let left @ 1.. =
            offset.saturating_sub(self.at.output).min(waste.len() as u64) as usize
            && self.read(&mut waste[..left])? == left
        {}
        Ok(())
    }
}

/// The seek points of one file.
pub struct Index {
    /// Points lie at `start` plus multiples of `spacing`.
    start: u64,
    spacing: u64,
    /// The inflated size that the data needs.
    end: u64,
    points: Mutex<BTreeMap<u64, Point>>,
    verdict: Mutex<Option<Error>>,
}

impl Index {
    /// Reads are expected to begin at multiples of `unit` past `start`.
    pub fn new(start: u64, end: u64, unit: u64) -> Self {
        let spacing = ((end - start) / MOST_POINTS).max(1 << 20).next_multiple_of(unit);
        Self { start, spacing, end, points: Mutex::default(), verdict: Mutex::default() }
    }

    pub fn weight(&self) -> usize {
        ((self.end - self.start) / self.spacing) as usize * size_of::<InflateState>()
    }

    /// Inflates the whole file once: only the checksum at its end shows that any of it is right.
    pub fn verify(&self, file: &SourceFile) -> Result<()> {
        let (stream, mut verdict) = (Stream::new(file, 0, file.len()), self.verdict.lock());
        if let Some(error) = &*verdict {
            return Err(error.clone());
        }
        if !stream.is_sound() {
            let mut cursor = Cursor::new(file);
            let checked =
                self.advance(&mut cursor, self.end).and_then(|()| cursor.skip_to(u64::MAX));
            *verdict =
                checked.clone().err().filter(|error| error.kind == crate::ErrorKind::Damaged);
            checked?;
            stream.mark_sound();
        }
        Ok(())
    }

    /// Fills `out` from `offset` on. `cursor` carries on from the last call if that is nearest.
    pub fn read<'a>(&self, cursor: &mut Cursor<'a>, offset: u64, out: &mut [u8]) -> Result<()> {
        let nearer = |(at, _): &(&u64, &Point)| **at > cursor.at.output;
        if let Some((_, point)) = self.points.lock().range(..=offset).next_back().filter(nearer) {
            *cursor = Cursor::resume(cursor.file, point.clone());
        }
        self.advance(cursor, offset)?;
        if cursor.read(out)? < out.len() { Err(truncated()) } else { Ok(()) }
    }

    /// Moves on to `offset`, saving the points on the way.
    fn advance(&self, cursor: &mut Cursor, offset: u64) -> Result<()> {
        let mut next = self.start
            + cursor.at.output.saturating_sub(self.start).max(1).next_multiple_of(self.spacing);
        loop {
            let stop = next.min(offset);
            cursor.skip_to(stop)?;
            if cursor.at.output < stop {
                return Err(damaged!(
                    "the file is truncated: it inflates to {} bytes, and its header needs {}",
                    cursor.at.output,
                    self.end
                ));
            }
            if next > offset || next >= self.end {
                return Ok(());
            }
            self.points.lock().entry(next).or_insert_with(|| cursor.at.clone());
            next += self.spacing;
        }
    }
}
