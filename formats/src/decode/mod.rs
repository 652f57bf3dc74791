//! Turns a read plan and its fetched bytes into pixels. Only OpenSlide's plans do I/O here.

mod blocks;
mod chunks;
pub mod composite;
pub mod framing;
mod inflate;
mod redraw;
mod target;

pub use self::target::{Target, Workspace};
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{Error, FetchedBytes, Result, VoxelRows};

pub fn decode(
    plan: &ReadPlan,
    fetched: &FetchedBytes,
    progress: &mut ReadProgress,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let FetchedBytes(extents) = fetched;
    progress.is_done = match &plan.0 {
        PlanKind::Chunks(stored)
            if stored.has_hints && !chunks::hints_are_valid(stored, extents) =>
        {
            progress.hints_failed = true;
            false
        }
        PlanKind::Chunks(stored) => {
            chunks::decode(stored, extents, workspace, target)?;
            progress.missing.clone_from(&stored.missing);
            true
        }
        PlanKind::Redraw(steps) => {
            redraw::run(steps, extents, progress, workspace, target)
                .map_err(|error| error.at(steps.location))?;
            progress.areas.is_empty()
        }
        PlanKind::Composite(parts) => {
            composite::decode(parts, extents, progress, workspace, target)?;
            true
        }
        PlanKind::Blocks(stored) => {
            blocks::decode(stored, extents, workspace, target)?;
            true
        }
        PlanKind::Voxels(stored) => {
            stored.copy_to(extents, target);
            true
        }
        PlanKind::Inflate(..) => {
            return inflate(plan, fetched, progress, &mut |rows| rows.copy_to(target));
        }
        PlanKind::External(paint) => {
            paint(target.bytes())?;
            true
        }
    };
    Ok(())
}

/// Runs a gzip read plan, and passes `sink` every row that it inflates.
pub fn inflate(
    plan: &ReadPlan,
    fetched: &FetchedBytes,
    progress: &mut ReadProgress,
    sink: &mut dyn FnMut(&VoxelRows),
) -> Result<()> {
    let (PlanKind::Inflate(file, _), Some(pass)) = (&plan.0, &mut progress.pass) else {
        return Err(Error::invalid("the read plan is not for a gzip stream"));
    };
    progress.is_done = inflate::run(file, fetched.0[0].as_slice(), pass, sink)
        .inspect_err(|error| file.record_damage(error))?;
    Ok(())
}
