//! Slow work that only one thread should do.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::{Error, Result};

/// Threads take turns at it. Those that waited while one failed get its error: were each to try
/// again, the last would wait for the retries of all.
#[derive(Default)]
pub struct Turn(Mutex<Option<(Instant, Error)>>);

impl Turn {
    /// Does `work` alone.
    pub fn take<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let since = Instant::now();
        let mut failure = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*failure {
            Some((failed, error)) if since < *failed => Err(error.clone()),
            _ => work().inspect_err(|error| *failure = Some((Instant::now(), error.clone()))),
        }
    }
}
