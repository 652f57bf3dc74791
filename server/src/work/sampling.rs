//! Samples what each client is doing, and what the daemon is doing for those that wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tilecache_protocol::activity::{Activity, ClientSample, Sample, Shares};
use tilecache_protocol::mailbox::Counter;

use super::shared::Shared;
use crate::machine;
use crate::peers::Peer;
use crate::scheduler::PeerId;

/// With more busy workers, storage is slow, and asking the kernel about each would take too long.
const MAX_ASKED_THREADS: usize = 32;
/// Within this time, a request that has not started is only waiting for a worker to wake.
const HANDOVER_TIME: Duration = Duration::from_millis(2);

/// Numbers of batches that have started.
#[derive(Clone, Copy, Default)]
struct Batches {
    waiting_for_storage: u64,
    /// Those that are being decoded, or wait for a decoder.
    decoding: u64,
}

impl Batches {
    fn plus(self, other: Self) -> Self {
        Self {
            waiting_for_storage: self.waiting_for_storage + other.waiting_for_storage,
            decoding: self.decoding + other.decoding,
        }
    }

    /// What a client that waits for these batches is waiting for, if there are any. When it has
    /// both kinds, storage gets the blame as far as it leaves the decoders idle.
    fn blame(self, decoder_load: f64) -> Option<Shares> {
        let decoders = match (self.waiting_for_storage, self.decoding) {
            (0, 0) => return None,
            (0, _) => 1.0,
            (_, 0) => 0.0,
            _ => decoder_load,
        };
        Some(Shares { decoders, storage: 1.0 - decoders, ..Shares::default() })
    }
}

/// Each peer's batches, and the number of workers that are computing.
fn observe_batches(shared: &Shared) -> (HashMap<PeerId, Batches>, usize) {
    let detectors = shared.stall_detectors.lock().clone();
    let busy = detectors.iter().filter(|it| it.has_batch()).count();
    let ask_kernel = busy <= MAX_ASKED_THREADS && machine::counts_sleeps();
    let workers: HashMap<_, _> = detectors.iter().filter_map(|it| it.observe(ask_kernel)).collect();
    let started = Vec::from_iter(shared.scheduler.lock().batches());
    let mut by_peer = HashMap::<_, Batches>::default();
    for (batch, peer, is_pending) in started {
        let batches = by_peer.entry(peer).or_default();
        match is_pending || workers.get(&batch) == Some(&true) {
            true => batches.waiting_for_storage += 1,
            false => batches.decoding += 1,
        }
    }
    (by_peer, workers.values().filter(|&&is_asleep| !is_asleep).count())
}

/// The mean over the threads that the client's program is running or waiting for.
fn shares_of(peers: &[&Arc<Peer>], waiting: Shares) -> Shares {
    let awaits_batch = peers.iter().any(|peer| peer.mailbox.get(Counter::AwaitsBatch) != 0);
    let copying = Shares { copying: 1.0, ..Shares::default() };
    let of_thread = |peer: &&Arc<Peer>| match Activity::unpack(peer.mailbox.get(Counter::Activity))
    {
        Activity::Idle => None,
        Activity::ReadAhead { .. } if !awaits_batch => None,
        Activity::Call { is_waiting } | Activity::ReadAhead { is_waiting } => {
            Some(if is_waiting { waiting } else { copying })
        }
    };
    let threads = Vec::from_iter(peers.iter().filter_map(of_thread));
    // The pipeline's threads are between two slices.
    if threads.is_empty() && awaits_batch { copying } else { Shares::mean(&threads) }
}

/// Samples all clients except `asker`.
pub fn sample(shared: &Shared, asker: &Peer) -> Sample {
    let (by_peer, computing) = observe_batches(shared);
    let decoder_load = (computing as f64 / shared.permits() as f64).min(1.0);
    let all = by_peer.values().copied().fold(Batches::default(), Batches::plus);
    let peers = shared.peers();
    let mut clients = BTreeMap::<_, Vec<_>>::new();
    for peer in peers.iter().filter(|peer| peer.client_id != asker.client_id) {
        clients.entry(peer.client_id).or_default().push(peer);
    }
    let sample_client = |(id, peers): (u64, Vec<&Arc<Peer>>)| {
        let own = peers.iter().filter_map(|peer| by_peer.get(&peer.id()).copied());
        let waiting = own.fold(Batches::default(), Batches::plus).blame(decoder_load);
        // A client with no batch of its own shares another's, or is queued behind the others.
        let is_held_up = || peers.iter().any(|peer| peer.waiting_time() > HANDOVER_TIME);
        let waiting = waiting.or_else(|| all.blame(decoder_load).filter(|_| is_held_up()));
        let waiting = waiting.unwrap_or(Shares { decoders: 1.0, ..Shares::default() });
        let patches = peers.iter().map(|peer| peer.mailbox.get(Counter::Patches));
        let patches = patches.fold(0, u64::wrapping_add);
        ClientSample {
            id,
            pid: peers[0].connection.pid,
            patches,
            shares: shares_of(&peers, waiting),
        }
    };
    let clients = clients.into_iter().map(sample_client).collect();
    Sample { clients, decoder_load, storage_waits: all.waiting_for_storage }
}
