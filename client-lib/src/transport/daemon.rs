//! A pool of connections to the daemon, which reconnects to or restarts a daemon that dies.
//! A client also leaves a daemon in another container, once that finds other files than it does.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use tilecache_protocol::activity::Activity;
use tilecache_protocol::address::Address;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::mailbox::{Counter, Exit};
use tilecache_protocol::message::{ClientMessage, DaemonMessage};
use tilecache_protocol::{Error, ErrorKind, Result, cpus, printable};

use super::autostart;
use super::connection::{Connection, ConnectionState, warn_once};
use super::handshake;
use super::options::ConnectOptions;
use super::settings::{LastSettings, mismatch_warning};
use super::wait::{Deadline, TransportError, TransportResult, sleep};

/// A request fails once the daemon has died this many times while working on it.
pub const MAX_ATTEMPTS: u8 = 3;
/// With autostart off, how long to wait for something else to restart a dead daemon.
const RESTART_WAIT: Duration = Duration::from_secs(5);
/// The size of the connection pool. Threads beyond this number connect anew for each call.
const MAX_IDLE: usize = 128;

/// Idle connections. Each process has its own pool, so a forked child never uses its parent's.
struct ConnectionPool {
    /// A random id that tells the daemon which connections belong to one client.
    client_id: u64,
    idle: ArrayQueue<Box<ConnectionState>>,
}

impl Default for ConnectionPool {
    fn default() -> Self {
        Self { client_id: tilecache_protocol::random(), idle: ArrayQueue::new(MAX_IDLE) }
    }
}

pub struct Daemon {
    pub options: ConnectOptions,
    /// Where to look for the OpenSlide library. Sent with every query about a file.
    pub openslide_search: OpenSlideSearch,
    /// How the first daemon's settings differed from those that the environment asks for.
    pub warning: Option<String>,
    settings: LastSettings,
    /// Whether this client has left the daemon at `options.address` for its container's own.
    uses_own_daemon: AtomicBool,
    pool: PerProcess<ConnectionPool>,
}

pub fn unexpected_reply() -> Error {
    Error::new(ErrorKind::Internal, "the daemon sent an unexpected reply")
}

impl Daemon {
    pub fn connect(options: ConnectOptions) -> Result<Self> {
        let mut daemon = Self {
            options,
            openslide_search: OpenSlideSearch::from_env(),
            warning: None,
            settings: LastSettings::new(),
            uses_own_daemon: AtomicBool::new(false),
            pool: PerProcess::new(),
        };
        let running = daemon.with_connection(|connection| Ok(connection.arena.settings()))?;
        daemon.warning = mismatch_warning(&daemon.options.address, running);
        Ok(daemon)
    }

    /// The address of the daemon in use.
    fn address(&self) -> Address {
        let address = &self.options.address;
        if self.uses_own_daemon.load(Relaxed) { address.for_own_mounts() } else { address.clone() }
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::new(self.options.timeout)
    }

    /// Converts a transport failure to the user's error. `subject` names what was being waited for.
    pub fn to_error(&self, error: TransportError, subject: &dyn Display) -> Error {
        let (address, timeout) = (self.address(), self.options.timeout);
        match error {
            TransportError::Failed(error) => error,
            TransportError::Lost => Error::new(
                ErrorKind::Daemon,
                format!(
                    "the daemon on {address} died {MAX_ATTEMPTS} times while working on {subject}: the file may crash a codec, or memory may be short"
                ),
            ),
            TransportError::Timeout => Error::new(
                ErrorKind::Timeout,
                format!(
                    "timed out after {timeout:?} waiting for {subject}: the daemon on {address} is stopped, or storage is stalled (the timeout is TILECACHE_TIMEOUT)"
                ),
            ),
        }
    }

