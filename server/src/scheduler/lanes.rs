//! Keeps stalled storage from taking every thread. A thread that is stuck in a read cannot be
//! called back, so a file has to earn its threads, and a device with too many stuck gets no more.
//!
//! A stalled run gives up its share of the memory, so that it holds up no others. But its buffers
//! may be filling slowly, so its device starts no large job while many bytes are held up there.
//!
//! Runs that go away for their bytes take no thread and no share of the memory. Each host has a
//! bound of its own on those bytes instead.

use foldhash::HashMap;

use super::job::{Class, Needs};

/// The runs that a file may have at first. Each that ends while jobs are parked earns one more.
pub const FIRST_WINDOW: usize = 8;
/// Those that go away, and so take no thread.
const FIRST_WINDOW_AWAY: usize = 64;
/// The bytes that are shared among the hosts, the least share of one, and the least that a run counts.
const AWAY_BYTES: u64 = 48 << 20;
const LEAST_HOST_BYTES: u64 = 2 << 20;
const LEAST_RUN_BYTES: u32 = 16 << 10;
/// How long an idle file keeps what it has earned.
const IDLE_TICKS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    File(u64),
    Device(u64),
    /// The large jobs of a device.
    Bytes(u64),
    /// The jobs that go away to a device.
    Host(u64),
}

/// What a run counts against its host.
pub fn host_bytes(needs: &Needs) -> u64 {
    needs.stored_bytes.max(LEAST_RUN_BYTES).into()
}

pub struct File {
    /// Its runs, by the class that they were started as.
    pub runs: [usize; 2],
    window: usize,
    idle_ticks: u32,
}

#[derive(Default)]
pub struct Lanes {
    pub files: HashMap<u64, File>,
    /// The stalled runs of each device that has any.
    pub stalled: HashMap<u64, usize>,
    /// The number at which a device gets no more runs.
    pub most_stalled: usize,
    /// The bytes of the recently stalled runs of each device that has any.
    pub held_up: HashMap<u64, u64>,
    /// The number at which a device gets no more large runs.
    pub most_held_up: u64,
    /// The bytes of the runs that go away to each device that has any, until they end.
    pub hosts: HashMap<u64, u64>,
}

impl Lanes {
    /// The lane that keeps a job from starting, if any does.
    pub fn full(&self, needs: &Needs, class: Class) -> Option<Lane> {
        if self.stalled_on(needs.device) >= self.most_stalled {
            return Some(Lane::Device(needs.device));
        }
        let held_up = || self.held_up.get(&needs.device).copied().unwrap_or(0);
        if needs.is_large() && held_up() >= self.most_held_up {
            return Some(Lane::Bytes(needs.device));
        }
        if needs.goes_away()
            && let Some(&bytes) = self.hosts.get(&needs.device)
            && bytes >= (AWAY_BYTES / self.hosts.len() as u64).max(LEAST_HOST_BYTES)
        {
            return Some(Lane::Host(needs.device));
        }
        let File { runs: [demand, prefetch], window, .. } = *self.files.get(&needs.file)?;
        // Prefetch may wait long for a permit, and demand must not wait for that.
        let runs = if class == Class::Demand { demand } else { demand + prefetch };
        (runs >= window).then_some(Lane::File(needs.file))
    }

    fn stalled_on(&self, device: u64) -> usize {
        self.stalled.get(&device).copied().unwrap_or(0)
    }

    pub fn enter(&mut self, needs: &Needs, class: Class) {
        let is_suspect = self.stalled_on(needs.device) >= self.most_stalled / 4;
        let mut window = if needs.goes_first || is_suspect { 1 } else { FIRST_WINDOW };
        if needs.goes_away() {
            window = FIRST_WINDOW_AWAY;
            *self.hosts.entry(needs.device).or_default() += host_bytes(needs);
        }
        let new = File { runs: [0; 2], window, idle_ticks: 0 };
        let file = self.files.entry(needs.file).or_insert(new);
        file.runs[class as usize] += 1;
        file.idle_ticks = 0;
    }

    pub fn leave(&mut self, needs: &Needs, class: Class, has_parked: bool) {
        if needs.goes_away() {
            subtract(&mut self.hosts, needs.device, host_bytes(needs));
        }
        let Some(file) = self.files.get_mut(&needs.file) else { return };
        let was_full = file.runs[0] + file.runs[1] >= file.window;
        file.runs[class as usize] -= 1;
        if has_parked && was_full {
            file.window = (file.window + 1).max(FIRST_WINDOW);
        } else if !has_parked && file.runs == [0; 2] && file.window <= FIRST_WINDOW {
            self.files.remove(&needs.file);
        }
    }

    pub fn stall(&mut self, device: u64) {
        *self.stalled.entry(device).or_default() += 1;
    }

    pub fn end_stall(&mut self, device: u64) {
        if let Some(count @ 2..) = self.stalled.remove(&device) {
            self.stalled.insert(device, count - 1);
        }
    }

    pub fn hold_up(&mut self, device: u64, bytes: u64) {
        *self.held_up.entry(device).or_default() += bytes;
    }

    pub fn end_hold_up(&mut self, device: u64, bytes: u64) {
        subtract(&mut self.held_up, device, bytes);
    }

    pub fn tick(&mut self) {
        self.files.retain(|_, file| {
            file.idle_ticks += u32::from(file.runs == [0; 2]);
            file.idle_ticks < IDLE_TICKS
        });
    }
}

fn subtract(by_device: &mut HashMap<u64, u64>, device: u64, bytes: u64) {
    if let Some(left @ 1..) = by_device.remove(&device).map(|held| held - bytes) {
        by_device.insert(device, left);
    }
}
