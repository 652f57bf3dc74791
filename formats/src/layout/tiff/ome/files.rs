//! Finds the files of an OME-TIFF whose planes or channels are in several, as Xenium writes it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use tilecache_storage::with_outage_check;

use super::metadata::{self, Document};
use crate::error::damaged;
use crate::layout::files::ImageFiles;
use crate::layout::format::Request;
use crate::layout::ifd::Tiff;
use crate::{Blob, Error, Result, Selection, Storage, limits, names};

/// Whether a name has the double extension that the specification requires, such as `.ome.tif`.
fn is_named_as_ome(path: &Path) -> bool {
    names::has_extension(&path.with_extension(""), &["ome"])
}

/// The names of the other files of an image. `None` if the file is no OME-TIFF, or is damaged.
fn other_files(file: &Blob, selection: Selection) -> Option<BTreeSet<String>> {
    let tiff = Tiff::open_up_to(file, 1).ok()??;
    let text = metadata::read(file, tiff.first()).ok()?.filter(|text| text.contains("FileName"))?;
    let document = Document::parse(file, &text).ok()??;
    let images = document.images();
    Some(document.other_files(images[selection.image_number(images.len()).ok()?]))
}

pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Request { storage, path, selection, .. } = *request;
    let Ok(file) = request.file() else { return Ok(None) };
    // In a bucket, looking into every TIFF would cost each query a request.
    let is_worth_a_look = is_named_as_ome(path) || !file.profile().is_slow_to_open;
    if !is_worth_a_look || matches!(selection, Selection::OpenSlide | Selection::Version1) {
        return Ok(None);
    }
    let Some(others) = other_files(file, selection).filter(|names| !names.is_empty()) else {
        return Ok(None);
    };
    limits::check("the number of files", others.len() as u64 + 1, limits::MAX_SERIES_FILES)?;
    if let Some(name) = others.iter().find(|it| it.is_empty() || !names::is_inside_folder(it)) {
        return Err(damaged!(
            "it has planes in other files, but {name:?} is no name in its folder"
        ));
    }
    let paths = Vec::from_iter(others.iter().map(|name| path.with_file_name(name)));
    let mut members = vec![file.clone()];
    for (name, opened) in others.iter().zip(storage.try_open_all(&paths)?) {
        let in_member = |error: Error| error.at(format_args!("it has planes in {name:?}"));
        members.push(opened.map_err(in_member)?);
    }
    Ok(Some(ImageFiles::series(path, members)))
}

/// Lists each OME-TIFF of several files once, by the first of them among one folder's `paths`.
pub fn without_other_members(storage: &Storage, mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut named: Vec<_> = paths.iter().filter(|path| is_named_as_ome(path)).cloned().collect();
    if named.len() < 2 {
        return Ok(paths);
    }
    named.sort();
    let mut others = HashSet::new();
    storage.inspect_all(&named, |path| {
        if !others.contains(path) {
            let find = || other_files(&storage.try_open(path).ok()?, Selection::FIRST);
            let found = with_outage_check(find)?.flatten().into_iter().flatten();
            others.extend(found.map(|name| path.with_file_name(name)).filter(|it| it > path));
        }
        Ok(())
    })?;
    paths.retain(|path| !others.contains(path));
    Ok(paths)
}
