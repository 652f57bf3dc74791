//! The images that clients have opened: a registry of their ids, and a cache of open files.

mod image;
mod open;
mod registry;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tilecache_formats::{ImageFiles, Source, open_files};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{OpenedImage, Query, QueryKind, QueryReply};
use tilecache_protocol::mounts::{Lookup, mounts_id};
use tilecache_protocol::{Error, ErrorKind, Result, hash, printable, random};
use tilecache_storage::{Backends, FileIdentity};

pub use self::image::Image;
pub use self::open::{OpenFileRef, OpenFiles};
use self::registry::{ImageKey, ImageRegistry};
use crate::lock::{Lock, LockKind};

/// The number of times that a query is tried while its file keeps changing.
const MAX_QUERY_ATTEMPTS: usize = 4;

/// The key of a file that is slow to open, as a job names it: by path and environment.
fn name_key(query: &Query) -> ImageKey {
    let Query { path, environment, selection, .. } = query;
    ImageKey { identity: hash(environment), selection: *selection, path: Some(hash(path)) }
}

fn changed_error(path: &Path) -> Error {
    let message = "the file changed after it was opened: open it again";
    Error::new(ErrorKind::Changed, message).at(path.display())
}

pub struct Images {
    next_id: AtomicU64,
    mounts: u64,
    registry: Lock<ImageRegistry>,
    pub open_files: OpenFiles,
    pub backends: Backends,
}

impl Images {
    pub fn new(first_id: u64, open_files: OpenFiles, backends: Backends) -> Self {
        let registry = Lock::new(LockKind::Images, ImageRegistry::new());
        Self { next_id: first_id.into(), mounts: mounts_id(), registry, open_files, backends }
    }

