//! The images that clients have opened: a registry of their ids, and a cache of open files.

mod image;
mod open;
mod registry;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tilecache_formats::{Blob, FileIdentity, RequestContext, Source, open_blob};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{OpenedImage, Query, QueryKind, QueryReply};
use tilecache_protocol::url::is_url;
use tilecache_protocol::{Error, ErrorKind, Result, hash};
use tilecache_remote::Network;

pub use self::image::Image;
pub use self::open::{OpenFileRef, OpenFiles};
use self::registry::{ImageKey, ImageRegistry};
use crate::lock::{Lock, LockKind};

/// The number of times that a query is tried while its file keeps changing.
const MAX_QUERY_ATTEMPTS: usize = 4;

/// The key of a remote object, as a job names it: by URL and environment.
fn url_key(query: &Query) -> ImageKey {
    let Query { path, environment, selection, .. } = query;
    ImageKey { identity: hash(environment), selection: *selection, path: Some(hash(path)) }
}

fn changed_error(path: &Path) -> Error {
    let message = "the file changed after it was opened: open it again";
    Error::new(ErrorKind::Changed, message).at(path.display())
}

pub struct Images {
    next_id: AtomicU64,
    registry: Lock<ImageRegistry>,
    pub open_files: OpenFiles,
    pub network: Arc<Network>,
}

impl Images {
    pub fn new(first_id: u64, open_files: OpenFiles, network: Arc<Network>) -> Self {
        let registry = Lock::new(LockKind::Images, ImageRegistry::new());
        Self { next_id: first_id.into(), registry, open_files, network }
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
            let context = RequestContext::new(self.network.clone(), image.environment.clone());
            match open_blob(&context, &path, image.selection) {
                Ok(file) if file.identity() == image.identity => Ok(file),
                Err(error) if error.kind().is_storage_failure() => Err(error),
                _ => Err(changed_error(&path)),
            }
        })
    }

    /// Whether a remote image's object is gone, refuses our credentials, or is no longer open.
    pub fn is_unreachable(&self, image: &Image) -> bool {
        image.is_remote
            && self.open_files.get(image.id).is_none_or(|source| source.file().is_deleted())
    }

    pub fn file_for(&self, query: &Query) -> Result<Blob> {
        self.cached_object(query).map_or_else(|| self.open_file(query), Ok)
    }

    /// The open object, if it is the version that the query expects. Every worker process of a job
    /// queries the objects that it has handles to, and this saves each of them a remote request.
    fn cached_object(&self, query: &Query) -> Option<Blob> {
        let expected = query.expected.filter(|_| is_url(Path::new(&query.path)))?;
        let image = self.registry.lock().find(&url_key(query))?;
        let file = self.open_files.get(image.id)?.file().clone();
        let is_current = file.check_unchanged().is_ok() && !file.is_deleted();
        (is_current && file.identity().fingerprint == expected).then_some(file)
    }

    fn open_file(&self, query: &Query) -> Result<Blob> {
        let context = RequestContext::new(self.network.clone(), query.environment.clone());
        open_blob(&context, Path::new(&query.path), query.selection)
    }

    fn get_or_open(
        &self,
        image: &Image,
        open: impl FnOnce() -> Result<Blob>,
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

    fn register(&self, file: Blob, query: &Query) -> Result<(Arc<Image>, Arc<Source>)> {
        let path = Path::new(&query.path);
        let any_path =
            ImageKey { identity: file.identity().digest, selection: query.selection, path: None };
        let this_path = ImageKey { path: Some(hash(path)), ..any_path };
        let find = |key| self.registry.lock().find(&key);
        if let Some(image) = find(any_path).or_else(|| find(this_path)) {
            if self.is_unreachable(&image) {
                self.open_files.close(image.id);
            }
            *image.path.lock() = path.into();
            return self.get_or_open(&image, || Ok(file)).map(|source| (image, source));
        }
        let source = Source::parse(file, query.selection, &query.openslide_search)?;
        let requested = if source.description().info.opacity { this_path } else { any_path };
        let canonical = ImageKey { selection: source.selection(), ..requested };
        let new =
            Arc::new(Image::new(self.next_id.fetch_add(1, Relaxed), &source, &query.environment));

        let mut registry = self.registry.lock();
        // Reuse the id if the image was opened meanwhile, or with an equivalent selection.
        let image = registry.find(&canonical).unwrap_or(new);
        registry.add(canonical, &image);
        registry.add(requested, &image);
        drop(registry);
        *image.path.lock() = path.into();
        let open = self.open_files.get(image.id);
        let source = open.unwrap_or_else(|| self.open_files.insert(&image, source));
        Ok((image, source))
    }

    pub fn run_query(&self, query: &Query, mut file: Blob) -> Result<QueryReply> {
        let path = Path::new(&query.path);
        for _ in 0..MAX_QUERY_ATTEMPTS {
            let found = file.identity().fingerprint;
            if query.expected.is_some_and(|expected| !expected.is_compatible_with(&found)) {
                break;
            }
            match self.try_query(query, file) {
                Err(error) if error.kind() == ErrorKind::Changed => file = self.open_file(query)?,
                reply => return reply,
            }
        }
        Err(changed_error(path))
    }

    fn try_query(&self, query: &Query, file: Blob) -> Result<QueryReply> {
        let FileIdentity { fingerprint, version, .. } = file.identity();
        let (image, source) = self.register(file, query)?;
        if image.is_remote {
            self.registry.lock().add(url_key(query), &image);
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
