//! Decodes every chunk of a file, on all CPUs.

use std::sync::{Mutex, PoisonError};

use tilecache_client::{Error, Result};
use tilecache_formats::{Access, Grid, Region, Source, Workspace};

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

pub fn verify(source: &Source) -> Damage {
    let grids = Grid::all(source.description());
    let planes = source.description().info.planes;
    let chunks = grids.iter().enumerate().flat_map(|(level, grid)| {
        (0..planes as usize).flat_map(move |plane| {
            let whole = Region { level, plane, end: grid.size, ..Region::default() };
            whole.cells(grid.chunk).map(move |cell| whole.within(cell, grid.chunk))
        })
    });
    let count = |grid: &Grid| {
        (0..3).map(|axis| u64::from(grid.size[axis].div_ceil(grid.chunk[axis]))).product::<u64>()
    };
    let total = grids.iter().map(count).sum::<u64>() * u64::from(planes);
    let bar = crate::progress_bar(total, "chunks");
    let chunks = Mutex::new(chunks);
    let damage = Mutex::new(Damage { chunks: total, ..Damage::default() });
    let next = || chunks.lock().ok()?.next();
    let work = || {
        let mut workspace = Workspace::default();
        while let Some(chunk) = next() {
            if let Err(error) = read_chunk(source, &grids[chunk.level], &chunk, &mut workspace) {
                let mut damage = damage.lock().unwrap_or_else(PoisonError::into_inner);
                damage.bad += 1;
                damage.first.get_or_insert(error);
            }
            bar.inc(1);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    bar.finish_and_clear();
    damage.into_inner().unwrap_or_else(PoisonError::into_inner)
}
