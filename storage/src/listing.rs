//! A compact record of the versions of a folder's files.

use std::path::Path;
use std::time::SystemTime;

use tilecache_protocol::hash;

use crate::store::{Entry, Stamp};

struct ListedFile {
    /// A hash of the path within the folder.
    name: u64,
    size: u64,
    version: u64,
}

pub struct Listing {
    /// Sorted by name.
    files: Box<[ListedFile]>,
    /// Set if any file's stamp is racy. All then expire together.
    racy: Option<(u64, SystemTime)>,
    digests: [u64; 2],
}

impl Listing {
    /// `None` if a file has no stamp. It cannot be read, but must not be taken for absent.
    pub fn new(folder: &Path, files: &[Entry]) -> Option<Self> {
        let stamped =
            |file: &Entry| Some((hash(file.path.strip_prefix(folder).ok()?), file.stamp?));
        let mut stamps: Vec<_> = files.iter().map(stamped).collect::<Option<_>>()?;
        stamps.sort_unstable_by_key(|(name, _)| *name);
        let mix = |all: [u64; 2], (name, stamp): &(u64, Stamp)| {
            let own = stamp.digests();
            [0, 1].map(|at| hash((all[at], name, own[at])))
        };
        let listed = |&(name, Stamp { size, version, .. }): &(u64, Stamp)| ListedFile {
            name,
            size,
            version,
        };
        Some(Self {
            files: stamps.iter().map(listed).collect(),
            racy: stamps
                .iter()
                .filter_map(|(_, stamp)| stamp.racy)
                .min_by_key(|(_, expiry)| *expiry),
            digests: stamps.iter().fold([0; 2], mix),
        })
    }

    /// The stamp of the file at `name` within the folder.
    pub fn get(&self, name: &Path) -> Option<Stamp> {
        let at = self.files.binary_search_by_key(&hash(name), |file| file.name).ok()?;
        let ListedFile { size, version, .. } = self.files[at];
        Some(Stamp { racy: self.racy, ..Stamp::new(size, version) })
    }

    /// Whether this version of a file is listed, by any name.
    pub fn has(&self, stamp: &Stamp) -> bool {
        self.files.iter().any(|file| file.version == stamp.version)
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    /// Like [`Stamp::digests`], for all the files.
    pub fn digests(&self) -> [u64; 2] {
        self.digests
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.files)
    }
}
