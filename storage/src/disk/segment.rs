//! A segment: one cache file, which holds the fetched blocks of a 4 MiB range of an object.
//!
//! The file starts with a table of each block's offset and checksum. The blocks follow in the order
//! in which they were fetched.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind::{NotFound, UnexpectedEof};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::budget::{Budget, FILE_OVERHEAD};

/// Requests are rounded up to whole blocks, so a block is small compared with a chunk.
pub const BLOCK_BYTES: usize = 1 << 10;
pub const SEGMENT_BYTES: u64 = 4 << 20;
const ENTRY_BYTES: usize = 8;
const TABLE_BYTES: u64 = SEGMENT_BYTES / (BLOCK_BYTES / ENTRY_BYTES) as u64;
/// The bytes that follow the table. Writing them extends a new file past the table, and is harmless
/// if another writer has already done so.
const MAGIC: &[u8] = b"tilecache bytes\n";
/// A file's modification time records its last use for LRU eviction, to within this interval.
const TOUCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Segment {
    pub path: PathBuf,
    /// The checksum seed, which differs between segments so that another file's block is rejected.
    pub seed: u32,
}

impl Segment {
    fn checksum(&self, number: usize, block: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.seed.wrapping_add(number as u32));
        hasher.update(block);
        hasher.finalize()
    }

    /// Fills `out` with the blocks from number `first`. Returns false if any is missing or damaged.
    pub fn read(&self, first: usize, out: &mut [u8]) -> io::Result<bool> {
        match File::open(&self.path).and_then(|file| self.read_from(&file, first, out)) {
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Ok(false),
            result => result,
        }
    }

    fn read_from(&self, file: &File, first: usize, out: &mut [u8]) -> io::Result<bool> {
        let mut table = vec![[[0; 4]; 2]; out.len().div_ceil(BLOCK_BYTES)];
        let table_offset = (first * ENTRY_BYTES) as u64;
        file.read_exact_at(table.as_flattened_mut().as_flattened_mut(), table_offset)?;
        let entries: Vec<_> =
            table.into_iter().map(|entry| entry.map(u32::from_le_bytes)).collect();
        if entries.iter().any(|&[offset, _]| offset == 0) {
            return Ok(false);
        }
        let mut rest = &mut *out;
        for run in entries
            .chunk_by(|[one, _], [next, _]| one.checked_add(BLOCK_BYTES as u32) == Some(*next))
        {
            let (filled, remaining) = rest.split_at_mut(rest.len().min(run.len() * BLOCK_BYTES));
            file.read_exact_at(filled, run[0][0].into())?;
            rest = remaining;
        }
        let mut blocks = (first..).zip(out.chunks(BLOCK_BYTES)).zip(entries);
        if !blocks.all(|((number, block), [_, checksum])| self.checksum(number, block) == checksum)
        {
            return Ok(false);
        }
        if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > TOUCH_INTERVAL) {
            file.set_modified(SystemTime::now())?;
        }
        Ok(true)
    }

    /// Appends `blocks`, numbered from `first`. Returns false if the budget has no room for them.
    pub fn write(&self, first: usize, blocks: &[u8], budget: &Budget) -> io::Result<bool> {
        if !budget.spend(blocks.len() as u64)? {
            return Ok(false);
        }
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(false).mode(0o600);
        let mut file = options.open(&self.path)?;
        let start = TABLE_BYTES + MAGIC.len() as u64;
        if file.metadata()?.len() < start {
            if !budget.spend(start + FILE_OVERHEAD)? {
                return Ok(false);
            }
            file.write_all_at(MAGIC, TABLE_BYTES)?;
        }
        // With `O_APPEND` the kernel gives each write its own offset, even across processes.
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        file.write_all(blocks)?;
        let end = file.stream_position()?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;

        let mut table = Vec::new();
        let offsets = (end.saturating_sub(blocks.len() as u64)..).step_by(BLOCK_BYTES);
        for ((number, block), offset) in (first..).zip(blocks.chunks(BLOCK_BYTES)).zip(offsets) {
            table.extend(u32::try_from(offset).unwrap_or(0).to_le_bytes());
            table.extend(self.checksum(number, block).to_le_bytes());
        }
        file.write_all_at(&table, (first * ENTRY_BYTES) as u64)?;
        Ok(true)
    }
}
