//! The append-only log of pieces. Each piece links to the one before it on the same tile.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::{Pod, Zeroable};

use crate::patches::Span;

/// The log is kept in memory until it has this many bytes, so a small one never reaches the disk.
const BUFFER_BYTES: usize = 8 << 20;

/// A tile's column and row.
pub type TileIndex = [u32; 2];

/// The place of a record in the log. A size of zero ends a list.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Link {
    offset: u64,
    size: u64,
}

/// The start of a record. The piece's values follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    previous: Link,
    spans: [Span; 2],
}

pub struct Log {
    /// The file has no name, so it vanishes with the process.
    file: File,
    file_size: u64,
    /// The records that follow those in the file.
    buffer: Vec<u8>,
    last_records: HashMap<TileIndex, Link>,
}

impl Log {
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        Ok(Self { file, file_size: 0, buffer: Vec::new(), last_records: HashMap::new() })
    }

    /// The tiles that have pieces, in no particular order.
    pub fn tiles(&self) -> impl Iterator<Item = TileIndex> {
        self.last_records.keys().copied()
    }

    pub fn append<'a>(
        &mut self,
        tile: TileIndex,
        spans: [Span; 2],
        values: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.file.write_all_at(&self.buffer, self.file_size)?;
            self.file_size += self.buffer.len() as u64;
            self.buffer.clear();
        }
        let (last, start) = (self.last_records.entry(tile).or_default(), self.buffer.len());
        self.buffer.extend(bytemuck::bytes_of(&Header { previous: *last, spans }));
        values.for_each(|row| self.buffer.extend_from_slice(row));
        let size = (self.buffer.len() - start) as u64;
        *last = Link { offset: self.file_size + start as u64, size };
        Ok(())
    }

    /// Calls `visit` with the spans and the values of each piece of a tile. The values are read
    /// into `scratch`, and so are aligned for `f32`.
    pub fn for_each_piece(
        &self,
        tile: TileIndex,
        scratch: &mut Vec<f32>,
        mut visit: impl FnMut([Span; 2], &[u8]),
    ) -> io::Result<()> {
        let mut link = self.last_records.get(&tile).copied().unwrap_or_default();
        while link.size > 0 {
            let size = link.size as usize;
            scratch.resize(scratch.len().max(size.div_ceil(size_of::<f32>())), 0.0);
            let record = &mut bytemuck::cast_slice_mut(scratch)[..size];
            match link.offset.checked_sub(self.file_size) {
                Some(start) => record.copy_from_slice(&self.buffer[start as usize..][..size]),
                None => self.file.read_exact_at(record, link.offset)?,
            }
            let (header, values) = record.split_at(size_of::<Header>());
            let Header { previous, spans } = bytemuck::pod_read_unaligned(header);
            visit(spans, values);
            link = previous;
        }
        Ok(())
    }
}
