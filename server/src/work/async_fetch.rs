//! The fetch stage of a batch whose bytes are in an object store. It first downloads any missing
//! pieces of chunk tables, and then the chunks. No worker waits during a download.

use std::sync::Arc;

use tilecache_formats::{FetchedBytes, ReadPlan, ReadProgress, Source};
use tilecache_protocol::Result;
use tilecache_remote::Download;

use super::fetch::{FetchResult, FetchedRead, RegionRead, catch_panic};
use crate::images::Images;

/// A piece of a table may point to another. A batch that needs more rounds fetches by blocking.
const MAX_ROUNDS: u8 = 6;

type Plans = Vec<Result<(ReadPlan, ReadProgress)>>;

/// Reads of one image that are waiting for a download.
pub struct AsyncFetch {
    reads: Vec<RegionRead>,
    source: Arc<Source>,
    /// One read plan for each read. `None` while tables are being downloaded.
    plans: Option<Plans>,
    round: u8,
}

pub enum FetchStep {
    Decode(FetchResult),
    Download(Box<(AsyncFetch, Download)>),
    /// The reads cannot be planned without blocking, as when the file must be reopened or searched.
    RetryBlocking(Vec<RegionRead>),
}

/// What the scheduler stores for a batch that waits for a permit.
pub enum ResumeData {
    Fetched(FetchResult),
    Downloaded(AsyncFetch, Result<Download>),
}

impl AsyncFetch {
    pub fn begin(images: &Images, reads: Vec<RegionRead>) -> FetchStep {
        match images.open_files.get(reads[0].image.id) {
            Some(source) => Self { reads, source, plans: None, round: 0 }.next_round(),
            None => FetchStep::RetryBlocking(reads),
        }
    }

    fn next_round(mut self) -> FetchStep {
        self.round += 1;
        let result = catch_panic(|| self.source.file().path(), || self.plan());
        // An error is dropped here, because the blocking retry gives each read its own.
        let Ok(Some((plans, download))) = result else {
            return FetchStep::RetryBlocking(self.reads);
        };
        self.plans = plans;
        match download.is_complete() {
            true => self.resume(Ok(download)),
            false => FetchStep::Download(Box::new((self, download))),
        }
    }

    /// The next download, with the read plans if it is for chunks. `None` if planning must block.
    fn plan(&self) -> Result<Option<(Option<Plans>, Download)>> {
        let mut plans = Vec::with_capacity(self.reads.len());
        let mut pieces = Vec::new();
        for read in &self.reads {
            match self.source.try_plan(&read.region) {
                Ok(plan) => plans.push(plan),
                Err(missing) if missing.is_empty() || self.round >= MAX_ROUNDS => return Ok(None),
                Err(missing) => pieces.extend(missing),
            }
        }
        if !pieces.is_empty() {
            return Ok(Some((None, Download::from_pieces(pieces))));
        }
        let download = self.source.download(plans.iter().flatten().map(|(plan, _)| plan))?;
        Ok(Some((Some(plans), download)))
    }

    /// Continues after a download has ended. May block on the disk cache.
    pub fn resume(self, download: Result<Download>) -> FetchStep {
        let finish = || self.source.check(download).map(FetchedBytes::from_download);
        let bytes = match catch_panic(|| self.source.file().path(), finish) {
            Ok(bytes) => bytes,
            Err(error) => {
                let failed = self.reads.into_iter().map(|read| (read, Some(Err(error.clone()))));
                return FetchStep::Decode(FetchResult::Regions(failed.collect()));
            }
        };
        let Some(plans) = self.plans else { return self.next_round() };
        let with_bytes = |(plan, progress)| {
            let (source, bytes) = (self.source.clone(), bytes.clone());
            FetchedRead { source, progress, plan, bytes }
        };
        let fetched = plans.into_iter().map(|plan| Some(plan.map(with_bytes)));
        FetchStep::Decode(FetchResult::Regions(self.reads.into_iter().zip(fetched).collect()))
    }
}
