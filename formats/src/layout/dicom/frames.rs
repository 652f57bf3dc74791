//! Locates the frames in an instance's PixelData, native (uncompressed) or encapsulated.

use std::ops::Range;

use super::header::Header;
use crate::byte_order::ByteOrder;
use crate::codec::jpeg2000;
use crate::decode::framing::{END_OF_IMAGE, ITEM_TAG, SEQUENCE_DELIMITER_TAG};
use crate::error::damaged;
use crate::layout::ifd::{Entry, Tag, Tiff};
use crate::layout::offsets::{LazyOffsets, Offsets};
use crate::{Blob, Result, limits};

/// The size in bytes of an item's tag and length.
const HEADER_BYTES: u64 = 8;
const SCAN_BYTES: u64 = 16 << 10;
const START_OF_JPEG: [u8; 3] = [0xFF, 0xD8, 0xFF];

/// A table that gives the offset of each encapsulated frame's first item.
enum OffsetTable {
    /// The basic or extended table, at file offset `start`. Entries of `size` bytes count from the
    /// first frame's item.
    Dicom { start: u64, size: usize },
    /// The TileOffsets of a dual-personality DICOM-TIFF file, which point at the items' contents.
    Tiff(Entry),
}

pub struct FrameIndex {
    pub count: u64,
    /// The file offset of the first frame's item, or of the native pixel data.
    start: u64,
    /// The length of native pixel data. `None` if the frames are encapsulated.
    native_bytes: Option<u64>,
    table: Option<OffsetTable>,
    /// From a scan: each frame's file offset, then the last one's end. Lost frames are empty.
    scanned: LazyOffsets,
}

/// An item's header, with the four bytes on either side of it.
struct Item {
    before: [u8; 4],
    tag: [u8; 4],
    length: u64,
    contents: [u8; 4],
}

impl Item {
    /// Reads the item header at `offset`. Bytes past the end of the file read as zero.
    fn at(file: &Blob, offset: u64) -> Result<Self> {
        let mut bytes = [[0; 4]; 4];
        let count = file.len().saturating_sub(offset - 4).min(16) as usize;
        if count > 0 {
            file.read(offset - 4, &mut bytes.as_flattened_mut()[..count])?;
        }
        let [before, tag, length, contents] = bytes;
        Ok(Self { before, tag, length: u32::from_le_bytes(length).into(), contents })
    }

    /// Whether the item is a frame's first fragment: it starts a codestream, or follows an EOI
    /// marker, perhaps padded. Either suffices, so damage to one does not renumber the frames.
    fn starts_a_frame(&self) -> bool {
        starts_codestream(&self.contents)
            || self.before[1..].windows(2).any(|two| two == END_OF_IMAGE)
    }
}

fn tiff_table(file: &Blob, count: u64, start: u64) -> Option<OffsetTable> {
    let offsets = Tiff::open(file).ok()??.first().get(Tag::TileOffsets)?;
    // A program that edits the DICOM header leaves the TIFF offsets stale.
    let is_current = offsets.count == count && offsets.integer(file, 0) == Ok(start + HEADER_BYTES);
    is_current.then_some(OffsetTable::Tiff(offsets))
}

impl FrameIndex {
    pub fn new(file: &Blob, header: &Header) -> Result<Self> {
        let pixels = header.pixels.ok_or_else(|| damaged!("it has no pixel data"))?;
        let count = header.frames.max(1).into();
        let mut frames = Self {
            count,
            start: pixels.start,
            native_bytes: pixels.length,
            table: None,
            scanned: LazyOffsets::default(),
        };
        if frames.is_native() {
            return Ok(frames);
        }
        limits::check("the number of frames", count, limits::MAX_INDEXED_CHUNKS)?;
        let basic = Item::at(file, pixels.start)?;
        if basic.tag != ITEM_TAG {
            return Err(damaged!("its pixel data are truncated or corrupt"));
        }
        let basic = pixels.start + HEADER_BYTES..pixels.start + HEADER_BYTES + basic.length;
        frames.start = basic.end;
        let dicom_table = |range: &Range<u64>, size: usize| {
            let is_complete = range.end - range.start == count * size as u64;
            is_complete.then_some(OffsetTable::Dicom { start: range.start, size })
        };
        // The basic offset table's 32-bit entries wrap at 4 GiB.
        let fits_32_bits = file.len().saturating_sub(frames.start) <= u32::MAX.into();
        frames.table = (header.extended_table.as_ref().and_then(|range| dicom_table(range, 8)))
            .or_else(|| dicom_table(&basic, 4).filter(|_| fits_32_bits))
            .or_else(|| tiff_table(file, count, frames.start));
        Ok(frames)
    }

