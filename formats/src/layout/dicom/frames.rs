//! Where the frames of one file are.

use std::ops::Range;

use super::header::Header;
use crate::codec::jpeg2000;
use crate::decode::framing::{END_OF_IMAGE, END_OF_ITEMS, ITEM};
use crate::error::damaged;
use crate::layout::offsets::{Offsets, Search};
use crate::layout::tiff::directory::{Entry, Tag, Tiff};
use crate::order::ByteOrder;
use crate::{Blob, Result, limits};

/// An item's tag and length.
const ITEM_HEADER: u64 = 8;
const SEARCHED_BYTES: u64 = 16 << 10;
const START_OF_JPEG: [u8; 3] = [0xFF, 0xD8, 0xFF];

/// What says where each frame's first item is.
enum Table {
    /// DICOM's basic or extended offset table: numbers of this size, counted from the first item.
    Own { start: u64, size: usize },
    /// The file is a TIFF too, whose tiles are the contents of the items.
    Tiff(Entry),
}

pub struct Frames {
    pub count: u64,
    /// The first frame's item, or the plain pixels.
    start: u64,
    /// The length of the plain pixels.
    plain_bytes: Option<u64>,
    table: Option<Table>,
    /// The start of each frame, and then the end of the last. Those that are lost are empty.
    walked: Search,
}

/// An item's header, with the bytes around it.
struct Item {
    before: [u8; 4],
    tag: [u8; 4],
    length: u64,
    contents: [u8; 4],
}

impl Item {
    /// Past the end of the file, all is zero.
    fn at(file: &Blob, offset: u64) -> Result<Self> {
        let mut bytes = [[0; 4]; 4];
        let count = file.len().saturating_sub(offset - 4).min(16) as usize;
        if count > 0 {
            file.read(offset - 4, &mut bytes.as_flattened_mut()[..count])?;
        }
        let [before, tag, length, contents] = bytes;
        Ok(Self { before, tag, length: u32::from_le_bytes(length).into(), contents })
    }

    /// Either sign will do, so that damage to one shifts no frame. A stream may be padded by a byte.
    fn starts_a_frame(&self) -> bool {
        is_stream(&self.contents) || self.before[1..].windows(2).any(|two| two == END_OF_IMAGE)
    }
}

fn tiff_table(file: &Blob, count: u64, start: u64) -> Option<Table> {
    let offsets = Tiff::open(file).ok()??.first().get(Tag::TileOffsets)?;
    // A program that edits the DICOM header leaves the TIFF as it was.
    let is_current = offsets.count == count && offsets.integer(file, 0) == Ok(start + ITEM_HEADER);
    is_current.then_some(Table::Tiff(offsets))
}

impl Frames {
    pub fn new(file: &Blob, header: &Header) -> Result<Self> {
        let pixels = header.pixels.ok_or_else(|| damaged!("it has no pixel data"))?;
        let count = header.frames.max(1).into();
        let mut frames = Self {
            count,
            start: pixels.start,
            plain_bytes: pixels.length,
            table: None,
            walked: Search::default(),
        };
        if frames.is_plain() {
            return Ok(frames);
        }
        limits::check("the number of frames", count, limits::INDEXED_CHUNKS)?;
        let basic = Item::at(file, pixels.start)?;
        if basic.tag != ITEM {
            return Err(damaged!("its pixel data are truncated or corrupt"));
        }
        let basic = pixels.start + ITEM_HEADER..pixels.start + ITEM_HEADER + basic.length;
        frames.start = basic.end;
        let own = |range: &Range<u64>, size: usize| {
            let is_whole = range.end - range.start == count * size as u64;
            is_whole.then_some(Table::Own { start: range.start, size })
        };
        // The basic table's numbers wrap at 4 GiB.
        let can_count = file.len().saturating_sub(frames.start) <= u32::MAX.into();
        frames.table = (header.extended_table.as_ref().and_then(|range| own(range, 8)))
            .or_else(|| own(&basic, 4).filter(|_| can_count))
            .or_else(|| tiff_table(file, count, frames.start));
        Ok(frames)
    }

    pub fn is_plain(&self) -> bool {
        self.plain_bytes.is_some()
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.walked.bytes()
    }

    pub fn was_walked(&self) -> bool {
        self.walked.is_done()
    }

