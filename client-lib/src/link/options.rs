//! How to reach a daemon.

use std::time::Duration;

use tilecache_protocol::Result;
use tilecache_protocol::address::Address;
use tilecache_protocol::settings::{is_on, timeout_from_env};

/// How to reach a daemon.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// Where it listens.
    pub address: Address,
    /// How long a call may wait without progress.
    pub timeout: Duration,
    /// Whether to start a daemon if nobody listens.
    pub autostart: bool,
    /// Keeps [`crate::Client::warning`] off standard error.
    pub quiet: bool,
}

impl ConnectOptions {
    /// The options that `TILECACHE_SOCKET`, `TILECACHE_TIMEOUT` and `TILECACHE_AUTOSTART` give.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Ok(Self {
            address: Address::from_env(),
            timeout: timeout_from_env()?,
            autostart: variable("TILECACHE_AUTOSTART").is_none_or(|value| is_on(&value)),
            quiet: false,
        })
    }
}
