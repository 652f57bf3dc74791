//! Finds the daemon, keeps connections to it, and asks it about files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use tilecache_protocol::address::Address;
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::PerProcess;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{Call, Query, Question, Reply};
use tilecache_protocol::{AssociatedImage, Error, ErrorKind, Metadata, Result, Selection, Stats};

use crate::connection::Connection;
use crate::wait::{Outcome, Patience, Trouble};
use crate::{Image, autostart};

/// How often a daemon may die under one request before the request is blamed for it.
pub(crate) const ATTEMPTS: u8 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client that may not start a daemon waits for somebody else to replace a dead one.
const RESTART_WAIT: Duration = Duration::from_secs(5);
/// Connections kept for the next call. More threads than this connect for each call.
const IDLE_CONNECTIONS: usize = 128;
const MAX_PATH_BYTES: usize = 4096;

/// How to reach a daemon.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// Where it listens.
    pub address: Address,
    /// How long a call may wait without progress.
    pub timeout: Duration,
    /// Whether to start a daemon if nobody listens.
    pub autostart: bool,
}

impl ConnectOptions {
    /// The options that `TILECACHE_SOCKET`, `TILECACHE_TIMEOUT` and `TILECACHE_AUTOSTART` give.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let seconds = |text: String| {
            let timeout = text
                .trim()
                .parse()
                .ok()
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
                Error::invalid(format!(
                    "TILECACHE_TIMEOUT: {text:?} is not a positive number of seconds"
                ))
            })
        };
        Ok(Self {
            address: Address::from_env(),
            timeout: variable("TILECACHE_TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), seconds)?,
            autostart: variable("TILECACHE_AUTOSTART").is_none_or(|value| {
                !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off")
            }),
        })
    }
}

/// How to open a file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Which image, in a file that holds several.
    pub image: u32,
    /// Take the levels that OpenSlide would. A file that is no slide at all, such as a TIFF in
    /// strips, is then [`ErrorKind::NotFound`].
    pub as_openslide: bool,
}

impl OpenOptions {
    fn selection(&self) -> Result<Selection> {
        match (self.as_openslide, self.image) {
            (false, number) => Ok(Selection::Image(number)),
            (true, 0) => Ok(Selection::OpenSlide),
            (true, _) => Err(Error::invalid("OpenSlide knows only one image in a file")),
        }
    }
}

/// What a forked child must not share with its parent.
struct Local {
    /// Tells the daemon which connections are one client.
    name: u64,
    idle: ArrayQueue<Box<Connection>>,
    arena: Mutex<Weak<ArenaReader>>,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            name: tilecache_protocol::random(),
            idle: ArrayQueue::new(IDLE_CONNECTIONS),
            arena: Mutex::default(),
        }
    }
}

struct Shared {
    options: ConnectOptions,
    search: Arc<OpenSlideSearch>,
    local: PerProcess<Local>,
}

/// A client of one daemon. It is cheap to clone, safe to share between threads, and works in a
/// forked child. Each thread that is inside a call has a connection of its own.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

impl Client {
    /// Connects to the daemon that the environment names, and starts it if need be.
    pub fn from_env() -> Result<Self> {
        Self::connect(ConnectOptions::from_env()?)
    }

    /// Connects to a daemon.
    pub fn connect(options: ConnectOptions) -> Result<Self> {
        let search = Arc::new(OpenSlideSearch::from_env());
        let client = Self(Arc::new(Shared { options, search, local: PerProcess::default() }));
        client.with_connection(|_| Ok(()))?;
        Ok(client)
    }

    /// How this client reaches its daemon.
    pub fn options(&self) -> &ConnectOptions {
        &self.0.options
    }

