//! The daemon's state for each client connection. Each peer has a lock of its own.
//!
//! Nothing read from a mailbox is trusted. A corrupt mailbox can affect only its own client.

mod closed;
mod connection;
mod holds;
mod peer;
mod prefetch;
mod quotas;

pub use self::closed::ClosedPeers;
pub use self::connection::{Connection, DOORBELL, Poller};
pub use self::peer::Peer;
pub use self::quotas::PrefetchQuotas;
