//! Retries with exponential backoff, and the pauses that a host orders for all its requests.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Uri;
use http::uri::Authority;
use lru::LruCache;

use crate::counters::Counters;
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// How long a host that has never answered is tried. It is as likely misspelled as restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(8);
/// How many timeouts' worth of ordered pauses a request waits while its host serves nobody. Hugging
/// Face's window is five default timeouts.
const MAX_PAUSED: u32 = 10;
/// The same while the host serves others between the pauses, as a rate limit does.
const MAX_THROTTLED: u32 = 60;
const REMEMBERED_HOSTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(Default)]
struct Host {
    /// The end of the last pause that it ordered, and the reply that did so.
    pause: Mutex<Option<(Instant, Failure)>>,
    /// Requests that it has answered with anything but a transient failure.
    served: AtomicU64,
}

impl Host {
    fn pause_left(&self) -> Option<(Duration, Failure)> {
        let pause = lock(&self.pause);
        let (end, failure) = pause.as_ref()?;
        Some((end.checked_duration_since(Instant::now())?, failure.clone()))
    }

    /// The host's latest word stands.
    fn order_pause(&self, length: Duration, failure: &Failure) {
        *lock(&self.pause) = Some((Instant::now() + length, failure.clone()));
    }
}

/// What the requests of all jobs know of the hosts.
pub struct Retrier {
    hosts: Mutex<LruCache<Option<Authority>, Arc<Host>>>,
    waiting: AtomicUsize,
    counters: Arc<Counters>,
}

/// Counts a request as one that is being retried, while it lives.
pub struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Between a half and all of `pause`, so that requests that failed together come back apart.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + (tilecache_protocol::random() % 512) as f64 / 1024.0)
}

impl Retrier {
    pub fn new(counters: Arc<Counters>) -> Self {
        let hosts = Mutex::new(LruCache::new(REMEMBERED_HOSTS));
        Self { hosts, waiting: AtomicUsize::new(0), counters }
    }

    /// Whether any request has failed or was paused, and is still being tried.
    pub fn is_waiting(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub fn begin_waiting(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(&self.waiting)
    }

    /// Repeats an `attempt` at `uri` while it fails transiently, for up to `timeout`. Ordered pauses
    /// do not count toward that.
    pub async fn run<T, F: Future<Output = Outcome<T>>>(
        &self,
        uri: &Uri,
        timeout: Duration,
        attempt: impl Fn() -> F,
    ) -> Outcome<T> {
        let host = lock(&self.hosts).get_or_insert(uri.authority().cloned(), Arc::default).clone();
        let began = Instant::now();
        let mut waiting = None;
        let mut backoff = FIRST_BACKOFF;
        let mut tries = 0;
        // The pauses in all, and those since the host last served a request.
        let (mut throttled, mut paused) = (Duration::ZERO, Duration::ZERO);
        let mut served = host.served.load(Relaxed);
        let mut has_connected = served > 0;
        let give_up = |mut failure: Failure, tries| {
            let seconds = began.elapsed().as_secs_f64();
            failure.message += &format!(" ({tries} tries in {seconds:.0} s)");
            Err(failure)
        };
        loop {
            while let Some((left, failure)) = host.pause_left() {
                // Only a job with a longer timeout takes such a pause. This one asks for itself.
                if left > timeout * MAX_PAUSED {
                    break;
                }
                if std::mem::replace(&mut served, host.served.load(Relaxed)) != served {
                    paused = Duration::ZERO;
                }
                paused += left;
                throttled += left;
                if paused > timeout * MAX_PAUSED || throttled > timeout * MAX_THROTTLED {
                    return give_up(failure, tries);
                }
                waiting.get_or_insert_with(|| self.begin_waiting());
                tokio::time::sleep(left).await;
            }
            self.counters.requests.add(1);
            self.counters.retries.add(usize::from(tries > 0));
            tries += 1;
            let failure = match attempt().await {
                Err(failure) if failure.is_transient() => failure,
                outcome => {
                    host.served.fetch_add(1, Relaxed);
                    return outcome;
                }
            };
            has_connected |= failure.cause != Cause::Unreachable;
            let patience = if has_connected { timeout } else { timeout.min(FIRST_CONTACT) };
            let ordered =
                if let Cause::Transient(pause) = failure.cause { pause } else { Duration::ZERO };
            let left = (patience + throttled).saturating_sub(began.elapsed());
            if left.is_zero() || ordered > timeout * MAX_PAUSED {
                return give_up(failure, tries);
            }
            waiting.get_or_insert_with(|| self.begin_waiting());
            if ordered < FIRST_BACKOFF {
                tokio::time::sleep(jittered(backoff).min(left)).await;
                backoff = MAX_BACKOFF.min(2 * backoff);
            } else {
                host.order_pause(ordered, &failure);
            }
        }
    }
}
