//! The decodes that are wanted, so that concurrent misses make one.
//!
//! A unit is what is decoded together. Each peer that asks for one lists it with the scheduler, and
//! the first listing that comes up takes all asks. This table is apart from the scheduler, and in
//! shards, because finding a unit is most of the work that a request takes under a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use smallvec::SmallVec;
use tilecache_protocol::TileKey;

use crate::lock::{Kind, Lock};
use crate::scheduler::{Class, PeerId, RunId, Wanted};

const SHARDS: usize = 64;

/// One peer's wish for a unit.
pub struct Ask<W> {
    pub peer: PeerId,
    pub class: Class,
    pub what: W,
}

pub type Asks<W> = SmallVec<[Ask<W>; 1]>;

struct State<W> {
    /// Once it has a run, only those that came later.
    asks: Asks<W>,
    run: Option<RunId>,
}

pub struct Unit<W> {
    /// `None` if no other ask may join it.
    key: Option<TileKey>,
    /// Until it has a run or is cancelled. It changes only under the lock.
    is_waiting: AtomicBool,
    state: Lock<State<W>>,
}

impl<W> Wanted for Arc<Unit<W>> {
    fn is_wanted(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }
}

impl<W> Unit<W> {
    /// Gives the unit to a run, with its asks so far. `None` if it is too late.
    pub fn start(&self, run: RunId) -> Option<Asks<W>> {
        let mut state = self.state.lock();
        if !self.is_waiting.swap(false, Relaxed) {
            return None;
        }
        state.run = Some(run);
        Some(std::mem::take(&mut state.asks))
    }

    /// Of the asks that have come since its start, those that its run `can_answer` too.
    pub fn take_late_asks(&self, can_answer: impl Fn(&W) -> bool) -> Asks<W> {
        self.state.lock().asks.drain_filter(|ask| can_answer(&ask.what)).collect()
    }
}

/// What the scheduler must be told of an ask.
pub enum Joined<W> {
    List(Arc<Unit<W>>),
    Promote(RunId),
    Nothing,
}

type Shard<W> = Lock<HashMap<TileKey, Arc<Unit<W>>>>;

pub struct Units<W>(Box<[Shard<W>]>);

impl<W: Wanted> Units<W> {
    pub fn new() -> Self {
        Self((0..SHARDS).map(|_| Lock::new(Kind::Units, HashMap::default())).collect())
    }

    /// Those that others may join, whether they wait or run.
    pub fn count(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    fn shard(&self, key: &TileKey) -> &Shard<W> {
        &self.0[key.digest() as usize % SHARDS]
    }

    /// Adds an ask to the unit of its key, or to a new one.
    pub fn join(&self, key: Option<TileKey>, ask: Ask<W>) -> Joined<W> {
        let new = |ask| {
            let state = Lock::new(Kind::Other, State { asks: Asks::from_buf([ask]), run: None });
            Arc::new(Unit { key, is_waiting: AtomicBool::new(true), state })
        };
        let Some(key) = key else { return Joined::List(new(ask)) };
        let mut shard = self.shard(&key).lock();
        let Some(unit) = shard.get(&key) else {
            let unit = new(ask);
            shard.insert(key, unit.clone());
            return Joined::List(unit);
        };
        let mut state = unit.state.lock();
        let is_known =
            state.asks.iter().rev().any(|old| old.peer == ask.peer && old.class <= ask.class);
        let joined = match state.run {
            _ if is_known => Joined::Nothing,
            None => Joined::List(unit.clone()),
            Some(run) if ask.class == Class::Demand => Joined::Promote(run),
            Some(_) => Joined::Nothing,
        };
        // A stalled run would otherwise keep the asks of all who ever gave up on it.
        if state.asks.len() == state.asks.capacity() {
            state.asks.retain(|ask| ask.what.is_wanted());
        }
        state.asks.push(ask);
        joined
    }

    /// A unit's run is over. Returns the late asks that are left.
    pub fn end(&self, unit: &Unit<W>) -> Asks<W> {
        let _removed = unit.key.and_then(|key| self.shard(&key).lock().remove(&key));
        std::mem::take(&mut unit.state.lock().asks)
    }

    /// Takes back a peer's asks for a waiting unit, which is cancelled if they were the last.
    pub fn leave(&self, unit: &Unit<W>, peer: PeerId) -> Asks<W> {
        let shard = unit.key.as_ref().map(|key| (key, self.shard(key).lock()));
        let mut state = unit.state.lock();
        let removed = state.asks.drain_filter(|ask| ask.peer == peer).collect();
        if state.asks.is_empty()
            && unit.is_waiting.swap(false, Relaxed)
            && let Some((key, mut shard)) = shard
        {
            shard.remove(key);
        }
        removed
    }
}
