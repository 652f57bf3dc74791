//! Counts threads, and the permits that let them compute.
//!
//! There is one permit for each CPU. While storage is fast, a run keeps its permit as it fetches,
//! so no thread switches. When reads block, runs fetch without one, on as many more threads as it
//! takes to keep the decoders fed.

/// A read that blocks adds the first to `slowness`, and a fast one takes away one.
const BLOCKED_READ: u32 = 16;
const SLOW: u32 = 2 * BLOCKED_READ;

/// Threads that the caller must wake and start, once it has unlocked the scheduler.
#[must_use]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub wake: usize,
    pub spawn: usize,
}

#[derive(Default)]
pub struct Threads {
    pub permits: usize,
    /// More permits, for those whose holders sleep inside a library that does its own reading.
    pub lent: usize,
    /// What the limit on descriptors allows.
    pub allowed: usize,
    /// All threads. Those that none of the counts below has are on their way to a task.
    pub alive: usize,
    pub sleeping: usize,
    pub fetching: usize,
    pub computing: usize,
    pub stalled: usize,
    slowness: u32,
}

impl Threads {
    pub fn new(permits: usize, allowed: usize) -> Self {
        Self { permits, allowed, ..Self::default() }
    }

    /// The most that may be at work, stalled ones aside.
    pub fn most_working(&self) -> usize {
        (128 + 128 * self.permits).min(1024).min(self.allowed / 2).max(2 * self.permits)
    }

    pub fn most_alive(&self) -> usize {
        self.allowed.max(2 * self.most_working())
    }

    pub fn free_permits(&self) -> usize {
        (self.permits + self.lent).saturating_sub(self.computing)
    }

    pub fn is_slow(&self) -> bool {
        self.slowness > SLOW
    }

    /// How many more runs may start.
    pub fn room(&self) -> usize {
        let threads = self.most_working().saturating_sub(self.fetching + self.computing);
        if self.is_slow() { threads } else { threads.min(self.free_permits()) }
    }

    pub fn note_read(&mut self, blocked: bool) {
        self.slowness = match blocked {
            true => (self.slowness + BLOCKED_READ).min(8 * SLOW),
            false => self.slowness.saturating_sub(1),
        };
    }

    /// So many holders of permits were seen asleep. The loan outlasts a lull, so that it need not
    /// build up again for each batch.
    pub fn lend(&mut self, asleep: usize) {
        if asleep > self.lent || self.computing.saturating_sub(asleep) > self.permits {
            self.lent = asleep;
        }
    }

    /// Finds threads for so many tasks. Each that gets one calls for more in its turn.
    pub fn call(&mut self, tasks: usize) -> Calls {
        let coming = self.alive - self.sleeping - self.fetching - self.computing - self.stalled;
        let wanted = tasks.min(self.permits).saturating_sub(coming);
        let wake = wanted.min(self.sleeping);
        // A ready run must find a thread even if all others fetch.
        let most = (self.most_working() + self.permits + self.stalled).min(self.most_alive());
        let spawn = (wanted - wake).min(most.saturating_sub(self.alive));
        self.sleeping -= wake;
        self.alive += spawn;
        Calls { wake, spawn }
    }
}
