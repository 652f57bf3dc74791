//! Coalesces concurrent misses, so that one decode answers them all.
//!
//! Each request subscribes to the [`PendingDecode`] for its chunk. Each subscribing peer queues its
//! own task for that decode, and the first task to start claims all the subscribers. The table is
//! sharded and outside the scheduler, because its lookup is most of a request's work under a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use smallvec::SmallVec;
use tilecache_protocol::TileKey;

use crate::lock::{Lock, LockKind};
use crate::scheduler::{BatchId, PeerId, Priority, Prunable};

const SHARDS: usize = 64;

pub struct Subscriber<R> {
    pub peer: PeerId,
    pub priority: Priority,
    pub request: R,
}

pub type Subscribers<R> = SmallVec<[Subscriber<R>; 1]>;

struct DecodeState<R> {
    /// Once a batch has claimed the decode, only the late subscribers, which came after the claim.
    subscribers: Subscribers<R>,
    batch: Option<BatchId>,
}

pub struct PendingDecode<R> {
    /// `None` if the decode is not in the table, so that no other request can subscribe.
    key: Option<TileKey>,
    /// True until the decode is claimed or cancelled. Written only under the `state` lock.
    is_queued: AtomicBool,
    state: Lock<DecodeState<R>>,
}

impl<R> Prunable for PendingDecode<R> {
    fn is_needed(&self) -> bool {
        self.is_queued.load(Relaxed)
    }
}

impl<R> PendingDecode<R> {
    /// Gives the decode and its subscribers to `batch`. `None` if already claimed or cancelled.
    pub fn claim(&self, batch: BatchId) -> Option<Subscribers<R>> {
        let mut state = self.state.lock();
        if !self.is_queued.swap(false, Relaxed) {
            return None;
        }
        state.batch = Some(batch);
        Some(std::mem::take(&mut state.subscribers))
    }

    /// Takes the requests that subscribed after the claim, if the running decode `can_answer` them.
    pub fn take_late(&self, can_answer: impl Fn(&R) -> bool) -> SmallVec<[R; 1]> {
        let mut state = self.state.lock();
        let late = state.subscribers.drain_filter(|subscriber| can_answer(&subscriber.request));
        late.map(|subscriber| subscriber.request).collect()
    }
}

/// What the caller of [`PendingDecodes::subscribe`] must tell the scheduler.
pub enum SchedulerAction<R> {
    Submit(Arc<PendingDecode<R>>),
    Promote(BatchId),
    Nothing,
}

type Shard<R> = Lock<HashMap<TileKey, Arc<PendingDecode<R>>>>;

pub struct PendingDecodes<R>(Box<[Shard<R>]>);

impl<R: Prunable> PendingDecodes<R> {
    pub fn new() -> Self {
        Self((0..SHARDS).map(|_| Lock::new(LockKind::Pending, HashMap::default())).collect())
    }

    /// The number of decodes in the table, whether queued or running.
    pub fn count(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    fn shard(&self, key: &TileKey) -> &Shard<R> {
        &self.0[key.digest() as usize % SHARDS]
    }

    /// Subscribes to the decode for `key`, creating it if need be. `None` gets an unshared decode.
    pub fn subscribe(&self, key: Option<TileKey>, new: Subscriber<R>) -> SchedulerAction<R> {
        let create = |first| {
            let state = DecodeState { subscribers: Subscribers::from_buf([first]), batch: None };
            let state = Lock::new(LockKind::Other, state);
            Arc::new(PendingDecode { key, is_queued: AtomicBool::new(true), state })
        };
        let Some(key) = key else { return SchedulerAction::Submit(create(new)) };
        let mut shard = self.shard(&key).lock();
        let Some(decode) = shard.get(&key) else {
            let decode = create(new);
            shard.insert(key, decode.clone());
            return SchedulerAction::Submit(decode);
        };
        let DecodeState { subscribers, batch } = &mut *decode.state.lock();
        let is_duplicate =
            |old: &Subscriber<R>| old.peer == new.peer && old.priority <= new.priority;
        let action = match *batch {
            _ if subscribers.iter().rev().any(is_duplicate) => SchedulerAction::Nothing,
            None => SchedulerAction::Submit(decode.clone()),
            Some(batch) if new.priority == Priority::Demand => SchedulerAction::Promote(batch),
            Some(_) => SchedulerAction::Nothing,
        };
        // A stalled decode would otherwise accumulate the requests of disconnected peers.
        if subscribers.len() == subscribers.capacity() {
            subscribers.retain(|subscriber| subscriber.request.is_needed());
        }
        subscribers.push(new);
        action
    }

    /// Removes a claimed decode from the table, and returns its remaining late subscribers.
    pub fn finish(&self, decode: &PendingDecode<R>) -> Subscribers<R> {
        let _removed = decode.key.and_then(|key| self.shard(&key).lock().remove(&key));
        std::mem::take(&mut decode.state.lock().subscribers)
    }

    /// Removes a peer's subscribers from a decode, and cancels a queued decode that has none left.
    pub fn unsubscribe(&self, decode: &PendingDecode<R>, peer: PeerId) -> Subscribers<R> {
        let shard = decode.key.as_ref().map(|key| (key, self.shard(key).lock()));
        let mut state = decode.state.lock();
        let removed = state.subscribers.drain_filter(|other| other.peer == peer).collect();
        if state.subscribers.is_empty()
            && decode.is_queued.swap(false, Relaxed)
            && let Some((key, mut shard)) = shard
        {
            shard.remove(key);
        }
        removed
    }
}
