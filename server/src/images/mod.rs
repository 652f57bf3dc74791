//! The files that clients have opened. Both the record of them and those kept open are bounded.

mod image;
mod known;
mod open;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tilecache_formats::{Blob, Caller, Source, open_blob};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::message::{Answer, Opened, Query, Question};
use tilecache_protocol::url::is_url;
use tilecache_protocol::{Error, ErrorKind, Result, hash};
use tilecache_remote::Network;

pub use self::image::Image;
use self::known::{Key, Known};
pub use self::open::{Listed, OpenFiles};
use crate::lock::{Kind, Lock};

/// How often a file may change while one question about it is answered.
const ATTEMPTS: usize = 4;

/// What a job knows an object by.
fn url_key(query: &Query) -> Key {
    Key {
        identity: hash(&query.environment),
        selection: query.selection,
        path: Some(hash(&query.path)),
    }
}

fn changed(path: &Path) -> Error {
    let message = "the file changed after it was opened: open it again";
    Error::new(ErrorKind::Changed, message).at(path.display())
}

pub struct Images {
    next_id: AtomicU64,
    known: Lock<Known>,
    pub open: OpenFiles,
    pub network: Arc<Network>,
}

impl Images {
    pub fn new(first_id: u64, open: OpenFiles, network: Arc<Network>) -> Self {
        Self {
            next_id: AtomicU64::new(first_id),
            known: Lock::new(Kind::Images, Known::new()),
            open,
            network,
        }
    }

    pub fn count(&self) -> usize {
        self.known.lock().len()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Image>> {
        self.known.lock().get(id)
    }

    /// Closes a file that has changed. Clients get another id for what it has become. False if
    /// it was forgotten already.
    pub fn forget(&self, id: u64) -> bool {
        let was_known = self.known.lock().remove(id);
        self.open.close(id);
        was_known
    }

    /// The open file, opened again if need be.
    pub fn source(&self, image: &Image) -> Result<Arc<Source>> {
        self.kept_or(image, || {
            let path = image.path();
            let caller = Caller::new(self.network.clone(), image.environment.clone());
            match open_blob(&caller, &path, image.selection) {
                Ok(file) if file.identity() == image.identity => Ok(file),
                Err(error) if error.kind().is_storage_failure() => Err(error),
                _ => Err(changed(&path)),
            }
        })
    }

    /// Whether an image's object has gone, or the keys that it was opened with no longer work. One
    /// that could not be opened again counts too.
    pub fn is_lost(&self, image: &Image) -> bool {
        image.is_remote && self.open.get(image.id).is_none_or(|source| source.file().is_deleted())
    }

    /// The file that a question is about.
    pub fn file_for(&self, query: &Query) -> Result<Blob> {
        self.open_object(query).map_or_else(|| self.open_anew(query), Ok)
    }

    /// Each worker of a job asks about the objects that it has handles to, and that costs no request.
    fn open_object(&self, query: &Query) -> Option<Blob> {
        let expected = query.expected.filter(|_| is_url(Path::new(&query.path)))?;
        let image = self.known.lock().find(&url_key(query))?;
        let file = self.open.get(image.id)?.file().clone();
        let is_current = file.check_unchanged().is_ok() && !file.is_deleted();
        (is_current && file.identity().fingerprint == expected).then_some(file)
    }

    fn open_anew(&self, query: &Query) -> Result<Blob> {
        let caller = Caller::new(self.network.clone(), query.environment.clone());
        open_blob(&caller, Path::new(&query.path), query.selection)
    }

    fn kept_or(&self, image: &Image, open: impl FnOnce() -> Result<Blob>) -> Result<Arc<Source>> {
        if let Some(source) = self.open.get(image.id) {
            return Ok(source);
        }
        image.reopening.take(|| {
            if let Some(source) = self.open.get(image.id) {
                return Ok(source);
            }
            // If it needs OpenSlide, that was loaded when it was first opened.
            let source = Source::parse(open()?, image.selection, &OpenSlideSearch::default())?;
            Ok(self.open.keep(image, source))
        })
    }

    fn identify(&self, file: Blob, query: &Query) -> Result<(Arc<Image>, Arc<Source>)> {
        let path = Path::new(&query.path);
        let anywhere =
            Key { identity: file.identity().digest, selection: query.selection, path: None };
        let here = Key { path: Some(hash(path)), ..anywhere };
        if let Some(image) = [anywhere, here].iter().find_map(|key| self.known.lock().find(key)) {
            if self.is_lost(&image) {
                self.open.close(image.id);
            }
            *image.path.lock() = path.into();
            return self.kept_or(&image, || Ok(file)).map(|source| (image, source));
        }
        let source = Source::parse(file, query.selection, &query.search)?;
        let asked = if source.description().info.opacity { here } else { anywhere };
        let plainest = Key { selection: source.selection(), ..asked };
        let new =
            Arc::new(Image::new(self.next_id.fetch_add(1, Relaxed), &source, &query.environment));

        let mut known = self.known.lock();
        // Another client may have opened it meanwhile, or by other rules, and they must share one id.
        let image = known.find(&plainest).unwrap_or(new);
        known.add(plainest, &image);
        known.add(asked, &image);
        drop(known);
        *image.path.lock() = path.into();
        let kept = self.open.get(image.id).unwrap_or_else(|| self.open.keep(&image, source));
        Ok((image, kept))
    }

    /// Answers a client's question about a file, whose path was opened as `file`.
    pub fn answer(&self, query: &Query, mut file: Blob) -> Result<Answer> {
        let path = Path::new(&query.path);
        for _ in 0..ATTEMPTS {
            let found = file.identity().fingerprint;
            if query.expected.is_some_and(|expected| !expected.is_like(&found)) {
                break;
            }
            match self.answer_once(query, file) {
                Err(error) if error.kind() == ErrorKind::Changed => file = self.open_anew(query)?,
                answer => return answer,
            }
        }
        Err(changed(path))
    }

    fn answer_once(&self, query: &Query, file: Blob) -> Result<Answer> {
        let fingerprint = file.identity().fingerprint;
        let (image, source) = self.identify(file, query)?;
        if image.is_remote {
            self.known.lock().add(url_key(query), &image);
        }
        let id = image.id;
        let answer = match &query.question {
            Question::Open => source.details().map(|details| {
                let info = source.description().info.clone();
                Answer::Opened(Box::new(Opened { id, fingerprint, info, details }))
            }),
            Question::IccProfile => source.icc_profile().map(Answer::IccProfile),
            Question::Metadata => source.metadata().map(Answer::Metadata),
            Question::Associated(name) => source.associated(name).map(Answer::Associated),
            &Question::Paint { location, level, size } => {
                source.paint(location, level, size).map(|pixels| Answer::Painted(id, pixels))
            }
        };
        self.open.weigh_again(&image, &source);
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Changed) {
            self.open.close(id);
        }
        answer
    }
}
