//! The files that clients have opened. Both the record of them and those kept open are bounded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tilecache_formats::{Blob, Grid, Identity, Source, open_blob};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{Query, Question, Reply};
use tilecache_protocol::{Details, Error, ErrorKind, ImageInfo, Result, Selection};

/// A client that uses a forgotten image opens it again, unnoticed by its caller.
const MOST_IMAGES: usize = 32_768;
/// The memory that open files may take together.
const OPEN_BYTES: usize = 32 << 20;

/// A file's error, as clients get it.
pub fn to_protocol_error(error: Error) -> Error {
    error
}

fn changed(path: &Path) -> Error {
    Error::new(
        ErrorKind::Changed,
        format!("{}: the file changed after it was opened: open it again", path.display()),
    )
}

/// One image of one version of one file.
pub struct Image {
    pub id: u64,
    pub identity: Identity,
    selection: Selection,
    pub info: ImageInfo,
    details: Details,
    pub grids: Box<[Grid]>,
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

/// What an image is asked for by. Several keys may lead to one image.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    identity: u64,
    selection: Selection,
    /// For OpenSlide, which reads by path, and takes in the files beside it.
    path: Option<PathBuf>,
}

struct Tables {
    next_id: u64,
    ids: LruCache<Key, u64>,
    known: LruCache<u64, Arc<Image>>,
    open: LruCache<u64, Arc<Source>>,
    open_bytes: usize,
}

impl Tables {
    fn find(&mut self, key: &Key) -> Option<Arc<Image>> {
        self.known.get(self.ids.get(key)?).cloned()
    }

    fn add(&mut self, key: Key, image: Arc<Image>) {
        self.ids.put(key, image.id);
        self.known.put(image.id, image);
        if self.ids.len() > 2 * MOST_IMAGES {
            self.ids.pop_lru();
        }
        if self.known.len() > MOST_IMAGES {
            self.known.pop_lru();
        }
    }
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
            ids: LruCache::unbounded(),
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
        match open_blob(&path) {
            Ok(file) if file.identity() == image.identity => {
                // If it needs OpenSlide, that was loaded when it was first opened.
                let source = Source::parse(file, image.selection, &OpenSlideSearch::default());
                Ok(self.keep(image.id, source?))
            }
            Err(error) if error.kind() == ErrorKind::Io => Err(error),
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

    fn open(&self, file: Blob, query: &Query) -> Result<Arc<Image>> {
        let identity = file.identity();
        let path = file.path().to_owned();
        let selection = query.selection;
        let anywhere = Key { identity: identity.digest, selection, path: None };
        let here = Key { identity: identity.digest, selection, path: Some(path.clone()) };
        let known = [&anywhere, &here].into_iter().find_map(|key| self.tables.lock().find(key));
        if let Some(image) = known {
            *image.path.lock() = path;
            return Ok(image);
        }
        let source = Source::parse(file, selection, &query.search)?;
        let description = source.description();
        let asked = if description.info.opacity { here } else { anywhere };
        let plainest = Key { selection: source.selection(), ..asked.clone() };
        let info = description.info.clone();

        let mut tables = self.tables.lock();
        // Another client may have opened it meanwhile, or by other rules, and they must share one id.
        if let Some(image) = tables.find(&plainest) {
            *image.path.lock() = path;
            tables.add(asked, image.clone());
            return Ok(image);
        }
        let id = tables.next_id;
        tables.next_id = id.wrapping_add(1);
        let image = Arc::new(Image {
            id,
            identity,
            selection: plainest.selection,
            info,
            details: description.details,
            grids: Grid::all(description),
            path: Mutex::new(path),
            reopening: Mutex::new(()),
        });
        tables.add(plainest, image.clone());
        tables.add(asked, image.clone());
        drop(tables);
        self.keep(id, source);
        Ok(image)
    }

    /// Answers a client's question about a file.
    pub fn answer(&self, query: &Query) -> Result<Reply> {
        let path = Path::new(&query.path);
        let file = open_blob(path)?;
        let fingerprint = file.identity().fingerprint;
        if query.expected.is_some_and(|expected| expected != fingerprint) {
            return Err(changed(path));
        }
        let image = self.open(file, query)?;
        match &query.question {
            Question::Open => {
                Ok(Reply::Opened(image.id, fingerprint, image.info.clone(), image.details))
            }
            Question::IccProfile => self.source(&image)?.icc_profile().map(Reply::IccProfile),
            Question::Metadata => self.source(&image)?.metadata().map(Reply::Metadata),
            Question::Associated(name) => {
                self.source(&image)?.associated(name).map(Reply::Associated)
            }
            &Question::Paint { location, level, size } => {
                self.source(&image)?.paint(location, level, size).map(Reply::Painted)
            }
        }
    }
}
