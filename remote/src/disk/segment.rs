//! One file of the cache: the blocks that were fetched of 4 MiB of an object.
//!
//! It starts with a table that has each block's place and checksum. Blocks follow as they came.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::budget::{Budget, FILE_OVERHEAD};

/// Requests are rounded to whole blocks, so a block is small beside a chunk.
pub const BLOCK_BYTES: usize = 1 << 10;
pub const SEGMENT_BYTES: u64 = 4 << 20;
const ENTRY_BYTES: usize = 8;
const TABLE_BYTES: u64 = SEGMENT_BYTES / (BLOCK_BYTES / ENTRY_BYTES) as u64;
/// It follows the table. Writing it makes room for that, and harms nothing if another has done so.
const MARK: &[u8] = b"tilecache bytes\n";
/// A file's date says when it was last used, to within this.
const TOUCH_EVERY: Duration = Duration::from_secs(10);

pub struct Segment {
    pub path: PathBuf,
    /// Differs between segments, so that no block passes for one of another file.
    pub seed: u32,
}

impl Segment {
    fn checksum(&self, number: usize, block: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.seed.wrapping_add(number as u32));
        hasher.update(block);
        hasher.finalize()
    }

    /// Fills `out` with the blocks from the `first` on. False if one is missing or damaged.
    pub fn read(&self, first: usize, out: &mut [u8]) -> io::Result<bool> {
        match File::open(&self.path).and_then(|file| self.read_from(&file, first, out)) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                ) =>
            {
                Ok(false)
            }
            result => result,
        }
    }

    fn read_from(&self, file: &File, first: usize, out: &mut [u8]) -> io::Result<bool> {
        let mut table = vec![[[0; 4]; 2]; out.len().div_ceil(BLOCK_BYTES)];
        file.read_exact_at(
            table.as_flattened_mut().as_flattened_mut(),
            (first * ENTRY_BYTES) as u64,
        )?;
        let entries: Vec<_> =
            table.into_iter().map(|entry| entry.map(u32::from_le_bytes)).collect();
        if entries.iter().any(|&[place, _]| place == 0) {
            return Ok(false);
        }
        let mut rest = &mut *out;
        for run in entries
            .chunk_by(|[one, _], [next, _]| one.checked_add(BLOCK_BYTES as u32) == Some(*next))
        {
            let (now, later) = rest.split_at_mut(rest.len().min(run.len() * BLOCK_BYTES));
            file.read_exact_at(now, run[0][0].into())?;
            rest = later;
        }
        let mut blocks = (first..).zip(out.chunks(BLOCK_BYTES)).zip(entries);
        if !blocks.all(|((number, block), [_, checksum])| self.checksum(number, block) == checksum)
        {
            return Ok(false);
        }
        if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > TOUCH_EVERY) {
            file.set_modified(SystemTime::now())?;
        }
        Ok(true)
    }

    /// Adds blocks from the `first` on. False if the budget has no room just now.
    pub fn write(&self, first: usize, blocks: &[u8], budget: &Budget) -> io::Result<bool> {
        if !budget.spend(blocks.len() as u64)? {
            return Ok(false);
        }
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        let start = TABLE_BYTES + MARK.len() as u64;
        if file.metadata()?.len() < start {
            if !budget.spend(start + FILE_OVERHEAD)? {
                return Ok(false);
            }
            file.write_all_at(MARK, TABLE_BYTES)?;
        }
        // The kernel gives each append a place of its own, whichever process it is from.
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        file.write_all(blocks)?;
        let end = file.stream_position()?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;

        let mut table = Vec::new();
        let places = (end.saturating_sub(blocks.len() as u64)..).step_by(BLOCK_BYTES);
        for ((number, block), place) in (first..).zip(blocks.chunks(BLOCK_BYTES)).zip(places) {
            table.extend(u32::try_from(place).unwrap_or(0).to_le_bytes());
            table.extend(self.checksum(number, block).to_le_bytes());
        }
        file.write_all_at(&table, (first * ENTRY_BYTES) as u64)?;
        Ok(true)
    }
}
