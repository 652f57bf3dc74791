//! The scheduler's invariants.

use super::job::Stage;
use super::lanes::{Lane, host_bytes};
use super::{Scheduler, Wanted};

impl<A: Wanted, F> Scheduler<A, F> {
    /// Panics unless every count agrees with what it counts, and every job and run is where
    /// something will come for it.
    pub fn validate(&self) {
        self.validate_queues();
        self.validate_runs();
        self.validate_lanes();
    }

    fn validate_queues(&self) {
        for (weight, queues) in self.queues.iter().enumerate() {
            for queue in queues {
                let parked = queue.parked.values().flat_map(|parked| parked.turns.validated());
                let jobs: Vec<_> = queue.fresh.validated().chain(parked).collect();
                assert_eq!(jobs.len(), queue.len);
                assert!(jobs.iter().all(|job| self.memory.weight(&job.needs) as usize == weight));
                for (lane, parked) in &queue.parked {
                    assert_eq!(parked.is_reopened, queue.reopened.contains(lane));
                    let will_reopen = match lane {
                        Lane::File(file) => {
                            self.lanes.files.get(file).is_some_and(|file| file.runs != [0; 2])
                        }
                        Lane::Device(device) => self.lanes.stalled.contains_key(device),
                        Lane::Bytes(device) => self.lanes.held_up.contains_key(device),
                        Lane::Host(device) => self.lanes.hosts.contains_key(device),
                    };
                    assert!(parked.is_reopened || will_reopen, "{lane:?} is closed for ever");
                }
            }
        }
    }

    fn validate_runs(&self) {
        let mut stages = [0; 6];
        let mut used = [0; 2];
        for run in self.runs.values() {
            stages[match run.stage {
                Stage::Fetching => 0,
                Stage::Computing => 1,
                Stage::Stalled => 2,
                Stage::Returned(_) => 3,
                Stage::Ready(_) => 4,
                Stage::Away => 5,
            }] += 1;
            if run.stage.has_memory() {
                used[self.memory.weight(&run.needs) as usize] += self.memory.charge(&run.needs);
            }
        }
        for (class, ready) in self.ready.iter().enumerate() {
            for run in ready.iter().map(|&id| &self.runs[id]) {
                assert!(matches!(run.stage, Stage::Ready(_)) && run.class as usize == class);
            }
        }
        for (weight, returned) in self.returned.iter().enumerate() {
            for run in returned.iter().map(|&id| &self.runs[id]) {
                assert!(matches!(run.stage, Stage::Returned(_)));
                assert_eq!(self.memory.weight(&run.needs) as usize, weight);
            }
        }
        let threads = &self.threads;
        let at_work = [threads.fetching, threads.computing, threads.stalled];
        assert_eq!(stages[..3], at_work);
        assert_eq!(
            stages[3..5],
            [&self.returned, &self.ready].map(|[one, other]| one.len() + other.len())
        );
        assert!(at_work.iter().sum::<usize>() + threads.sleeping <= threads.alive);
        assert!(threads.alive <= threads.most_alive());
        assert_eq!(used, self.memory.used);
        assert!(used[0] + used[1] <= self.memory.bound);
    }

    fn validate_lanes(&self) {
        let mut files = foldhash::HashMap::<u64, [usize; 2]>::default();
        let mut stalled = foldhash::HashMap::default();
        let mut held_up = foldhash::HashMap::default();
        let mut hosts = foldhash::HashMap::default();
        for run in self.runs.values() {
            if run.needs.goes_away() {
                *hosts.entry(run.needs.device).or_default() += host_bytes(&run.needs);
            }
            if run.held_up > 0 {
                assert!(matches!(run.stage, Stage::Stalled));
                *held_up.entry(run.needs.device).or_default() += run.held_up;
            }
            files.entry(run.needs.file).or_default()[run.started_as as usize] += 1;
            if let Stage::Stalled = run.stage {
                *stalled.entry(run.needs.device).or_default() += 1;
            }
        }
        for (id, file) in &self.lanes.files {
            assert_eq!(file.runs, files.remove(id).unwrap_or_default());
        }
        assert!(files.is_empty());
        assert_eq!(stalled, self.lanes.stalled);
        assert_eq!(held_up, self.lanes.held_up);
        assert_eq!(hosts, self.lanes.hosts);
    }
}
