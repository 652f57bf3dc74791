//! Objects in buckets and on web servers. A prefix counts as a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_protocol::hash;
use tilecache_protocol::url::{Service, Url, is_url};
use tilecache_remote::{Caller, Download, Kept, Object};

use super::source::{ByteSource, Bytes, Entry, Listed, Version};
use super::watch;
use crate::{Error, ErrorKind, Result};

pub const SOURCE: ByteSource = ByteSource { claims: is_url, open, stamp, is_folder, list, entries };

/// A longer read is not a header or table, so it bypasses the piece cache and gets its own request.
const MOST_IN_PIECES: usize = 128 << 10;
/// A name with one of these extensions is assumed to be an object, which saves a listing request
/// for each slide. A trailing slash still makes it a prefix.
const FILE_EXTENSIONS: &[&str] = &[
    "btf", "dcm", "geojson", "gz", "json", "ndpi", "nii", "npy", "png", "qptiff", "svs", "tif",
    "tiff", "xml",
];

fn is_on_the_web(name: &Path) -> bool {
    Url::of(name).is_some_and(|url| url.service == Service::Web)
}

fn is_spelled_as_prefix(name: &Path) -> bool {
    let is_prefix = |url: Url| url.key.is_empty() || url.key.ends_with('/');
    !is_on_the_web(name) && Url::of(name).is_some_and(is_prefix)
}

fn object(caller: &Caller, name: &Path) -> Result<Arc<Object>> {
    if is_spelled_as_prefix(name) {
        return Err(Error::new(
            ErrorKind::NotFound,
            "it is a prefix, and no DICOM slide is under it",
        ));
    }
    watch::request(|| caller.open(name))
}

fn open(caller: &Caller, name: &Path) -> Result<Box<dyn Bytes>> {
    Ok(Box::new(object(caller, name)?))
}

fn stamp(caller: &Caller, name: &Path) -> Option<u64> {
    let of_folder = || hash(name);
    if let Some(listed) = caller.listing_of(name.parent()?) {
        let stamp = listed.get(name.file_name()?.to_str()?)?;
        return Some(stamp.unwrap_or_else(of_folder));
    }
    if caller.listing_of(name).is_none_or(|listed| listed.is_empty())
        && let Ok(object) = object(caller, name)
    {
        return Some(object.stamp());
    }
    is_folder(caller, name).then(of_folder)
}

fn is_folder(caller: &Caller, name: &Path) -> bool {
    if is_spelled_as_prefix(name) {
        return true;
    }
    if let Some(listed) = name.parent().and_then(|parent| caller.listing_of(parent)) {
        return name.file_name().and_then(|own| listed.get(own.to_str()?)) == Some(&None);
    }
    let extension = name.extension().unwrap_or_default();
    let is_file = is_on_the_web(name)
        || FILE_EXTENSIONS.iter().any(|one| extension.eq_ignore_ascii_case(one));
    !is_file && watch::request(|| caller.list(name)).is_ok_and(|listed| !listed.is_empty())
}

/// A web server cannot list folders, so a DICOM file on one is opened without its series.
fn list(caller: &Caller, folder: &Path) -> Result<Listed> {
    if is_on_the_web(folder) {
        return Ok(Listed::new());
    }
    let listed = watch::request(|| caller.list(folder))?;
    let files = listed.iter().filter(|(_, stamp)| stamp.is_some());
    Ok(files.map(|(name, stamp)| (folder.join(name), *stamp)).collect())
}

fn entries(caller: &Caller, folder: &Path) -> Result<Vec<Entry>> {
    let entry = |(name, stamp): (&String, &Option<u64>)| Entry {
        path: folder.join(name),
        is_folder: stamp.is_none(),
    };
    Ok(watch::request(|| caller.list(folder))?.iter().map(entry).collect())
}

/// Calls `inspect` on each name. Remote objects are first opened concurrently, in batches.
// RENAME: inspect_all
pub fn look_at_all<T>(
    caller: &Caller,
    names: &[PathBuf],
    mut look: impl FnMut(&Path) -> Result<T>,
) -> Result<Vec<T>> {
    // The first pieces of all the objects in a batch must fit in the piece cache.
    const TOGETHER: usize = 128;
    let mut found = Vec::with_capacity(names.len());
    for names in names.chunks(TOGETHER) {
        if is_url(&names[0]) {
            watch::request(|| caller.open_all(names))?;
        }
        for name in names {
            found.push(look(name)?);
        }
    }
    Ok(found)
}

impl Bytes for Arc<Object> {
    fn version(&self) -> Version {
        Version {
            device: self.host(),
            size: self.size(),
            modified: self.modified(),
            digest: self.digest(),
        }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let is_small = out.len() <= MOST_IN_PIECES;
        let read = || {
            if is_small {
                return Object::read(self, offset, out);
            }
            let mut download = Download::default();
            download.add(self, 0, std::iter::once(offset..offset + out.len() as u64).collect());
            out.copy_from_slice(&download.wait()?.finish()[0].1);
            Ok(())
        };
        if watch::may_wait() {
            watch::request(read).inspect_err(watch::note_failure)
        } else if is_small {
            self.try_read(offset, out).map_err(|piece| watch::miss(Some(piece)))
        } else {
            Err(watch::miss(None))
        }
    }

    fn is_unchanged(&self) -> bool {
        !self.has_changed()
    }

    fn is_named(&self, _: &Path) -> bool {
        !self.is_lost()
    }

    fn is_deleted(&self) -> bool {
        self.is_lost()
    }

    fn kept(&self) -> Option<&Kept> {
        Object::kept(self)
    }

    fn object(&self) -> Option<&Arc<Object>> {
        Some(self)
    }
}
