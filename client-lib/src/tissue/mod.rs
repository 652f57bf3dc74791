//! Finds a slide's tissue, places patches in it, and shows both.

pub mod detect;
mod display;
pub mod mask;
mod otsu;
pub mod picture;
pub mod places;
pub mod preview;
mod stain;
mod thumbnail;
