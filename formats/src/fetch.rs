//! Plans regions and fetches their stored bytes, without blocking if the caller asks.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use tilecache_storage::{Fetch, Storage, read_extents, without_blocking};

use crate::read_plan::{FetchedBytes, ReadPlan, ReadProgress};
use crate::source::Source;
use crate::{ErrorKind, Region, Result, limits};

/// A page of a table may point to another. Regions that need more rounds are planned by blocking.
const MAX_ROUNDS: u8 = 6;

/// A region's current read plan, with the stored bytes that the plan needs.
pub struct FetchedPlan {
    /// The image that the region is in.
    pub source: Arc<Source>,
    /// The state of the region's read.
    pub progress: ReadProgress,
    /// The plan to decode next.
    pub plan: ReadPlan,
    /// The plan's stored bytes.
    pub bytes: FetchedBytes,
}

/// The outcome for each region. `None` if the regions cannot be planned without blocking, as when
/// the file must be searched.
pub type FetchedPlans = Option<Vec<Result<FetchedPlan>>>;

/// Makes the first read plan of each region, and fetches their bytes together.
///
/// Unless the caller `may_block`, a page of a table that is pending is fetched as an earlier round
/// of the same [`Fetch`], so no thread waits for it.
pub fn fetch_regions(
    source: Arc<Source>,
    regions: Vec<Region>,
    may_block: bool,
) -> Fetch<FetchedPlans> {
    next_round(source, regions, (!may_block).then_some(MAX_ROUNDS))
}

fn next_round(
    source: Arc<Source>,
    regions: Vec<Region>,
    rounds_left: Option<u8>,
) -> Fetch<FetchedPlans> {
    let plan = |region: &Region| {
        let mut progress = ReadProgress::default();
        source.plan(region, &mut progress).map(|plan| (plan, progress))
    };
    let mut plans = Vec::with_capacity(regions.len());
    let mut deferred = HashMap::new();
    for region in &regions {
        match rounds_left.map_or_else(|| Ok(plan(region)), |_| without_blocking(|| plan(region))) {
            Ok(plan) => plans.push(plan),
            Err(needed) if needed.is_empty() || rounds_left == Some(0) => return Ok(None).into(),
            Err(needed) => deferred.extend(needed),
        }
    }
    if deferred.is_empty() {
        return fetch_plans(source, plans).map(Some);
    }
    Fetch::all(deferred.into_values()).and_then(move |results| {
        match results.into_iter().find_map(Result::err) {
            Some(error) if error.kind() == ErrorKind::Unavailable => {
                source.check(Err(error)).into()
            }
            // Planning by blocking gives each region its own error, or none.
            Some(_) => Ok(None).into(),
            None => next_round(source, regions, rounds_left.map(|rounds| rounds - 1)),
        }
    })
}

fn fetch_plans(
    source: Arc<Source>,
    plans: Vec<Result<(ReadPlan, ReadProgress)>>,
) -> Fetch<Vec<Result<FetchedPlan>>> {
    read_extents(plans.iter().flatten().flat_map(|(plan, _)| plan.extents())).then(move |extents| {
        let fetched = source.check(extents).map(|extents| {
            let mut extents = extents.into_iter();
            let mut with_bytes = |(plan, progress): (ReadPlan, _)| {
                let own: Vec<_> = extents.by_ref().take(plan.extents().count()).collect();
                let bytes = plan.pair_with(own).or_else(|error| source.check(Err(error)))?;
                Ok(FetchedPlan { source: source.clone(), progress, plan, bytes })
            };
            plans.into_iter().map(|plan| plan.and_then(&mut with_bytes)).collect()
        });
        fetched.into()
    })
}

/// Reads the whole of a small file that is not an image, such as an annotation file.
pub fn read_file(storage: &Storage, path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = storage.open(path)?;
        limits::check("its size in bytes", file.len(), limits::MAX_WHOLE_FILE_BYTES)?;
        file.read_range(0..file.len())
    };
    read().map_err(|error| error.at(path.display()))
}
