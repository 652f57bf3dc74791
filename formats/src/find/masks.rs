//! Recognises the masks among a folder's slides, by their names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::layout::table::is_slide_name;
use crate::names::{TIFF_EXTENSIONS, completed_path, file_name, has_extension};

/// Words that end the name of a mask, or of a folder of masks.
const MASK_WORDS: &[&str] = &["mask", "masks", "annotation", "annotations", "label", "labels"];
/// Words that make a folder one of slides when they precede a mask word, as in `without_masks`.
const MASK_QUALIFIERS: &[&str] = &["no", "non", "with", "without", "has", "missing"];

/// Removes each TIFF whose name marks it as the mask of another slide in `paths`.
pub fn without_masks(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut owners = HashMap::<String, Vec<PathBuf>>::new();
    for path in &paths {
        // A slide may itself be called `a_tissue.tif`, but `masks/a.tif` cannot be the slide `a`.
        let slide = as_mask(path).map(|mask| mask.slide);
        for stem in stems(path).into_iter().filter(|stem| Some(stem) != slide.as_ref()) {
            owners.entry(stem).or_default().push(path.clone());
        }
    }
    paths.retain(|path| {
        let Some(mask) = as_mask(path) else { return true };
        let owns = |owner: &PathBuf| {
            owner != path && (!mask.is_ambiguous || owner.parent() == path.parent())
        };
        !owners.get(&mask.slide).is_some_and(|owners| owners.iter().any(owns))
    });
    paths
}

/// The stems that a slide's mask may be named after: `a.b.svs`, `a.b` and `a` for `a.b.svs`.
fn stems(path: &Path) -> [String; 3] {
    let path = completed_path(path, is_slide_name);
    let name = file_name(&path);
    let first = name.split('.').next().unwrap_or_default().into();
    [name, stem(&path), first]
}

fn stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_suffix(".ome").unwrap_or(&stem).into()
}

/// Splits `a_mask` into `a` and `mask`.
fn last_word(name: &str) -> (&str, String) {
    let (rest, word) = name.rsplit_once(['-', '_', '.', ' ']).unwrap_or(("", name));
    (rest, word.to_lowercase())
}

/// Whether a folder is named for masks, as `train_masks` is and `no_masks` is not.
fn is_mask_folder(folder: &Path) -> bool {
    let name = file_name(folder);
    let (rest, word) = last_word(&name);
    MASK_WORDS.contains(&&*word) && !MASK_QUALIFIERS.contains(&&*last_word(rest).1)
}

struct MaskName {
    /// The stem of the mask's slide: `a` for both `a_mask.tif` and `masks/a.tif`.
    slide: String,
    /// Whether a slide could also have this name, as with `a_tissue.tif`. Such a file counts as a
    /// mask only if its slide is in the same folder.
    is_ambiguous: bool,
}

fn as_mask(path: &Path) -> Option<MaskName> {
    let path = completed_path(path, is_slide_name);
    if !has_extension(&path, TIFF_EXTENSIONS) {
        return None;
    }
    let (stem, folder) = (stem(&path), path.parent()?);
    let (slide, word) = last_word(&stem);
    if !slide.is_empty() && (MASK_WORDS.contains(&&*word) || word == "tissue") {
        let is_in_mask_folder = is_mask_folder(folder) || last_word(&file_name(folder)).1 == word;
        let is_ambiguous = word == "tissue" && !is_in_mask_folder;
        return Some(MaskName { slide: slide.into(), is_ambiguous });
    }
    is_mask_folder(folder).then_some(MaskName { slide: stem, is_ambiguous: false })
}
