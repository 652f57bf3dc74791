//! One directory's pixels: a JPEG that may be gigabytes long. Each restart interval is a chunk.

use std::ops::Range;

use crate::codec::jpeg::{self, Outline};
use crate::codec::{Colour, Encoding};
use crate::decode::framing::restart_marker;
use crate::error::{damaged, unsupported};
use crate::layout::offsets::{Offsets, Search};
use crate::layout::streams::{self, HEADER_BYTES, most_bytes};
use crate::layout::tiff::directory::{Directory, Entry, Tag};
use crate::recipe::{Chunks, Framing, Place, Stream};
use crate::sound::StreamId;
use crate::{Blob, Region, Result, limits};

/// The low and high halves of each interval's start, counted from that of the strip.
const STARTS: Tag = Tag::Unknown(65426);
const HIGH_STARTS: Tag = Tag::Unknown(65432);
const JPEG: u64 = 7;
/// The longest side that libjpeg takes.
const MOST_PIXELS: u32 = 65_500;
/// What is read for the JPEG's header: first what scanners need, then enough for a large profile.
const HEADER_READS: [u64; 2] = [4 << 10, 1 << 20];
const SCANNED_BYTES: u64 = 1 << 20;

pub struct Strip {
    pub size: [u32; 2],
    /// The pixels of an interval. A JPEG with no restart markers is one.
    pub interval: [u32; 2],
    /// The file's bytes, and where the first interval starts among them.
    bytes: Range<u64>,
    first: u64,
    /// What makes an interval a JPEG of its own.
    header: Vec<u8>,
    hints: Option<(Entry, Option<Entry>)>,
    /// The start of each interval. Those that are lost are empty.
    starts: Search,
}

/// Where a directory's first strip is in the file.
pub fn bytes_of(file: &Blob, directory: &Directory) -> Result<Range<u64>> {
    let start = directory.require(Tag::StripOffsets)?.integer(file, 0)?;
    let length = directory.require(Tag::StripByteCounts)?.integer(file, 0)?;
    file.check_range(start, length)?;
    Ok(start..start + length)
}

fn outline(file: &Blob, bytes: &Range<u64>) -> Result<Outline> {
    for most in HEADER_READS {
        let start = file.read_range(bytes.start..bytes.end.min(bytes.start + most))?;
        if let Some(outline) = Outline::of(&start) {
            return Ok(outline);
        }
    }
    Err(damaged!("its JPEG header is truncated or corrupt"))
}

/// The pixels between two restart markers.
fn interval(outline: &Outline, size: [u32; 2]) -> Result<[u32; 2]> {
    let count = outline.restart_interval;
    let interval = if count == 0 { size } else { [count * outline.mcu[0], outline.mcu[1]] };
    if count > 0 && !size[0].div_ceil(outline.mcu[0]).is_multiple_of(count) {
        return Err(unsupported!("its restart intervals do not divide its rows"));
    }
    limits::check("a side of a chunk", interval[0].max(interval[1]), MOST_PIXELS.into())?;
    Ok(interval)
}

impl Strip {
    pub fn new(file: &Blob, directory: &Directory) -> Result<Self> {
        let mut size = directory.size(file);
        if size.contains(&0) {
            return Err(damaged!("a dimension is zero or missing"));
        }
        limits::check("a dimension", size[0].max(size[1]), limits::SIDE)?;
        let count = directory.require(Tag::StripOffsets)?.count;
        if count > 1 || directory.integer_or(file, Tag::Compression, 1)? != JPEG {
            return Err(unsupported!("it is not one JPEG strip"));
        }
        let bytes = bytes_of(file, directory)?;
        let length = bytes.end - bytes.start;
        let outline = outline(file, &bytes)?;
        if (outline.components, outline.precision) != (3, 8) {
            return Err(unsupported!("its JPEG is not of three 8-bit components"));
        }
        // The tags of a small level can be off by a pixel. OpenSlide then goes by its JPEG.
        if outline.restart_interval == 0 && !outline.size.contains(&0) {
            size = outline.size;
        }
        if (0..2)
            .any(|axis| size[axis] <= MOST_PIXELS && ![0, size[axis]].contains(&outline.size[axis]))
        {
            let [width, height] = outline.size;
            return Err(unsupported!("its JPEG has {width} x {height} pixels, unlike its tags"));
        }
        let interval = interval(&outline, size)?;
        let mut strip = Self {
            size,
            interval,
            first: bytes.start + outline.start as u64,
            bytes,
            header: outline.header_for(interval.map(|side| side as u16)),
            hints: None,
            starts: Search::default(),
        };
        if strip.count() > length / 2 {
            return Err(damaged!("its strip is too short for {} x {} pixels", size[0], size[1]));
        }
        limits::check("the number of restart intervals", strip.count(), limits::INDEXED_CHUNKS)?;
        let table = |tag| directory.get(tag).filter(|entry| entry.count == strip.count());
        strip.hints = table(STARTS).map(|low| (low, table(HIGH_STARTS)));
        Ok(strip)
    }

