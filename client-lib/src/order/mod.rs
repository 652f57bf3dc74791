//! Random orders of more patches than fit in memory. Any part of an order can be computed alone.

pub mod block_index;
mod grid_groups;
mod groups;
mod listed_groups;
pub mod permutation;
