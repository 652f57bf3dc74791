//! What the daemon keeps for each connection. Each has a lock of its own.
//!
//! Nothing read from a mailbox is trusted. Garbage there can cost only its client some tiles.

mod departed;
mod holds;
mod link;
mod look_ahead;
mod peer;
mod shares;

pub use self::departed::Departed;
pub use self::link::{Link, Poller};
pub use self::peer::Peer;
pub use self::shares::Shares;
