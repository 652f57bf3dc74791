//! Decodes every chunk of a file, on all CPUs.

use std::sync::{Mutex, PoisonError};

use tilecache_client::{Error, ErrorKind, Result};
use tilecache_formats::{Access, Grid, Region, Source, Workspace};

/// A server is asked for the chunks of a row together, as far as they take so many bytes, by so
/// many threads.
const ROW_BYTES: u32 = 4 << 20;
const WAITING_THREADS: usize = 32;

#[derive(Default)]
pub struct Damage {
    pub chunks: u64,
    pub bad: u64,
    pub first: Option<Error>,
}

fn read_chunk(source: &Source, grid: &Grid, chunk: &Region, work: &mut Workspace) -> Result<()> {
    source.check_missing(chunk)?;
    // A plain strip may be as large as its file.
    let shape = if grid.access == Access::Direct { grid.unit() } else { grid.chunk };
    for cell in chunk.cells(shape) {
        source.read(&chunk.within(cell, shape), work)?;
    }
    Ok(())
}

/// Tries a row in one read, and only if that fails each of its chunks. It fails if storage does.
fn errors_in(
    source: &Source,
    grid: &Grid,
    row: &Region,
    work: &mut Workspace,
) -> Result<Vec<Error>> {
    let chunks: Vec<_> = row.cells(grid.chunk).map(|cell| row.within(cell, grid.chunk)).collect();
    if chunks.len() > 1 {
        match source.check_missing(row).and_then(|()| source.read(row, work)) {
            Ok(_) => return Ok(Vec::new()),
            Err(error) if is_of_storage(source, &error) => return Err(error),
            Err(_) => {}
        }
    }
    let mut errors = Vec::new();
    for chunk in chunks {
        match read_chunk(source, grid, &chunk, work) {
            Err(error) if is_of_storage(source, &error) => return Err(error),
            read => errors.extend(read.err()),
        }
    }
    Ok(errors)
}

fn is_of_storage(source: &Source, error: &Error) -> bool {
    let is_lost = matches!(error.kind(), ErrorKind::Io | ErrorKind::NotFound | ErrorKind::Changed);
    error.kind() == ErrorKind::Unavailable || (source.file().is_remote() && is_lost)
}

pub fn verify(source: &Source) -> Damage {
    let grids = Grid::all(source.description());
    let planes = source.description().info.planes;
    let is_remote = source.file().is_remote();
    let rows = grids.iter().enumerate().flat_map(|(level, grid)| {
        let mut shape = grid.chunk;
        if is_remote && grid.access != Access::Direct {
            shape[0] = shape[0].saturating_mul((ROW_BYTES / grid.working_bytes.max(1)).max(1));
        }
        (0..planes as usize).flat_map(move |plane| {
            let whole = Region { level, plane, end: grid.size, ..Region::default() };
            whole.cells(shape).map(move |cell| whole.within(cell, shape))
        })
    });
    let count = |grid: &Grid| {
        (0..3).map(|axis| u64::from(grid.size[axis].div_ceil(grid.chunk[axis]))).product::<u64>()
    };
    let total = grids.iter().map(count).sum::<u64>() * u64::from(planes);
    if let [Grid { access: Access::Streamed(_), .. }] = *grids {
        // One checksum covers all of it, and any read checks that.
        let corner = Region { end: [1; 3], ..Region::default() };
        let first = source.read(&corner, &mut Workspace::default()).err();
        return Damage { chunks: total, bad: if first.is_some() { total } else { 0 }, first };
    }
    let bar = crate::progress_bar(total, "chunks");
    let rows = Mutex::new(Some(rows));
    let damage = Mutex::new(Damage { chunks: total, ..Damage::default() });
    let next = || rows.lock().ok()?.as_mut()?.next();
    let work = || {
        let mut workspace = Workspace::default();
        while let Some(row) = next() {
            let grid = &grids[row.level];
            let errors = errors_in(source, grid, &row, &mut workspace).unwrap_or_else(|error| {
                // Each of the others would take as long to fail.
                drop(rows.lock().map(|mut rows| rows.take()));
                vec![error]
            });
            for error in errors {
                let mut damage = damage.lock().unwrap_or_else(PoisonError::into_inner);
                damage.bad += 1;
                damage.first.get_or_insert(error);
            }
            bar.inc(row.cells(grid.chunk).count() as u64);
        }
    };
    std::thread::scope(|scope| {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let is_light = grids.iter().all(|grid| grid.working_bytes <= ROW_BYTES);
        for _ in 0..if is_remote && is_light { cpus.max(WAITING_THREADS) } else { cpus } {
            scope.spawn(work);
        }
    });
    bar.finish_and_clear();
    damage.into_inner().unwrap_or_else(PoisonError::into_inner)
}
