//! TIFF and BigTIFF directories. Values stay in the file until they are asked for, since chunk
//! tables can take many megabytes.

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::Range;

pub use tiff::tags::Tag;

use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Blob, Result, limits};

/// Marks Hamamatsu's NDPI.
pub const NDPI_FORMAT: Tag = Tag::Unknown(65420);
const ASCII: u16 = 2;
const LONG: u16 = 4;
const RATIONAL: u16 = 5;
/// Values that a search reads at once.
const SEARCHED: u64 = 1 << 14;

/// A tag's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    tag: u16,
    kind: u16,
    order: ByteOrder,
    pub count: u64,
    /// Where the values are in the file, be it inside the directory.
    offset: u64,
    /// In an NDPI, the high half of a lone value.
    high: u32,
}

impl Entry {
    fn value_bytes(&self) -> u64 {
        match self.kind {
            3 | 8 => 2,
            4 | 9 | 11 | 13 => 4,
            5 | 10 | 12 | 16..=18 => 8,
            _ => 1,
        }
    }

    pub fn byte_count(&self) -> u64 {
        self.count.saturating_mul(self.value_bytes())
    }

    /// Fails unless all the values lie inside the file.
    pub fn check_range(&self, file: &Blob) -> Result<()> {
        file.check_range(self.offset, self.byte_count()).map_err(|error| error.at(self.name()))
    }

    fn name(&self) -> String {
        format!("tag {:?}", Tag::from_u16_exhaustive(self.tag))
    }

    /// Reads the first `out.len()` bytes.
    pub fn read(&self, file: &Blob, out: &mut [u8]) -> Result<()> {
        file.read_cached(self.offset, out).map_err(|error| error.at(self.name()))
    }

    pub fn bytes(&self, file: &Blob) -> Result<Vec<u8>> {
        self.check_range(file)?;
        limits::check("a tag's size in bytes", self.byte_count(), limits::TAG_BYTES)?;
        self.prefix(file, limits::TAG_BYTES)
    }

