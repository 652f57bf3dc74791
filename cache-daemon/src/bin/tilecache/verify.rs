//! Decodes every chunk of a file, on all CPUs.

use parking_lot::Mutex;
use tilecache_client::Error;
use tilecache_daemon::to_protocol_error;
use tilecache_formats::{Fetched, Region, Source, Workspace};

#[derive(Default)]
pub struct Damage {
    pub chunks: u64,
    pub bad: u64,
    pub first: Option<Error>,
}

pub fn verify(source: &Source) -> Damage {
    let description = source.description();
    let chunks = description.levels.iter().enumerate().flat_map(|(number, level)| {
        (0..description.planes as usize).flat_map(move |plane| {
            let whole = Region { level: number, plane, start: [0; 3], end: level.size };
            whole.cells(level.chunk).map(move |cell| whole.within(cell, level.chunk))
        })
    });
    let count = |level: &tilecache_formats::Level| {
        (0..3).map(|axis| u64::from(level.size[axis].div_ceil(level.chunk[axis]))).product::<u64>()
    };
    let total = description.levels.iter().map(count).sum::<u64>() * u64::from(description.planes);
    let (bar, chunks) = (crate::progress_bar(total, "chunks"), Mutex::new(chunks));
    let damage = Mutex::new(Damage { chunks: total, ..Damage::default() });
    let next = || chunks.lock().next();
    let work = || {
        let (mut fetched, mut workspace) = (Fetched::default(), Workspace::default());
        while let Some(chunk) = next() {
            if let Err(error) = source
                .check_missing(&chunk)
                .and_then(|()| source.fetch(&chunk, &mut fetched))
                .and_then(|()| source.decode(&chunk, &fetched, &mut workspace))
            {
                let mut damage = damage.lock();
                damage.bad += 1;
                damage.first.get_or_insert_with(|| to_protocol_error(error));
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
    damage.into_inner()
}
