//! Takes a stalled batch's permit and memory away, and gives the memory back when its read returns.

use super::Scheduler;
use super::admission::Limit;
use super::task::{BatchId, Prunable, Stage};

/// A read that has been stalled for this many ticks is presumed to hang. It is not filling its
/// buffer, so its bytes stop counting against its device.
const HUNG_TICKS: u64 = 500;

impl<P: Prunable, F> Scheduler<P, F> {
    /// Marks a batch as stalled, so that other batches get its permit, its memory and a thread in
    /// place of its own. Its working bytes count against its device only if it `is_decoding`.
    pub fn stall(&mut self, id: BatchId, is_decoding: bool) {
        let stage = self.batches.get(id).map(|batch| &batch.stage);
        let Some(Stage::Fetching | Stage::Computing) = stage else { return };
        self.release_thread(id);
        let batch = &mut self.batches[id];
        batch.stage = Stage::Stalled;
        batch.stalled_bytes =
            if is_decoding { batch.cost.bytes() } else { batch.cost.stored_bytes.into() }.max(1);
        self.threads.stalled += 1;
        self.admission.stalled_batches.add(batch.cost.device, 1);
        self.admission.bytes_in_flight.add(batch.cost.device, batch.stalled_bytes);
        self.recent_stalls.push_back((self.ticks, id));
        self.memory.release(&batch.cost);
        self.grant_memory();
    }

    pub(super) fn end_stall(&mut self, id: BatchId) {
        let device = self.batches[id].cost.device;
        self.threads.stalled -= 1;
        self.admission.stalled_batches.subtract(device, 1);
        self.retry_throttled(Limit::StalledBatches(device));
        self.release_stalled_bytes(id);
    }

    fn release_stalled_bytes(&mut self, id: BatchId) {
        if let Some(batch) = self.batches.get_mut(id) {
            let device = batch.cost.device;
            self.admission
                .bytes_in_flight
                .subtract(device, std::mem::take(&mut batch.stalled_bytes));
            self.retry_throttled(Limit::BytesInFlight(device));
        }
    }

    pub(super) fn expire_stalled_bytes(&mut self) {
        while let Some(&(tick, id)) = self.recent_stalls.front()
            && tick + HUNG_TICKS <= self.ticks
        {
            self.recent_stalls.pop_front();
            self.release_stalled_bytes(id);
        }
    }

    /// Moves batches from `AwaitingMemory` to `Ready`, as far as the memory budget allows.
    pub(super) fn grant_memory(&mut self) {
        // Heavy batches go first, or light ones could starve them.
        for waiting in self.awaiting_memory.iter_mut().rev() {
            while let Some(&id) = waiting.front()
                && self.memory.fits(&self.batches[id].cost, false)
            {
                waiting.pop_front();
                let batch = &mut self.batches[id];
                self.memory.acquire(&batch.cost);
                let stage = std::mem::replace(&mut batch.stage, Stage::Stalled);
                if let Stage::AwaitingMemory(fetched) = stage {
                    batch.stage = Stage::Ready(fetched);
                }
                self.ready[batch.priority as usize].push_back(id);
            }
        }
    }
}