    /// Opens a slide or a volume: the first image, if the file has several.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Image> {
        self.open_with(path, &OpenOptions::default())
    }

    /// Opens a slide or a volume, with options.
    pub fn open_with(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Image> {
        let given = path.as_ref();
        let path = for_the_daemon(given)
            .map_err(|error| Error::invalid(format!("cannot open the path {given:?}: {error}")))?;
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::invalid(format!(
                "the path is too long: Linux allows {MAX_PATH_BYTES} bytes"
            )));
        }
        let selection = options.selection()?;
        let query = Query {
            path: path.clone().into(),
            selection,
            expected: None,
            search: (*self.0.search).clone(),
            question: Question::Open,
        };
        match self.call(&Call::File(Box::new(query)), &path.display())? {
            Reply::Opened(id, fingerprint, info, details) => {
                Image::new(path, selection, fingerprint, info, details, id)
            }
            _ => Err(unexpected_reply()),
        }
    }

    /// An image's properties, and the names of its associated images.
    pub fn metadata(&self, image: &Image) -> Result<Metadata> {
        let Reply::Metadata(metadata) = self.ask_about(image, Question::Metadata)? else {
            return Err(unexpected_reply());
        };
        Ok(metadata)
    }

    /// The bytes of an image's ICC profile.
    pub fn icc_profile(&self, image: &Image) -> Result<Option<Vec<u8>>> {
        let Reply::IccProfile(profile) = self.ask_about(image, Question::IccProfile)? else {
            return Err(unexpected_reply());
        };
        Ok(profile)
    }

    /// Decodes a slide's label, macro or thumbnail image.
    pub fn associated_image(&self, image: &Image, name: &str) -> Result<AssociatedImage> {
        let name = name.chars().take(256).collect();
        let Reply::Associated(found) = self.ask_about(image, Question::Associated(name))? else {
            return Err(unexpected_reply());
        };
        Ok(found)
    }

    /// The daemon's counters.
    pub fn stats(&self) -> Result<Stats> {
        let Reply::Stats(stats) = self.call(&Call::Stats, &"its counters")? else {
            return Err(unexpected_reply());
        };
        Ok(*stats)
    }

    /// Asks the daemon to exit, and waits until it no longer serves.
    pub fn stop_daemon(&self) -> Result<()> {
        self.with_connection(|connection| {
            match connection.call(&Call::Stop, &mut self.patience()) {
                Err(Trouble::Lost) => Ok(()),
                Err(trouble) => Err(self.explain(trouble, &"it to stop")),
                Ok(_) => Err(unexpected_reply()),
            }
        })
    }

    fn ask_about(&self, image: &Image, question: Question) -> Result<Reply> {
        self.call(&image.query(&self.0.search, question), &image.path().display())
    }

    fn call(&self, call: &Call, subject: &dyn std::fmt::Display) -> Result<Reply> {
        self.with_connection(|connection| self.call_on(connection, call, subject))
    }

    /// Makes a call, on a new connection if the daemon dies.
    pub(crate) fn call_on(
        &self,
        connection: &mut Connection,
        call: &Call,
        subject: &dyn std::fmt::Display,
    ) -> Result<Reply> {
        let mut deaths = 0;
        loop {
            match connection.call(call, &mut self.patience()) {
                Ok(reply) => return reply,
                Err(Trouble::Lost) if deaths + 1 < ATTEMPTS => {
                    deaths += 1;
                    self.reconnect(connection, deaths)?;
                }
                Err(trouble) => return Err(self.explain(trouble, subject)),
            }
        }
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience::new(self.options().timeout)
    }

    /// The error for giving up on `subject`.
    pub(crate) fn explain(&self, trouble: Trouble, subject: &dyn std::fmt::Display) -> Error {
        let ConnectOptions { address, timeout, .. } = self.options();
        match trouble {
            Trouble::Failed(error) => error,
            Trouble::Lost => Error::new(
                ErrorKind::Daemon,
                format!(
                    "the daemon on {address} died {ATTEMPTS} times while working on {subject}: the file may crash a codec, or memory may be short"
                ),
            ),
            Trouble::Timeout => Error::new(
                ErrorKind::Timeout,
                format!(
                    "timed out after {timeout:?} waiting for {subject}: the daemon on {address} is stopped, or storage is stalled (the timeout is TILECACHE_TIMEOUT)"
                ),
            ),
        }
    }

    pub(crate) fn with_connection<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let idle = &self.0.local.get().idle;
        let mut connection =
            idle.pop().map_or_else(|| self.new_connection(Duration::ZERO).map(Box::new), Ok)?;
        let result = work(&mut connection);
        // Closing a connection with requests unanswered cancels them.
        if connection.is_reusable() {
            let _ = idle.push(connection);
        }
        result
    }

    /// Replaces a connection whose daemon has died for the `deaths`th time under one request.
    pub(crate) fn reconnect(&self, connection: &mut Connection, deaths: u8) -> Result<()> {
        while self.0.local.get().idle.pop().is_some() {}
        connection.unanswered += 1;
        if deaths > 1 {
            // Clients come back at different times, so that one whose file kills the daemon does
            // not take the others' last attempts with it.
            std::thread::sleep(Duration::from_millis(tilecache_protocol::random() % 500));
        }
        *connection = self.new_connection(RESTART_WAIT)?;
        Ok(())
    }

    /// Connects. If nobody listens and autostart is off, it keeps trying for `grace`.
    pub(crate) fn new_connection(&self, grace: Duration) -> Result<Connection> {
        let (options, local) = (self.options(), self.0.local.get());
        let share = |arena: ArenaReader| {
            let mut shared = local.arena.lock().unwrap_or_else(PoisonError::into_inner);
            let arena = shared
                .upgrade()
                .filter(|known| known.first_image() == arena.first_image())
                .unwrap_or_else(|| Arc::new(arena));
            *shared = Arc::downgrade(&arena);
            arena
        };
        let (mut patience, began, mut starts) = (self.patience(), std::time::Instant::now(), 0);
        let mut attempt = || -> Outcome<Connection> {
            loop {
                match Connection::open(
                    &options.address,
                    local.name,
                    &self.0.search,
                    &mut patience,
                    share,
                ) {
                    Ok(Some(connection)) => return Ok(connection),
                    // It was on its way out when we came.
                    Err(Trouble::Lost) => patience.sleep(Duration::from_millis(10))?,
                    Err(trouble) => return Err(trouble),
                    Ok(None) if options.autostart && starts < 2 * ATTEMPTS => {
                        starts += 1;
                        autostart::start(&options.address, &mut patience)?;
                    }
                    Ok(None) if began.elapsed() < grace.min(options.timeout / 2) => {
                        patience.sleep(Duration::from_millis(20))?
                    }
                    Ok(None) => {
                        let message = format!(
                            "no daemon is running on {}: start one with `tilecache serve`",
                            options.address
                        );
                        return Err(Error::new(ErrorKind::Daemon, message).into());
                    }
                }
            }
        };
        attempt().map_err(|trouble| self.explain(trouble, &"a connection"))
    }
}

/// Spells a path so that it names the same file in another process.
fn for_the_daemon(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    for own in ["/proc/self", "/proc/thread-self", "/dev/fd"] {
        if let Ok(rest) = path.strip_prefix(own) {
            return Ok(std::fs::canonicalize(own)?.join(rest));
        }
    }
    Ok(path)
}

pub(crate) fn unexpected_reply() -> Error {
    Error::new(ErrorKind::Internal, "the daemon sent an unexpected reply")
}
