//! The memory budget that all batches in flight share.
//!
//! Light and heavy tasks have separate queues. Heavy batches leave an eighth of the budget to light
//! ones, which keep to that eighth while a heavy task waits, so neither kind starves the other.

use super::task::TaskCost;

/// A task or batch is heavy if it needs more than a sixteenth of the memory budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Light,
    Heavy,
}

pub struct MemoryBudget {
    pub max_bytes: u64,
    /// The bytes in use, indexed by weight.
    pub used: [u64; 2],
}

impl MemoryBudget {
    pub fn weight(&self, cost: &TaskCost) -> Weight {
        if cost.bytes() > self.max_bytes / 16 { Weight::Heavy } else { Weight::Light }
    }

    /// The bytes charged for a batch. The cap lets an oversized batch run, as the only heavy one.
    pub fn charge(&self, cost: &TaskCost) -> u64 {
        cost.bytes().min(self.max_bytes - self.max_bytes / 8)
    }

    pub fn fits(&self, cost: &TaskCost, heavy_waits: bool) -> bool {
        let [light, heavy] = self.used;
        let bytes = self.charge(cost);
        let is_within_share = match self.weight(cost) {
            Weight::Heavy => heavy + bytes <= self.max_bytes - self.max_bytes / 8,
            Weight::Light => !heavy_waits || light + bytes <= self.max_bytes / 8,
        };
        is_within_share && light + heavy + bytes <= self.max_bytes
    }

    pub fn acquire(&mut self, cost: &TaskCost) {
        self.used[self.weight(cost) as usize] += self.charge(cost);
    }

    pub fn release(&mut self, cost: &TaskCost) {
        self.used[self.weight(cost) as usize] -= self.charge(cost);
    }
}
