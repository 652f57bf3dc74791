//! Bounded waits: each one ends at a timeout, or when the thread's interrupt check says so.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind};

/// The longest single sleep. Well under the 250 ms for which the daemon holds a decoded tile.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// If a sleep takes longer than this, the process was suspended, as by a scheduler's preemption or
/// `docker pause`. The rest is not time that it waited.
const MAX_COUNTED_SLEEP: Duration = Duration::from_millis(250);

type InterruptCheck = Box<dyn Fn() -> bool>;

thread_local! {
    static INTERRUPT: RefCell<Option<InterruptCheck>> = const { RefCell::new(None) };
}

/// Sets a callback that this thread runs about every 50 ms while it waits in tilecache. If the
/// callback returns true, the waiting call fails with [`ErrorKind::Interrupted`].
pub fn set_interrupt_check(check: Option<Box<dyn Fn() -> bool>>) {
    INTERRUPT.set(check);
}

/// Runs the check, taking it out of its cell meanwhile because it may call back into tilecache.
fn is_interrupted(cell: &RefCell<Option<InterruptCheck>>) -> bool {
    let Some(check) = cell.take() else { return false };
    let interrupted = check();
    cell.borrow_mut().get_or_insert(check);
    interrupted
}

/// Runs this thread's interrupt check. Also fails in a child that the check has forked, because the
/// child cannot continue its parent's wait.
pub fn check_interrupt() -> Result<(), Error> {
    let process = Process::current();
    if INTERRUPT.try_with(is_interrupted).unwrap_or(false) || !process.is_current() {
        return Err(Error::new(ErrorKind::Interrupted, "the wait was interrupted"));
    }
    Ok(())
}

/// Sleeps for `duration`, unless the interrupt check ends the sleep.
pub fn sleep(duration: Duration) -> Result<(), Error> {
    let end = Instant::now() + duration;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        std::thread::sleep(left.min(POLL_INTERVAL));
        check_interrupt()?;
    }
    Ok(())
}

#[derive(Debug)]
pub enum TransportError {
    /// The daemon died or broke the protocol. Reconnecting may help.
    Lost,
    /// The timeout passed with no progress.
    Timeout,
    Failed(Error),
}

impl From<Error> for TransportError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type TransportResult<T> = Result<T, TransportError>;

/// A timeout that restarts on progress. The clock is read only when waiting, so hits never read it.
pub struct Deadline {
    timeout: Duration,
    /// The time waited since the last progress, and when that was last updated.
    waited: Option<(Duration, Instant)>,
    last_check: Option<Instant>,
}

impl Deadline {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, waited: None, last_check: None }
    }

    pub fn note_progress(&mut self) {
        self.waited = None;
    }

    /// Checks for an interrupt or a timeout, and returns how long the next sleep may last.
    fn next_sleep(&mut self) -> TransportResult<Duration> {
        let now = Instant::now();
        if now - *self.last_check.get_or_insert(now) >= POLL_INTERVAL {
            self.last_check = Some(now);
            check_interrupt()?;
        }
        let add_sleep = |(waited, then): (_, Instant)| waited + (now - then).min(MAX_COUNTED_SLEEP);
        let waited = self.waited.map_or(Duration::ZERO, add_sleep);
        self.waited = Some((waited, now));
        let left = self.timeout.checked_sub(waited).ok_or(TransportError::Timeout)?;
        Ok(left.min(POLL_INTERVAL))
    }

    pub fn sleep(&mut self, duration: Duration) -> TransportResult<()> {
        std::thread::sleep(self.next_sleep()?.min(duration));
        Ok(())
    }

    /// Waits up to one poll interval for `source` to become readable, and returns whether it did.
    pub fn poll_readable(&mut self, source: &impl AsFd) -> TransportResult<bool> {
        let milliseconds = self.next_sleep()?.as_millis() as u16 + 1;
        let mut fds = [PollFd::new(source.as_fd(), PollFlags::POLLIN)];
        Ok(poll(&mut fds, milliseconds).is_ok_and(|ready| ready > 0))
    }
}
