//! The files that clients have opened. Both the record of them and those kept open are bounded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tilecache_formats::{self as formats, Identity, Source, SourceFile};
use tilecache_protocol::message::{Question, Reply};
use tilecache_protocol::{
    AssociatedImage, Error, ErrorKind, Fingerprint, ImageInfo, Metadata, Result,
};

use crate::tiling;

/// A client that uses a forgotten image opens it again, unnoticed by its caller.
const MOST_IMAGES: usize = 32_768;
/// The memory that open files may take together.
const OPEN_BYTES: usize = 32 << 20;

/// Lets `openslide-bin` be found in the Python environment that tilecache is installed in.
pub fn find_openslide() {
    formats::search_for_openslide_in(tilecache_protocol::install::folders());
}

/// A file's error, as clients get it.
pub fn to_protocol_error(error: formats::Error) -> Error {
    let kind = match error.kind {
        formats::ErrorKind::NotFound => ErrorKind::NotFound,
        formats::ErrorKind::Unsupported => ErrorKind::Unsupported,
        formats::ErrorKind::Damaged => ErrorKind::Damaged,
        formats::ErrorKind::Changed => ErrorKind::Changed,
        formats::ErrorKind::Io => ErrorKind::Io,
    };
    Error::new(kind, error.message)
}

fn changed(path: &Path) -> Error {
    Error::new(
        ErrorKind::Changed,
        format!("{}: the file changed after it was opened: open it again", path.display()),
    )
}

/// One version of one file.
pub struct Image {
    pub id: u64,
    pub identity: Identity,
    pub info: ImageInfo,
    /// For each level, whether part of a chunk costs less than all of it.
    pub crops: Box<[bool]>,
    /// Where it was last seen.
    path: Mutex<PathBuf>,
    /// Keeps concurrent misses from each opening the file.
    reopening: Mutex<()>,
}

impl Image {
    pub fn path(&self) -> PathBuf {
        self.path.lock().clone()
    }
}

struct Tables {
    next_id: u64,
    ids: HashMap<Identity, u64>,
    known: LruCache<u64, Arc<Image>>,
    open: LruCache<u64, Arc<Source>>,
    open_bytes: usize,
}

/// Nothing waits for storage while the tables are locked.
pub struct Images {
    tables: Mutex<Tables>,
    most_open: usize,
}

impl Images {
    pub fn new(first_id: u64, most_open: usize) -> Self {
        let tables = Tables {
            next_id: first_id,
            ids: HashMap::new(),
            known: LruCache::unbounded(),
            open: LruCache::unbounded(),
            open_bytes: 0,
        };
        Self { tables: Mutex::new(tables), most_open }
    }

    pub fn count(&self) -> usize {
        self.tables.lock().known.len()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Image>> {
        self.tables.lock().known.get(&id).cloned()
    }

    /// The open file, opened again if need be.
    pub fn source(&self, image: &Image) -> Result<Arc<Source>> {
        let kept = || self.tables.lock().open.get(&image.id).cloned();
        if let Some(source) = kept() {
            return Ok(source);
        }
        let _alone = image.reopening.lock();
        if let Some(source) = kept() {
            return Ok(source);
        }
        let path = image.path();
        match SourceFile::open(&path) {
            Ok(file) if file.identity() == image.identity => {
                Ok(self.keep(image.id, Source::parse(file).map_err(to_protocol_error)?))
            }
            Err(error) if error.kind == formats::ErrorKind::Io => Err(to_protocol_error(error)),
            _ => Err(changed(&path)),
        }
    }

    /// Closes a file that has changed, so that a deleted one does not keep its disk space.
    pub fn close(&self, id: u64) {
        let mut tables = self.tables.lock();
        let source = tables.open.pop(&id);
        tables.open_bytes -= source.as_ref().map_or(0, |source| source.weight());
        drop(tables);
    }

    fn keep(&self, id: u64, source: Source) -> Arc<Source> {
        let (source, mut closed) = (Arc::new(source), Vec::new());
        let mut tables = self.tables.lock();
        tables.open_bytes += source.weight();
        let mut surplus = tables.open.put(id, source.clone());
        loop {
            tables.open_bytes -= surplus.as_ref().map_or(0, |source| source.weight());
            closed.extend(surplus);
            if tables.open.len() <= 1
                || (tables.open.len() <= self.most_open && tables.open_bytes <= OPEN_BYTES)
            {
                drop(tables);
                return source;
            }
            surplus = tables.open.pop_lru().map(|(_, source)| source);
        }
    }

    fn open(&self, file: SourceFile) -> Result<Arc<Image>> {
        let (identity, path) = (file.identity(), file.path().to_owned());
        let find = |tables: &mut Tables| tables.known.get(tables.ids.get(&identity)?).cloned();
        let known = find(&mut self.tables.lock());
        if let Some(image) = known {
            *image.path.lock() = path;
            return Ok(image);
        }
        let source = Source::parse(file).map_err(to_protocol_error)?;
        let info = tiling::image_info(source.description());
        let crops = source.description().levels.iter().map(|level| level.crops).collect();

        let mut tables = self.tables.lock();
        // Another client may have opened it meanwhile, and they must share one id.
        if let Some(image) = find(&mut tables) {
            return Ok(image);
        }
        let id = tables.next_id;
        tables.next_id = id.wrapping_add(1);
        let image = Arc::new(Image {
            id,
            identity,
            info,
            crops,
            path: Mutex::new(path),
            reopening: Mutex::new(()),
        });
        tables.ids.insert(identity, id);
        tables.known.put(id, image.clone());
        if tables.known.len() > MOST_IMAGES
            && let Some((_, forgotten)) = tables.known.pop_lru()
        {
            tables.ids.remove(&forgotten.identity);
        }
        drop(tables);
        self.keep(id, source);
        Ok(image)
    }

    /// Answers a client's question about a file.
    pub fn answer(
        &self,
        path: &Path,
        expected: Option<Fingerprint>,
        question: &Question,
    ) -> Result<Reply> {
        let file = SourceFile::open(path).map_err(to_protocol_error)?;
        let Identity { size, modified, header, .. } = file.identity();
        let fingerprint = Fingerprint { size, modified, header };
        if expected.is_some_and(|expected| expected != fingerprint) {
            return Err(changed(path));
        }
        let image = self.open(file)?;
        match question {
            Question::Open => Ok(Reply::Opened(image.id, fingerprint, image.info.clone())),
            Question::IccProfile => self.source(&image)?.icc_profile().map(Reply::IccProfile),
            Question::Metadata => self.source(&image)?.metadata().map(|found| {
                Reply::Metadata(Metadata {
                    properties: found.properties,
                    associated: found.associated,
                })
            }),
            Question::Associated(name) => self.source(&image)?.associated(name).map(|found| {
                let ([width, height], sample_type) =
                    (found.size, tiling::sample_type(found.sample));
                Reply::Associated(AssociatedImage {
                    width,
                    height,
                    channels: found.channels,
                    sample_type,
                    pixels: found.pixels,
                })
            }),
        }
        .map_err(to_protocol_error)
    }
}
