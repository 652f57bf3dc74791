//! A client's daemon, whichever process that is just now, and the connections to it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::message::{Call, Reply};
use tilecache_protocol::{Error, ErrorKind, Result};

use super::autostart;
use super::connection::{Connection, Wire};
use super::dial::dial;
use super::options::ConnectOptions;
use super::settings::{Remembered, mismatch};
use super::wait::{Deadline, LinkError, LinkResult};

/// How often a daemon may die under one request before the request is blamed for it.
pub const ATTEMPTS: u8 = 3;
/// How long a client that may not start a daemon waits for somebody else to replace a dead one.
const RESTART_WAIT: Duration = Duration::from_secs(5);
/// Connections kept for the next call. More threads than this connect for each call.
const IDLE_CONNECTIONS: usize = 128;

/// What a forked child must not share with its parent.
struct Local {
    /// Tells the daemon which connections are one client.
    name: u64,
    idle: ArrayQueue<Box<Wire>>,
}

impl Default for Local {
    fn default() -> Self {
        Self { name: tilecache_protocol::random(), idle: ArrayQueue::new(IDLE_CONNECTIONS) }
    }
}

pub struct Daemon {
    pub options: ConnectOptions,
    /// Goes with each question about a file.
    pub search: OpenSlideSearch,
    /// How the first daemon differed from what the environment asks for.
    pub warning: Option<String>,
    settings: Remembered,
    local: PerProcess<Local>,
}

pub fn unexpected_reply() -> Error {
    Error::new(ErrorKind::Internal, "the daemon sent an unexpected reply")
}

impl Daemon {
    pub fn connect(options: ConnectOptions) -> Result<Self> {
        let mut daemon = Self {
            options,
            search: OpenSlideSearch::from_env(),
            warning: None,
            settings: Remembered::new(),
            local: PerProcess::new(),
        };
        let running = daemon.with_connection(|connection| Ok(connection.arena.settings()))?;
        daemon.warning = mismatch(&daemon.options.address, running);
        Ok(daemon)
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::new(self.options.timeout)
    }

    /// The error for giving up on `subject`.
    pub fn explain(&self, error: LinkError, subject: &dyn Display) -> Error {
        let ConnectOptions { address, timeout, .. } = &self.options;
        match error {
            LinkError::Failed(error) => error,
            LinkError::Lost => Error::new(
                ErrorKind::Daemon,
                format!(
                    "the daemon on {address} died {ATTEMPTS} times while working on {subject}: the file may crash a codec, or memory may be short"
                ),
            ),
            LinkError::Timeout => Error::new(
                ErrorKind::Timeout,
                format!(
                    "timed out after {timeout:?} waiting for {subject}: the daemon on {address} is stopped, or storage is stalled (the timeout is TILECACHE_TIMEOUT)"
                ),
            ),
        }
    }

    pub fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.resume(self.local.get().idle.pop())?;
        let result = work(&mut connection);
        // Closing a connection with requests unanswered cancels them.
        if connection.wire.is_reusable() {
            let _ = self.local.get().idle.push(connection.wire);
        }
        result
    }

    /// Goes on with a wire that was put aside, or else connects.
    #[inline]
    pub fn resume(&self, wire: Option<Box<Wire>>) -> Result<Connection> {
        match wire.filter(|wire| wire.is_reusable()).map(Wire::into_connection) {
            Some(Ok(connection)) => Ok(connection),
            Some(Err(dead)) => self.find_successor(&dead),
            None => self.new_connection(Duration::ZERO),
        }
    }

    /// Makes a call, on a new connection if the daemon dies.
    pub fn call(
        &self,
        connection: &mut Connection,
        call: &Call,
        subject: &dyn Display,
    ) -> Result<Reply> {
        let mut deaths = 0;
        loop {
            match connection.wire.ask(call, &mut self.deadline()) {
                Ok(reply) => return Ok(reply),
                Err(LinkError::Lost) if deaths + 1 < ATTEMPTS => {
                    deaths += 1;
                    self.reconnect(connection, deaths)?;
                }
                Err(error) => return Err(self.explain(error, subject)),
            }
        }
    }

    /// Replaces a connection whose daemon has died for the `deaths`th time under one request.
    pub fn reconnect(&self, connection: &mut Connection, deaths: u8) -> Result<()> {
        connection.wire.unanswered += 1;
        if deaths > 1 {
            // Clients come back at different times, so that one whose file kills the daemon does
            // not take the others' last attempts with it.
            std::thread::sleep(Duration::from_millis(tilecache_protocol::random() % 500));
        }
        *connection = self.find_successor(&connection.wire)?;
        Ok(())
    }

    fn find_successor(&self, dead: &Wire) -> Result<Connection> {
        // Those to a successor may have prefetches under way.
        let idle = &self.local.get().idle;
        for wire in (0..idle.len()).map_while(|_| idle.pop()) {
            if !wire.shares_daemon_with(dead) {
                let _ = idle.push(wire);
            }
        }
        if dead.mailbox().get(Counter::Stopped) != 0 {
            self.settings.clear();
        }
        self.new_connection(RESTART_WAIT)
    }

    /// Asks the daemon to exit, and waits until it no longer serves.
    pub fn stop(&self) -> Result<()> {
        // Not by way of `resume`, which would replace a dead daemon only to stop it.
        let mut wire = match self.local.get().idle.pop() {
            Some(wire) => wire,
            None => self.new_connection(Duration::ZERO)?.wire,
        };
        match wire.ask(&Call::Stop, &mut self.deadline()) {
            Err(LinkError::Lost) => {
                self.settings.clear();
                Ok(())
            }
            Err(error) => Err(self.explain(error, &"it to stop")),
            Ok(_) => Err(unexpected_reply()),
        }
    }

    /// Connects. If nobody listens and autostart is off, it keeps trying for `grace`.
    fn new_connection(&self, grace: Duration) -> Result<Connection> {
        let connection =
            self.dial_or_start(grace).map_err(|error| self.explain(error, &"a connection"))?;
        self.settings.set(connection.arena.settings());
        Ok(connection)
    }

    fn dial_or_start(&self, grace: Duration) -> LinkResult<Connection> {
        let ConnectOptions { address, timeout, autostart, .. } = &self.options;
        let mut deadline = self.deadline();
        let began = Instant::now();
        let mut starts = 0;
        loop {
            let dialled = dial(address, self.local.get().name, &mut deadline);
            match dialled.map(|welcome| welcome.map(|welcome| Wire::new(welcome).into_connection()))
            {
                Ok(Some(Ok(connection))) => return Ok(connection),
                // It was on its way out when we came.
                Ok(Some(Err(_))) | Err(LinkError::Lost) => {
                    deadline.sleep(Duration::from_millis(10))?
                }
                Err(error) => return Err(error),
                Ok(None) if *autostart && starts < 2 * ATTEMPTS => {
                    starts += 1;
                    autostart::start(address, &self.settings.arguments(), &mut deadline)?;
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
