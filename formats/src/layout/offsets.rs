//! Where chunks start, for files that must be searched for them.

use std::ops::Range;
use std::sync::OnceLock;

use tilecache_protocol::turn::Turn;

use crate::{Result, bytes};

/// Offsets that never fall, in four bytes each.
#[derive(Default)]
pub struct Offsets {
    low: Vec<u32>,
    /// For each multiple of 4 GiB: the first offset at or past it.
    steps: Vec<usize>,
}

impl Offsets {
    pub fn push(&mut self, offset: u64) {
        self.steps.resize((offset >> 32) as usize, self.low.len());
        self.low.push(offset as u32);
    }

    /// Makes them `count`, where those in `doubtful` are not known by number. Those before count
    /// from the start, those after from the end, and the others get the next one that is known.
    /// If that makes too many, only those before are left.
    pub fn with_gap(self, doubtful: Range<u64>, count: u64) -> Option<Self> {
        let after = doubtful.end..self.count();
        let Some(lost) = count.checked_sub(doubtful.start + after.end - after.start) else {
            return (doubtful.start <= count).then(|| self.first(doubtful.start));
        };
        let numbers = (0..doubtful.start).chain((0..lost).map(|_| doubtful.end)).chain(after);
        let mut all = Self::default();
        for number in numbers {
            all.push(self.get(number)?);
        }
        Some(all)
    }

    pub fn first(mut self, count: u64) -> Self {
        self.low.truncate(count as usize);
        self
    }

    pub fn count(&self) -> u64 {
        self.low.len() as u64
    }

    pub fn get(&self, number: u64) -> Option<u64> {
        let low = *self.low.get(number as usize)?;
        let high = self.steps.partition_point(|&first| first as u64 <= number);
        Some((high as u64) << 32 | u64::from(low))
    }
}

/// Offsets that are searched for once, when they are first needed.
#[derive(Default)]
pub struct Search {
    found: OnceLock<Result<Offsets>>,
    running: Turn,
}

impl Search {
    pub fn get(&self, search: impl FnOnce() -> Result<Offsets>) -> Result<&Offsets> {
        if !self.is_done() {
            bytes::expect_to_wait()?;
            self.running.take(|| {
                if self.is_done() {
                    return Ok(());
                }
                let mut found = match search() {
                    // Storage may recover.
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

    /// The memory that it takes by now.
    pub fn bytes(&self) -> usize {
        let found = self.found.get().and_then(|found| found.as_ref().ok());
        found.map_or(0, |offsets| size_of_val(&offsets.low[..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_pass_4_gib() {
        let all = [0, 7, (1 << 32) - 1, 1 << 32, 1 << 32, (3 << 32) + 5, (3 << 32) + 6];
        let mut offsets = Offsets::default();
        all.into_iter().for_each(|offset| offsets.push(offset));
        assert!((0..).map_while(|number| offsets.get(number)).eq(all));
    }
}
