//! Runs that storage holds up, and their return.

use super::Scheduler;
use super::job::{Run, RunId, Stage, Wanted};
use super::lanes::Lane;

/// A read that takes so many ticks is taken to hang, not to fill its buffer, which then costs no
/// memory.
const HUNG_TICKS: u64 = 500;

impl<A: Wanted, F> Scheduler<A, F> {
    /// A run's thread has been stuck in storage for long. Others get its place, its permit and its
    /// memory. It has only its stored bytes so far, unless it `is_decoding`.
    pub fn stall(&mut self, id: RunId, is_decoding: bool) {
        let Some(Run { stage: Stage::Fetching | Stage::Computing, .. }) = self.runs.get(id) else {
            return;
        };
        self.release_thread(id);
        let run = &mut self.runs[id];
        run.stage = Stage::Stalled;
        run.held_up =
            if is_decoding { run.needs.bytes() } else { run.needs.stored_bytes.into() }.max(1);
        self.threads.stalled += 1;
        self.lanes.stall(run.needs.device);
        self.lanes.hold_up(run.needs.device, run.held_up);
        self.stalls.push_back((self.ticks, id));
        self.memory.give_back(&run.needs);
        self.readmit();
    }

    pub(super) fn end_stall(&mut self, id: RunId) {
        let device = self.runs[id].needs.device;
        self.threads.stalled -= 1;
        self.lanes.end_stall(device);
        self.reopen(Lane::Device(device));
        self.end_hold_up(id);
    }

    fn end_hold_up(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(id) {
            let device = run.needs.device;
            self.lanes.end_hold_up(device, std::mem::take(&mut run.held_up));
            self.reopen(Lane::Bytes(device));
        }
    }

    pub(super) fn forget_old_stalls(&mut self) {
        while let Some(&(tick, id)) = self.stalls.front()
            && tick + HUNG_TICKS <= self.ticks
        {
            self.stalls.pop_front();
            self.end_hold_up(id);
        }
    }

    /// Gives runs that have come back their memory, as far as there is any.
    pub(super) fn readmit(&mut self) {
        // The heavy first, or light ones could keep them out for ever.
        for returned in self.returned.iter_mut().rev() {
            while let Some(&id) = returned.front()
                && self.memory.fits(&self.runs[id].needs, false)
            {
                returned.pop_front();
                let run = &mut self.runs[id];
                self.memory.take(&run.needs);
                if let Stage::Returned(fetched) = std::mem::replace(&mut run.stage, Stage::Stalled)
                {
                    run.stage = Stage::Ready(fetched);
                }
                self.ready[run.class as usize].push_back(id);
            }
        }
    }
}
