//! [`Client`](client::Client) and its methods for opening, reading and prefetching.

pub mod batches;
pub mod client;
pub mod pipeline;
mod prefetch;
mod read;
pub mod view;
