//! libtilecache, the C interface. `tests/header.rs` generates `include/tilecache.h` from this
//! crate. Each public module is one section of the header: its `//!` comment gives the title and
//! the introduction, and its items follow in source order. `cbindgen.toml` holds the rules that all
//! callers must follow.
//!
//! To add a function:
//!
//! 1. Write it in the module of its section, with its body inside `catch_errors`.
//! 2. Run `TILECACHE_WRITE_HEADER=1 cargo test -p tilecache-ffi` to rewrite the header.
//! 3. Add its type to `tests/c/abi.c`.
//! 4. Wrap it in `include/tilecache/`, and call the wrapper in `tests/c/wrapper.cpp`.
//!
//! Parameters are `Option<&T>` or `Option<Box<T>>` wherever C's pointers map to those. Only arrays
//! and strings are raw pointers, and `arguments` converts them.
#![allow(non_camel_case_types, unsafe_code, clippy::missing_safety_doc)]

mod arguments;
pub mod batch;
pub mod batches;
pub mod blocks;
pub mod bytes;
pub mod cache;
pub mod channels;
pub mod cpus;
pub mod draws;
pub mod error;
mod file;
pub mod find;
pub mod grid;
pub mod handle;
pub mod image;
pub mod info;
pub mod locations;
pub mod mask;
pub mod measure;
pub mod metadata;
pub mod option;
pub mod order;
pub mod output;
pub mod pipeline;
pub mod preview;
pub mod region;
pub mod scale;
pub mod stats;
pub mod stitcher;
pub mod tissue;
pub mod transform;
pub mod version;
pub mod view;

use tilecache_protocol::allocation::ReservingAllocator;

#[global_allocator]
static ALLOCATOR: ReservingAllocator = ReservingAllocator;
