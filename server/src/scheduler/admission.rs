//! Admission control, which keeps stalled storage from taking every thread and all the memory.
//!
//! A thread that is stuck in a read cannot be cancelled, so the limits apply before a batch starts.

use foldhash::HashMap;

use super::task::{Priority, TaskCost};

/// The number of concurrent batches that a file starts with.
const INITIAL_WINDOW: usize = 8;
/// The initial window of a file whose fetches are asynchronous, and so hold no thread.
const INITIAL_ASYNC_WINDOW: usize = 64;
/// The limit on the bytes in flight outside the memory budget, which the active devices share.
const MAX_BYTES_IN_FLIGHT: u64 = 48 << 20;
const MIN_DEVICE_SHARE: u64 = 2 << 20;
/// The least that an asynchronous batch counts as in flight, which bounds their number.
const MIN_ASYNC_CHARGE: u32 = 16 << 10;
/// The number of ticks for which an idle file keeps a window that has grown.
const IDLE_TICKS: u32 = 100;

/// A reason why a task cannot start, with the file or device that it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    /// The file has as many batches in flight as its window allows. When a batch finishes while
    /// the window is full and tasks are throttled, the window grows by the batch's parts.
    FileWindow(u64),
    /// The device has too many stalled batches.
    StalledBatches(u64),
    /// The device has used its share of the bytes in flight: those of pending and recently stalled
    /// reads, whose buffers are outside the memory budget. Small direct reads are exempt.
    BytesInFlight(u64),
}

/// The bytes that a batch has in flight from when it starts until it has been decoded.
pub fn async_charge(cost: &TaskCost) -> u64 {
    if cost.is_async() { cost.stored_bytes.max(MIN_ASYNC_CHARGE).into() } else { 0 }
}

pub struct FileLoad {
    /// The number of batches in flight, indexed by the priority that they started with.
    pub batches: [usize; 2],
    window: usize,
    idle_ticks: u32,
}

/// A total for each device. A device whose total is zero has no entry.
#[derive(Debug, Default, PartialEq)]
pub struct DeviceTotals(pub HashMap<u64, u64>);

impl DeviceTotals {
    pub fn get(&self, device: u64) -> u64 {
        self.0.get(&device).copied().unwrap_or(0)
    }

    pub fn add(&mut self, device: u64, amount: u64) {
        *self.0.entry(device).or_default() += amount;
    }

    pub fn subtract(&mut self, device: u64, amount: u64) {
        if let Some(left @ 1..) = self.0.remove(&device).map(|total| total - amount) {
            self.0.insert(device, left);
        }
    }
}

#[derive(Default)]
pub struct AdmissionControl {
    pub files: HashMap<u64, FileLoad>,
    pub stalled_batches: DeviceTotals,
    pub max_stalled_batches: u64,
    pub bytes_in_flight: DeviceTotals,
}

impl AdmissionControl {
    pub fn limit_on(&self, cost: &TaskCost, priority: Priority) -> Option<Limit> {
        if self.stalled_batches.get(cost.device) >= self.max_stalled_batches {
            return Some(Limit::StalledBatches(cost.device));
        }
        let in_flight = &self.bytes_in_flight.0;
        if (cost.is_async() || cost.is_large())
            && let Some(&bytes) = in_flight.get(&cost.device)
            && bytes >= (MAX_BYTES_IN_FLIGHT / in_flight.len() as u64).max(MIN_DEVICE_SHARE)
        {
            return Some(Limit::BytesInFlight(cost.device));
        }
        let FileLoad { batches: [demand, prefetch], window, .. } = *self.files.get(&cost.file)?;
        // Prefetch batches may wait long for a permit, so they do not count against a demand.
        let in_flight = if priority == Priority::Demand { demand } else { demand + prefetch };
        (in_flight >= window).then_some(Limit::FileWindow(cost.file))
    }

    pub fn start_batch(&mut self, cost: &TaskCost, priority: Priority) {
        let is_stalling = self.stalled_batches.get(cost.device) >= self.max_stalled_batches / 4;
        let mut window = if cost.starts_alone || is_stalling { 1 } else { INITIAL_WINDOW };
        if cost.is_async() {
            window = INITIAL_ASYNC_WINDOW;
            self.bytes_in_flight.add(cost.device, async_charge(cost));
        }
        let new = FileLoad { batches: [0; 2], window, idle_ticks: 0 };
        let file = self.files.entry(cost.file).or_insert(new);
        file.batches[priority as usize] += 1;
        file.idle_ticks = 0;
    }

    pub fn finish_batch(&mut self, cost: &TaskCost, priority: Priority, has_throttled: bool) {
        if cost.is_async() {
            self.bytes_in_flight.subtract(cost.device, async_charge(cost));
        }
        let Some(file) = self.files.get_mut(&cost.file) else { return };
        let was_full = file.batches[0] + file.batches[1] >= file.window;
        file.batches[priority as usize] -= 1;
        if has_throttled && was_full {
            file.window = (file.window + cost.parts as usize).max(INITIAL_WINDOW);
        } else if !has_throttled && file.batches == [0; 2] && file.window <= INITIAL_WINDOW {
            self.files.remove(&cost.file);
        }
    }

    pub fn tick(&mut self) {
        self.files.retain(|_, file| {
            file.idle_ticks += u32::from(file.batches == [0; 2]);
            file.idle_ticks < IDLE_TICKS
        });
    }
}
