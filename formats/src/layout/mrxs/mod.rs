//! MIRAX.
use super::files::ImageFiles;
use super::format::{Candidate, Parsed, Request};
use crate::error::unsupported;
use crate::{ErrorKind, Result, names};

pub const EXTENSIONS: &[&str] = &["mrxs"];
pub const SETTINGS_FILE: &str = "Slidedat.ini";
/// The most files in a data folder that is listed. A slide has about a hundred at most.
const MAX_LISTED_FILES: usize = 4096;

/// The `.mrxs` file is only a preview. The slide is in the folder of the same stem.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Request { storage, path, .. } = *request;
    if !names::has_extension(path, EXTENSIONS) {
        return Ok(None);
    }
    let preview = match request.file() {
        // An object store cannot open an empty file, which a preview may be.
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        preview => Some(preview.clone()?),
    };
    let folder = path.with_extension("");
    let settings = match storage.open(&folder.join(SETTINGS_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            request.file().clone()?;
            return Err(unsupported!(
                "it is only the preview of a MIRAX MRXS slide: the folder {} is missing or incomplete",
                folder.display()
            ));
        }
        opened => opened.map_err(|error| error.at(SETTINGS_FILE))?,
    };
    let folders = storage.open_folders(&[(&settings, MAX_LISTED_FILES)])?;
    let files = ImageFiles::new(path, preview.unwrap_or(settings));
    Ok(Some(folders.into_iter().fold(files, ImageFiles::with_folder)))
}

pub fn detect(Candidate { files, .. }: &Candidate) -> Result<bool> {
    Ok(names::has_extension(files.path(), EXTENSIONS) && files.has_folders())
}

pub fn open(candidate: &Candidate) -> Result<Parsed> {
    let reason = unsupported!("tilecache has no parser for MIRAX MRXS");
    Ok(Parsed::Declined { reason, file: candidate.file.clone() })
}
