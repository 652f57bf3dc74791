//! Where the scanner took its photos. Positions are in scanned pixels: those of the finest level
//! before any was dropped.
//!
//! The table has 9 bytes for each photo, row by row: a flag, then x and y in level-0 pixels. Only
//! its summary stays in memory. A slide without a table has its photos on a regular grid.

use std::ops::Range;

use super::index::Record;
use super::settings::Settings;
use crate::codec::zlib::{Wrapper, ZStream};
use crate::error::damaged;
use crate::{Blob, Error, Result, limits};

const ENTRY_BYTES: usize = 9;
/// The number of entries in one cached page of an inflated table. Larger pages waste the cache,
/// and with smaller ones the table is inflated more often.
const PAGE_ENTRIES: usize = 2000;

/// The table of positions, in one of the data files.
pub struct Table {
    pub file: Blob,
    pub record: Record,
    pub is_compressed: bool,
}

impl Table {
    fn stored(&self) -> Result<Vec<u8>> {
        let (start, length) = (u64::from(self.record.offset), u64::from(self.record.length));
        limits::check("its size in bytes", length, 2 * ENTRY_BYTES as u64 * limits::MAX_PHOTOS)?;
        self.file.read_range(start..start + length)
    }

    /// Inflates the table into one buffer, page after page, until that holds the page `wanted`.
    fn inflate_page(&self, wanted: usize) -> Result<Vec<u8>> {
        let (stored, mut stream) = (self.stored()?, ZStream::new(Wrapper::Zlib));
        let (mut page, mut read) = (vec![0; PAGE_ENTRIES * ENTRY_BYTES], 0);
        for _ in 0..=wanted {
            read += stream.inflate(&stored[read..], &mut page).map_err(corrupt)?.read;
        }
        Ok(page)
    }

    /// Reads the whole table, and checks it.
    pub fn read_all(&self, settings: &Settings) -> Result<Vec<u8>> {
        let (length, mut bytes) = (count(settings) * ENTRY_BYTES, self.stored()?);
        let mut has_ended = true;
        if self.is_compressed {
            let mut inflated = vec![0; length + 1];
            let step =
                ZStream::new(Wrapper::Zlib).inflate(&bytes, &mut inflated).map_err(corrupt)?;
            inflated.truncate(step.written);
            (bytes, has_ended) = (inflated, step.has_ended);
        }
        if bytes.len() != length || !has_ended {
            return Err(damaged!("it should have {length} bytes: it is truncated or corrupt"));
        }
        if bytes.iter().step_by(ENTRY_BYTES).any(|&flag| flag > 1) {
            return Err(damaged!("a photo's flag is neither 0 nor 1"));
        }
        Ok(bytes)
    }

    /// Reads one photo's position through the page cache.
    pub fn position(&self, settings: &Settings, photo: [u32; 2]) -> Result<[i64; 2]> {
        let number = number(settings, photo);
        if !self.is_compressed {
            let mut entry = [0; ENTRY_BYTES];
            self.file
                .read(u64::from(self.record.offset) + (number * ENTRY_BYTES) as u64, &mut entry)?;
            return Ok(parse(settings, &entry));
        }
        let (page, entry) = (number / PAGE_ENTRIES, number % PAGE_ENTRIES);
        let bytes = self.file.derived_page((self.record, page), || self.inflate_page(page))?;
        Ok(parse(settings, &bytes[entry * ENTRY_BYTES..]))
    }
}

fn corrupt(cause: String) -> Error {
    damaged!("it is corrupt: {cause}")
}

fn count(settings: &Settings) -> usize {
    settings.photos().iter().map(|&count| count as usize).product()
}

fn number(settings: &Settings, [column, row]: [u32; 2]) -> usize {
    row as usize * settings.photos()[0] as usize + column as usize
}

fn parse(settings: &Settings, entry: &[u8]) -> [i64; 2] {
    let coordinate = |axis: usize| i32::from_le_bytes(entry[1..].as_chunks().0[axis]);
    [0, 1].map(|axis| i64::from(coordinate(axis)) * i64::from(settings.levels[0].step))
}

/// A photo's position, from the bytes of a whole table.
pub fn position_in(table: &[u8], settings: &Settings, photo: [u32; 2]) -> [i64; 2] {
    parse(settings, &table[number(settings, photo) * ENTRY_BYTES..])
}

/// The position on the regular grid of the photos in one column or row.
pub fn nominal_position(settings: &Settings, axis: usize, at: u32) -> i64 {
    let side = f64::from(settings.image_size[axis]) * f64::from(settings.divisions);
    (f64::from(at) * (side - settings.overlap[axis])) as i64
}

/// Which photos were taken, and how far those of each column and row spread.
pub struct Photos {
    /// One bit for each photo.
    taken: Box<[u64]>,
    /// The least and greatest position in each column and row, in level-0 pixels. Empty without a
    /// table, and `[MAX, MIN]` where no photo was taken.
    spreads: [Box<[[i32; 2]]>; 2],
}

impl Photos {
    pub fn none_taken(settings: &Settings) -> Self {
        let lines = |count: u32| if settings.table.is_some() { count as usize } else { 0 };
        let spreads =
            settings.photos().map(|count| vec![[i32::MAX, i32::MIN]; lines(count)].into());
        Self { taken: vec![0; count(settings).div_ceil(64)].into(), spreads }
    }

    pub fn mark_taken(&mut self, settings: &Settings, photo: [u32; 2], position: [i64; 2]) {
        let number = number(settings, photo);
        self.taken[number / 64] |= 1 << (number % 64);
        for (axis, spreads) in self.spreads.iter_mut().enumerate() {
            if let Some([least, greatest]) = spreads.get_mut(photo[axis] as usize) {
                let at = (position[axis] / i64::from(settings.levels[0].step)) as i32;
                (*least, *greatest) = (at.min(*least), at.max(*greatest));
            }
        }
    }

    /// Whether any photo was taken in the square of `side` photos that starts at `first`.
    pub fn any_taken(&self, settings: &Settings, first: [u32; 2], side: u32) -> bool {
        let [columns, rows] =
            [0, 1].map(|axis| first[axis]..settings.photos()[axis].min(first[axis] + side));
        let is_taken = |number: usize| self.taken[number / 64] >> (number % 64) & 1 == 1;
        rows.into_iter()
            .any(|row| columns.clone().any(|column| is_taken(number(settings, [column, row]))))
    }

    /// The columns or rows that may have a photo whose position is in `positions`.
    pub fn lines_at(&self, settings: &Settings, axis: usize, positions: Range<f64>) -> Range<u32> {
        let may_have = |&at: &u32| {
            let [least, greatest] = match self.spreads[axis].get(at as usize) {
                Some(spread) => spread.map(|at| f64::from(at) * f64::from(settings.levels[0].step)),
                None => [nominal_position(settings, axis, at) as f64; 2],
            };
            least <= greatest && least < positions.end && positions.start <= greatest
        };
        let mut lines = 0..settings.photos()[axis];
        lines.find(may_have).map_or(0..0, |first| first..lines.rfind(may_have).unwrap_or(first) + 1)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.taken)
            + self.spreads.iter().map(|all| size_of_val(&**all)).sum::<usize>()
    }
}
