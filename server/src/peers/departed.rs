//! Keeps the pins of a connection that has ended while its client still views their slots.

use std::sync::Arc;
use std::time::Instant;

use super::holds::Holds;
use super::peer::Peer;
use crate::store::Store;

#[derive(Default)]
pub struct Departed(Vec<(Arc<Peer>, Holds)>);

impl Departed {
    /// Closes a peer, and frees all that it cannot use any more.
    pub fn add(&mut self, peer: Arc<Peer>, store: &Store) {
        let holds = peer.close(store);
        if is_viewing(&peer, &holds) {
            self.0.push((peer, holds));
        } else {
            holds.release_all(store);
        }
    }

    /// Frees the slots of the views and clients that have ended since.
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
    holds.has_pins() && !peer.mailbox.close_views() && peer.link.may_be_alive()
}
