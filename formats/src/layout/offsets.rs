//! An index of chunk offsets, for files whose chunks must be found by scanning.

use std::ops::Range;
use std::sync::OnceLock;

use tilecache_protocol::single_flight::SingleFlight;

use crate::Result;

/// Non-decreasing 64-bit file offsets, stored in four bytes each.
#[derive(Default)]
pub struct Offsets {
    /// The low 32 bits of each offset.
    low: Vec<u32>,
    /// For each multiple of 4 GiB, the index of the first offset at or past it.
    high_steps: Vec<usize>,
}

impl Offsets {
    pub fn push(&mut self, offset: u64) {
        self.high_steps.resize((offset >> 32) as usize, self.low.len());
        self.low.push(offset as u32);
    }

    /// Renumbers the offsets so that there are `count`, when the numbers of the offsets in
    /// `damaged` are unknown. Offsets before that range count from the start, and offsets after it
    /// from the end. Each lost number gets the next known offset, which makes its chunk empty. If
    /// more than `count` are known, only the offsets before `damaged` are kept.
    pub fn renumber_around(self, damaged: Range<u64>, count: u64) -> Option<Self> {
        let after = damaged.end..self.count();
        let Some(lost) = count.checked_sub(damaged.start + after.end - after.start) else {
            return (damaged.start <= count).then(|| self.truncated(damaged.start));
        };
        let numbers = (0..damaged.start).chain((0..lost).map(|_| damaged.end)).chain(after);
        let mut all = Self::default();
        for number in numbers {
            all.push(self.get(number)?);
        }
        Some(all)
    }

    pub fn truncated(mut self, count: u64) -> Self {
        self.low.truncate(count as usize);
        self
    }

    pub fn count(&self) -> u64 {
        self.low.len() as u64
    }

    pub fn get(&self, number: u64) -> Option<u64> {
        let low = *self.low.get(number as usize)?;
        let high = self.high_steps.partition_point(|&first| first as u64 <= number);
        Some((high as u64) << 32 | u64::from(low))
    }
}

/// Offsets that are found by one single-flight scan, when they are first needed.
#[derive(Default)]
pub struct LazyOffsets {
    found: OnceLock<Result<Offsets>>,
    single_flight: SingleFlight,
}

impl LazyOffsets {
    pub fn get(&self, scan: impl FnOnce() -> Result<Offsets>) -> Result<&Offsets> {
        if !self.is_done() {
            tilecache_storage::require_blocking()?;
            self.single_flight.run(|| {
                if self.is_done() {
                    return Ok(());
                }
                let mut found = match scan() {
                    // A storage failure is not cached, because the storage may recover.
                    Err(error) if error.kind().is_storage_failure() => return Err(error),
                    found => found,
                };
                found.iter_mut().for_each(|offsets| offsets.low.shrink_to_fit());
                let _ = self.found.set(found);
                Ok(())
            })?;
        }
        self.found.wait().as_ref().map_err(Clone::clone)
    }

    pub fn is_done(&self) -> bool {
        self.found.get().is_some()
    }

    /// The heap memory that the offsets take, in bytes. Zero before the scan.
    pub fn memory_bytes(&self) -> usize {
        let found = self.found.get().and_then(|found| found.as_ref().ok());
        found.map_or(0, |offsets| size_of_val(&offsets.low[..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_past_4_gib_round_trip() {
        let all = [0, 7, (1 << 32) - 1, 1 << 32, 1 << 32, (3 << 32) + 5, (3 << 32) + 6];
        let mut offsets = Offsets::default();
        all.into_iter().for_each(|offset| offsets.push(offset));
        assert!((0..).map_while(|number| offsets.get(number)).eq(all));
    }
}
