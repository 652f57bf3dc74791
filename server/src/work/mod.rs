//! The miss path, from a tile request to its completion.
//!
//! 1. The session loop's `dispatcher` turns a request that the arena cannot answer into a `miss`,
//!    which subscribes to a pending decode, and gets a task in the scheduler. The requests of a
//!    `patch` whose reads are never pending get one task, and subscribe once it starts.
//! 2. A `worker` takes a batch of tasks and claims their pending decodes.
//! 3. The worker reads the stored bytes in the `fetch` stage, and parks the batch while they are
//!    pending. The batch has no slot yet, so stalled storage ties up none.
//! 4. Under a CPU permit, the `decode` stage writes the pixels into slots.
//! 5. The worker's own `dispatcher` publishes the slots, and completes each subscriber's request.
//!
//! A query about a file is the other `task_kind`, and goes through the same two stages.

mod bricks;
mod decode;
mod dispatcher;
mod fetch;
mod idle;
mod metrics;
mod miss;
mod panics;
mod patch;
mod sampling;
mod shared;
mod stall_detector;
mod sweeper;
mod task_kind;
mod worker;

pub use self::dispatcher::Dispatcher;
pub use self::sampling::sample;
pub use self::shared::Shared;
pub use self::stall_detector::TICK;
pub use self::sweeper::FileSweeper;
pub use self::worker::{start_first_worker, submit_tasks, tick_scheduler};
