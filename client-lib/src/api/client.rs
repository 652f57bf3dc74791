//! Connecting, opening files, and asking about them.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::message::{Answer, Call, Opened, Query, Question, Reply};
use tilecache_protocol::{
    AssociatedImage, Error, ErrorKind, Location, Metadata, Result, Selection, Stats,
};

use crate::geometry::image::Image;
use crate::link::daemon::{Daemon, unexpected_reply};
use crate::link::files::{ask_all, opened};
use crate::link::options::ConnectOptions;
use crate::link::wait::LinkError;

const MAX_PATH_BYTES: usize = 4096;
const MAX_URL_BYTES: usize = 16 << 10;

/// How to open a file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Which image, in a file that holds several.
    pub image: u32,
    /// Take the levels that OpenSlide would. A file that is no slide at all, such as a TIFF in
    /// strips, is then [`ErrorKind::NotFound`].
    pub as_openslide: bool,
    /// Convert a slide's pixels to sRGB by its ICC profile. One that has none stays as it is.
    pub srgb: bool,
}

impl OpenOptions {
    fn selection(&self) -> Result<Selection> {
        match (self.as_openslide, self.srgb, self.image) {
            (false, false, number) => Ok(Selection::Image(number)),
            (false, true, number) => Ok(Selection::Srgb(number)),
            (true, false, 0) => Ok(Selection::OpenSlide),
            (true, false, _) => Err(Error::invalid("OpenSlide knows only one image in a file")),
            (true, true, _) => Err(Error::invalid("OpenSlide does not convert colours to sRGB")),
        }
    }
}

/// A client of one daemon. It is cheap to clone, safe to share between threads, and works in a
/// forked child. Each thread that is inside a call has a connection of its own.
#[derive(Clone)]
pub struct Client {
    pub(super) daemon: Arc<Daemon>,
}

impl Client {
    /// Connects to the daemon that the environment names, and starts it if need be.
    pub fn from_env() -> Result<Self> {
        Self::connect(ConnectOptions::from_env()?)
    }

    /// Connects to a daemon.
    pub fn connect(options: ConnectOptions) -> Result<Self> {
        let daemon = Daemon::connect(options)?;
        if let Some(warning) = daemon.warning.as_ref().filter(|_| !daemon.options.quiet) {
            let _ = writeln!(std::io::stderr(), "tilecache: warning: {warning}");
        }
        Ok(Self { daemon: Arc::new(daemon) })
    }

    /// How this client reaches its daemon.
    pub fn options(&self) -> &ConnectOptions {
        &self.daemon.options
    }

    /// Tells if the daemon that was found has another budget or number of threads than
    /// `TILECACHE_MEMORY`, `TILECACHE_FILE_MEMORY` and `TILECACHE_THREADS` ask for.
    pub fn warning(&self) -> Option<&str> {
        self.daemon.warning.as_deref()
    }

