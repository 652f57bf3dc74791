//! Objects in buckets and on web servers. A prefix counts as a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_protocol::hash;
use tilecache_protocol::url::{Service, Url, is_url};
use tilecache_remote::{CachedObject, Download, Object, RequestContext};

use super::monitor;
use super::source::{BlobReader, ByteSource, Entry, Listing, Version};
use crate::Result;
use crate::error::not_found;

pub const SOURCE: ByteSource = ByteSource { claims: is_url, open, stamp, is_folder, list, entries };

/// A longer read is not a header or table, so it bypasses the piece cache and gets its own request.
const MAX_PIECEWISE_READ_BYTES: usize = 128 << 10;
/// A name with one of these extensions is assumed to be an object, which saves a listing request
/// for each slide. A trailing slash still makes it a prefix.
const FILE_EXTENSIONS: &[&str] = &[
    "btf", "dcm", "geojson", "gz", "json", "ndpi", "nii", "npy", "png", "qptiff", "svs", "tif",
    "tiff", "xml",
];

fn is_web_url(name: &Path) -> bool {
    Url::from_path(name).is_some_and(|url| url.service == Service::Web)
}

fn is_explicit_prefix(name: &Path) -> bool {
    let is_prefix = |url: Url| url.key.is_empty() || url.key.ends_with('/');
    !is_web_url(name) && Url::from_path(name).is_some_and(is_prefix)
}

fn object(context: &RequestContext, name: &Path) -> Result<Arc<Object>> {
    if is_explicit_prefix(name) {
        return Err(not_found!("it is a prefix, and no DICOM slide is under it"));
    }
    monitor::request(|| context.open(name))
}

fn open(context: &RequestContext, name: &Path) -> Result<Box<dyn BlobReader>> {
    Ok(Box::new(object(context, name)?))
}

fn stamp(context: &RequestContext, name: &Path) -> Option<u64> {
    let folder_stamp = || hash(name);
    if let Some(listing) = context.cached_listing(name.parent()?) {
        let stamp = listing.get(name.file_name()?.to_str()?)?;
        return Some(stamp.unwrap_or_else(folder_stamp));
    }
    if context.cached_listing(name).is_none_or(|listing| listing.is_empty())
        && let Ok(object) = object(context, name)
    {
        return Some(object.version_hash());
    }
    is_folder(context, name).then(folder_stamp)
}

fn is_folder(context: &RequestContext, name: &Path) -> bool {
    if is_explicit_prefix(name) {
        return true;
    }
    if let Some(listing) = name.parent().and_then(|parent| context.cached_listing(parent)) {
        return name.file_name().and_then(|key| listing.get(key.to_str()?)) == Some(&None);
    }
    let extension = name.extension().unwrap_or_default();
    let is_file = is_web_url(name)
        || FILE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    !is_file && monitor::request(|| context.list(name)).is_ok_and(|listing| !listing.is_empty())
}

/// A web server cannot list folders, so a DICOM file on one is opened without its series.
fn list(context: &RequestContext, folder: &Path) -> Result<Listing> {
    if is_web_url(folder) {
        return Ok(Listing::new());
    }
    let listing = monitor::request(|| context.list(folder))?;
    let files = listing.iter().filter(|(_, stamp)| stamp.is_some());
    Ok(files.map(|(name, stamp)| (folder.join(name), *stamp)).collect())
}

fn entries(context: &RequestContext, folder: &Path) -> Result<Vec<Entry>> {
    let listing = monitor::request(|| context.list(folder))?;
    let entry = |name, is_folder| Entry { path: folder.join(name), is_folder };
    Ok(listing.iter().map(|(name, stamp)| entry(name, stamp.is_none())).collect())
}

/// Calls `inspect` on each name. Remote objects are first opened concurrently, in batches.
pub fn inspect_all<T>(
    context: &RequestContext,
    names: &[PathBuf],
    mut inspect: impl FnMut(&Path) -> Result<T>,
) -> Result<Vec<T>> {
    // The first pieces of all the objects in a batch must fit in the piece cache.
    const BATCH_SIZE: usize = 128;
    let mut found = Vec::with_capacity(names.len());
    for names in names.chunks(BATCH_SIZE) {
        if is_url(&names[0]) {
            monitor::request(|| context.open_all(names))?;
        }
        for name in names {
            found.push(inspect(name)?);
        }
    }
    Ok(found)
}

impl BlobReader for Arc<Object> {
    fn version(&self) -> Version {
        let (device, digest) = (self.host_id(), self.identity_hash());
        let lasting_digest = self.lasting_hash();
        Version { device, size: self.size(), modified: self.modified(), digest, lasting_digest }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let is_small = out.len() <= MAX_PIECEWISE_READ_BYTES;
        let read = || {
            if is_small {
                return Object::read(self, offset, out);
            }
            let mut download = Download::default();
            download.add(self, 0, std::iter::once(offset..offset + out.len() as u64).collect());
            out.copy_from_slice(&download.wait()?.finish()[0].1);
            Ok(())
        };
        if monitor::may_block() {
            monitor::request(read).inspect_err(monitor::record_failure)
        } else if is_small {
            self.try_read(offset, out).map_err(|piece| monitor::would_block(Some(piece)))
        } else {
            Err(monitor::would_block(None))
        }
    }

    fn is_unchanged(&self) -> bool {
        !self.has_changed()
    }

    fn is_at_path(&self, _: &Path) -> bool {
        !self.is_inaccessible()
    }

    fn is_deleted(&self) -> bool {
        self.is_inaccessible()
    }

    fn disk_entry(&self) -> Option<&CachedObject> {
        Object::cached(self)
    }

    fn object(&self) -> Option<&Arc<Object>> {
        Some(self)
    }
}
