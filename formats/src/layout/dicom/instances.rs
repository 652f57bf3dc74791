//! Reads the headers of a series' instances, and reports damaged files as errors or warnings.

use super::header::Header;
use super::image::{Instance, in_file};
use super::pyramid;
use crate::error::damaged;
use crate::layout::files::{DamagedSibling, ImageFiles};
use crate::{Error, Result};

/// Above this objective power, a scan may have a level finer than [`FULL_RESOLUTION_MPP`].
const MAX_OBJECTIVE_POWER: f64 = 40.0;
/// An ORIGINAL level with at most this many micrometres per pixel may be taken for level 0.
const FULL_RESOLUTION_MPP: f64 = 0.3;

/// Returns the instances whose headers can be read, and a warning for each lost lower level. Fails
/// if the damaged file is the one that was opened, or may be level 0.
pub fn read(series: &ImageFiles) -> Result<(Vec<Instance<'_>>, Vec<Error>)> {
    let mut instances = Vec::new();
    let mut failed = Vec::new();
    for file in series.open_files() {
        let mut header = Header::default();
        match header.read_all(file) {
            Ok(()) => instances.push(Instance { file, header }),
            Err(error) => failed.push((file, header, error)),
        }
    }
    let mut warnings = Vec::new();
    for (file, partial, error) in failed {
        let mut levels =
            instances.iter().map(|instance| &instance.header).filter(|header| header.is_level());
        let has_copy = levels.clone().any(|level| level.instance_uid == partial.instance_uid);
        let is_lost = partial.is_level() && !has_copy;
        let is_finer =
            |level: &Header| level.size > partial.size && pyramid::belongs_to(&partial, &[level]);
        let is_lower = partial.size[0] > 0 && levels.any(is_finer);
        let is_needed = file.path() == series.path() || (is_lost && !is_lower);
        if is_needed || instances.is_empty() || error.kind().is_storage_failure() {
            return Err(in_file(file, error));
        }
        if is_lost {
            warnings.push(in_file(file, error).at("a lower level is missing"));
        }
    }
    Ok((instances, warnings))
}

/// Checks the files beside a series that are too damaged to name their series. Each is an error if
/// it may be larger than `levels[0]`, the pyramid's largest level, and a warning otherwise.
pub fn check_damaged_siblings(
    siblings: &[DamagedSibling],
    levels: &[&Instance],
) -> Result<Vec<Error>> {
    let Instance { file, header: base, .. } = levels[0];
    // Some converters mark every level ORIGINAL, so another level must be DERIVED.
    let is_marked_as_base = base.is_original && levels.iter().any(|level| level.header.is_derived);
    let is_at_full_resolution = base.is_original
        && base.spacing().is_some_and(|mpp| mpp <= FULL_RESOLUTION_MPP)
        && base.objective_power.is_none_or(|power| power <= MAX_OBJECTIVE_POWER);
    let check = |sibling: &DamagedSibling| {
        let name = sibling.path.file_name().unwrap_or_default().display();
        // A zeroed file has its full length, but a truncated file's length proves nothing.
        let is_smaller =
            sibling.bytes < file.len() / 4 * 3 && (sibling.is_zeroed || is_at_full_resolution);
        if is_marked_as_base || is_smaller {
            return Ok(damaged!(
                "{name} is damaged or unreadable, so a lower level may be missing"
            ));
        }
        Err(damaged!(
            "{name} is damaged or unreadable, and may be the slide's largest level: copy it again, or remove it if it is not part of the slide"
        ))
    };
    siblings.iter().map(check).collect()
}
