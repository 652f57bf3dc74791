//! The first stage of a run whose bytes are on a server. It goes away for the tables that it lacks,
//! and then for its chunks, and has no thread meanwhile.

use std::sync::Arc;

use tilecache_formats::{Fetched, Progress, Recipe, Source};
use tilecache_protocol::Result;
use tilecache_remote::Download;

use super::fetch::{Begun, Load, Order, guarded};
use crate::images::Images;

/// Each piece of a table may point to another. Jobs that need more trips wait on a thread.
const MOST_TRIPS: u8 = 6;

type Plans = Vec<Result<(Recipe, Progress)>>;

/// Orders of one image, whose bytes are on their way.
pub struct Trip {
    orders: Vec<Order>,
    source: Arc<Source>,
    /// One for each order. `None` while it is away for tables.
    plans: Option<Plans>,
    number: u8,
}

/// How a run goes on.
pub enum Step {
    Compute(Load),
    GoAway(Trip, Download),
    /// Only a thread that waits can fetch for these.
    Wait(Vec<Order>),
}

impl Trip {
    pub fn begin(images: &Images, orders: Vec<Order>) -> Step {
        match images.open.get(orders[0].image.id) {
            Some(source) => Self { orders, source, plans: None, number: 0 }.set_out(),
            None => Step::Wait(orders),
        }
    }

    fn set_out(mut self) -> Step {
        self.number += 1;
        let planned = guarded(|| self.source.file().path(), || self.plan());
        // A thread that fetches gives each order its own error.
        let Ok(Some((plans, download))) = planned else { return Step::Wait(self.orders) };
        self.plans = plans;
        if download.is_complete() { self.go_on(Ok(download)) } else { Step::GoAway(self, download) }
    }

    /// What to download next. `None` if only waiting will do.
    fn plan(&self) -> Result<Option<(Option<Plans>, Download)>> {
        let mut plans = Vec::with_capacity(self.orders.len());
        let mut pieces = Vec::new();
        for order in &self.orders {
            match self.source.plan_at_once(&order.region) {
                Ok(plan) => plans.push(plan),
                Err(missed) if missed.is_empty() || self.number >= MOST_TRIPS => return Ok(None),
                Err(missed) => pieces.extend(missed),
            }
        }
        if !pieces.is_empty() {
            return Ok(Some((None, Download::of_pieces(pieces))));
        }
        let download = self.source.download(plans.iter().flatten().map(|(recipe, _)| recipe))?;
        Ok(Some((Some(plans), download)))
    }

    /// Takes what has come. That may wait for the disk cache.
    pub fn go_on(self, arrived: Result<Download>) -> Step {
        let finish = || self.source.check(arrived).map(Fetched::of);
        let fetched = match guarded(|| self.source.file().path(), finish) {
            Ok(fetched) => fetched,
            Err(error) => {
                let failed = self.orders.into_iter().map(|order| (order, Some(Err(error.clone()))));
                return Step::Compute(Load::Tiles(failed.collect()));
            }
        };
        let Some(plans) = self.plans else { return self.set_out() };
        let begin = |(recipe, progress)| Begun {
            source: self.source.clone(),
            progress,
            recipe,
            fetched: fetched.clone(),
        };
        let begun = plans.into_iter().map(|plan| Some(plan.map(begin)));
        Step::Compute(Load::Tiles(self.orders.into_iter().zip(begun).collect()))
    }
}

/// What a run that waits for a permit has.
pub enum Cargo {
    Load(Load),
    Arrived(Trip, Result<Download>),
}
