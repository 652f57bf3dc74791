//! Keeps the pins of a closed connection for as long as its client still has views of those slots.

use std::sync::Arc;
use std::time::Instant;

use super::holds::Holds;
use super::peer::Peer;
use crate::store::Store;

#[derive(Default)]
pub struct ClosedPeers(Vec<(Arc<Peer>, Holds)>);

impl ClosedPeers {
    pub fn add(&mut self, peer: Arc<Peer>, store: &Store) {
        let holds = peer.close(store);
        if is_viewing(&peer, &holds) {
            self.0.push((peer, holds));
        } else {
            holds.release_all(store);
        }
    }

    /// Releases the slots of views that have been dropped, and of clients that have exited.
    pub fn sweep(&mut self, store: &Store, now: Instant) {
        for (_, holds) in self.0.extract_if(.., |(peer, holds)| {
            holds.release_finished(store, &peer.mailbox, now);
            !is_viewing(peer, holds)
        }) {
            holds.release_all(store);
        }
    }
}

fn is_viewing(peer: &Peer, holds: &Holds) -> bool {
    holds.has_pins() && !peer.mailbox.close_views() && peer.connection.may_be_alive()
}