    /// An uncompressed frame, where each has so many bytes.
    pub fn plain(&self, file: &Blob, number: u64, bytes: u64) -> Result<Range<u64>> {
        let end = (number + 1).saturating_mul(bytes);
        if Some(end) > self.plain_bytes {
            return Err(damaged!("frame {number} lies past the end of the pixel data"));
        }
        file.check_range(self.start, end)?;
        Ok(self.start + end - bytes..self.start + end)
    }

    fn entry(&self, file: &Blob, number: u64) -> Option<u64> {
        match *self.table.as_ref()? {
            Table::Own { start, size } => {
                let bytes = &mut [0; 8][..size];
                file.read_cached(start + number * size as u64, bytes).ok()?;
                self.start.checked_add(ByteOrder::Little.unsigned(bytes))
            }
            Table::Tiff(offsets) => offsets.integer(file, number).ok()?.checked_sub(ITEM_HEADER),
        }
    }

    /// A frame's items as the table has them, if there is one and it makes sense.
    pub fn hinted(&self, file: &Blob, number: u64) -> Option<Range<u64>> {
        let start = self.entry(file, number).filter(|&start| start < file.len())?;
        // A zeroed entry would give the first frame.
        let is_in_order = match number.checked_sub(1) {
            Some(before) => (self.start..start).contains(&self.entry(file, before)?),
            None => start == self.start,
        };
        if !is_in_order {
            return None;
        }
        let end = match number + 1 < self.count {
            true => self.entry(file, number + 1)?,
            false => {
                let mut starts = Offsets::default();
                let (end, is_last) = walk(file, start, 1, &mut starts).ok()?;
                (is_last && starts.count() == 1).then_some(end)?
            }
        };
        (start < end && end <= file.len()).then_some(start..end)
    }

    /// A frame's items, by a walk through all of them.
    pub fn searched(&self, file: &Blob, number: u64) -> Result<Range<u64>> {
        let starts = self.walked.get(|| self.walk_all(file))?;
        match starts.get(number).zip(starts.get(number + 1)) {
            Some((start, end)) if start < end => Ok(start..end),
            _ => Err(damaged!("frame {number} cannot be found: the file is truncated or corrupt")),
        }
    }

    /// Frames before damage are counted from the start, and those after it from the end.
    fn walk_all(&self, file: &Blob) -> Result<Offsets> {
        let mut starts = Offsets::default();
        let mut at = self.start;
        let mut doubtful: Option<Range<u64>> = None;
        loop {
            let (end, is_last) = walk(file, at, self.count, &mut starts)?;
            starts.push(end);
            if is_last || starts.count() > self.count {
                break;
            }
            let doubtful = doubtful.get_or_insert(starts.count()..0);
            doubtful.end = starts.count();
            match next_frame(file, end + 1)? {
                Some(next) => at = next,
                None => return Ok(starts.first(doubtful.start)),
            }
        }
        let all = match doubtful {
            Some(doubtful) => starts.with_gap(doubtful, self.count + 1),
            None => (starts.count() == self.count + 1).then_some(starts),
        };
        all.ok_or_else(|| {
            damaged!("its items do not make the {} frames that its header has", self.count)
        })
    }
}

/// Follows the items from `first` on, and adds to `starts` up to one more than `count`. Gives where it
/// stopped, and whether the items end there.
fn walk(file: &Blob, first: u64, count: u64, starts: &mut Offsets) -> Result<(u64, bool)> {
    let mut at = first;
    loop {
        let item = Item::at(file, at)?;
        let end = at + ITEM_HEADER + item.length;
        if item.tag != ITEM || end > file.len() || starts.count() > count {
            return Ok((at, item.tag == END_OF_ITEMS));
        }
        if at == first || item.starts_a_frame() {
            starts.push(at);
        }
        at = end;
    }
}

fn is_stream(bytes: &[u8]) -> bool {
    bytes.starts_with(&START_OF_JPEG) || bytes.starts_with(&jpeg2000::START)
}

/// The next item whose contents start a stream.
fn next_frame(file: &Blob, from: u64) -> Result<Option<u64>> {
    for at in (from..file.len()).step_by(SEARCHED_BYTES as usize) {
        let bytes = file.read_range(at..file.len().min(at + SEARCHED_BYTES + 2 * ITEM_HEADER))?;
        let starts_a_stream =
            |place: &usize| bytes.get(place + ITEM_HEADER as usize..).is_some_and(is_stream);
        if let Some(place) = memchr::memmem::find_iter(&bytes, &ITEM).find(starts_a_stream) {
            return Ok(Some(at + place as u64));
        }
    }
    Ok(None)
}
