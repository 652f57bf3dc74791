//! Tracks which patches of a read have failed, and which mix pixels from two versions of a file.

use tilecache_protocol::{Error, Result};

use crate::geometry::image::Image;
use crate::geometry::patch::Failures;

/// How many times a patch is read before it fails because its file keeps changing.
const MAX_ATTEMPTS: usize = 8;

/// The file versions that a patch's pixels have come from. Each version has its own image id.
#[derive(Clone, Copy, PartialEq)]
enum Versions {
    None,
    One(u64),
    Mixed,
}

pub struct ReadStatus {
    /// Whether a file's errors are collected in `failures` instead of failing the read.
    fill_errors: bool,
    pub failures: Failures,
    versions: Vec<Versions>,
}

impl ReadStatus {
    pub fn new(patches: usize, fill_errors: bool) -> Self {
        Self { fill_errors, failures: Failures::new(), versions: vec![Versions::None; patches] }
    }

    /// Reads a single patch, retrying until all its pixels come from one version of the file.
    pub fn read_one(image: &Image, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut status = Self::new(1, false);
        read(&mut status)?;
        status.retry_if_mixed(0, image, read)
    }

    pub fn fail(&mut self, patch: usize, error: Error) -> Result<()> {
        // An outage or denied access would blank every patch, and does not mean that a file is bad.
        if !self.fill_errors || error.kind().is_storage_failure() {
            return Err(error);
        }
        self.failures.entry(patch).or_insert(error);
        Ok(())
    }

    #[inline]
    pub fn has_failed(&self, patch: usize) -> bool {
        self.failures.contains_key(&patch)
    }

    /// Records that `patch` has received pixels from the file version with image id `id`.
    #[inline]
    pub fn note_version(&mut self, patch: usize, id: u64) {
        let versions = &mut self.versions[patch];
        *versions = match *versions {
            Versions::None => Versions::One(id),
            Versions::One(known) if known == id => Versions::One(id),
            _ => Versions::Mixed,
        };
    }

    /// Rereads a patch while it mixes versions of its file, up to `MAX_ATTEMPTS` reads in all.
    pub fn retry_if_mixed(
        &mut self,
        patch: usize,
        image: &Image,
        mut read: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut attempts = 1;
        while self.versions[patch] == Versions::Mixed && !self.has_failed(patch) {
            if attempts == MAX_ATTEMPTS {
                return self.fail(patch, image.unstable_error());
            }
            attempts += 1;
            self.versions[patch] = Versions::None;
            read(self)?;
        }
        Ok(())
    }
}
