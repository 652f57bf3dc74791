//! Waiting that always ends: by a timeout, or by the thread's interrupt check.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind};

/// Well under the time for which the daemon holds a finished tile.
pub const NAP: Duration = Duration::from_millis(50);

type Check = Box<dyn Fn() -> bool>;

thread_local! {
    static INTERRUPT: RefCell<Option<Check>> = const { RefCell::new(None) };
}

/// Sets a function that this thread's waits call about every 50 ms. If it returns true, the call
/// that waits fails with [`ErrorKind::Interrupted`].
pub fn set_interrupt_check(check: Option<Box<dyn Fn() -> bool>>) {
    INTERRUPT.set(check);
}

/// The check is taken out while it runs, since it may itself wait in tilecache.
fn is_interrupted(cell: &RefCell<Option<Check>>) -> bool {
    let Some(check) = cell.take() else { return false };
    let interrupted = check();
    cell.borrow_mut().get_or_insert(check);
    interrupted
}

/// Runs this thread's check. That may fork, and the child has nothing of what was waited for.
pub fn check_interrupt() -> Result<(), Error> {
    let process = Process::current();
    if INTERRUPT.try_with(is_interrupted).unwrap_or(false) || !process.is_current() {
        return Err(Error::new(ErrorKind::Interrupted, "the wait was interrupted"));
    }
    Ok(())
}

/// Why talking to the daemon stopped.
#[derive(Debug)]
pub enum LinkError {
    /// The daemon is gone. A new one may do better.
    Lost,
    /// Nothing arrived in time.
    Timeout,
    Failed(Error),
}

impl From<Error> for LinkError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type LinkResult<T> = Result<T, LinkError>;

/// Times a wait. It reads the clock only once there is something to wait for.
pub struct Deadline {
    timeout: Duration,
    since: Option<Instant>,
    checked: Option<Instant>,
}

impl Deadline {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, since: None, checked: None }
    }

    pub fn note_progress(&mut self) {
        self.since = None;
    }

    /// How long the next nap may be.
    fn allow(&mut self) -> LinkResult<Duration> {
        let now = Instant::now();
        if now - *self.checked.get_or_insert(now) >= NAP {
            self.checked = Some(now);
            check_interrupt()?;
        }
        let left = self
            .timeout
            .checked_sub(now - *self.since.get_or_insert(now))
            .ok_or(LinkError::Timeout)?;
        Ok(left.min(NAP))
    }

    pub fn sleep(&mut self, duration: Duration) -> LinkResult<()> {
        std::thread::sleep(self.allow()?.min(duration));
        Ok(())
    }

    /// Naps until there is something to read. False if there is nothing yet.
    pub fn readable(&mut self, source: &impl AsFd) -> LinkResult<bool> {
        let milliseconds = self.allow()?.as_millis() as u16 + 1;
        Ok(poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], milliseconds)
            .is_ok_and(|ready| ready > 0))
    }
}
