//! Divides the slots for prefetching among the peers, by max-min fairness: peers that want little
//! get all of it, and the others split the rest evenly.

use foldhash::HashMap;

#[derive(Default)]
pub struct PrefetchQuotas {
    /// The number of tiles that each prefetching peer wants.
    wanted: HashMap<u64, usize>,
}

impl PrefetchQuotas {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = u64> {
        self.wanted.keys().copied()
    }

    pub fn contains(&self, peer: u64) -> bool {
        self.wanted.contains_key(&peer)
    }

    pub fn set_wanted(&mut self, peer: u64, tiles: usize) {
        if tiles == 0 {
            self.wanted.remove(&peer);
        } else {
            self.wanted.insert(peer, tiles);
        }
    }

    /// The maximum number of tiles for any one peer, such that all peers together fit in `slots`.
    pub fn quota(&self, slots: usize) -> usize {
        // The greediest peer counts as unsatisfied, and so gets whatever the others leave.
        let greediest = self.wanted.iter().max_by_key(|&(_, tiles)| tiles).map(|(peer, _)| peer);
        let mut quota = 0;
        loop {
            let satisfied = self
                .wanted
                .iter()
                .filter(|&(peer, &tiles)| tiles <= quota && Some(peer) != greediest);
            let (count, taken) =
                satisfied.fold((0, 0), |(count, sum), (_, tiles)| (count + 1, sum + tiles));
            let share = (slots - taken) / (self.wanted.len() - count).max(1);
            if share == std::mem::replace(&mut quota, share) {
                return quota;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_quota_goes_to_the_other_peers() {
        let mut quotas = PrefetchQuotas::default();
        assert_eq!(quotas.quota(900), 900);
        for peer in 0..3 {
            quotas.set_wanted(peer, 5000);
        }
        assert_eq!(quotas.quota(900), 300);
        quotas.set_wanted(0, 100);
        assert_eq!(quotas.quota(900), 400);
        quotas.set_wanted(1, 0);
        assert_eq!(quotas.quota(900), 800);
    }
}
