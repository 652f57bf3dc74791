//! Shares the room for look-ahead out. Those who want little get it, and the rest split what is left.

use foldhash::HashMap;

#[derive(Default)]
pub struct Shares {
    /// The tiles that each peer wants, if any.
    wants: HashMap<u64, usize>,
}

impl Shares {
    pub fn is_empty(&self) -> bool {
        self.wants.is_empty()
    }

    pub fn set_want(&mut self, peer: u64, want: usize) {
        if want == 0 {
            self.wants.remove(&peer);
        } else {
            self.wants.insert(peer, want);
        }
    }

    /// The most that any peer may have, so that all together have no more than `room`.
    pub fn allowance(&self, mut room: usize) -> usize {
        let mut wants: Vec<usize> = self.wants.values().copied().collect();
        wants.sort_unstable();
        let mut left = &wants[..];
        while let [least, others @ ..] = left
            && !others.is_empty()
            && *least <= room / left.len()
        {
            room -= least;
            left = others;
        }
        room / left.len().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_does_not_want_goes_to_the_others() {
        let mut shares = Shares::default();
        assert_eq!(shares.allowance(900), 900);
        for peer in 0..3 {
            shares.set_want(peer, 5000);
        }
        assert_eq!(shares.allowance(900), 300);
        shares.set_want(0, 100);
        assert_eq!(shares.allowance(900), 400);
        shares.set_want(1, 0);
        assert_eq!(shares.allowance(900), 800);
    }
}
