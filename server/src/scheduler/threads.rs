//! Counts worker threads and CPU permits.
//!
//! There is one permit for each CPU. While storage is fast, a batch keeps its permit as it fetches,
//! which avoids context switches. When reads block, batches fetch without a permit, on as many
//! extra threads as it takes to keep the decoders busy.

/// What a read that blocks adds to the slowness score. A read that does not block subtracts one.
const BLOCKED_READ_SCORE: u32 = 16;
/// Storage counts as slow above this slowness score.
const SLOW_SCORE: u32 = 2 * BLOCKED_READ_SCORE;

/// How many workers the caller must wake and spawn, once it has unlocked the scheduler.
#[must_use]
pub struct Wakeups {
    pub wake: usize,
    pub spawn: usize,
}

#[derive(Default)]
pub struct ThreadCounts {
    pub permits: usize,
    /// Permits that make up for permit holders which sleep, as in a library that does its own I/O.
    extra_permits: usize,
    /// The number of threads that the limit on file descriptors allows.
    allowed: usize,
    /// All workers. A worker in none of the four counts below is about to ask for an assignment.
    pub alive: usize,
    pub idle: usize,
    pub fetching: usize,
    pub computing: usize,
    pub stalled: usize,
    slowness: u32,
}

impl ThreadCounts {
    pub fn new(permits: usize, allowed: usize) -> Self {
        Self { permits, allowed, ..Self::default() }
    }

    /// No batch starts while this many workers are fetching or computing.
    pub fn max_working(&self) -> usize {
        (128 + 128 * self.permits).min(1024).min(self.allowed / 2).max(2 * self.permits)
    }

    pub fn max_alive(&self) -> usize {
        self.allowed.max(2 * self.max_working())
    }

    pub fn free_permits(&self) -> usize {
        (self.permits + self.extra_permits).saturating_sub(self.computing)
    }

    pub fn is_storage_slow(&self) -> bool {
        self.slowness > SLOW_SCORE
    }

    pub fn startable_batches(&self) -> usize {
        let threads = self.max_working().saturating_sub(self.fetching + self.computing);
        if self.is_storage_slow() { threads } else { threads.min(self.free_permits()) }
    }

    pub fn record_read(&mut self, blocked: bool) {
        self.slowness = match blocked {
            true => (self.slowness + BLOCKED_READ_SCORE).min(8 * SLOW_SCORE),
            false => self.slowness.saturating_sub(1),
        };
    }

    /// Grants one extra permit for each permit holder that is `asleep`. The grant shrinks only when
    /// the CPUs are oversubscribed, so that it need not build up again after each idle moment.
    pub fn adjust_extra_permits(&mut self, asleep: usize) {
        if asleep > self.extra_permits || self.computing.saturating_sub(asleep) > self.permits {
            self.extra_permits = asleep;
        }
    }

    /// Finds workers for `runnable` batches, but at most one per permit: each worker that takes an
    /// assignment plans further wake-ups itself.
    pub fn plan_wakeups(&mut self, runnable: usize) -> Wakeups {
        let waking = self.alive - self.idle - self.fetching - self.computing - self.stalled;
        let needed = runnable.min(self.permits).saturating_sub(waking);
        let wake = needed.min(self.idle);
        // A ready batch must find a thread even if all other threads are fetching.
        let max_threads = (self.max_working() + self.permits + self.stalled).min(self.max_alive());
        let spawn = (needed - wake).min(max_threads.saturating_sub(self.alive));
        self.idle -= wake;
        self.alive += spawn;
        Wakeups { wake, spawn }
    }
}
