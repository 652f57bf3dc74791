//! Connecting to the daemon, opening files and querying their metadata.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::activity::Sample;
use tilecache_protocol::message::{
    ClientMessage, DaemonMessage, OpenedImage, Query, QueryKind, QueryReply,
};
use tilecache_protocol::{
    AssociatedImage, Error, ErrorKind, Location, Metadata, Result, Selection, Stats,
};

use crate::geometry::image::Image;
use crate::transport::daemon::{Daemon, unexpected_reply};
use crate::transport::options::ConnectOptions;
use crate::transport::queries::{expect_opened, query_many};
use crate::transport::wait::TransportError;

const MAX_PATH_BYTES: usize = 4096;
const MAX_URL_BYTES: usize = 16 << 10;

/// Options for [`Client::open_with`] and [`Client::open_many`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// The number of the image to open, from 0, in a file that holds several.
    pub image: u32,
    /// Use the levels that OpenSlide would report. A file that is not a slide, such as a TIFF
    /// stored in strips, then fails with [`ErrorKind::NotFound`].
    pub as_openslide: bool,
    /// Convert a slide's pixels to sRGB, using its ICC profile. No effect if it has no profile.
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

/// A client of one daemon. A client is cheap to clone, safe to share between threads, and usable in
/// a forked child. Concurrent calls each use a connection of their own.
#[derive(Clone)]
pub struct Client {
    pub(super) daemon: Arc<Daemon>,
}

impl Client {
    /// Connects with [`ConnectOptions::from_env`], which by default starts a daemon if none runs.
    pub fn from_env() -> Result<Self> {
        Self::connect(ConnectOptions::from_env()?)
    }

    /// Connects to the daemon at `options.address`.
    pub fn connect(options: ConnectOptions) -> Result<Self> {
        let daemon = Daemon::connect(options)?;
        if let Some(warning) = daemon.warning.as_ref().filter(|_| !daemon.options.quiet) {
            let _ = writeln!(std::io::stderr(), "tilecache: warning: {warning}");
        }
        Ok(Self { daemon: Arc::new(daemon) })
    }

    /// The options that this client was connected with.
    pub fn options(&self) -> &ConnectOptions {
        &self.daemon.options
    }

    /// A warning for the user, if the running daemon's settings differ from `TILECACHE_MEMORY`,
    /// `TILECACHE_FILE_MEMORY` or `TILECACHE_THREADS`.
    pub fn warning(&self) -> Option<&str> {
        self.daemon.warning.as_deref()
    }