    pub fn count(&self) -> usize {
        self.registry.lock().len()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Image>> {
        self.registry.lock().get(id)
    }

    /// Closes an image's file and invalidates its id, so that the file's next version gets a new
    /// id. Returns false if the image was not registered.
    pub fn forget(&self, id: u64) -> bool {
        let was_registered = self.registry.lock().remove(id);
        self.open_files.close(id);
        was_registered
    }

    /// The image's open file, which is reopened if it has been closed.
    pub fn source(&self, image: &Image) -> Result<Arc<Source>> {
        self.get_or_open(image, || {
            let path = image.path();
            let storage = self.backends.storage(&path, &image.environment)?;
            match open_files(&storage, &path, image.selection) {
                Ok(files) if files.identity() == image.identity => Ok(files),
                Err(error) if error.kind().is_storage_failure() => Err(error),
                _ => Err(changed_error(&path)),
            }
        })
    }

    /// Whether an image's files are gone, refuse our credentials, or are no longer open. A file
    /// system is exempt, because a descriptor outlives its file's name and permissions.
    pub fn is_unreachable(&self, image: &Image) -> bool {
        !image.profile.is_file_system
            && self.open_files.get(image.id).is_none_or(|source| source.files().is_gone())
    }

    /// Finds a query's files, or the reason why they cannot be opened. If the client has other
    /// mounts, also looks up every path that had a part in that.
    pub fn files_for(&self, query: &Query) -> Result<(Result<ImageFiles>, Vec<Lookup>)> {
        let path = Path::new(&query.path);
        let storage = self.backends.storage(path, &query.environment)?;
        let open = || open_files(&storage, path, query.selection);
        let files = self.cached_object(query).map_or_else(open, Ok);
        if query.mounts == self.mounts {
            return Ok((files, Vec::new()));
        }
        let mut paths = storage.take_visited();
        let local = files.iter().filter(|files| files.profile().is_file_system);
        let members = local.flat_map(ImageFiles::open_paths);
        paths.extend(members.chain(query.environment.paths()).map(PathBuf::from));
        Ok((files, paths.into_iter().map(Lookup::new).collect()))
    }

    /// The open object, if it is the version that the query expects. Every worker process of a job
    /// queries the objects that it has handles to, and this saves each of them a round trip.
    fn cached_object(&self, query: &Query) -> Option<ImageFiles> {
        let expected = query.expected?;
        let image = self.registry.lock().find(&name_key(query))?;
        let files = self.open_files.get(image.id)?.files().clone();
        let is_current = files.check_unchanged().is_ok() && !files.is_gone();
        (is_current && files.identity().fingerprint == expected).then_some(files)
    }

    fn open_file(&self, query: &Query) -> Result<ImageFiles> {
        let path = Path::new(&query.path);
        open_files(&self.backends.storage(path, &query.environment)?, path, query.selection)
    }

    fn get_or_open(
        &self,
        image: &Image,
        open: impl FnOnce() -> Result<ImageFiles>,
    ) -> Result<Arc<Source>> {
        if let Some(source) = self.open_files.get(image.id) {
            return Ok(source);
        }
        image.reopen_once.run(|| {
            if let Some(source) = self.open_files.get(image.id) {
                return Ok(source);
            }
            // No search is needed: if the file needs OpenSlide, its first open loaded the library.
            let source = Source::parse(open()?, image.selection, &OpenSlideSearch::default())?;
            Ok(self.open_files.insert(image, source))
        })
    }

    fn register(&self, files: ImageFiles, query: &Query) -> Result<(Arc<Image>, Arc<Source>)> {
        let path = Path::new(&query.path);
        let any_path =
            ImageKey { identity: files.identity().digest, selection: query.selection, path: None };
        let this_path = ImageKey { path: Some(hash(path)), ..any_path };
        // If the identity may hide a change, opening starts afresh, and only handles share tiles.
        let may_share = files.is_fully_identified() || query.expected.is_some();
        let find = |key| self.registry.lock().find(&key).filter(|_| may_share);
        if let Some(image) = find(any_path).or_else(|| find(this_path)) {
            if self.is_unreachable(&image) {
                self.open_files.close(image.id);
            }
            *image.path.lock() = path.into();
            return self.get_or_open(&image, || Ok(files)).map(|source| (image, source));
        }
        let source = Source::parse(files, query.selection, &query.openslide_search)?;
        let openslide_reason = source.description().details.openslide_reason.as_ref();
        if let Some(reason) = openslide_reason {
            let path = printable(&path.to_string_lossy());
            tracing::info!("{path} is read through OpenSlide: {reason}");
        }
        let requested = if openslide_reason.is_some() { this_path } else { any_path };
        let canonical = ImageKey { selection: source.selection(), ..requested };
        let new =
            Arc::new(Image::new(self.next_id.fetch_add(1, Relaxed), &source, &query.environment));

        let mut registry = self.registry.lock();
        // Reuse the id if the image was opened meanwhile, or with an equivalent selection.
        let earlier = registry.find(&canonical);
        let image = earlier.clone().filter(|_| may_share).unwrap_or(new);
        registry.add(canonical, &image);
        registry.add(requested, &image);
        drop(registry);
        // Opening for each sample must not fill memory. An image that is still in use is reopened.
        earlier.iter().filter(|_| !may_share).for_each(|earlier| self.open_files.close(earlier.id));
        *image.path.lock() = path.into();
        let open = self.open_files.get(image.id);
        let source = open.unwrap_or_else(|| self.open_files.insert(&image, source));
        Ok((image, source))
    }

    pub fn run_query(&self, query: &Query, mut files: ImageFiles) -> Result<QueryReply> {
        let path = Path::new(&query.path);
        for _ in 0..MAX_QUERY_ATTEMPTS {
            let found = files.identity().fingerprint;
            if query.expected.is_some_and(|expected| !expected.is_compatible_with(&found)) {
                break;
            }
            match self.try_query(query, files) {
                Err(error) if error.kind() == ErrorKind::Changed => {
                    files = self.open_file(query)?
                }
                reply => return reply,
            }
        }
        Err(changed_error(path))
    }

    fn try_query(&self, query: &Query, files: ImageFiles) -> Result<QueryReply> {
        let FileIdentity { fingerprint, version, .. } = files.identity();
        let version = if files.is_fully_identified() { version } else { random() };
        let (image, source) = self.register(files, query)?;
        if image.profile.is_slow_to_open {
            self.registry.lock().add(name_key(query), &image);
        }
        let id = image.id;
        let reply = match &query.kind {
            QueryKind::Open => source.details().map(|details| {
                let info = source.description().info.clone();
                QueryReply::Opened(Box::new(OpenedImage {
                    id,
                    fingerprint,
                    version,
                    info,
                    details,
                }))
            }),
            QueryKind::IccProfile => source.icc_profile().map(QueryReply::IccProfile),
            QueryKind::Metadata => source.metadata().map(QueryReply::Metadata),
            QueryKind::Associated(name) => source.associated(name).map(QueryReply::Associated),
            &QueryKind::Paint { location, level, size } => {
                source.paint(location, level, size).map(|pixels| QueryReply::Painted(id, pixels))
            }
        };
        self.open_files.update_size(&image, &source);
        if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Changed) {
            self.open_files.close(id);
        }
        reply
    }
}
