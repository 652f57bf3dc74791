//! A batch's first stage, which waits for storage and uses almost no CPU.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use smallvec::SmallVec;
use tilecache_formats::{Access, Blob, FetchedBytes, ReadPlan, ReadProgress, Region, Source};
use tilecache_protocol::{Error, ErrorKind, Result};

use super::miss::Miss;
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

    pub fn fetch(&self, images: &Images) -> Result<FetchedRead> {
        let fetch = || {
            let source = images.source(&self.image)?;
            let mut progress = ReadProgress::default();
            let plan = source.plan(&self.region, &mut progress)?;
            let bytes = source.fetch(&plan)?;
            Ok(FetchedRead { source, progress, plan, bytes })
        };
        catch_panic(|| self.image.path(), fetch)
    }
}

/// The current read plan of a [`RegionRead`], and the stored bytes that the plan needs.
pub struct FetchedRead {
    pub source: Arc<Source>,
    pub progress: ReadProgress,
    pub plan: ReadPlan,
    pub bytes: FetchedBytes,
}

/// What a batch has fetched. Errors are passed on to the decode stage, which reports them.
pub enum FetchResult {
    Query(Box<FileQuery>, Result<Blob>),
    /// A read has `None` if a library such as OpenSlide does its I/O while decoding.
    Regions(Vec<(RegionRead, Option<Result<FetchedRead>>)>),
}

/// Turns a panic in a parser or codec into an error for the file at `path`.
pub fn catch_panic<T, P: AsRef<Path>>(
    path: impl FnOnce() -> P,
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        let message = "reading it hit a bug in tilecache: see the daemon's log";
        Err(Error::new(ErrorKind::Internal, message).at(path().as_ref().display()))
    })
}

impl FetchResult {
    pub fn for_regions(images: &Images, reads: Vec<RegionRead>, before_each: impl Fn()) -> Self {
        let fetch = |read: RegionRead| {
            let access = read.image.grid(&read.region).access;
            if matches!(access, Access::OpenSlideChunks | Access::OpenSlideRegion) {
                return (read, None);
            }
            before_each();
            let fetched = read.fetch(images);
            (read, Some(fetched))
        };
        Self::Regions(reads.into_iter().map(fetch).collect())
    }

    pub fn has_read(&self) -> bool {
        match self {
            Self::Query(..) => true,
            Self::Regions(reads) => reads.iter().any(|(_, fetched)| fetched.is_some()),
        }
    }
}