    /// Opens the first image in a slide or volume file. The path may be a URL.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Image> {
        self.open_with(path, &OpenOptions::default())
    }

    /// Like [`Self::open`], with options.
    pub fn open_with(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Image> {
        self.open_selection(&resolve_location(path.as_ref())?, options.selection()?)
    }

    pub(crate) fn open_selection(&self, path: &Location, selection: Selection) -> Result<Image> {
        let opened = expect_opened(self.query(self.daemon.open_query(path, selection)))?;
        Image::new(path.clone(), selection, opened)
    }

    /// Updates handles that another release saved to this daemon's levels and tiling. Every read
    /// does this first. A handle whose file cannot be opened keeps its saved geometry, and fails
    /// when read. A storage outage is an error, and leaves the affected handles unbound.
    pub fn bind<'a>(&self, images: impl IntoIterator<Item = &'a Image>) -> Result<()> {
        let mut unbound: Vec<_> = images.into_iter().filter(|image| !image.is_bound()).collect();
        if unbound.is_empty() {
            return Ok(());
        }
        let mut seen = HashSet::new();
        unbound.retain(|image| seen.insert(std::ptr::from_ref(image.location())));
        let query = |index: usize| self.daemon.image_query(unbound[index], QueryKind::Open);
        let mut outage = Ok(());
        self.open_each(unbound.len(), query, |index, result| match result {
            Err(error) if error.kind() == ErrorKind::Unavailable => outage = Err(error),
            result => unbound[index].bind(result.ok()),
        })?;
        outage
    }

    /// Pipelines `count` open queries, and passes each index and result to `on_reply`. Errors of
    /// single files go to `on_reply` too: this call fails only if the daemon does not reply.
    fn open_each(
        &self,
        count: usize,
        query: impl Fn(usize) -> Query,
        mut on_reply: impl FnMut(usize, Result<OpenedImage>),
    ) -> Result<()> {
        let mut has_reply = vec![false; count];
        self.daemon.with_connection(|connection| {
            let on_reply = |index: usize, reply| {
                has_reply[index] = true;
                on_reply(index, expect_opened(reply));
            };
            let mut deadline = self.daemon.deadline();
            match query_many(&mut connection.state, count, &query, &mut deadline, on_reply) {
                Ok(()) => Ok(()),
                Err(TransportError::Lost) => self.daemon.reconnect(connection, 1),
                Err(error) => {
                    let pending = has_reply.iter().position(|has_reply| !has_reply);
                    let path = pending.map(|index| query(index).path).unwrap_or_default();
                    Err(self.daemon.to_error(error, &path.display()))
                }
            }
        })?;
        let ends_call =
            |error: &Error| matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted);
        // If the daemon died, open the rest one by one, to identify a file that crashes it.
        for index in (0..count).filter(|&index| !has_reply[index]) {
            match expect_opened(self.query(query(index))) {
                Err(error) if ends_call(&error) => return Err(error),
                result => on_reply(index, result),
            }
        }
        Ok(())
    }

    /// Opens many files concurrently, and returns an image or an error for each path. The call
    /// itself fails only if the options are invalid or the daemon does not reply.
    pub fn open_many(
        &self,
        paths: &[impl AsRef<Path>],
        options: &OpenOptions,
    ) -> Result<Vec<Result<Image>>> {
        let selection = options.selection()?;
        let mut images: Vec<Option<Result<Image>>> = Vec::new();
        // The valid locations, each with its index in `images`.
        let mut locations = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let path = resolve_location(path.as_ref()).map(|path| locations.push((index, path)));
            images.push(path.err().map(Err));
        }
        let query = |index: usize| self.daemon.open_query(&locations[index].1, selection);
        self.open_each(locations.len(), query, |index, result| {
            let (position, path) = &locations[index];
            images[*position] =
                Some(result.and_then(|opened| Image::new(path.clone(), selection, opened)));
        })?;
        Ok(images.into_iter().flatten().collect())
    }

    /// Identifies the present version of an image's file, and makes the handle read that version.
    pub(crate) fn file_version(&self, image: &Image) -> Result<u64> {
        self.bind([image])?;
        let opened = expect_opened(self.query_image(image, QueryKind::Open))?;
        image.adopt_id(&opened).map(|()| opened.version)
    }

    /// Returns an image's properties and the names of its associated images.
    pub fn metadata(&self, image: &Image) -> Result<Metadata> {
        if image.labels().is_some() {
            return Ok(Metadata::default());
        }
        match self.query_image(image, QueryKind::Metadata)? {
            QueryReply::Metadata(metadata) => Ok(metadata),
            _ => Err(unexpected_reply()),
        }
    }

    /// Returns an image's ICC profile, if it has one.
    pub fn icc_profile(&self, image: &Image) -> Result<Option<Vec<u8>>> {
        if image.labels().is_some() {
            return Ok(None);
        }
        match self.query_image(image, QueryKind::IccProfile)? {
            QueryReply::IccProfile(profile) => Ok(profile),
            _ => Err(unexpected_reply()),
        }
    }

    /// Decodes a slide's label, macro or thumbnail image.
    pub fn associated_image(&self, image: &Image, name: &str) -> Result<AssociatedImage> {
        let name = name.chars().take(256).collect();
        match self.query_image(image, QueryKind::Associated(name))? {
            QueryReply::Associated(decoded) => Ok(decoded),
            _ => Err(unexpected_reply()),
        }
    }

    /// Returns the daemon's counters.
    pub fn stats(&self) -> Result<Stats> {
        let call = |connection: &mut _| {
            self.daemon.call(connection, &ClientMessage::Stats, &"the counters")
        };
        match self.daemon.with_connection(call)? {
            DaemonMessage::Stats(stats) => Ok(*stats),
            _ => Err(unexpected_reply()),
        }
    }

    /// Samples what the daemon and its other clients are doing at this moment.
    pub fn sample(&self) -> Result<Sample> {
        let call =
            |connection: &mut _| self.daemon.call(connection, &ClientMessage::Sample, &"a sample");
        match self.daemon.with_connection(call)? {
            DaemonMessage::Sample(sample) => Ok(*sample),
            _ => Err(unexpected_reply()),
        }
    }

    /// Asks the daemon to exit, and waits until it has closed the connection.
    pub fn stop_daemon(&self) -> Result<()> {
        self.daemon.stop()
    }

    fn query_image(&self, image: &Image, kind: QueryKind) -> Result<QueryReply> {
        image.expect_file()?;
        self.query(self.daemon.image_query(image, kind))
    }

    fn query(&self, query: Query) -> Result<QueryReply> {
        self.daemon.with_connection(|connection| self.daemon.query(connection, query))
    }
}

/// Resolves a path so that it names the same file in the daemon's process. URLs pass through.
fn resolve_location(given: &Path) -> Result<Location> {
    let invalid = |error| Error::invalid(format!("cannot open the path {given:?}: {error}"));
    let location = Location::parse(given)?;
    if location.is_url() {
        if location.expose().as_os_str().len() > MAX_URL_BYTES {
            let message = format!("the URL is too long: the limit is {MAX_URL_BYTES} bytes");
            return Err(Error::invalid(message));
        }
        return Ok(location);
    }
    let mut path = std::path::absolute(location.name()).map_err(invalid)?;
    for prefix in ["/proc/self", "/proc/thread-self", "/dev/fd"] {
        if let Ok(rest) = path.strip_prefix(prefix) {
            path = std::fs::canonicalize(prefix).map_err(invalid)?.join(rest);
        }
    }
    if path.as_os_str().len() > MAX_PATH_BYTES {
        let message = format!("the path is too long: Linux allows {MAX_PATH_BYTES} bytes");
        return Err(Error::invalid(message));
    }
    Ok(Location::new(path))
}
