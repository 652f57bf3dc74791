//! A batch's first stage, which waits for storage and uses almost no CPU.
//!
//! Every read takes this path, whatever its store. A fetch that is pending holds no worker.

use std::sync::Arc;

use smallvec::SmallVec;
use tilecache_formats::{FetchedPlan, FetchedPlans, ImageFiles, Region, fetch_regions};
use tilecache_protocol::Result;
use tilecache_protocol::allocation::ensure_room;
use tilecache_storage::{Continuation, Fetch, Pending};

use super::miss::Miss;
use super::panics::catch_panic;
use super::task_kind::FileQuery;
use crate::images::{Image, Images};
use crate::pending::PendingDecode;
use crate::store::InsertPolicy;

pub type Misses = SmallVec<[Miss; 1]>;

/// A pending decode that a worker has claimed: the region to read, and the misses that it answers.
pub struct RegionRead {
    pub pending: Arc<PendingDecode<Miss>>,
    pub image: Arc<Image>,
    pub region: Region,
    pub misses: Misses,
}

impl RegionRead {
    pub fn insert_policy(&self) -> InsertPolicy {
        self.misses.iter().map(Miss::insert_policy).max().unwrap_or(InsertPolicy::Probation)
    }

    pub fn is_demand(&self) -> bool {
        self.misses.iter().any(|miss| miss.request.purpose.is_demand())
    }

    /// Fetches for this read alone, and blocks until that is done.
    pub fn fetch(&self, images: &Images) -> Result<FetchedPlan> {
        let fetch = || start(images, &self.image, vec![self.region], true).wait();
        let first = catch_panic(|| self.image.path(), fetch)?.into_iter().flatten().next();
        first.expect("a fetch that may block has an outcome for each region")
    }
}

/// What a batch has fetched. Errors are passed on to the decode stage, which reports them.
pub enum FetchResult {
    Query(Box<FileQuery>, Result<ImageFiles>),
    /// A read has `None` if a library such as OpenSlide does its I/O while decoding.
    Regions(Vec<(RegionRead, Option<Result<FetchedPlan>>)>),
}

/// What a worker does next with a batch.
pub enum FetchStep {
    Decode(FetchResult),
    Park(Box<(Vec<RegionRead>, Pending<FetchedPlans>)>),
    /// The reads cannot be planned without blocking, as when the file must be reopened or searched.
    RetryBlocking(Vec<RegionRead>),
}

/// What the scheduler stores for a batch that waits for a permit.
pub enum ResumeData {
    Fetched(FetchResult),
    Arrived(Vec<RegionRead>, Continuation<FetchedPlans>),
}

fn start(
    images: &Images,
    image: &Image,
    regions: Vec<Region>,
    may_block: bool,
) -> Fetch<FetchedPlans> {
    match may_block
        .then(|| images.source(image))
        .or_else(|| images.open_files.get(image.id).map(Ok))
    {
        Some(Ok(source)) => fetch_regions(source, regions, may_block),
        Some(Err(error)) => Err(error).into(),
        None => Ok(None).into(),
    }
}

impl FetchStep {
    /// Plans and fetches `reads`, which are of one image. The worker waits for storage only if the
    /// scheduler expects it to.
    pub fn begin(images: &Images, reads: Vec<RegionRead>) -> Self {
        let image = reads[0].image.clone();
        let needed = reads.iter().map(|read| read.misses[0].cost().bytes()).max().unwrap_or(0);
        if let Err(error) = ensure_room(needed as usize) {
            return Self::after(reads, || Err(error.at(image.path().display())).into());
        }
        if image.grid(&reads[0].region).access.is_external() {
            return Self::Decode(FetchResult::Regions(
                reads.into_iter().map(|read| (read, None)).collect(),
            ));
        }
        let may_block = !reads.iter().flat_map(|read| &read.misses).all(Miss::is_async);
        let regions = reads.iter().map(|read| read.region).collect();
        Self::after(reads, || match start(images, &image, regions, may_block) {
            fetch if may_block => fetch.wait().into(),
            fetch => fetch,
        })
    }

    /// Runs one stretch of the fetch for `reads`, up to its end or its next round trip.
    pub fn after(reads: Vec<RegionRead>, run: impl FnOnce() -> Fetch<FetchedPlans>) -> Self {
        let fetch = catch_panic(|| reads[0].image.path(), || Ok(run()));
        let plans = match fetch.unwrap_or_else(|error| Err(error).into()) {
            Fetch::Pending(pending) => return Self::Park(Box::new((reads, pending))),
            Fetch::Ready(Ok(None)) => return Self::RetryBlocking(reads),
            Fetch::Ready(Ok(Some(plans))) => plans,
            Fetch::Ready(Err(error)) => reads.iter().map(|_| Err(error.clone())).collect(),
        };
        Self::Decode(FetchResult::Regions(
            reads.into_iter().zip(plans.into_iter().map(Some)).collect(),
        ))
    }

    /// Whether the step has read from storage, so that its timing says how slow that is.
    pub fn has_read(&self) -> bool {
        let Self::Decode(FetchResult::Regions(reads)) = self else { return true };
        reads.iter().any(|(_, fetched)| fetched.is_some())
    }
}
