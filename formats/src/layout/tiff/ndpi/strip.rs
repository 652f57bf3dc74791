//! An NDPI IFD's single JPEG strip, which may take gigabytes. Each restart interval is a chunk.

use std::ops::Range;

use tilecache_storage::Extent;

use crate::codec::jpeg::{self, JpegSummary};
use crate::codec::{ColourHint, Encoding};
use crate::decode::framing::restart_marker;
use crate::error::{damaged, unsupported};
use crate::layout::ifd::{Entry, Ifd, Tag};
use crate::layout::offsets::{LazyOffsets, Offsets};
use crate::layout::streams::{self, MAX_HEADER_BYTES, max_stored_bytes};
use crate::read_plan::{ChunkLocation, ChunkPlan, ChunkStream, Framing};
use crate::{Blob, Region, Result, limits};

/// The tag for the low 32 bits of each restart interval's offset from the start of the strip.
const OFFSETS_LOW: Tag = Tag::Unknown(65426);
/// The tag for the high 32 bits of each restart interval's offset.
const OFFSETS_HIGH: Tag = Tag::Unknown(65432);
const JPEG: u64 = 7;
/// The largest width or height that libjpeg accepts, in pixels.
const MAX_JPEG_SIDE: u32 = 65_500;
/// The read sizes to try for the JPEG header: a scanner's usual one, then one with an ICC profile.
const HEADER_READ_BYTES: [u64; 2] = [4 << 10, 1 << 20];
const SCAN_BLOCK_BYTES: u64 = 1 << 20;

pub struct Strip {
    pub size: [u32; 2],
    /// A restart interval's size in stored pixels. A JPEG without restart markers is one interval.
    pub interval: [u32; 2],
    /// The strip's byte range in the file.
    bytes: Range<u64>,
    /// The file offset of the first restart interval.
    data_offset: u64,
    /// A JPEG header that turns any one restart interval into a complete JPEG.
    header: Vec<u8>,
    /// The IFD's tables of interval offsets (low and high 32 bits), which may be wrong.
    hints: Option<(Entry, Option<Entry>)>,
    /// Each interval's file offset, from a scan for restart markers. Lost intervals are empty.
    starts: LazyOffsets,
}

/// The byte range of an IFD's first strip.
pub fn byte_range(file: &Blob, ifd: &Ifd) -> Result<Range<u64>> {
    let start = ifd.require(Tag::StripOffsets)?.integer(file, 0)?;
    let length = ifd.require(Tag::StripByteCounts)?.integer(file, 0)?;
    file.check_range(start, length)?;
    Ok(start..start + length)
}

fn read_summary(file: &Blob, bytes: &Range<u64>) -> Result<JpegSummary> {
    for read_size in HEADER_READ_BYTES {
        let start = file.read_range(bytes.start..bytes.end.min(bytes.start + read_size))?;
        if let Some(summary) = JpegSummary::parse(&start) {
            return Ok(summary);
        }
    }
    Err(damaged!("its JPEG header is truncated or corrupt"))
}

/// The size in stored pixels of the area between two restart markers.
fn interval(summary: &JpegSummary, size: [u32; 2]) -> Result<[u32; 2]> {
    let count = summary.restart_interval;
    let interval = if count == 0 { size } else { [count * summary.mcu[0], summary.mcu[1]] };
    if count > 0 && !size[0].div_ceil(summary.mcu[0]).is_multiple_of(count) {
        return Err(unsupported!("its restart intervals do not divide its rows"));
    }
    limits::check("a side of a chunk", interval[0].max(interval[1]), MAX_JPEG_SIDE.into())?;
    Ok(interval)
}

impl Strip {
    pub fn new(file: &Blob, ifd: &Ifd) -> Result<Self> {
        let mut size = ifd.size(file);
        if size.contains(&0) {
            return Err(damaged!("a dimension is zero or missing"));
        }
        limits::check("a dimension", size[0].max(size[1]), limits::MAX_SIDE)?;
        let count = ifd.require(Tag::StripOffsets)?.count;
        if count > 1 || ifd.integer_or(file, Tag::Compression, 1)? != JPEG {
            return Err(unsupported!("it is not one JPEG strip"));
        }
        let bytes = byte_range(file, ifd)?;
        let length = bytes.end - bytes.start;
        let summary = read_summary(file, &bytes)?;
        if (summary.components, summary.precision) != (3, 8) {
            return Err(unsupported!("its JPEG is not of three 8-bit components"));
        }
        // A small level's tags can be off by a pixel. OpenSlide then uses the JPEG's own size.
        if summary.restart_interval == 0 && !summary.size.contains(&0) {
            size = summary.size;
        }
        let differs = |axis: usize| ![0, size[axis]].contains(&summary.size[axis]);
        if (0..2).any(|axis| size[axis] <= MAX_JPEG_SIDE && differs(axis)) {
            let [width, height] = summary.size;
            return Err(unsupported!("its JPEG has {width} x {height} pixels, unlike its tags"));
        }
        let interval = interval(&summary, size)?;
        let mut strip = Self {
            size,
            interval,
            data_offset: bytes.start + summary.scan_offset as u64,
            bytes,
            header: summary.header_for(interval.map(|side| side as u16)),
            hints: None,
            starts: LazyOffsets::default(),
        };
        let count = strip.count();
        if count > length / 2 {
            return Err(damaged!("its strip is too short for {} x {} pixels", size[0], size[1]));
        }
        limits::check("the number of restart intervals", count, limits::MAX_INDEXED_CHUNKS)?;
        let table = |tag| ifd.get(tag).filter(|entry| entry.count == count);
        strip.hints = table(OFFSETS_LOW).map(|low| (low, table(OFFSETS_HIGH)));
        Ok(strip)
    }

