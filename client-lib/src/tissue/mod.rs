//! Finds a slide's tissue, places patches in it, and shows both.

mod cells;
pub mod detect;
mod display;
mod filter;
mod from_mask;
mod glass;
mod ink;
pub mod mask;
mod otsu;
pub mod picture;
pub mod places;
pub mod preview;
mod regions;
mod stain;
mod thumbnail;
