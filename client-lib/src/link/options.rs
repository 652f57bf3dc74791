//! How to reach a daemon.

use std::time::Duration;

use tilecache_protocol::address::Address;
use tilecache_protocol::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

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
        let seconds = |text: String| {
            let timeout = text
                .trim()
                .parse()
                .ok()
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
                Error::invalid(format!(
                    "TILECACHE_TIMEOUT: {text:?} is not a positive number of seconds"
                ))
            })
        };
        Ok(Self {
            address: Address::from_env(),
            timeout: variable("TILECACHE_TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), seconds)?,
            autostart: variable("TILECACHE_AUTOSTART").is_none_or(|value| {
                !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off")
            }),
            quiet: false,
        })
    }
}
