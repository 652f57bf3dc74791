//! Turns a read plan and its fetched bytes into pixels. Only OpenSlide's plans do I/O here.

mod array;
mod chunks;
pub mod framing;
mod inflate;
mod redraw;
mod target;

pub use self::target::{Target, Workspace};
use crate::recipe::{Method, Progress, Recipe};
use crate::{Error, Fetched, Result, Rows};

pub fn decode(
    plan: &Recipe,
    fetched: &Fetched,
    progress: &mut Progress,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    progress.is_done = match &plan.0 {
        Method::Chunks(stored) if stored.has_hints && !chunks::hints_are_valid(stored, fetched) => {
            progress.doubts_hints = true;
            false
        }
        Method::Chunks(stored) => {
            chunks::decode(stored, fetched, workspace, target)?;
            progress.missing.clone_from(&stored.missing);
            true
        }
        Method::Redraw(steps) => {
            redraw::run(steps, fetched, progress, workspace, target)
                .map_err(|error| error.at(steps.place))?;
            progress.areas.is_empty()
        }
        Method::Voxels(stored) => {
            array::decode(stored, fetched, workspace, target);
            true
        }
        Method::Inflate(..) => {
            return inflate(plan, fetched, progress, &mut |rows| rows.copy_to(target));
        }
        Method::Opaque(paint) => {
            paint(target.bytes())?;
            true
        }
    };
    Ok(())
}

/// Runs a gzip read plan, and passes `sink` every row that it inflates.
pub fn inflate(
    plan: &Recipe,
    fetched: &Fetched,
    progress: &mut Progress,
    sink: &mut dyn FnMut(&Rows),
) -> Result<()> {
    let (Method::Inflate(file, _), Some(pass)) = (&plan.0, &mut progress.pass) else {
        return Err(Error::invalid("the read plan is not for a gzip stream"));
    };
    progress.is_done =
        inflate::run(file, fetched, pass, sink).inspect_err(|error| file.record_damage(error))?;
    Ok(())
}
