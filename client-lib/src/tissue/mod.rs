//! Detects a slide's tissue, places patches in it, and draws previews of both.

mod background;
mod cache;
mod cells;
mod components;
pub mod detect;
mod display;
mod exposure;
mod filter;
mod from_label;
mod from_mask;
mod ink;
pub mod mask;
mod otsu;
pub mod packed;
pub mod picture;
pub mod placing;
pub mod preview;
mod random_places;
mod segment;
mod thumbnail;
