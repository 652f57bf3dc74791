//! In-memory label masks, which are stored in their handle and rasterised patch by patch.

mod canvas;
mod png;
mod runs;
mod shapes;

use serde::{Deserialize, Serialize};

pub use self::canvas::{Axis, Canvas};
pub use self::png::{Png, read_png};
pub use self::runs::{RunLengthImage, run_length};
pub use self::shapes::{Ring, Shapes};

#[derive(Debug, Serialize, Deserialize)]
pub enum Labels {
    /// Polygons, in the slide's level-0 pixels.
    Shapes(Shapes),
    /// A run-length encoded image, at its own resolution.
    Runs(RunLengthImage),
}

impl Labels {
    pub fn draw(&self, canvas: &mut Canvas) {
        match self {
            Self::Shapes(shapes) => shapes.draw(canvas),
            Self::Runs(runs) => runs.draw(canvas),
        }
    }

    /// Whether labels restored from a saved handle are safe to draw with pixels of this size.
    pub fn is_consistent(&self, pixel_bytes: usize) -> bool {
        match self {
            Self::Shapes(shapes) => shapes.sample_type().bytes() == pixel_bytes,
            Self::Runs(runs) => runs.is_consistent(pixel_bytes),
        }
    }
}
