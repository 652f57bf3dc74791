//! Bounds the bytes that runs take together.
//!
//! Light and heavy jobs wait apart. Heavy runs leave an eighth of the bound to light ones, and
//! light ones keep to that while a heavy job waits, so neither kind starves the other.

use super::job::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Light,
    Heavy,
}

pub struct Memory {
    pub bound: u64,
    /// By weight.
    pub used: [u64; 2],
}

impl Memory {
    pub fn weight(&self, needs: &Needs) -> Weight {
        if needs.bytes() > self.bound / 16 { Weight::Heavy } else { Weight::Light }
    }

    /// A job that is larger than all heavy runs may be is the only one of them while it runs.
    pub fn charge(&self, needs: &Needs) -> u64 {
        needs.bytes().min(self.bound - self.bound / 8)
    }

    pub fn fits(&self, needs: &Needs, heavy_job_waits: bool) -> bool {
        let [light, heavy] = self.used;
        let bytes = self.charge(needs);
        let has_share = match self.weight(needs) {
            Weight::Heavy => heavy + bytes <= self.bound - self.bound / 8,
            Weight::Light => !heavy_job_waits || light + bytes <= self.bound / 8,
        };
        has_share && light + heavy + bytes <= self.bound
    }

    pub fn take(&mut self, needs: &Needs) {
        self.used[self.weight(needs) as usize] += self.charge(needs);
    }

    pub fn give_back(&mut self, needs: &Needs) {
        self.used[self.weight(needs) as usize] -= self.charge(needs);
    }
}
