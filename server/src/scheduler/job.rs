//! What the scheduler is given, and what it keeps. An `A` says what a job is for, and an `F` is what
//! a run has fetched.

use smallvec::SmallVec;

slotmap::new_key_type! {
    pub struct RunId;
}

pub type PeerId = u64;

/// Demand goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Demand,
    Prefetch,
}

/// Something that may have become needless while it waited.
pub trait Wanted {
    fn is_wanted(&self) -> bool;
}

/// Tiles side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// A hash of the level, the plane and the row.
    pub row: u64,
    pub start: u32,
    pub end: u32,
}

/// How a job gets its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Local,
    /// Its thread waits for a server.
    Waiting,
    /// They come from a server while it has no thread.
    Away(Span),
}

/// What a job takes.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub file: u64,
    pub device: u64,
    pub reach: Reach,
    /// The bytes that it fetches.
    pub stored_bytes: u32,
    /// The memory that it takes besides, while it decodes.
    pub working_bytes: u32,
    /// It may share a run with others of its file.
    pub is_quick: bool,
    /// Others of its file would repeat its work, and had better wait for it.
    pub goes_first: bool,
}

impl Needs {
    pub fn bytes(&self) -> u64 {
        u64::from(self.stored_bytes) + u64::from(self.working_bytes)
    }

    /// Whether it takes more than a slide's usual tile.
    pub fn is_large(&self) -> bool {
        self.stored_bytes > 128 << 10 || self.working_bytes > 4 << 20
    }

    /// Those of a run that has one more job, if it may. It fetches all, and decodes one at a time.
    pub fn with(&self, more: &Self) -> Option<Self> {
        let reach = match self.reach {
            Reach::Local if self.is_quick && more.is_quick => Reach::Local,
            _ => Reach::Away(self.span_with(more)?),
        };
        (more.file == self.file).then(|| Self {
            reach,
            stored_bytes: self.stored_bytes.saturating_add(more.stored_bytes),
            working_bytes: self.working_bytes.max(more.working_bytes),
            ..*self
        })
    }

    /// The span of both, if `more` goes on where this ends, so that one request gets them.
    pub fn span_with(&self, more: &Self) -> Option<Span> {
        let (Reach::Away(own), Reach::Away(next)) = (self.reach, more.reach) else { return None };
        let goes_on = more.file == self.file && next.row == own.row && next.start == own.end;
        goes_on.then_some(Span { end: next.end, ..own })
    }

    /// Whether it takes no thread while its bytes come.
    pub fn goes_away(&self) -> bool {
        matches!(self.reach, Reach::Away(_))
    }
}

pub struct Job<A> {
    pub needs: Needs,
    pub what: A,
}

/// Jobs in a run, and in a peer's turn: a patch's worth. With turns of one, peers that read single
/// patches would all finish together, and leave the decoders idle while they copy.
pub const RUN_JOBS: usize = 4;
/// Jobs that share a request may be more.
pub const SPAN_JOBS: usize = 16;

/// Jobs of one file that go through their stages together, for one use of the lock.
pub struct Run<F> {
    /// Those of all its jobs.
    pub needs: Needs,
    /// What it was started as.
    pub started_as: Class,
    /// Demand, once it is promoted.
    pub class: Class,
    pub stage: Stage<F>,
    /// While it is stalled, the bytes that count against its device.
    pub held_up: u64,
}

pub enum Stage<F> {
    /// It has a thread.
    Fetching,
    /// It has a thread and a permit.
    Computing,
    /// It has a thread that storage does not give back.
    Stalled,
    /// It waits for a server, with no thread.
    Away,
    /// It was stalled or away, and waits for its memory.
    Returned(F),
    /// It waits for a permit.
    Ready(F),
}

impl<F> Stage<F> {
    /// Whether the run's bytes count against the bound.
    pub fn has_memory(&self) -> bool {
        !matches!(self, Self::Stalled | Self::Away | Self::Returned(_))
    }
}

/// What a thread does next.
pub enum Task<A, F> {
    /// Fetches for the jobs of a run. With a permit, it may go on to compute.
    Start { run: RunId, jobs: SmallVec<[A; RUN_JOBS]>, has_permit: bool },
    /// Computes what was fetched, with a permit.
    Resume { run: RunId, fetched: F },
}
