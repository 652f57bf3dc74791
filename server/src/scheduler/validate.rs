//! The scheduler's invariants.

use super::admission::{DeviceTotals, Limit, async_charge};
use super::task::Stage;
use super::{Prunable, Scheduler};

impl<P: Prunable, F> Scheduler<P, F> {
    /// Panics if a counter disagrees with what it counts, or a task or batch could wait for ever.
    pub fn validate(&self) {
        self.validate_queues();
        self.validate_batches();
        self.validate_admission();
    }

    fn validate_queues(&self) {
        let admission = &self.admission;
        for (weight, queues) in self.queues.iter().enumerate() {
            for queue in queues {
                let throttled = queue.throttled.values().flat_map(|group| group.tasks.validated());
                let tasks: Vec<_> = queue.incoming.validated().chain(throttled).collect();
                assert_eq!(tasks.len(), queue.len);
                assert!(tasks.iter().all(|task| self.memory.weight(&task.cost) as usize == weight));
                for (limit, group) in &queue.throttled {
                    assert_eq!(group.will_retry, queue.to_retry.contains(limit));
                    let will_ease = match *limit {
                        Limit::FileWindow(file) => {
                            admission.files.get(&file).is_some_and(|file| file.batches != [0; 2])
                        }
                        Limit::StalledBatches(device) => admission.stalled_batches.get(device) > 0,
                        Limit::BytesInFlight(device) => admission.bytes_in_flight.get(device) > 0,
                    };
                    assert!(group.will_retry || will_ease, "{limit:?} throttles tasks for ever");
                }
            }
        }
    }

    fn validate_batches(&self) {
        let mut stages = [0; 6];
        let mut used = [0; 2];
        for batch in self.batches.values() {
            stages[match batch.stage {
                Stage::Fetching => 0,
                Stage::Computing => 1,
                Stage::Stalled => 2,
                Stage::AwaitingMemory(_) => 3,
                Stage::Ready(_) => 4,
                Stage::FetchingAsync => 5,
            }] += 1;
            if batch.stage.has_memory() {
                used[self.memory.weight(&batch.cost) as usize] += self.memory.charge(&batch.cost);
            }
        }
        for (index, ready) in self.ready.iter().enumerate() {
            for batch in ready.iter().map(|&id| &self.batches[id]) {
                assert!(matches!(batch.stage, Stage::Ready(_)) && batch.priority as usize == index);
            }
        }
        for (weight, waiting) in self.awaiting_memory.iter().enumerate() {
            for batch in waiting.iter().map(|&id| &self.batches[id]) {
                assert!(matches!(batch.stage, Stage::AwaitingMemory(_)));
                assert_eq!(self.memory.weight(&batch.cost) as usize, weight);
            }
        }
        let threads = &self.threads;
        let busy = [threads.fetching, threads.computing, threads.stalled];
        assert_eq!(stages[..3], busy);
        let queued = [&self.awaiting_memory, &self.ready].map(|[a, b]| a.len() + b.len());
        assert_eq!(stages[3..5], queued);
        assert!(busy.iter().sum::<usize>() + threads.idle <= threads.alive);
        assert!(threads.alive <= threads.max_alive());
        assert_eq!(used, self.memory.used);
        assert!(used[0] + used[1] <= self.memory.max_bytes);
    }

    fn validate_admission(&self) {
        let mut files = foldhash::HashMap::<u64, [usize; 2]>::default();
        let [mut stalled_batches, mut bytes_in_flight] = <[DeviceTotals; 2]>::default();
        for batch in self.batches.values() {
            if batch.cost.is_async() {
                bytes_in_flight.add(batch.cost.device, async_charge(&batch.cost));
            }
            if batch.stalled_bytes > 0 {
                assert!(matches!(batch.stage, Stage::Stalled));
                bytes_in_flight.add(batch.cost.device, batch.stalled_bytes);
            }
            files.entry(batch.cost.file).or_default()[batch.started_as as usize] += 1;
            if let Stage::Stalled = batch.stage {
                stalled_batches.add(batch.cost.device, 1);
            }
        }
        for (id, file) in &self.admission.files {
            assert_eq!(file.batches, files.remove(id).unwrap_or_default());
        }
        assert!(files.is_empty());
        assert_eq!(stalled_batches, self.admission.stalled_batches);
        assert_eq!(bytes_in_flight, self.admission.bytes_in_flight);
    }
}
