//! Connection options.

use std::time::Duration;

use tilecache_protocol::Result;
use tilecache_protocol::address::Address;
use tilecache_protocol::settings::{is_truthy, timeout_from_env};

/// Options for [`Client::connect`](crate::Client::connect). Start from [`Self::from_env`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The address of the daemon's socket.
    pub address: Address,
    /// How long a call may wait without progress before it fails.
    pub timeout: Duration,
    /// Whether to start a daemon if none is listening.
    pub autostart: bool,
    /// Do not print [`Client::warning`](crate::Client::warning) to standard error.
    pub quiet: bool,
}

impl ConnectOptions {
    /// Reads `TILECACHE_SOCKET`, `TILECACHE_TIMEOUT` and `TILECACHE_AUTOSTART`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Ok(Self {
            address: Address::from_env(),
            timeout: timeout_from_env()?,
            autostart: variable("TILECACHE_AUTOSTART").is_none_or(|value| is_truthy(&value)),
            quiet: false,
        })
    }
}