    fn encoding(&self) -> Encoding {
        Encoding::rgb(self.interval, ColourHint::FromMarkers)
    }

    fn intervals_across(&self) -> u64 {
        self.size[0].div_ceil(self.interval[0]).into()
    }

    fn count(&self) -> u64 {
        self.intervals_across() * u64::from(self.size[1].div_ceil(self.interval[1]))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.header.len() + self.starts.memory_bytes()
    }

    pub fn was_scanned(&self) -> bool {
        self.starts.is_done()
    }

    /// Finds each restart interval's offset by scanning the strip for restart markers.
    fn scan(&self, file: &Blob) -> Result<Offsets> {
        let mut starts = Offsets::default();
        starts.push(self.data_offset);
        // Restart markers cycle from RST0 to RST7. `expected` is the next marker's number, and
        // `breaks` spans the intervals from the first to the last marker out of sequence.
        let mut expected = 0;
        let mut breaks: Option<Range<u64>> = None;
        // A restart marker directly before the EOI marker starts no interval.
        let end = self.bytes.end.saturating_sub(4);
        for at in (self.data_offset..end).step_by(SCAN_BLOCK_BYTES as usize) {
            let bytes = file.read_range(at..(end + 1).min(at + SCAN_BLOCK_BYTES + 1))?;
            for index in memchr::memchr_iter(0xFF, &bytes) {
                let Some(marker @ &[_, code @ 0xD0..=0xD7]) = bytes.get(index..index + 2) else {
                    continue;
                };
                if marker != restart_marker(expected) {
                    let number = starts.count();
                    breaks.get_or_insert(number..number).end = number;
                }
                expected = u64::from(code - 0xD0) + 1;
                starts.push(at + index as u64 + 2);
            }
            let max_markers = 2 * limits::MAX_INDEXED_CHUNKS;
            limits::check("the number of restart markers", starts.count(), max_markers)?;
        }
        let breaks =
            breaks.or((starts.count() == self.count()).then_some(self.count()..self.count()));
        breaks.and_then(|breaks| starts.renumber_around(breaks, self.count())).ok_or_else(|| {
            damaged!("its restart markers are corrupt, so its chunks cannot be found")
        })
    }

    /// The byte range of restart interval `number`, including the two bytes before it and the
    /// marker after it. `start` gives an interval's file offset.
    fn locate(&self, number: u64, start: impl Fn(u64) -> Option<u64>) -> Option<Range<u64>> {
        let from = if number == 0 { self.data_offset } else { start(number)? };
        let to = if number + 1 == self.count() { self.bytes.end } else { start(number + 1)? };
        let max_bytes = max_stored_bytes(&self.encoding()) + MAX_HEADER_BYTES;
        (self.data_offset <= from && from <= to && to <= self.bytes.end)
            .then(|| from - 2..to.min(from + max_bytes))
    }

    fn hint(&self, file: &Blob, number: u64) -> Option<u64> {
        let (low, high) = self.hints?;
        let high = high.map_or(Ok(0), |high| high.integer(file, number)).ok()?;
        self.bytes.start.checked_add(high << 32 | low.integer(file, number).ok()?)
    }

    /// Locates the restart intervals under `region`, in the strip's pixels halved `halvings` times.
    pub fn plan(
        &self,
        file: &Blob,
        region: &Region,
        halvings: u32,
        may_use_hints: bool,
    ) -> Result<ChunkPlan> {
        let shape = [self.interval[0] >> halvings, self.interval[1] >> halvings, 1];
        let mut chunks = ChunkPlan { tables: self.header.clone(), ..ChunkPlan::default() };
        for cell in region.cells(shape) {
            let number = u64::from(cell[1]) * self.intervals_across() + u64::from(cell[0]);
            let location = ChunkLocation { level: region.level, cell, is_strip: false };
            let hint = |number| self.hint(file, number).filter(|_| may_use_hints);
            let hinted = self.locate(number, hint);
            chunks.has_hints |= hinted.is_some() && may_use_hints;
            let scanned = || {
                let starts = self.starts.get(|| self.scan(file))?;
                let found = self.locate(number, |number| starts.get(number));
                found.ok_or_else(|| damaged!("a restart marker is missing: the stream is corrupt"))
            };
            let bytes = hinted.map_or_else(scanned, Ok).map_err(|error| error.at(location))?;
            chunks.streams.push(ChunkStream {
                extent: Extent::Range(file.clone(), bytes),
                framing: Framing::RestartInterval { number, is_last: number + 1 == self.count() },
                codec: &jpeg::CODEC,
                encoding: Encoding { halvings, ..self.encoding() },
                tables: 0..self.header.len(),
                origin: [0, 1].map(|axis| cell[axis] * shape[axis]),
                visible: self.interval,
                region: region.clip_to_cell(cell, shape),
                channel_offset: 0,
                location,
            });
        }
        streams::check_size(&chunks)?;
        Ok(chunks)
    }
}
