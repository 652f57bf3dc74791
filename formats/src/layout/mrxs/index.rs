//! `Index.dat`, which says where each image and record is in the data files.
//!
//! After a version and the slide's id, the file has little-endian 32-bit integers. The first two
//! point to tables of lists: one list for each level, and one for each record outside the pyramid.
//! A list is a chain of pages, each with a count, a pointer to the next page, and its entries.
//!
//! An index can have megabytes, so only a summary stays in memory: the bounding box of each run of
//! entries. Scanners list images in blocks or rows, so a patch needs few runs.

use std::ops::Range;

use super::settings::Settings;
use crate::error::damaged;
use crate::{Blob, Result};

const VERSION: &[u8] = b"01.02";
const ENTRY_BYTES: usize = 16;
const MAX_RUN_ENTRIES: usize = 256;

/// Where some bytes are in the data files.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Record {
    pub offset: u32,
    pub length: u32,
    pub file: u32,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// The column and row of the first scanned image that the entry's image covers.
    pub cell: [u32; 2],
    pub record: Record,
}

/// Consecutive entries of one page, and the first and last column and row among them.
struct Run {
    offset: u32,
    count: u16,
    bounds: [[u16; 2]; 2],
}

/// The summary of one level's list.
pub struct LevelIndex(Box<[Run]>);

fn integers<const N: usize>(bytes: &[u8]) -> [u32; N] {
    std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at]))
}

fn entries<'a>(bytes: &'a [u8], settings: &Settings) -> impl Iterator<Item = Entry> + use<'a> {
    let columns = settings.images[0];
    bytes.chunks_exact(ENTRY_BYTES).map(integers).map(move |[number, offset, length, file]| Entry {
        cell: [number % columns, number / columns],
        record: Record { offset, length, file },
    })
}

/// A whole index file, which is in memory only while a slide is opened or described.
pub struct IndexFile {
    bytes: Vec<u8>,
    /// The offsets of the table of levels and of the table of other records.
    tables: [u32; 2],
    /// The bytes that pages have yet to account for. Pages that form a loop exhaust them.
    unvisited: usize,
}

impl IndexFile {
    pub fn new(bytes: Vec<u8>, settings: &Settings) -> Result<Self> {
        let header = [VERSION, settings.slide_id.as_bytes()].concat();
        if !bytes.starts_with(&header) {
            return Err(damaged!("it is truncated or corrupt, or belongs to another slide"));
        }
        let mut file = Self { unvisited: bytes.len(), bytes, tables: [0; 2] };
        file.tables = file.integers_at(header.len() as u64)?;
        Ok(file)
    }

    fn slice(&self, offset: u64, length: u64) -> Result<&[u8]> {
        let bytes = self.bytes.get(offset as usize..(offset + length) as usize);
        bytes.ok_or_else(|| damaged!("it points past its own end: it is truncated or corrupt"))
    }

    fn integers_at<const N: usize>(&self, offset: u64) -> Result<[u32; N]> {
        self.slice(offset, 4 * N as u64).map(integers)
    }

    /// The first entry of a record outside the pyramid. It follows an empty page.
    pub fn record(&self, number: u64) -> Result<Record> {
        let [list] = self.integers_at(u64::from(self.tables[1]) + 4 * number)?;
        let [empty, page] = self.integers_at(list.into())?;
        let [count, _, _, _, offset, length, file] = self.integers_at(page.into())?;
        if list == 0 || empty != 0 || page == 0 || count == 0 {
            return Err(damaged!("record {number} is empty or corrupt"));
        }
        Ok(Record { offset, length, file })
    }

    /// Checks a level's entries, passes each to `visit`, and summarises them.
    pub fn scan(
        &mut self,
        settings: &Settings,
        level: usize,
        mut visit: impl FnMut(Entry),
    ) -> Result<LevelIndex> {
        let step = settings.levels[level].step;
        let is_valid = |Entry { cell, record }: &Entry| {
            cell[1] < settings.images[1]
                && cell.iter().all(|at| at.is_multiple_of(step))
                && (record.file as usize) < settings.data_files.len()
        };
        let mut runs = Vec::new();
        let [mut page] = self.integers_at(u64::from(self.tables[0]) + 4 * level as u64)?;
        if page == 0 {
            return Err(damaged!("level {level} has no list of images"));
        }
        while page != 0 {
            let [count, next] = self.integers_at(page.into())?;
            let (start, length) = (page + 8, u64::from(count) * ENTRY_BYTES as u64);
            let offsets = (start..).step_by(MAX_RUN_ENTRIES * ENTRY_BYTES);
            let in_page = self.slice(start.into(), length)?;
            for (run, offset) in in_page.chunks(MAX_RUN_ENTRIES * ENTRY_BYTES).zip(offsets) {
                let mut bounds = [[u16::MAX, 0]; 2];
                for entry in entries(run, settings) {
                    if !is_valid(&entry) {
                        return Err(damaged!("an entry of level {level} is corrupt"));
                    }
                    for ([first, last], at) in bounds.iter_mut().zip(entry.cell) {
                        (*first, *last) = ((*first).min(at as u16), (*last).max(at as u16));
                    }
                    visit(entry);
                }
                runs.push(Run { offset, count: (run.len() / ENTRY_BYTES) as u16, bounds });
            }
            let unvisited = self.unvisited.checked_sub(8 + length as usize);
            self.unvisited = unvisited.ok_or_else(|| damaged!("its pages form a loop"))?;
            page = next;
        }
        Ok(LevelIndex(runs.into()))
    }
}

impl LevelIndex {
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// The entries whose cells are in these ranges of columns and rows, in the order of the list.
    pub fn find(
        &self,
        file: &Blob,
        settings: &Settings,
        cells: &[Range<u32>; 2],
    ) -> Result<Vec<Entry>> {
        let overlaps = |run: &&Run| {
            let mut axes = run.bounds.iter().zip(cells);
            axes.all(|(&[first, last], cells)| {
                cells.start <= last.into() && u32::from(first) < cells.end
            })
        };
        let is_inside = |entry: &Entry| (0..2).all(|axis| cells[axis].contains(&entry.cell[axis]));
        let (mut found, mut failure) = (Vec::new(), Ok(()));
        let mut buffer = [0; MAX_RUN_ENTRIES * ENTRY_BYTES];
        for run in self.0.iter().filter(overlaps) {
            let bytes = &mut buffer[..usize::from(run.count) * ENTRY_BYTES];
            // Go on after a failure, so that all the pages that are pending are fetched together.
            match file.read(run.offset.into(), bytes) {
                Ok(()) => found.extend(entries(bytes, settings).filter(is_inside)),
                Err(error) => failure = failure.and(Err(error)),
            }
        }
        failure.map(|()| found)
    }
}