    pub fn is_native(&self) -> bool {
        self.native_bytes.is_some()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.scanned.memory_bytes()
    }

    pub fn was_scanned(&self) -> bool {
        self.scanned.is_done()
    }

    /// The byte range of native frame `number`, where every frame takes `bytes` bytes.
    pub fn native_range(&self, file: &Blob, number: u64, bytes: u64) -> Result<Range<u64>> {
        let end = (number + 1).saturating_mul(bytes);
        if Some(end) > self.native_bytes {
            return Err(damaged!("frame {number} lies past the end of the pixel data"));
        }
        file.check_range(self.start, end)?;
        Ok(self.start + end - bytes..self.start + end)
    }

    fn entry(&self, file: &Blob, number: u64) -> Option<u64> {
        match *self.table.as_ref()? {
            OffsetTable::Dicom { start, size } => {
                let bytes = &mut [0; 8][..size];
                file.read(start + number * size as u64, bytes).ok()?;
                self.start.checked_add(ByteOrder::Little.unsigned(bytes))
            }
            OffsetTable::Tiff(offsets) => {
                offsets.integer(file, number).ok()?.checked_sub(HEADER_BYTES)
            }
        }
    }

    /// The byte range of a frame's items, if there is an offset table with plausible entries.
    pub fn range_from_table(&self, file: &Blob, number: u64) -> Option<Range<u64>> {
        let start = self.entry(file, number).filter(|&start| start < file.len())?;
        // Require increasing offsets, because a zeroed entry would point at the first frame.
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
                let (end, is_last) = scan_items(file, start, 1, &mut starts).ok()?;
                (is_last && starts.count() == 1).then_some(end)?
            }
        };
        (start < end && end <= file.len()).then_some(start..end)
    }

    /// The byte range of a frame's items, from a scan of all items that runs once.
    pub fn range_from_scan(&self, file: &Blob, number: u64) -> Result<Range<u64>> {
        let starts = self.scanned.get(|| self.scan_all(file))?;
        match starts.get(number).zip(starts.get(number + 1)) {
            Some((start, end)) if start < end => Ok(start..end),
            _ => Err(damaged!("frame {number} cannot be found: the file is truncated or corrupt")),
        }
    }

    /// Frames before any damage are numbered from the start, and frames after it from the end.
    fn scan_all(&self, file: &Blob) -> Result<Offsets> {
        let mut starts = Offsets::default();
        let mut at = self.start;
        let mut damaged: Option<Range<u64>> = None;
        loop {
            let (end, is_last) = scan_items(file, at, self.count, &mut starts)?;
            starts.push(end);
            if is_last || starts.count() > self.count {
                break;
            }
            let damaged = damaged.get_or_insert(starts.count()..0);
            damaged.end = starts.count();
            match next_frame(file, end + 1)? {
                Some(next) => at = next,
                None => return Ok(starts.truncated(damaged.start)),
            }
        }
        let all = match damaged {
            Some(damaged) => starts.renumber_around(damaged, self.count + 1),
            None => (starts.count() == self.count + 1).then_some(starts),
        };
        all.ok_or_else(|| {
            damaged!("its items do not make the {} frames that its header has", self.count)
        })
    }
}

/// Follows the items from offset `first`, pushing each frame's offset until `starts` has more than
/// `count`. Returns the offset where it stopped, and whether the sequence delimiter is there.
fn scan_items(file: &Blob, first: u64, count: u64, starts: &mut Offsets) -> Result<(u64, bool)> {
    let mut at = first;
    loop {
        let item = Item::at(file, at)?;
        let end = at + HEADER_BYTES + item.length;
        if item.tag != ITEM_TAG || end > file.len() || starts.count() > count {
            return Ok((at, item.tag == SEQUENCE_DELIMITER_TAG));
        }
        if at == first || item.starts_a_frame() {
            starts.push(at);
        }
        at = end;
    }
}

fn starts_codestream(bytes: &[u8]) -> bool {
    bytes.starts_with(&START_OF_JPEG) || bytes.starts_with(&jpeg2000::CODESTREAM_START)
}

/// The offset of the first item at or after `from` that starts a JPEG or JPEG 2000 codestream.
fn next_frame(file: &Blob, from: u64) -> Result<Option<u64>> {
    for at in (from..file.len()).step_by(SCAN_BYTES as usize) {
        let bytes = file.read_range(at..file.len().min(at + SCAN_BYTES + 2 * HEADER_BYTES))?;
        let is_frame_start = |index: &usize| {
            bytes.get(index + HEADER_BYTES as usize..).is_some_and(starts_codestream)
        };
        if let Some(index) = memchr::memmem::find_iter(&bytes, &ITEM_TAG).find(is_frame_start) {
            return Ok(Some(at + index as u64));
        }
    }
    Ok(None)
}
