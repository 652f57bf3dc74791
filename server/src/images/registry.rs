//! An LRU registry of image ids. A client that uses an evicted id reopens the image transparently.

use std::sync::Arc;

use lru::LruCache;
use tilecache_protocol::Selection;

use super::image::Image;

/// Enough for about 200,000 images.
const MAX_REGISTRY_BYTES: usize = 128 << 20;

/// The key by which a query finds an image. Several keys may lead to one image.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ImageKey {
    pub identity: u64,
    pub selection: Selection,
    /// The path's hash, for URLs and for OpenSlide, which also reads the files next to the path.
    pub path: Option<u64>,
}

pub struct ImageRegistry {
    ids: LruCache<ImageKey, u64>,
    images: LruCache<u64, Arc<Image>>,
    bytes: usize,
}

impl ImageRegistry {
    pub fn new() -> Self {
        Self { ids: LruCache::unbounded(), images: LruCache::unbounded(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.images.len()
    }

    pub fn get(&mut self, id: u64) -> Option<Arc<Image>> {
        self.images.get(&id).cloned()
    }

    pub fn find(&mut self, key: &ImageKey) -> Option<Arc<Image>> {
        self.images.get(self.ids.get(key)?).cloned()
    }

    pub fn add(&mut self, key: ImageKey, image: &Arc<Image>) {
        self.ids.put(key, image.id);
        if self.images.put(image.id, image.clone()).is_none() {
            self.bytes += image.bytes;
        }
        while self.bytes > MAX_REGISTRY_BYTES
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
