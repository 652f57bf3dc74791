//! Reads the stored bytes of many chunks at once, from any number of files.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tilecache_protocol::{Result, hash};

use crate::blob::Blob;
use crate::fetch::Fetch;
use crate::folder::Folder;
use crate::monitor::{self, Caching};

/// Where some stored bytes are.
#[derive(Clone)]
pub enum Extent {
    /// A range of a file.
    Range(Blob, Range<u64>),
    /// All of a folder's member, which may be absent.
    Member {
        /// The folder that holds the member.
        folder: Arc<Folder>,
        /// The member's path within the folder.
        name: String,
        /// The size above which the member counts as damaged.
        max_bytes: u64,
    },
}

/// The bytes of an extent. Clones share them.
#[derive(Clone)]
pub struct FetchedExtent {
    /// `None` for a member that is absent.
    pub bytes: Option<Bytes>,
    /// A hash that identifies these bytes in one version of one file.
    pub id: u64,
}

impl FetchedExtent {
    /// The bytes, which are empty for a member that is absent.
    pub fn as_slice(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or_default()
    }
}

impl Extent {
    /// The most bytes that reading the extent can give.
    pub fn max_bytes(&self) -> u64 {
        match self {
            Self::Range(_, range) => range.end - range.start,
            Self::Member { max_bytes, .. } => *max_bytes,
        }
    }

    fn file_key(&self) -> u64 {
        match self {
            Self::Range(file, _) => file.identity().digest,
            Self::Member { folder, name, .. } => hash((folder.id(), name)),
        }
    }
}

/// Reads extents of one file, each of which is paired with its index in the caller's list.
fn read_file(extents: &[(u64, usize, &Extent)]) -> Fetch<Vec<Result<FetchedExtent>>> {
    let (key, _, first) = extents[0];
    let file = match first {
        Extent::Range(file, _) => file,
        Extent::Member { folder, name, max_bytes } => {
            let (name, count) = (name.clone(), extents.len());
            return folder.read_whole(name.as_ref(), *max_bytes).then(move |found| {
                let (bytes, id) = match found {
                    Ok(found) => found.unzip(),
                    Err(error) => return Err(error.at(name)).into(),
                };
                Ok(vec![Ok(FetchedExtent { bytes, id: id.unwrap_or(key) }); count]).into()
            });
        }
    };
    let range_of = |(_, _, extent): &(_, _, &Extent)| match extent {
        Extent::Range(_, range) => range.clone(),
        Extent::Member { .. } => 0..0,
    };
    // A range past the file's end fails alone, and is left out of the requests.
    let check = |range: Range<u64>| {
        file.check_range(range.start, range.end - range.start)?;
        Ok(hash((key, range)))
    };
    let ids: Vec<_> = extents.iter().map(range_of).map(check).collect();
    let ranges =
        extents.iter().zip(&ids).map(|(at, id)| if id.is_ok() { range_of(at) } else { 0..0 });
    file.file().read_ranges(ranges.collect()).map(|results| {
        let fetched = |(id, bytes): (Result<u64>, Result<Bytes>)| {
            Ok(FetchedExtent { id: id?, bytes: Some(bytes?) })
        };
        ids.into_iter().zip(results).map(fetched).collect()
    })
}

/// Reads extents for a parser, which samples some pixels. The monitor sees any failure.
pub fn read_monitored<'a>(extents: impl Iterator<Item = &'a Extent>) -> Result<Vec<FetchedExtent>> {
    let all_or_error = |results: Vec<Result<_>>| Fetch::Ready(results.into_iter().collect());
    monitor::read(Caching::Uncached, || read_extents(extents).and_then(all_or_error))
}

/// Reads `extents` concurrently, coalescing the nearby ranges of each file. The results are in the
/// same order, and one that fails does not fail those of other requests.
pub fn read_extents<'a>(
    extents: impl Iterator<Item = &'a Extent>,
) -> Fetch<Vec<Result<FetchedExtent>>> {
    let mut extents: Vec<_> =
        extents.enumerate().map(|(index, extent)| (extent.file_key(), index, extent)).collect();
    extents.sort_unstable_by_key(|&(key, index, _)| (key, index));
    let files = || extents.chunk_by(|a, b| a.0 == b.0);
    let indices: Vec<Vec<_>> = files().map(|file| file.iter().map(|at| at.1).collect()).collect();
    Fetch::all(files().map(read_file)).map(|files| {
        let mut all = Vec::new();
        for (indices, results) in indices.into_iter().zip(files) {
            let results = results.unwrap_or_else(|error| vec![Err(error); indices.len()]);
            all.extend(indices.into_iter().zip(results));
        }
        all.sort_unstable_by_key(|(index, _)| *index);
        all.into_iter().map(|(_, result)| result).collect()
    })
}
