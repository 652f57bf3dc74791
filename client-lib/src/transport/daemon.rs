//! A pool of connections to the daemon, which reconnects to or restarts a daemon that dies.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::message::{ClientMessage, DaemonMessage};
use tilecache_protocol::{Error, ErrorKind, Result};

use super::autostart;
use super::connection::{Connection, ConnectionState};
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
            pool: PerProcess::new(),
        };
        let running = daemon.with_connection(|connection| Ok(connection.arena.settings()))?;
        daemon.warning = mismatch_warning(&daemon.options.address, running);
        Ok(daemon)
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::new(self.options.timeout)
    }

    /// Converts a transport failure to the user's error. `subject` names what was being waited for.
    pub fn to_error(&self, error: TransportError, subject: &dyn Display) -> Error {
        let ConnectOptions { address, timeout, .. } = &self.options;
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
        let result = work(&mut connection);
        // A connection with requests in flight is closed instead, which cancels them.
        if connection.state.is_reusable() {
            let _ = self.pool.get().idle.push(connection.state);
        }
        result
    }

    /// Reuses an idle connection if it is still good, and otherwise opens a new one.
    #[inline]
    pub fn resume(&self, state: Option<Box<ConnectionState>>) -> Result<Connection> {
        match state.filter(|state| state.is_reusable()).map(ConnectionState::into_connection) {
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
        let mut deaths = 0;
        loop {
            match connection.state.call(call, &mut self.deadline()) {
                Ok(reply) => return Ok(reply),
                Err(TransportError::Lost) if deaths + 1 < MAX_ATTEMPTS => {
                    deaths += 1;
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
        *connection = self.connect_to_replacement(&connection.state)?;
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
        if dead.mailbox().get(Counter::Stopped) != 0 {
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
        let ConnectOptions { address, timeout, autostart, .. } = &self.options;
        let mut deadline = self.deadline();
        let began = Instant::now();
        let mut starts = 0;
        loop {
            let result = handshake::connect(address, self.pool.get().client_id, &mut deadline);
            match result.map(|found| found.map(|it| ConnectionState::new(it).into_connection())) {
                Ok(Some(Ok(connection))) => return Ok(connection),
                // The daemon was exiting as we connected.
                Ok(Some(Err(_))) | Err(TransportError::Lost) => {
                    deadline.sleep(Duration::from_millis(10))?
                }
                Err(error) => return Err(error),
                Ok(None) if *autostart && starts < 2 * MAX_ATTEMPTS => {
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
