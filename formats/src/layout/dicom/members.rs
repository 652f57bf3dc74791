//! Reads the headers of a series' files, and judges what a damaged one costs the slide.

use super::header::Header;
use super::image::{Member, in_member};
use super::pyramid;
use crate::bytes::Stray;
use crate::error::damaged;
use crate::{Blob, Error, Result};

/// Scans of at most this magnification, and micrometres per pixel, have no finer level.
const FULL_POWER: f64 = 40.0;
const FULL_RESOLUTION: f64 = 0.3;

/// The files whose headers can be read, and a warning for each lower level that is lost. It is an
/// error if the file that was opened is damaged, or one that may be level 0.
pub fn read(series: &Blob) -> Result<(Vec<Member<'_>>, Vec<Error>)> {
    let files =
        if series.members().is_empty() { std::slice::from_ref(series) } else { series.members() };
    let mut members = Vec::new();
    let mut failed = Vec::new();
    let mut offset = 0u64;
    for file in files {
        let mut header = Header::default();
        match header.read_all(file) {
            Ok(()) => members.push(Member { file, offset, header }),
            Err(error) => failed.push((file, header, error)),
        }
        offset += file.len();
    }
    let mut warnings = Vec::new();
    for (file, cut, error) in failed {
        let mut levels = members.iter().map(|member| &member.header).filter(|own| own.is_level());
        let has_copy = levels.clone().any(|level| level.instance == cut.instance);
        let is_lost = cut.is_level() && !has_copy;
        let is_above = |level: &Header| level.size > cut.size && pyramid::belongs(&cut, &[level]);
        let is_lower = cut.size[0] > 0 && levels.any(is_above);
        let is_needed = file.path() == series.path() || (is_lost && !is_lower);
        if is_needed || members.is_empty() || error.kind().is_storage_failure() {
            return Err(in_member(file, error));
        }
        if is_lost {
            warnings.push(in_member(file, error).at("a lower level is missing"));
        }
    }
    Ok((members, warnings))
}

/// Judges the files beside a series that are too damaged to name theirs. `levels` is a pyramid,
/// from its largest level. Each file is a warning if it cannot be a larger one, and else an error.
pub fn check_strays(strays: &[Stray], levels: &[&Member]) -> Result<Vec<Error>> {
    let Member { file, header: base, .. } = levels[0];
    // Some converters call every level ORIGINAL.
    let is_marked_as_base = base.is_original && levels.iter().any(|level| level.header.is_derived);
    let is_at_full_resolution = base.is_original
        && base.spacing().is_some_and(|mpp| mpp <= FULL_RESOLUTION)
        && base.power.is_none_or(|power| power <= FULL_POWER);
    let judge = |stray: &Stray| {
        let name = stray.path.file_name().unwrap_or_default().display();
        // A file that is cut short says nothing by its length.
        let is_smaller =
            stray.bytes < file.len() / 4 * 3 && (stray.is_zeroed || is_at_full_resolution);
        if is_marked_as_base || is_smaller {
            return Ok(damaged!(
                "{name} is damaged or unreadable, so a lower level may be missing"
            ));
        }
        Err(damaged!(
            "{name} is damaged or unreadable, and may be the slide's largest level: copy it again, or remove it if it is no part of the slide"
        ))
    };
    strays.iter().map(judge).collect()
}
