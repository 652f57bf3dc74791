//! How the patches of a read have fared.

use tilecache_protocol::{Error, Result};

use crate::geometry::image::Image;
use crate::geometry::patch::Failures;

/// How often a patch is read before its file is taken to change for ever.
const ATTEMPTS: usize = 8;

/// The versions of its file that a patch has pixels of. Each version has its own image id.
#[derive(Clone, Copy, PartialEq)]
enum Versions {
    None,
    One(u64),
    Mixed,
}

pub struct Report {
    /// Collects the errors of files, which otherwise end the read.
    fill_errors: bool,
    pub failures: Failures,
    versions: Vec<Versions>,
}

impl Report {
    pub fn new(patches: usize, fill_errors: bool) -> Self {
        Self { fill_errors, failures: Failures::new(), versions: vec![Versions::None; patches] }
    }

    /// Reads a single patch, all from one version of its file.
    pub fn read_one(image: &Image, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut report = Self::new(1, false);
        read(&mut report)?;
        report.unmix(0, image, read)
    }

    pub fn fail(&mut self, patch: usize, error: Error) -> Result<()> {
        // An outage or a refusal would blank every patch, and says nothing of the file.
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

    /// A patch has got pixels of the image with this id.
    #[inline]
    pub fn note_version(&mut self, patch: usize, id: u64) {
        let versions = &mut self.versions[patch];
        *versions = match *versions {
            Versions::None => Versions::One(id),
            Versions::One(known) if known == id => Versions::One(id),
            _ => Versions::Mixed,
        };
    }

    /// Reads a patch again for as long as its file changes under it.
    pub fn unmix(
        &mut self,
        patch: usize,
        image: &Image,
        mut read: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut attempts = 1;
        while self.versions[patch] == Versions::Mixed && !self.has_failed(patch) {
            if attempts == ATTEMPTS {
                return self.fail(patch, image.keeps_changing());
            }
            attempts += 1;
            self.versions[patch] = Versions::None;
            read(self)?;
        }
        Ok(())
    }
}
