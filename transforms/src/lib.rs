//! Resizes and augments pixels in memory. This crate does no I/O, and has no unsafe code.
//!
//! ```
//! use tilecache_transforms::{Content, Layout, Pixels, SampleType, Transform};
//!
//! let transform = Transform::parse(r#"[{"name": "RandomResizedCrop", "size": 96}]"#)?;
//! let layout = Layout::new([224, 224], 3, SampleType::U8, Content::Rgb);
//! let (patch, mut view) = (vec![0; layout.bytes()], vec![0; 96 * 96 * 3]);
//! let plan = transform.draw(7, layout, false)?;
//! plan.run(Pixels::new(&patch, layout)?.crop(plan.source()), &mut [&mut view])?;
//! # Ok::<(), tilecache_protocol::Error>(())
//! ```
//!
//! # From steps to pixels
//!
//! 1. `steps` parses a [`Transform`], and draws each step's random parameters from a key.
//! 2. `plan` fuses the drawn steps into a few passes over the image. Crops, flips and a resize
//!    become one pass, and so do consecutive colour steps and normalising. A [`SamplePlan`] knows
//!    the part of the input that it needs, so a caller can read only that.
//! 3. `kernels` has the loops of those passes. Each is written once, and compiled for several SIMD
//!    levels, of which the best is chosen at run time.
//!
//! Each step rounds to the image's sample type, as torchvision's do. So fusing changes no integer
//! sample, and a list of steps gives the same result in one call as in several.

mod buffer;
mod image;
mod kernels;
mod plan;
mod random;
pub mod sample;
mod steps;
#[cfg(test)]
mod tests;
mod transform;

pub use buffer::{check_buffer, grow_to};
pub use image::{Content, Layout, Pixels, Rect};
pub use kernels::gather::gather;
pub use kernels::reorder::reorder;
pub use kernels::resizer::Resizer;
pub use kernels::vectorised;
pub use kernels::weights::{Filter, Kernel, Resize};
pub use random::{Rng, mix};
pub use tilecache_protocol::SampleType;
pub use transform::{SamplePlan, Transform};
