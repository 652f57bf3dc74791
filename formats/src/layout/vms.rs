//! Hamamatsu VMS and VMU, which OpenSlide reads: an INI file that names its data files.

use super::files::ImageFiles;
use super::format::{Candidate, Request};
use crate::{Blob, Result};

const SECTIONS: [&str; 2] =
    ["[Virtual Microscope Specimen]", "[Uncompressed Virtual Microscope Specimen]"];
/// How many bytes of the INI file are searched for the names of data files.
const MAX_INI_BYTES: u64 = 64 << 10;

fn is_vms(file: &Blob) -> bool {
    let start = &file.head()[..file.head().len().min(64)];
    SECTIONS.iter().any(|section| memchr::memmem::find(start, section.as_bytes()).is_some())
}

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(is_vms(candidate.file))
}

/// Opens the data files too, so that a change to one of them counts as a change to the slide.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Ok(file) = request.file() else { return Ok(None) };
    if !is_vms(file) || !file.profile().is_file_system {
        return Ok(None);
    }
    let text = file.read_range(0..file.len().min(MAX_INI_BYTES))?;
    let text = String::from_utf8_lossy(&text);
    let values = text.lines().filter_map(|line| Some(line.split_once('=')?.1.trim()));
    let mut paths: Vec<_> = values.map(|name| file.path().with_file_name(name)).collect();
    paths.sort();
    paths.dedup();
    let data_files = request.storage.try_open_all(&paths)?.into_iter().flatten();
    Ok(Some(data_files.fold(ImageFiles::new(request.path, file.clone()), ImageFiles::with_file)))
}
