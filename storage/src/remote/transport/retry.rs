//! Retries with exponential backoff and jitter. A pause that a host requests, with `Retry-After` or
//! `RateLimit`, applies to all requests to that host.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Uri;
use http::uri::Authority;
use lru::LruCache;

use crate::counters::Counters;
use crate::lock;
use crate::remote::failure::{Cause, Failure, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// How long to retry a host that has never answered, since its name may simply be misspelt.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(8);
/// The limit on a request's pauses while its host serves nobody, as a multiple of the job's
/// timeout. Hugging Face's rate-limit window is five default timeouts.
const MAX_PAUSED_TIMEOUTS: u32 = 10;
/// The limit on a request's total pauses, as a multiple of the job's timeout. It is reached when
/// the host serves other requests between pauses, as under a rate limit.
const MAX_THROTTLED_TIMEOUTS: u32 = 60;
const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(Default)]
struct HostState {
    /// When the host's latest requested pause ends, and the failure that requested it.
    pause: Mutex<Option<(Instant, Failure)>>,
    /// The number of requests that the host answered with anything but a transient failure.
    served: AtomicU64,
}

impl HostState {
    fn pause_left(&self) -> Option<(Duration, Failure)> {
        let pause = lock(&self.pause);
        let (end, failure) = pause.as_ref()?;
        Some((end.checked_duration_since(Instant::now())?, failure.clone()))
    }

    /// Pauses all requests to the host. Replaces any earlier pause, even a longer one.
    fn set_pause(&self, length: Duration, failure: &Failure) {
        *lock(&self.pause) = Some((Instant::now() + length, failure.clone()));
    }
}

/// Retry state shared by all jobs: each host's pause, and the number of requests being retried.
pub struct Retrier {
    hosts: Mutex<LruCache<Option<Authority>, Arc<HostState>>>,
    retrying: AtomicUsize,
    counters: Arc<Counters>,
}

/// Counts one request as being retried, until the guard is dropped.
pub struct RetryGuard<'a>(&'a AtomicUsize);

impl Drop for RetryGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Between half and all of `pause`, at random, so that requests that failed together retry apart.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + (tilecache_protocol::random() % 512) as f64 / 1024.0)
}

impl Retrier {
    pub fn new(counters: Arc<Counters>) -> Self {
        let hosts = Mutex::new(LruCache::new(MAX_HOSTS));
        Self { hosts, retrying: AtomicUsize::new(0), counters }
    }

    /// Whether any request is being retried, or is waiting out a pause.
    pub fn is_retrying(&self) -> bool {
        self.retrying.load(Relaxed) > 0
    }

    pub fn begin_retrying(&self) -> RetryGuard<'_> {
        self.retrying.fetch_add(1, Relaxed);
        RetryGuard(&self.retrying)
    }

    /// Runs `attempt`, and retries transient failures for up to `timeout`. Pauses that the host of
    /// `uri` requests do not count towards the timeout.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        &self,
        uri: &Uri,
        timeout: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let host = lock(&self.hosts).get_or_insert(uri.authority().cloned(), Arc::default).clone();
        let began = Instant::now();
        let mut retrying = None;
        let mut backoff = FIRST_BACKOFF;
        let mut tries = 0;
        // The time spent on attempts and backoff. Unlike the clock, it stops for a suspended job.
        let mut spent = Duration::ZERO;
        // The time paused in total (`throttled`), and since the host last served a request.
        let (mut throttled, mut paused) = (Duration::ZERO, Duration::ZERO);
        let mut served = host.served.load(Relaxed);
        let mut has_connected = served > 0;
        // The server's last answer, which says more about an outage than a timeout after it.
        let mut last_answer = None;
        let give_up = |mut failure: Failure, tries| {
            let seconds = began.elapsed().as_secs_f64();
            failure.message += &format!(" ({tries} tries in {seconds:.0} s)");
            Err(failure)
        };
        loop {
            while let Some((left, failure)) = host.pause_left() {
                // A job with a longer timeout recorded this pause, which exceeds this job's limit.
                // Send the request anyway, to get the host's current answer.
                if left > timeout * MAX_PAUSED_TIMEOUTS {
                    break;
                }
                if std::mem::replace(&mut served, host.served.load(Relaxed)) != served {
                    paused = Duration::ZERO;
                }
                paused += left;
                throttled += left;
                if paused > timeout * MAX_PAUSED_TIMEOUTS
                    || throttled > timeout * MAX_THROTTLED_TIMEOUTS
                {
                    return give_up(failure, tries);
                }
                retrying.get_or_insert_with(|| self.begin_retrying());
                tokio::time::sleep(left).await;
            }
            self.counters.requests.add(1);
            self.counters.retries.add(usize::from(tries > 0));
            tries += 1;
            let sent = Instant::now();
            let mut failure = match attempt().await {
                Err(failure) if failure.is_transient() => failure,
                outcome => {
                    host.served.fetch_add(1, Relaxed);
                    return outcome;
                }
            };
            match (&failure.cause, &last_answer) {
                (Cause::Transient(_), _) => last_answer = Some(failure.message.clone()),
                (_, Some(answer)) => failure.message = format!("{answer}; then {failure}"),
                _ => {}
            }
            has_connected |= failure.cause != Cause::Unreachable;
            let time_limit =
                if has_connected { timeout } else { timeout.min(FIRST_CONTACT_TIMEOUT) };
            let requested_pause =
                if let Cause::Transient(pause) = failure.cause { pause } else { Duration::ZERO };
            // An attempt gets half of the timeout, so the job was suspended for any more than that.
            spent += sent.elapsed().min(timeout / 2);
            let left = time_limit.saturating_sub(spent);
            if left.is_zero() || requested_pause > timeout * MAX_PAUSED_TIMEOUTS {
                return give_up(failure, tries);
            }
            retrying.get_or_insert_with(|| self.begin_retrying());
            if requested_pause < FIRST_BACKOFF {
                let pause = jittered(backoff).min(left);
                tokio::time::sleep(pause).await;
                spent += pause;
                backoff = MAX_BACKOFF.min(2 * backoff);
            } else {
                host.set_pause(requested_pause, &failure);
            }
        }
    }
}