    fn across(&self) -> u64 {
        self.size[0].div_ceil(self.interval[0]).into()
    }

    fn count(&self) -> u64 {
        self.across() * u64::from(self.size[1].div_ceil(self.interval[1]))
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.header.len() + self.starts.bytes()
    }

    pub fn was_scanned(&self) -> bool {
        self.starts.is_done()
    }

    /// Finds the restart markers.
    fn scan(&self, file: &Blob) -> Result<Offsets> {
        let mut starts = Offsets::default();
        starts.push(self.first);
        // The number that the next marker should have, and where such a number was first and last missed.
        let mut due = 0;
        let mut breaks: Option<Range<u64>> = None;
        // A marker that the end of the image follows starts nothing.
        let end = self.bytes.end.saturating_sub(4);
        for at in (self.first..end).step_by(SCANNED_BYTES as usize) {
            let bytes = file.read_range(at..(end + 1).min(at + SCANNED_BYTES + 1))?;
            for place in memchr::memchr_iter(0xFF, &bytes) {
                let Some(marker @ &[_, code @ 0xD0..=0xD7]) = bytes.get(place..place + 2) else {
                    continue;
                };
                if marker != restart_marker(due) {
                    let number = starts.count();
                    breaks.get_or_insert(number..number).end = number;
                }
                due = u64::from(code - 0xD0) + 1;
                starts.push(at + place as u64 + 2);
            }
            limits::check(
                "the number of restart markers",
                starts.count(),
                2 * limits::INDEXED_CHUNKS,
            )?;
        }
        let breaks =
            breaks.or((starts.count() == self.count()).then_some(self.count()..self.count()));
        breaks.and_then(|breaks| starts.with_gap(breaks, self.count())).ok_or_else(|| {
            damaged!("its restart markers are corrupt, so its chunks cannot be found")
        })
    }

    /// An interval, with the two bytes before it and the marker after it.
    fn locate(&self, number: u64, start: impl Fn(u64) -> Option<u64>) -> Option<Range<u64>> {
        let from = if number == 0 { self.first } else { start(number)? };
        let to = if number + 1 == self.count() { self.bytes.end } else { start(number + 1)? };
        let most = most_bytes(&Encoding::rgb(self.interval, Colour::Marked)) + HEADER_BYTES;
        (self.first <= from && from <= to && to <= self.bytes.end)
            .then(|| from - 2..to.min(from + most))
    }

    fn hint(&self, file: &Blob, number: u64) -> Option<u64> {
        let (low, high) = self.hints?;
        let high = high.map_or(Ok(0), |high| high.integer(file, number)).ok()?;
        self.bytes.start.checked_add(high << 32 | low.integer(file, number).ok()?)
    }

    /// Finds the intervals under a region, whose pixels are the strip's after some `halvings`.
    pub fn plan(
        &self,
        file: &Blob,
        region: &Region,
        halvings: u32,
        may_use_hints: bool,
    ) -> Result<Chunks> {
        let shape = [self.interval[0] >> halvings, self.interval[1] >> halvings, 1];
        let mut chunks = Chunks { tables: self.header.clone(), ..Chunks::default() };
        for cell in region.cells(shape) {
            let number = u64::from(cell[1]) * self.across() + u64::from(cell[0]);
            let place = Place { level: region.level, cell, is_strip: false };
            let hint = |number| self.hint(file, number).filter(|_| may_use_hints);
            let hinted = self.locate(number, hint);
            chunks.has_hints |= hinted.is_some() && may_use_hints;
            let bytes = match hinted {
                Some(bytes) => bytes,
                None => {
                    let starts =
                        self.starts.get(|| self.scan(file)).map_err(|error| error.at(place))?;
                    let found = self.locate(number, |number| starts.get(number));
                    found.ok_or_else(|| {
                        damaged!("a restart marker is missing: the stream is corrupt").at(place)
                    })?
                }
            };
            chunks.streams.push(Stream {
                id: StreamId::new(file, &bytes),
                bytes,
                framing: Framing::Interval { number, is_last: number + 1 == self.count() },
                codec: &jpeg::CODEC,
                encoding: Encoding { halvings, ..Encoding::rgb(self.interval, Colour::Marked) },
                tables: 0..self.header.len(),
                corner: [0, 1].map(|axis| cell[axis] * shape[axis]),
                visible: self.interval,
                part: region.within(cell, shape),
                channel_offset: 0,
                place,
            });
        }
        streams::check_size(&chunks)?;
        Ok(chunks)
    }
}