    pub fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.resume(self.pool.get().idle.pop())?;
        connection.state.set_activity(Activity::Call { is_waiting: false });
        let result = work(&mut connection);
        connection.state.set_activity(Activity::Idle);
        // A connection with requests in flight is closed instead, which cancels them.
        if connection.state.is_reusable() {
            let _ = self.pool.get().idle.push(connection.state);
        }
        result
    }

    /// Reuses an idle connection if it is still good, and otherwise opens a new one.
    #[inline]
    pub fn resume(&self, state: Option<Box<ConnectionState>>) -> Result<Connection> {
        let uses_own_daemon = self.uses_own_daemon.load(Relaxed);
        let state = state.filter(|it| it.is_reusable() && it.is_to_own_daemon == uses_own_daemon);
        match state.map(ConnectionState::into_connection) {
            Some(Ok(connection)) => Ok(connection),
            Some(Err(dead)) => self.connect_to_replacement(&dead),
            None => self.new_connection(Duration::ZERO),
        }
    }

    /// Sends a control message and waits for the reply. Reconnects and retries if the daemon dies.
    pub fn call(
        &self,
        connection: &mut Connection,
        call: &ClientMessage,
        subject: &dyn Display,
    ) -> Result<DaemonMessage> {
        let (mut deaths, mut losses) = (0, 0);
        loop {
            match connection.state.call(call, &mut self.deadline()) {
                Ok(reply) => return Ok(reply),
                Err(TransportError::Lost) => {
                    deaths += u8::from(connection.state.has_crashed(&mut losses));
                    if deaths == MAX_ATTEMPTS {
                        return Err(self.to_error(TransportError::Lost, subject));
                    }
                    self.reconnect(connection, deaths)?;
                }
                Err(error) => return Err(self.to_error(error, subject)),
            }
        }
    }

    /// Replaces a connection whose daemon died. `deaths` counts the deaths during this request.
    pub fn reconnect(&self, connection: &mut Connection, deaths: u8) -> Result<()> {
        // Mark the dead connection as not reusable, even if reconnecting fails.
        connection.state.outstanding += 1;
        if deaths > 1 {
            // Random backoff, so that a file that crashes the daemon spares others' attempts.
            sleep(Duration::from_millis(tilecache_protocol::random() % 500))?;
        }
        if let Some(path) = &connection.state.other_file {
            self.leave_for_own_daemon(Path::new(path), connection.state.is_to_own_daemon)?;
        }
        let activity = connection.state.activity();
        *connection = self.connect_to_replacement(&connection.state)?;
        connection.state.set_activity(activity);
        Ok(())
    }

    /// Switches to a daemon with this process's mounts, as the shared one has another `path`.
    fn leave_for_own_daemon(&self, path: &Path, was_own: bool) -> Result<()> {
        let (shared, path) = (&self.options.address, path.display());
        let cause = format!("the daemon on {shared} is in another container, where {path} differs");
        // A wrapper in `TILECACHE_PROGRAM` may start each daemon in yet another container.
        if !self.options.autostart || was_own {
            let advice = "mount the same files at the same paths in both";
            return Err(Error::new(ErrorKind::Daemon, format!("{cause}: {advice}")));
        }
        self.uses_own_daemon.store(true, Relaxed);
        warn_once(printable(&format!(
            "{cause}: using this container's own, on {}",
            self.address()
        )));
        Ok(())
    }

    fn connect_to_replacement(&self, dead: &ConnectionState) -> Result<Connection> {
        // Keep idle connections to a newer daemon: closing them would cancel their prefetches.
        let idle = &self.pool.get().idle;
        for state in (0..idle.len()).map_while(|_| idle.pop()) {
            if !state.shares_daemon_with(dead) {
                let _ = idle.push(state);
            }
        }
        if dead.mailbox().get(Counter::Exit) == Exit::Requested as u64 {
            self.settings.clear();
        }
        self.new_connection(RESTART_WAIT)
    }

    /// Asks the daemon to exit, and waits until it has closed the connection.
    pub fn stop(&self) -> Result<()> {
        // Avoid `resume`, which would restart a dead daemon only to stop it.
        let mut state = match self.pool.get().idle.pop() {
            Some(state) => state,
            None => self.new_connection(Duration::ZERO)?.state,
        };
        match state.call(&ClientMessage::Stop, &mut self.deadline()) {
            Err(TransportError::Lost) => {
                self.settings.clear();
                Ok(())
            }
            Err(error) => Err(self.to_error(error, &"the daemon to stop")),
            Ok(_) => Err(unexpected_reply()),
        }
    }

    /// Opens a connection. If no daemon listens and autostart is off, keeps trying for `grace`.
    fn new_connection(&self, grace: Duration) -> Result<Connection> {
        let connection =
            self.connect_or_start(grace).map_err(|error| self.to_error(error, &"a connection"))?;
        self.settings.set(connection.arena.settings());
        Ok(connection)
    }

    fn connect_or_start(&self, grace: Duration) -> TransportResult<Connection> {
        let ConnectOptions { timeout, autostart, .. } = &self.options;
        let address = &self.address();
        // A private address is that of a daemon inside a process, and ends with it.
        let autostart = *autostart && !address.is_private();
        let mut deadline = self.deadline();
        let began = Instant::now();
        let mut starts = 0;
        loop {
            let result = handshake::connect(address, self.pool.get().client_id, &mut deadline);
            let introduce = |handshake| {
                let mut state = ConnectionState::new(handshake);
                state.is_to_own_daemon = *address != self.options.address;
                state.send(&ClientMessage::Cpus(cpus::of_job()), &mut self.deadline())?;
                Ok(state.into_connection())
            };
            match result.and_then(|found| found.map(introduce).transpose()) {
                Ok(Some(Ok(connection))) => return Ok(connection),
                // The daemon was exiting as we connected.
                Ok(Some(Err(_))) | Err(TransportError::Lost) => {
                    deadline.sleep(Duration::from_millis(10))?
                }
                Err(error) => return Err(error),
                Ok(None) if autostart && starts < 2 * MAX_ATTEMPTS => {
                    starts += 1;
                    autostart::start(address, &self.settings.serve_arguments(), &mut deadline)?;
                }
                Ok(None) if began.elapsed() < grace.min(*timeout / 2) => {
                    deadline.sleep(Duration::from_millis(20))?
                }
                Ok(None) => {
                    let message = format!(
                        "no daemon is running on {address}: start one with `tilecache serve`"
                    );
                    return Err(Error::new(ErrorKind::Daemon, message).into());
                }
            }
        }
    }
}
