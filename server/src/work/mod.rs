//! Carries out what the scheduler decides.
//!
//! A request that the arena cannot answer becomes a `wish` for a job. A `worker` takes a run of
//! jobs through `fetch` and `compute`, and its `courier` hands the tiles to those who wait. The
//! `probe` on each worker tells when storage has stalled it. For a server's bytes, a run makes a
//! `trip` instead of a fetch. A read of a gzipped volume writes many `bricks` at once.

mod bell;
mod bricks;
mod compute;
mod courier;
mod fetch;
mod janitor;
mod probe;
mod shared;
mod tally;
mod trip;
mod wish;
mod worker;

pub use self::courier::Courier;
pub use self::janitor::Janitor;
pub use self::probe::TICK;
pub use self::shared::Shared;
pub use self::worker::{submit, watch};
