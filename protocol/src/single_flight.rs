//! Single-flight execution of slow work that can fail, such as reopening a file.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::{Error, Result};

/// Lets one thread at a time do a piece of work, and shares a failure with the threads that were
/// already waiting. If each of them retried, the last would wait for every other's retries.
#[derive(Default)]
pub struct SingleFlight(Mutex<Option<(Instant, Error)>>);

impl SingleFlight {
    /// Runs `work` under the lock, or returns the error of an attempt that failed during the wait
    /// for the lock. Success is not shared, so `work` should first check for a cached result.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let wait_began = Instant::now();
        let mut failure = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*failure {
            Some((failed_at, error)) if wait_began < *failed_at => Err(error.clone()),
            _ => work().inspect_err(|error| *failure = Some((Instant::now(), error.clone()))),
        }
    }
}