    /// Opens a slide or a volume: the first image, if the file has several. The path may be a URL.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Image> {
        self.open_with(path, &OpenOptions::default())
    }

    /// Opens a slide or a volume, with options.
    pub fn open_with(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Image> {
        self.open_selection(&for_the_daemon(path.as_ref())?, options.selection()?)
    }

    pub(crate) fn open_selection(&self, path: &Location, selection: Selection) -> Result<Image> {
        Image::new(path.clone(), selection, opened(self.ask(self.query(path, selection)))?)
    }

    /// Gives the handles that another release saved the levels and tiles of this one. Every read
    /// does so first. A file that cannot be opened keeps its saved geometry, and fails when read.
    /// An outage is an error, and leaves its handles unbound.
    pub fn bind<'a>(&self, images: impl IntoIterator<Item = &'a Image>) -> Result<()> {
        let mut unbound: Vec<_> = images.into_iter().filter(|image| !image.is_bound()).collect();
        if unbound.is_empty() {
            return Ok(());
        }
        let mut seen = HashSet::new();
        unbound.retain(|image| seen.insert(std::ptr::from_ref(image.location())));
        let query = |at: usize| self.daemon.query_about(unbound[at], Question::Open);
        let mut outage = Ok(());
        self.ask_each(unbound.len(), query, |at, found| match found {
            Err(error) if error.kind() == ErrorKind::Unavailable => outage = Err(error),
            found => unbound[at].bind(found.ok()),
        })?;
        outage
    }

    /// Asks to open `count` files, many at a time, and passes on each answer with its index. Fails
    /// only if the daemon does not answer.
    fn ask_each(
        &self,
        count: usize,
        query: impl Fn(usize) -> Query,
        mut take: impl FnMut(usize, Result<Opened>),
    ) -> Result<()> {
        let mut is_answered = vec![false; count];
        self.daemon.with_connection(|connection| {
            let take = |at: usize, answer| {
                is_answered[at] = true;
                take(at, opened(answer));
            };
            match ask_all(&mut connection.wire, count, &query, &mut self.daemon.deadline(), take) {
                Ok(()) => Ok(()),
                Err(LinkError::Lost) => self.daemon.reconnect(connection, 1),
                Err(error) => {
                    let late = is_answered.iter().position(|is_answered| !is_answered);
                    let path = late.map(|at| query(at).path).unwrap_or_default();
                    Err(self.daemon.explain(error, &path.display()))
                }
            }
        })?;
        // After a death the rest go one by one, so that a file that kills the daemon is named.
        for at in (0..count).filter(|&at| !is_answered[at]) {
            match opened(self.ask(query(at))) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted) =>
                {
                    return Err(error);
                }
                found => take(at, found),
            }
        }
        Ok(())
    }

    /// Opens many files at once, and gives an image or an error for each. The call itself fails
    /// only if the daemon does not answer.
    pub fn open_many(
        &self,
        paths: &[impl AsRef<Path>],
        options: &OpenOptions,
    ) -> Result<Vec<Result<Image>>> {
        let selection = options.selection()?;
        let mut images: Vec<Option<Result<Image>>> = Vec::new();
        // Each with its index in `images`.
        let mut asked = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let path = for_the_daemon(path.as_ref()).map(|path| asked.push((index, path)));
            images.push(path.err().map(Err));
        }
        let query = |at: usize| self.query(&asked[at].1, selection);
        self.ask_each(asked.len(), query, |at, found| {
            let (index, path) = &asked[at];
            images[*index] =
                Some(found.and_then(|found| Image::new(path.clone(), selection, found)));
        })?;
        Ok(images.into_iter().flatten().collect())
    }

    fn query(&self, path: &Location, selection: Selection) -> Query {
        Query::open(path, selection, &self.daemon.search, self.daemon.options.timeout)
    }

    /// An image's properties, and the names of its associated images.
    pub fn metadata(&self, image: &Image) -> Result<Metadata> {
        if image.labels().is_some() {
            return Ok(Metadata::default());
        }
        let Answer::Metadata(metadata) = self.ask_about(image, Question::Metadata)? else {
            return Err(unexpected_reply());
        };
        Ok(metadata)
    }

    /// The bytes of an image's ICC profile.
    pub fn icc_profile(&self, image: &Image) -> Result<Option<Vec<u8>>> {
        if image.labels().is_some() {
            return Ok(None);
        }
        let Answer::IccProfile(profile) = self.ask_about(image, Question::IccProfile)? else {
            return Err(unexpected_reply());
        };
        Ok(profile)
    }

    /// Decodes a slide's label, macro or thumbnail image.
    pub fn associated_image(&self, image: &Image, name: &str) -> Result<AssociatedImage> {
        let name = name.chars().take(256).collect();
        let Answer::Associated(found) = self.ask_about(image, Question::Associated(name))? else {
            return Err(unexpected_reply());
        };
        Ok(found)
    }

    /// The daemon's counters.
    pub fn stats(&self) -> Result<Stats> {
        let daemon = &self.daemon;
        match daemon
            .with_connection(|connection| daemon.call(connection, &Call::Stats, &"its counters"))?
        {
            Reply::Stats(stats) => Ok(*stats),
            _ => Err(unexpected_reply()),
        }
    }

    /// Asks the daemon to exit, and waits until it no longer serves.
    pub fn stop_daemon(&self) -> Result<()> {
        self.daemon.stop()
    }

    fn ask_about(&self, image: &Image, question: Question) -> Result<Answer> {
        image.expect_file()?;
        self.ask(self.daemon.query_about(image, question))
    }

    fn ask(&self, query: Query) -> Result<Answer> {
        self.daemon.with_connection(|connection| self.daemon.ask(connection, query))
    }
}

/// Spells a path so that it names the same file in another process.
fn for_the_daemon(given: &Path) -> Result<Location> {
    let invalid = |error| Error::invalid(format!("cannot open the path {given:?}: {error}"));
    let location = Location::parse(given)?;
    if location.is_url() {
        if location.expose().as_os_str().len() > MAX_URL_BYTES {
            return Err(Error::invalid(format!(
                "the URL is too long: the limit is {MAX_URL_BYTES} bytes"
            )));
        }
        return Ok(location);
    }
    let mut path = std::path::absolute(location.name()).map_err(invalid)?;
    for own in ["/proc/self", "/proc/thread-self", "/dev/fd"] {
        if let Ok(rest) = path.strip_prefix(own) {
            path = std::fs::canonicalize(own).map_err(invalid)?.join(rest);
        }
    }
    if path.as_os_str().len() > MAX_PATH_BYTES {
        let message = format!("the path is too long: Linux allows {MAX_PATH_BYTES} bytes");
        return Err(Error::invalid(message));
    }
    Ok(Location::new(path))
}
