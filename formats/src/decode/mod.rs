//! Turns a recipe and its bytes into pixels. Nothing here reads a file.

mod chunks;
pub mod framing;
mod inflate;
mod redraw;
mod target;
mod voxels;

pub use self::target::{Target, Workspace};
use crate::recipe::{Method, Progress, Recipe};
use crate::{Fetched, Result};

pub fn decode(
    recipe: &Recipe,
    fetched: &Fetched,
    progress: &mut Progress,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    progress.is_done = match &recipe.0 {
        Method::Chunks(stored) if stored.has_hints && !chunks::are_in_place(stored, fetched) => {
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
            voxels::decode(stored, fetched, workspace, target);
            true
        }
        Method::Inflate(stored, _, index) => {
            let inflating = progress.inflating.get_or_insert_default();
            inflate::decode(stored, index, fetched, inflating, target)
                .inspect_err(|error| index.note_damage(error))?
        }
        Method::Opaque(paint) => {
            paint(target.bytes())?;
            true
        }
    };
    Ok(())
}
