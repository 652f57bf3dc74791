//! The image file directories (IFDs) of TIFF and BigTIFF. Tag values are read only on demand,
//! because tables of tile offsets can take many megabytes.

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::Range;

pub use tiff::tags::Tag;

use crate::byte_order::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Blob, Error, Result, limits};

/// The private tag that identifies Hamamatsu NDPI.
pub const NDPI_FORMAT: Tag = Tag::Unknown(65420);
// TIFF field types.
const ASCII: u16 = 2;
const LONG: u16 = 4;
const RATIONAL: u16 = 5;
/// The number of values that [`Entry::any`] reads at a time.
const SCAN_BATCH: u64 = 1 << 14;

/// An IFD entry: a tag, and the type, count and location of its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    tag: u16,
    field_type: u16,
    order: ByteOrder,
    pub count: u64,
    /// The file offset of the values, which points into the entry itself if they are stored inline.
    offset: u64,
    /// In an NDPI past 4 GiB, the high 32 bits of an inline LONG value.
    high: u32,
}

impl Entry {
    fn value_bytes(&self) -> u64 {
        match self.field_type {
            3 | 8 => 2,
            4 | 9 | 11 | 13 => 4,
            5 | 10 | 12 | 16..=18 => 8,
            _ => 1,
        }
    }

    pub fn byte_count(&self) -> u64 {
        self.count.saturating_mul(self.value_bytes())
    }

    pub fn check_range(&self, file: &Blob) -> Result<()> {
        file.check_range(self.offset, self.byte_count()).map_err(|error| error.at(self.name()))
    }

    fn name(&self) -> String {
        format!("tag {:?}", Tag::from_u16_exhaustive(self.tag))
    }

    /// Reads the first `out.len()` bytes of the values.
    pub fn read(&self, file: &Blob, out: &mut [u8]) -> Result<()> {
        file.read(self.offset, out).map_err(|error| error.at(self.name()))
    }

    pub fn bytes(&self, file: &Blob) -> Result<Vec<u8>> {
        self.check_range(file)?;
        limits::check("a tag's size in bytes", self.byte_count(), limits::MAX_TAG_BYTES)?;
        self.prefix(file, limits::MAX_TAG_BYTES)
    }

