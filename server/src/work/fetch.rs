//! A run's first stage: all that waits for storage, and next to no computing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use smallvec::SmallVec;
use tilecache_formats::{Access, Blob, Fetched, Progress, Recipe, Region, Source};
use tilecache_protocol::{Error, ErrorKind, Result};

use super::wish::{FileCall, Waiter};
use crate::images::{Image, Images};
use crate::store::Stay;
use crate::units::Unit;

pub type Waiters = SmallVec<[Waiter; 1]>;

/// One region to decode, and those who wait for it.
pub struct Order {
    pub unit: Arc<Unit<Waiter>>,
    pub image: Arc<Image>,
    pub region: Region,
    pub waiters: Waiters,
}

impl Order {
    /// The longest that any of its waiters asks for.
    pub fn stay(&self) -> Stay {
        self.waiters.iter().map(Waiter::stay).max().unwrap_or(Stay::Probation)
    }

    pub fn is_demanded(&self) -> bool {
        self.waiters.iter().any(|waiter| waiter.request.purpose.is_demand())
    }
}

/// A read that has its first bytes.
pub struct Begun {
    pub source: Arc<Source>,
    pub progress: Progress,
    pub recipe: Recipe,
    pub fetched: Fetched,
}

/// What a run has fetched. Failures are kept for the second stage, which gives all answers.
pub enum Load {
    Call(Box<FileCall>, Result<Blob>),
    /// `None` for a library that does its own reading.
    Tiles(Vec<(Order, Option<Result<Begun>>)>),
}

/// Turns a bug in a parser or codec into an error for that file alone.
pub fn guarded<T, P: AsRef<Path>>(
    path: impl FnOnce() -> P,
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        let message = "reading it hit a bug in tilecache: see the daemon's log";
        Err(Error::new(ErrorKind::Internal, message).at(path().as_ref().display()))
    })
}

pub fn begin(images: &Images, Order { image, region, .. }: &Order) -> Result<Begun> {
    let read = || {
        let source = images.source(image)?;
        let mut progress = Progress::default();
        let recipe = source.plan(region, &mut progress)?;
        let fetched = source.fetch(&recipe)?;
        Ok(Begun { source, progress, recipe, fetched })
    };
    guarded(|| image.path(), read)
}

impl Load {
    pub fn for_call(images: &Images, call: Box<FileCall>) -> Self {
        let file = guarded(|| call.path(), || images.file_for(&call.query));
        Self::Call(call, file)
    }

    /// `before_each` is called before each job's reads.
    pub fn for_tiles(images: &Images, orders: Vec<Order>, before_each: impl Fn()) -> Self {
        let fetch = |order: Order| {
            if matches!(order.image.grid(&order.region).access, Access::Opaque | Access::Painted) {
                return (order, None);
            }
            before_each();
            let begun = begin(images, &order);
            (order, Some(begun))
        };
        Self::Tiles(orders.into_iter().map(fetch).collect())
    }

    /// Whether storage was asked for anything.
    pub fn has_read(&self) -> bool {
        match self {
            Self::Call(..) => true,
            Self::Tiles(jobs) => jobs.iter().any(|(_, begun)| begun.is_some()),
        }
    }
}
