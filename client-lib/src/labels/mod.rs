//! Label masks that a handle holds itself, and that are drawn patch by patch.

mod canvas;
mod png;
mod runs;
mod shapes;

use serde::{Deserialize, Serialize};

pub use self::canvas::{Axis, Canvas};
pub use self::png::{Png, read_png};
pub use self::runs::Runs;
pub use self::shapes::{Ring, Shapes};

#[derive(Debug, Serialize, Deserialize)]
pub enum Labels {
    /// In the slide's level-0 pixels.
    Shapes(Shapes),
    /// A picture, in its own pixels.
    Runs(Runs),
}

impl Labels {
    pub fn draw(&self, canvas: &mut Canvas) {
        match self {
            Self::Shapes(shapes) => shapes.draw(canvas),
            Self::Runs(runs) => runs.draw(canvas),
        }
    }

    /// Whether restored labels can be drawn with pixels of this size.
    pub fn is_consistent(&self, pixel_bytes: usize) -> bool {
        match self {
            Self::Shapes(shapes) => shapes.sample_type().bytes() == pixel_bytes,
            Self::Runs(runs) => runs.is_consistent(pixel_bytes),
        }
    }
}
