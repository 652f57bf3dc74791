//! The images that have ids. A client that uses a forgotten one opens it again, unnoticed by its
//! caller.

use std::sync::Arc;

use lru::LruCache;
use tilecache_protocol::Selection;

use super::image::Image;

/// Some 200,000 images.
const KNOWN_BYTES: usize = 128 << 20;

/// What an image is asked for by. Several keys may lead to one image.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub identity: u64,
    pub selection: Selection,
    /// A hash of the path, for a URL and for OpenSlide, which takes in the files beside it.
    pub path: Option<u64>,
}

pub struct Known {
    ids: LruCache<Key, u64>,
    images: LruCache<u64, Arc<Image>>,
    bytes: usize,
}

impl Known {
    pub fn new() -> Self {
        Self { ids: LruCache::unbounded(), images: LruCache::unbounded(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.images.len()
    }

    pub fn get(&mut self, id: u64) -> Option<Arc<Image>> {
        self.images.get(&id).cloned()
    }

    pub fn find(&mut self, key: &Key) -> Option<Arc<Image>> {
        self.images.get(self.ids.get(key)?).cloned()
    }

    pub fn add(&mut self, key: Key, image: &Arc<Image>) {
        self.ids.put(key, image.id);
        if self.images.put(image.id, image.clone()).is_none() {
            self.bytes += image.bytes;
        }
        while self.bytes > KNOWN_BYTES
            && let Some((_, oldest)) = self.images.pop_lru()
        {
            self.bytes -= oldest.bytes;
        }
        while self.ids.len() > 3 * self.images.len() + 1024 {
            self.ids.pop_lru();
        }
    }

    pub fn remove(&mut self, id: u64) -> bool {
        self.images.pop(&id).inspect(|image| self.bytes -= image.bytes).is_some()
    }
}