    pub fn prefix(&self, file: &Blob, max_bytes: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.byte_count().min(max_bytes) as usize];
        self.read(file, &mut bytes)?;
        Ok(bytes)
    }

    pub fn integer(&self, file: &Blob, index: u64) -> Result<u64> {
        if !matches!(self.field_type, 1 | 3 | 4 | 8 | 9 | 13 | 16..=18) || index >= self.count {
            return Err(damaged!("{} has no integer value at position {index}", self.name()));
        }
        let bytes = &mut [0; 8][..self.value_bytes() as usize];
        let offset = self.offset.saturating_add(index.saturating_mul(self.value_bytes()));
        Self { offset, ..*self }.read(file, bytes)?;
        Ok(self.order.unsigned(bytes) | u64::from(self.high) << 32)
    }

    /// The first value, as a signed integer.
    pub fn signed(&self, file: &Blob) -> Result<i64> {
        self.integer(file, 0)?;
        Ok(self.order.signed(&self.prefix(file, self.value_bytes())?))
    }

    /// Whether any integer value at `indexes` passes `test`. The range must lie within `count`.
    pub fn any(
        &self,
        file: &Blob,
        indexes: Range<u64>,
        mut test: impl FnMut(u64) -> bool,
    ) -> Result<bool> {
        let size = self.value_bytes();
        for first in indexes.clone().step_by(SCAN_BATCH as usize) {
            let count = SCAN_BATCH.min(indexes.end - first);
            let part = Self { offset: self.offset + first * size, count, ..*self };
            let bytes = part.prefix(file, count * size)?;
            if bytes.chunks(size as usize).any(|value| test(self.order.unsigned(value))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn float(&self, file: &Blob) -> Result<f64> {
        let bytes = self.prefix(file, self.value_bytes())?;
        Ok(match (self.field_type, bytes.len()) {
            (RATIONAL, 8) => {
                self.order.unsigned(&bytes[..4]) as f64 / self.order.unsigned(&bytes[4..]) as f64
            }
            (11 | 12, 4 | 8) => self.order.float(&bytes),
            _ => self.integer(file, 0)? as f64,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Ifd {
    pub order: ByteOrder,
    entries: Vec<Entry>,
}

fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Ifd {
    pub fn get(&self, tag: Tag) -> Option<Entry> {
        self.entries.iter().find(|entry| entry.tag == tag.to_u16() && entry.count > 0).copied()
    }

    pub fn require(&self, tag: Tag) -> Result<Entry> {
        self.get(tag).ok_or_else(|| damaged!("the directory lacks the tag {tag:?}"))
    }

    pub fn integer_or(&self, file: &Blob, tag: Tag, default: u64) -> Result<u64> {
        self.get(tag).map_or(Ok(default), |entry| entry.integer(file, 0))
    }

    /// ImageWidth and ImageLength, with zero for either that cannot be read.
    pub fn size(&self, file: &Blob) -> [u32; 2] {
        let side = |tag| self.integer_or(file, tag, 0).ok()?.try_into().ok();
        [Tag::ImageWidth, Tag::ImageLength].map(|tag| side(tag).unwrap_or(0))
    }

    /// A tag's first value, if finite. Damage gives `None`, so decoding must not depend on the tag.
    pub fn float(&self, file: &Blob, tag: Tag) -> Option<f64> {
        self.get(tag)?.float(file).ok().filter(|value| value.is_finite())
    }

    pub fn text(&self, file: &Blob, tag: Tag) -> Result<Option<String>> {
        self.get(tag).map(|entry| Ok(until_nul(&entry.bytes(file)?))).transpose()
    }

    /// Fails if the tag is present but its values lie past the end of the file.
    pub fn check_not_truncated(&self, file: &Blob, tag: Tag) -> Result<()> {
        self.get(tag).map_or(Ok(()), |entry| entry.check_range(file))
    }

    /// An ASCII tag's first 4 KiB, enough to detect a vendor. Empty if absent or unreadable.
    pub fn text_prefix(&self, file: &Blob, tag: Tag) -> String {
        let prefix = self.get(tag).and_then(|entry| entry.prefix(file, 4096).ok());
        until_nul(&prefix.unwrap_or_default())
    }

    pub fn is_tiled(&self) -> bool {
        self.get(Tag::TileWidth).is_some()
    }
}

/// A TIFF file and its main chain of IFDs.
pub struct Tiff<'a> {
    pub file: &'a Blob,
    /// The main chain, which is never empty.
    pub ifds: Vec<Ifd>,
    order: ByteOrder,
    /// The size of an offset in bytes: 4, or 8 in BigTIFF.
    offset_bytes: usize,
    /// Whether the file is an NDPI larger than 4 GiB. Its next-IFD offsets then have 64 bits, and
    /// each is followed by the high 32 bits of every entry's value or offset.
    has_high_halves: bool,
    /// The numbers of IFDs and of tags read so far, including SubIFDs.
    read_counts: Cell<(u64, u64)>,
    /// The file offset of the first zeroed IFD or tag value seen so far.
    pub zeroed: Cell<Option<u64>>,
}

impl<'a> Tiff<'a> {
    /// Reads the main chain of IFDs. `None` if the file is not a TIFF.
    pub fn open(file: &'a Blob) -> Result<Option<Self>> {
        Self::open_up_to(file, usize::MAX)
    }

    /// Like [`Self::open`], but reads only the first `count` IFDs.
    pub fn open_up_to(file: &'a Blob, count: usize) -> Result<Option<Self>> {
        let (order, offset_bytes) = match file.head() {
            [b'I', b'I', 42, 0, ..] => (ByteOrder::Little, 4),
            [b'M', b'M', 0, 42, ..] => (ByteOrder::Big, 4),
            [b'I', b'I', 43, 0, ..] => (ByteOrder::Little, 8),
            [b'M', b'M', 0, 43, ..] => (ByteOrder::Big, 8),
            _ => return Ok(None),
        };
        let (ifds, read_counts, zeroed) = Default::default();
        let mut tiff =
            Self { file, ifds, order, offset_bytes, has_high_halves: false, read_counts, zeroed };
        tiff.has_high_halves = offset_bytes == 4 && file.len() > u32::MAX.into() && tiff.is_ndpi();
        let first = tiff.read_integer(offset_bytes as u64, tiff.next_offset_bytes());
        let mut next = first.map_err(|error| error.at("the TIFF header"))?;
        let mut seen = HashSet::new();
        while next != 0 && tiff.ifds.len() < count {
            let location = format!("directory {}", tiff.ifds.len());
            if !seen.insert(next) {
                return Err(damaged!(
                    "{location} repeats an earlier one: the directories form a loop"
                ));
            }
            let ifd;
            (ifd, next) = tiff.read_ifd(next).map_err(|error| error.at(location))?;
            tiff.ifds.push(ifd);
        }
        if tiff.ifds.is_empty() {
            return Err(damaged!(
                "the TIFF file has no directory: it is truncated or was never finished"
            ));
        }
        Ok(Some(tiff))
    }

    fn is_ndpi(&self) -> bool {
        let first = self.read_integer(4, 8).and_then(|link| self.read_ifd(link));
        // In other TIFFs, a 64-bit first offset leads to no IFD, so zeros there are not damage.
        self.zeroed.take();
        first.is_ok_and(|(ifd, _)| ifd.get(NDPI_FORMAT).is_some())
    }

    fn next_offset_bytes(&self) -> usize {
        if self.has_high_halves { 8 } else { self.offset_bytes }
    }

    pub fn first(&self) -> &Ifd {
        &self.ifds[0]
    }

    /// Records damage if BitsPerSample is zero, as it is when out-of-line values were zeroed.
    pub fn check_for_zeroed_values(&self, ifd: &Ifd) {
        let bits = ifd.get(Tag::BitsPerSample);
        if let Some(bits) = bits.filter(|bits| bits.integer(self.file, 0) == Ok(0)) {
            self.note_zeroed(bits.offset);
        }
    }

    fn note_zeroed(&self, offset: u64) {
        self.zeroed.set(self.zeroed.get().or(Some(offset)));
    }

    pub fn sub_ifds(&self, parent: &Ifd) -> Result<Vec<Ifd>> {
        let Some(entry) = parent.get(Tag::SubIfd) else { return Ok(Vec::new()) };
        limits::check("the number of levels", entry.count, limits::MAX_LEVELS)?;
        let read = |index| {
            let (ifd, _) = self.read_ifd(entry.integer(self.file, index)?)?;
            self.check_for_zeroed_values(&ifd);
            Ok(ifd)
        };
        let in_sub_ifd = |index, error: Error| error.at(format_args!("SubIFD {index}"));
        (0..entry.count).map(|i| read(i).map_err(|error| in_sub_ifd(i, error))).collect()
    }

    fn read_integer(&self, offset: u64, size: usize) -> Result<u64> {
        let bytes = &mut [0; 8][..size];
        self.file.read(offset, bytes)?;
        Ok(self.order.unsigned(bytes))
    }

    /// Reads the IFD at `offset`, and the offset of the next IFD.
    fn read_ifd(&self, offset: u64) -> Result<(Ifd, u64)> {
        let order = self.order;
        let offset_bytes = self.offset_bytes;
        if offset == 0 {
            self.note_zeroed(offset);
            return Ok((Ifd { order, entries: Vec::new() }, 0));
        }
        let count_bytes = if offset_bytes == 8 { 8 } else { 2 };
        let entry_bytes = 4 + 2 * offset_bytes;
        let count = self.read_integer(offset, count_bytes)?;
        if count > u16::MAX.into() {
            return Err(unsupported!("it claims {count} tags, past the limit of {}", u16::MAX));
        }
        let (ifds, tags) = self.read_counts.get();
        self.read_counts.set((ifds + 1, tags + count));
        limits::check("the number of directories", ifds + 1, limits::MAX_DIRECTORIES)?;
        limits::check("the number of tags", tags + count, limits::MAX_TAGS)?;

        let start = offset + count_bytes as u64;
        let table_bytes = count as usize * entry_bytes;
        let high_bytes = if self.has_high_halves { 4 * count as usize } else { 0 };
        let mut bytes = vec![0; table_bytes + self.next_offset_bytes() + high_bytes];
        self.file.read(start, &mut bytes)?;
        let (table, rest) = bytes.split_at(table_bytes);
        let (next, halves) = rest.split_at(self.next_offset_bytes());
        let is_ndpi = (table.chunks_exact(entry_bytes))
            .any(|raw| order.unsigned(&raw[..2]) == u64::from(NDPI_FORMAT.to_u16()));
        let entries = table.chunks_exact(entry_bytes).enumerate().map(|(index, raw)| {
            let mut entry = Entry {
                tag: order.unsigned(&raw[..2]) as u16,
                field_type: order.unsigned(&raw[2..4]) as u16,
                order,
                count: order.unsigned(&raw[4..4 + offset_bytes]),
                offset: order.unsigned(&raw[4 + offset_bytes..]),
                high: 0,
            };
            let high = halves.as_chunks::<4>().0.get(index).map_or(0, |half| order.unsigned(half));
            // Hamamatsu stores even short ASCII values out of line, but other NDPI writers do not.
            let is_out_of_line = || {
                let last = (entry.offset | high << 32).saturating_add(entry.count - 1);
                entry.offset > 0 && self.read_integer(last, 1) == Ok(0)
            };
            let is_ndpi_text = is_ndpi && entry.field_type == ASCII && entry.count > 0;
            if entry.byte_count() <= offset_bytes as u64 && !(is_ndpi_text && is_out_of_line()) {
                entry.offset = start + (index * entry_bytes + 4 + offset_bytes) as u64;
                entry.high = if entry.field_type == LONG { high as u32 } else { 0 };
            } else {
                entry.offset |= high << 32;
            }
            entry
        });
        let ifd = Ifd { order, entries: entries.collect() };
        // Zeroing covers whole entries, or the last one's count and value and the next-IFD offset.
        let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        if table.is_empty()
            || table.chunks_exact(entry_bytes).any(|raw| is_zero(&raw[..4]))
            || (is_zero(next) && is_zero(&table[table_bytes - 2 * offset_bytes..]))
        {
            self.note_zeroed(offset);
        }
        Ok((ifd, order.unsigned(next)))
    }
}
