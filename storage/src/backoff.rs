//! Retries a blocking call after a storage error, which FUSE and soft NFS mounts can give.

use std::time::Duration;

use tilecache_protocol::{ErrorKind, Result};

use crate::monitor;

const DELAYS: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(100), Duration::from_secs(1)];

/// Runs `call`, and retries an outage with backoff. The monitor records a final failure.
pub fn with_retries<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut delays = DELAYS.into_iter();
    loop {
        let error = match call() {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            result => return result,
        };
        monitor::check_no_failure()?;
        let Some(delay) = delays.next() else {
            monitor::record_failure(&error);
            return Err(error);
        };
        std::thread::sleep(delay);
    }
}
