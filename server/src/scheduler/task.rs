//! Tasks, their costs, and the batches that they run in.

use smallvec::SmallVec;

slotmap::new_key_type! {
    pub struct BatchId;
}

pub type PeerId = u64;

/// The most urgent priority sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Demand,
    Prefetch,
}

/// A queue entry that can become unnecessary while it waits, and may then be dropped.
pub trait Prunable {
    fn is_needed(&self) -> bool;
}

/// The columns `start..end` of one row of an image, in steps of the area that one decode covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowSpan {
    /// A hash of the level, the plane and the row.
    pub row: u64,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchMode {
    /// The worker reads, and is usually done too soon to be worth giving up its permit.
    Direct,
    /// The worker waits for a round trip, and so takes no permit.
    Blocking,
    /// The read is pending while no worker waits for it.
    Async(RowSpan),
}

/// The resources that a task or a batch uses.
#[derive(Clone, Copy, Debug)]
pub struct TaskCost {
    pub file: u64,
    /// The device or host that stores the file.
    pub device: u64,
    pub mode: FetchMode,
    /// The number of bytes to fetch.
    pub stored_bytes: u32,
    /// The memory that decoding takes on top of `stored_bytes`.
    pub working_bytes: u32,
    /// The number of smaller tasks that this one can be split into, such as a patch's tiles.
    pub parts: u32,
    /// Whether this is such a smaller task. It goes ahead of its peer's others, which came later.
    pub is_part: bool,
    /// Whether the file's first batch runs alone, because concurrent ones would repeat its work.
    pub starts_alone: bool,
}

impl TaskCost {
    pub fn bytes(&self) -> u64 {
        u64::from(self.stored_bytes) + u64::from(self.working_bytes)
    }

    /// Whether each part needs more memory than a typical slide tile does.
    pub fn is_large(&self) -> bool {
        self.stored_bytes / self.parts > 128 << 10 || self.working_bytes > 4 << 20
    }

    /// The cost of this batch plus the task `more`, or `None` if they cannot share a batch. A batch
    /// fetches for all its tasks first, and then decodes them one at a time.
    pub fn plus(&self, more: &Self) -> Option<Self> {
        Some(Self {
            mode: FetchMode::Async(self.coalesced_span(more)?),
            stored_bytes: self.stored_bytes.saturating_add(more.stored_bytes),
            working_bytes: self.working_bytes.max(more.working_bytes),
            ..*self
        })
    }

    /// The span of two asynchronous fetches that are adjacent, so that one request can get both.
    pub fn coalesced_span(&self, more: &Self) -> Option<RowSpan> {
        let (FetchMode::Async(own), FetchMode::Async(next)) = (self.mode, more.mode) else {
            return None;
        };
        let is_adjacent = more.file == self.file && next.row == own.row && next.start == own.end;
        is_adjacent.then_some(RowSpan { end: next.end, ..own })
    }

    pub fn is_async(&self) -> bool {
        matches!(self.mode, FetchMode::Async(_))
    }
}

pub struct Task<P> {
    pub cost: TaskCost,
    pub payload: P,
}

/// The maximum number of tasks that one asynchronous request fetches together.
pub const MAX_BATCH_TASKS: usize = 16;

/// The tasks of a batch, which usually has one.
pub type Tasks<P> = SmallVec<[P; 1]>;

/// A task that has started, with any others of its peer that share its asynchronous request.
pub struct TaskBatch<F> {
    pub peer: PeerId,
    pub cost: TaskCost,
    /// The priority before any promotion. Admission control counts the batch under this one.
    pub started_as: Priority,
    pub priority: Priority,
    pub stage: Stage<F>,
    /// The bytes that count against the batch's device while the batch is stalled.
    pub stalled_bytes: u64,
}

pub enum Stage<F> {
    /// The batch has a thread but no permit.
    Fetching,
    /// The batch has a thread and a permit.
    Computing,
    /// The batch's thread is stuck, usually in a read. Its permit and memory have gone to others.
    Stalled,
    /// The batch waits for a pending read, and has no thread, permit or memory.
    FetchingAsync,
    /// The batch has its bytes after a stall or an asynchronous fetch, and waits for memory.
    AwaitingMemory(F),
    /// The batch has its bytes and its memory, and waits for a permit.
    Ready(F),
}

impl<F> Stage<F> {
    /// Whether the batch's bytes are charged to the memory budget.
    pub fn has_memory(&self) -> bool {
        !matches!(self, Self::Stalled | Self::FetchingAsync | Self::AwaitingMemory(_))
    }
}

/// What a worker does next.
pub enum Assignment<P, F> {
    /// Fetch the bytes of a new batch. With a permit, the worker may go on to decode them.
    /// If it `should_split`, it keeps one of the task's parts, and submits the others.
    Start { batch: BatchId, tasks: Tasks<P>, has_permit: bool, should_split: bool },
    /// Decode what a batch has fetched. The worker has a permit.
    Resume { batch: BatchId, fetched: F },
}
