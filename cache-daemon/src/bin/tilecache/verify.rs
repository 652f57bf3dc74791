//! `tilecache info --verify`: decodes every chunk of a file, on all CPUs.

use std::sync::{Mutex, PoisonError};

use tilecache_client::{Error, ErrorKind, ImageKind, Result};
use tilecache_formats::{Access, LevelGrid, Region, Source, Workspace};

/// The maximum working memory of one read. If requests are slow, chunks are read a row at a time.
const MAX_ROW_BYTES: u32 = 4 << 20;

#[derive(Default)]
pub struct Verification {
    pub chunks: u64,
    pub bad_chunks: u64,
    pub first_error: Option<Error>,
}

fn read_chunk(
    source: &Source,
    grid: &LevelGrid,
    chunk: &Region,
    work: &mut Workspace,
) -> Result<()> {
    source.check_missing(chunk)?;
    // An uncompressed strip may be as large as the file, so it is read in parts.
    let shape = if grid.access == Access::Direct { grid.decode_unit() } else { grid.chunk };
    for cell in chunk.cells(shape) {
        source.read(&chunk.clip_to_cell(cell, shape), work)?;
    }
    Ok(())
}

/// Returns the errors of a row's damaged chunks. Reads the whole row at once, and only if that
/// fails, each chunk separately. A storage failure is returned as `Err`.
fn verify_row(
    source: &Source,
    grid: &LevelGrid,
    row: &Region,
    work: &mut Workspace,
) -> Result<Vec<Error>> {
    let chunks: Vec<_> =
        row.cells(grid.chunk).map(|cell| row.clip_to_cell(cell, grid.chunk)).collect();
    if chunks.len() > 1 {
        match source.check_missing(row).and_then(|()| source.read(row, work)) {
            Ok(_) => return Ok(Vec::new()),
            Err(error) if is_storage_error(source, &error) => return Err(error),
            Err(_) => {}
        }
    }
    let mut errors = Vec::new();
    for chunk in chunks {
        match read_chunk(source, grid, &chunk, work) {
            Err(error) if is_storage_error(source, &error) => return Err(error),
            read => errors.extend(read.err()),
        }
    }
    Ok(errors)
}

fn is_storage_error(source: &Source, error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Changed) || source.files().is_gone()
}

pub fn verify(source: &Source) -> Verification {
    let mut grids = LevelGrid::for_levels(source.description()).into_vec();
    if source.description().info.kind == ImageKind::Volume {
        // A volume's other levels have the same voxels.
        grids.truncate(1);
    }
    let planes = source.description().info.tile_planes();
    let profile = source.files().profile();
    let rows = grids.iter().enumerate().flat_map(|(level, grid)| {
        let mut shape = grid.chunk;
        if profile.is_async && grid.access != Access::Direct {
            shape[0] = shape[0].saturating_mul((MAX_ROW_BYTES / grid.working_bytes.max(1)).max(1));
        }
        (0..planes as usize).flat_map(move |plane| {
            let whole = Region { level, plane, end: grid.size, ..Region::default() };
            whole.cells(shape).map(move |cell| whole.clip_to_cell(cell, shape))
        })
    });
    let count = |grid: &LevelGrid| {
        (0..3).map(|axis| u64::from(grid.size[axis].div_ceil(grid.chunk[axis]))).product::<u64>()
    };
    let total = grids.iter().map(count).sum::<u64>() * u64::from(planes);
    if let [LevelGrid { access: Access::Streamed(_), .. }] = *grids {
        // A single checksum covers a compressed stream, and reading any part verifies it.
        let corner = Region { end: [1; 3], ..Region::default() };
        let first_error = source.read(&corner, &mut Workspace::default()).err();
        let bad_chunks = if first_error.is_some() { total } else { 0 };
        return Verification { chunks: total, bad_chunks, first_error };
    }
    let bar = crate::progress_bar(total, "chunks");
    let rows = Mutex::new(Some(rows));
    let verification = Mutex::new(Verification { chunks: total, ..Verification::default() });
    let next = || rows.lock().ok()?.as_mut()?.next();
    let work = || {
        let mut workspace = Workspace::default();
        while let Some(row) = next() {
            let grid = &grids[row.level];
            let errors = verify_row(source, grid, &row, &mut workspace).unwrap_or_else(|error| {
                // Storage failed. Skip the remaining rows, which would each take as long to fail.
                drop(rows.lock().map(|mut rows| rows.take()));
                vec![error]
            });
            for error in errors {
                let mut verification = verification.lock().unwrap_or_else(PoisonError::into_inner);
                verification.bad_chunks += 1;
                verification.first_error.get_or_insert(error);
            }
            bar.inc(row.cells(grid.chunk).count() as u64);
        }
    };
    let cpus = tilecache_protocol::cpus::count();
    let has_small_chunks = grids.iter().all(|grid| grid.working_bytes <= MAX_ROW_BYTES);
    let threads = if has_small_chunks { cpus.max(profile.concurrency) } else { cpus };
    crate::threads::map_concurrently(&vec![(); threads], |()| work());
    bar.finish_and_clear();
    verification.into_inner().unwrap_or_else(PoisonError::into_inner)
}
