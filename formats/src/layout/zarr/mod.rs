//! OME-Zarr, whose images are folders of many files.
//!
//! - `groups` walks the hierarchy, whose attributes `ome` parses.
//! - An `image` has one `level` for each of its arrays, whose metadata `array` parses.

mod array;
mod groups;
mod image;
mod json;
mod labels;
mod level;
mod ome;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::groups::{Group, V2_ARRAY, V2_ATTRIBUTES, V2_GROUP, V3_FILE, no_image};
use self::image::ZarrImage;
use self::ome::Multiscale;
use super::files::ImageFiles;
use super::format::{Candidate, Parsed, Request};
use crate::error::not_found;
use crate::{ErrorKind, ImageNumbers, Result, Selection, Storage, limits, names};

pub const EXTENSIONS: &[&str] = &["zarr"];
/// The files that mark a folder as a Zarr group or array.
pub const MARKERS: &[&str] = &[V3_FILE, V2_ATTRIBUTES, V2_GROUP, V2_ARRAY];
/// The most chunks or shards in an image whose folders are listed to identify its version.
const MAX_LISTED_FILES: u64 = 2000;

fn is_named_as_zarr(path: &Path) -> bool {
    path.ancestors().any(|path| names::has_extension(path, EXTENSIONS))
}

/// The folder in which to look for a group. Spends no request on a path that cannot be one.
fn group_path(request: &Request) -> Option<PathBuf> {
    let Request { storage, path, is_file_name, .. } = *request;
    if MARKERS.iter().any(|marker| path.ends_with(marker)) {
        return path.parent().map(Into::into);
    }
    let is_named = is_named_as_zarr(path) || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let may_be_folder = || match request.file() {
        Ok(_) => false,
        Err(error) if !storage.can_list(path) => error.kind() != ErrorKind::Unavailable,
        Err(error) => !error.kind().is_storage_failure() && storage.is_folder(path, false),
    };
    let is_slow = storage.profile().is_slow_to_open;
    (!is_file_name && ((is_named && is_slow) || may_be_folder())).then(|| path.into())
}

/// Finding an image's files takes parsing their metadata, so this builds its layout too.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Request { storage, selection, .. } = *request;
    let Some(path) = group_path(request) else { return Ok(None) };
    let root = match Group::open(storage, &path) {
        Ok(Some(root)) => root,
        Err(error) if is_named_as_zarr(&path) || !error.kind().is_storage_failure() => {
            return Err(error);
        }
        Ok(None) if is_named_as_zarr(&path) || storage.profile().is_file_system => {
            return explain_absence(storage, &path);
        }
        _ => return Ok(None),
    };
    let children = match root.attributes.multiscales.is_empty() {
        true => root
            .children(storage, &root.image_names(storage)?)?
            .into_iter()
            .collect::<Result<_>>()?,
        false => Vec::new(),
    };
    let groups = std::iter::once(&root).chain(&children);
    let images: Vec<_> = groups
        .flat_map(|group| group.attributes.multiscales.iter().map(move |image| (group, image)))
        .collect();
    if images.is_empty() {
        return Err(no_image());
    }
    limits::check("the number of images", images.len() as u64, limits::MAX_ZARR_IMAGES)?;
    let own = selection.image_number(images.len())?;
    let (group, image) = images[own];

    let (anchors, arrays): (Vec<_>, Vec<_>) =
        group.arrays(storage, image, usize::MAX)?.into_iter().unzip();
    let file_count =
        arrays.iter().fold(0, |sum: u64, array| sum.saturating_add(array.file_count()));
    // The limit leaves room for metadata and subfolders.
    let max_files = if file_count <= MAX_LISTED_FILES { 4 * MAX_LISTED_FILES as usize } else { 0 };
    let folders = storage.open_folders(&anchors, max_files)?;
    // Images of one shape have the same metadata, so a chunk must tell their fingerprints apart.
    let smallest = arrays.len() - 1;
    let sample = storage.try_open(&folders[smallest].path().join(arrays[smallest].central_file()));
    labels::check_extent(storage, group, image, &arrays[0].shape)?;
    let arrays = arrays.into_iter().zip(folders.clone()).collect();
    let mut layout = ZarrImage::new(image, arrays, channel_names(group))?;
    layout.description.details.numbers = ImageNumbers::new(own, &areas(storage, &images)?);
    add_properties(&mut layout, image);

    let mut files = ImageFiles::new(request.path, anchors[0].clone()).with_file(group.file.clone());
    match sample {
        Ok(chunk) => files = files.with_sample(&chunk).with_version_of(&chunk),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
        Err(_) => {}
    }
    files.layout = Some(Arc::new(layout));
    Ok(Some(folders.into_iter().fold(files, ImageFiles::with_folder)))
}

/// Says why a folder has no attributes. `None` if it is no Zarr at all.
fn explain_absence(storage: &Storage, path: &Path) -> Result<Option<ImageFiles>> {
    let has = |name| storage.try_open(&path.join(name)).is_ok();
    match () {
        () if has(V2_ARRAY) => Err(ome::bare_array()),
        () if has(V2_GROUP) => Err(no_image()),
        () if !names::has_extension(path, EXTENSIONS) => Ok(None),
        () => {
            Err(not_found!("there is no Zarr store: {V3_FILE} and {V2_ATTRIBUTES} were not found"))
        }
    }
}

/// The pixel count of each image's level 0. It is zero for an image that cannot be opened.
fn areas(storage: &Storage, images: &[(&Group, &Multiscale)]) -> Result<Vec<u128>> {
    let area = |(group, image): &(&Group, &Multiscale)| {
        let shape = &group.arrays(storage, image, 1)?[0].1.shape;
        let axes = image.axes(shape)?;
        Ok(u128::from(shape[axes.x]) * u128::from(shape[axes.y]))
    };
    let or_zero = |area: Result<u128>| match area {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        area => Ok(area.unwrap_or(0)),
    };
    if images.len() == 1 { Ok(vec![0]) } else { images.iter().map(area).map(or_zero).collect() }
}

/// The labels of the `omero` channels. An unnamed channel has an empty one.
fn channel_names(group: &Group) -> Vec<String> {
    let channels = group.attributes.omero["channels"].as_array().into_iter().flatten();
    let labels = channels.map(|channel| channel["label"].as_str().unwrap_or_default().into());
    labels.take(limits::MAX_CHANNELS as usize).collect()
}

fn add_properties(layout: &mut ZarrImage, image: &Multiscale) {
    let names = layout.description.details.channel_names.iter().enumerate();
    for (number, name) in names.filter(|(_, name)| !name.is_empty()) {
        layout.properties.insert(format!("ome-zarr.channel[{number}].name"), name.clone());
    }
    layout.properties.extend(image.name.clone().map(|name| ("ome-zarr.name".into(), name)));
}

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.files.layout.is_some())
}

pub fn open(candidate: &Candidate) -> Result<Parsed> {
    let layout = candidate.files.layout.clone().ok_or_else(no_image)?;
    let number = layout.description().details.numbers.own;
    Ok(Parsed::Opened((layout, Selection::Image(number))))
}