    /// The first bytes of the values, up to `most`.
    pub fn prefix(&self, file: &Blob, most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.byte_count().min(most) as usize];
        self.read(file, &mut bytes)?;
        Ok(bytes)
    }

    pub fn integer(&self, file: &Blob, index: u64) -> Result<u64> {
        if !matches!(self.kind, 1 | 3 | 4 | 8 | 9 | 13 | 16..=18) || index >= self.count {
            return Err(damaged!("{} has no whole number at position {index}", self.name()));
        }
        let bytes = &mut [0; 8][..self.value_bytes() as usize];
        let offset = self.offset.saturating_add(index.saturating_mul(self.value_bytes()));
        Self { offset, ..*self }.read(file, bytes)?;
        Ok(self.order.unsigned(bytes) | u64::from(self.high) << 32)
    }

    /// The first value, of a type with a sign.
    pub fn signed(&self, file: &Blob) -> Result<i64> {
        self.integer(file, 0)?;
        Ok(self.order.signed(&self.prefix(file, self.value_bytes())?))
    }

    /// Whether any of the whole numbers at `indexes` passes the test. The entry has them all.
    pub fn any(
        &self,
        file: &Blob,
        indexes: Range<u64>,
        mut test: impl FnMut(u64) -> bool,
    ) -> Result<bool> {
        let size = self.value_bytes();
        for first in indexes.clone().step_by(SEARCHED as usize) {
            let count = SEARCHED.min(indexes.end - first);
            let part = Self { offset: self.offset + first * size, count, ..*self };
            let bytes = part.prefix(file, count * size)?;
            if bytes.chunks(size as usize).any(|value| test(self.order.unsigned(value))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn real(&self, file: &Blob) -> Result<f64> {
        let bytes = self.prefix(file, self.value_bytes())?;
        Ok(match (self.kind, bytes.len()) {
            (RATIONAL, 8) => {
                self.order.unsigned(&bytes[..4]) as f64 / self.order.unsigned(&bytes[4..]) as f64
            }
            (11 | 12, 4 | 8) => self.order.float(&bytes),
            _ => self.integer(file, 0)? as f64,
        })
    }
}

/// One image file directory.
#[derive(Clone, Debug)]
pub struct Directory {
    pub order: ByteOrder,
    entries: Vec<Entry>,
}

fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Directory {
    pub fn get(&self, tag: Tag) -> Option<Entry> {
        self.entries.iter().find(|entry| entry.tag == tag.to_u16() && entry.count > 0).copied()
    }

    pub fn require(&self, tag: Tag) -> Result<Entry> {
        self.get(tag).ok_or_else(|| damaged!("the directory lacks the tag {tag:?}"))
    }

    pub fn integer_or(&self, file: &Blob, tag: Tag, default: u64) -> Result<u64> {
        self.get(tag).map_or(Ok(default), |entry| entry.integer(file, 0))
    }

    /// The width and height, or zero where they cannot be read.
    pub fn size(&self, file: &Blob) -> [u32; 2] {
        let side = |tag| self.integer_or(file, tag, 0).ok()?.try_into().ok();
        [Tag::ImageWidth, Tag::ImageLength].map(|tag| side(tag).unwrap_or(0))
    }

    /// A descriptive number. A damaged one counts as absent, as pixels do not depend on it.
    pub fn real(&self, file: &Blob, tag: Tag) -> Option<f64> {
        self.get(tag)?.real(file).ok().filter(|value| value.is_finite())
    }

    pub fn text(&self, file: &Blob, tag: Tag) -> Result<Option<String>> {
        self.get(tag).map(|entry| Ok(text_of(&entry.bytes(file)?))).transpose()
    }

    /// Fails if the tag is there, and its values are not: the file was cut.
    pub fn check_whole(&self, file: &Blob, tag: Tag) -> Result<()> {
        self.get(tag).map_or(Ok(()), |entry| entry.check_range(file))
    }

    /// The start of a text, which is enough to recognise a vendor. Empty if there is none.
    pub fn text_start(&self, file: &Blob, tag: Tag) -> String {
        self.get(tag)
            .and_then(|entry| entry.prefix(file, 4096).ok())
            .map_or_else(String::new, |bytes| text_of(&bytes))
    }

    pub fn is_tiled(&self) -> bool {
        self.get(Tag::TileWidth).is_some()
    }
}

/// A TIFF file's chain of directories.
pub struct Tiff<'a> {
    pub file: &'a Blob,
    /// Never empty.
    pub directories: Vec<Directory>,
    order: ByteOrder,
    /// The size of an offset: 4, or 8 in BigTIFF.
    word: usize,
    /// It is an NDPI that passes 4 GiB. Its links have 64 bits, and the high halves of a
    /// directory's values follow its link.
    has_high_halves: bool,
    /// Directories and tags read so far, SubIFDs included.
    read: Cell<(u64, u64)>,
    /// The offset of the first zeroed directory among those read so far.
    pub zeroed: Cell<Option<u64>>,
}

impl<'a> Tiff<'a> {
    /// `None` if the file is no TIFF.
    pub fn open(file: &'a Blob) -> Result<Option<Self>> {
        let (order, word) = match file.head() {
            [b'I', b'I', 42, 0, ..] => (ByteOrder::Little, 4),
            [b'M', b'M', 0, 42, ..] => (ByteOrder::Big, 4),
            [b'I', b'I', 43, 0, ..] => (ByteOrder::Little, 8),
            [b'M', b'M', 0, 43, ..] => (ByteOrder::Big, 8),
            _ => return Ok(None),
        };
        let (read, zeroed) = Default::default();
        let mut tiff = Self {
            file,
            directories: Vec::new(),
            order,
            word,
            has_high_halves: false,
            read,
            zeroed,
        };
        tiff.has_high_halves = word == 4 && file.len() > u32::MAX.into() && tiff.is_ndpi();
        let first = tiff.number(word as u64, tiff.link_bytes());
        let mut next = first.map_err(|error| error.at("the TIFF header"))?;
        let mut seen = HashSet::new();
        while next != 0 {
            let place = format!("directory {}", tiff.directories.len());
            if !seen.insert(next) {
                return Err(damaged!(
                    "{place} is an earlier one again: the directories form a loop"
                ));
            }
            let directory;
            (directory, next) = tiff.directory_at(next).map_err(|error| error.at(place))?;
            tiff.directories.push(directory);
        }
        if tiff.directories.is_empty() {
            return Err(damaged!(
                "the TIFF file has no directory: it is truncated or was never finished"
            ));
        }
        Ok(Some(tiff))
    }

    fn is_ndpi(&self) -> bool {
        let first = self.number(4, 8).and_then(|link| self.directory_at(link));
        // In any other TIFF, those eight bytes lead to no directory.
        self.zeroed.take();
        first.is_ok_and(|(directory, _)| directory.get(NDPI_FORMAT).is_some())
    }

    fn link_bytes(&self) -> usize {
        if self.has_high_halves { 8 } else { self.word }
    }

    pub fn first(&self) -> &Directory {
        &self.directories[0]
    }

    /// Notes a directory as zeroed if its values that are stored apart are.
    pub fn check_values(&self, directory: &Directory) {
        let bits = directory.get(Tag::BitsPerSample);
        if let Some(bits) = bits.filter(|bits| bits.integer(self.file, 0) == Ok(0)) {
            self.note_zeroed(bits.offset);
        }
    }

    fn note_zeroed(&self, offset: u64) {
        self.zeroed.set(self.zeroed.get().or(Some(offset)));
    }

    pub fn sub_directories(&self, parent: &Directory) -> Result<Vec<Directory>> {
        let Some(entry) = parent.get(Tag::SubIfd) else { return Ok(Vec::new()) };
        limits::check("the number of levels", entry.count, limits::LEVELS)?;
        let read = |index| {
            let (directory, _) = self.directory_at(entry.integer(self.file, index)?)?;
            self.check_values(&directory);
            Ok(directory)
        };
        (0..entry.count)
            .map(|index| {
                read(index).map_err(|error: crate::Error| error.at(format!("SubIFD {index}")))
            })
            .collect()
    }

    fn number(&self, offset: u64, size: usize) -> Result<u64> {
        let bytes = &mut [0; 8][..size];
        self.file.read_cached(offset, bytes)?;
        Ok(self.order.unsigned(bytes))
    }

    /// Reads a directory, and the offset of the next.
    fn directory_at(&self, offset: u64) -> Result<(Directory, u64)> {
        let order = self.order;
        let word = self.word;
        if offset == 0 {
            self.note_zeroed(offset);
            return Ok((Directory { order, entries: Vec::new() }, 0));
        }
        let count_bytes = if word == 8 { 8 } else { 2 };
        let entry_bytes = 4 + 2 * word;
        let count = self.number(offset, count_bytes)?;
        if count > u16::MAX.into() {
            return Err(unsupported!("it claims {count} tags, past the limit of {}", u16::MAX));
        }
        let (directories, tags) = self.read.get();
        self.read.set((directories + 1, tags + count));
        limits::check("the number of directories", directories + 1, limits::DIRECTORIES)?;
        limits::check("the number of tags", tags + count, limits::TAGS)?;

        let start = offset + count_bytes as u64;
        let table_bytes = count as usize * entry_bytes;
        let high_bytes = if self.has_high_halves { 4 * count as usize } else { 0 };
        let mut bytes = vec![0; table_bytes + self.link_bytes() + high_bytes];
        self.file.read_cached(start, &mut bytes)?;
        let (table, rest) = bytes.split_at(table_bytes);
        let (next, halves) = rest.split_at(self.link_bytes());
        let is_ndpi = (table.chunks_exact(entry_bytes))
            .any(|raw| order.unsigned(&raw[..2]) == u64::from(NDPI_FORMAT.to_u16()));
        let entries = table.chunks_exact(entry_bytes).enumerate().map(|(index, raw)| {
            let mut entry = Entry {
                tag: order.unsigned(&raw[..2]) as u16,
                kind: order.unsigned(&raw[2..4]) as u16,
                order,
                count: order.unsigned(&raw[4..4 + word]),
                offset: order.unsigned(&raw[4 + word..]),
                high: 0,
            };
            let high = halves.as_chunks::<4>().0.get(index).map_or(0, |half| order.unsigned(half));
            // Hamamatsu stores even the shortest texts apart, but other programs do not.
            let is_text_apart = || {
                let last = (entry.offset | high << 32).saturating_add(entry.count - 1);
                entry.offset > 0 && self.number(last, 1) == Ok(0)
            };
            let is_ndpi_text = is_ndpi && entry.kind == ASCII && entry.count > 0;
            if entry.byte_count() <= word as u64 && !(is_ndpi_text && is_text_apart()) {
                entry.offset = start + (index * entry_bytes + 4 + word) as u64;
                entry.high = if entry.kind == LONG { high as u32 } else { 0 };
            } else {
                entry.offset |= high << 32;
            }
            entry
        });
        let directory = Directory { order, entries: entries.collect() };
        // Zeros take whole entries, or the link with the count and the value before it.
        let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        if table.is_empty()
            || table.chunks_exact(entry_bytes).any(|raw| is_zero(&raw[..4]))
            || (is_zero(next) && is_zero(&table[table_bytes - 2 * word..]))
        {
            self.note_zeroed(offset);
        }
        Ok((directory, order.unsigned(next)))
    }
}
