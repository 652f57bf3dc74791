//! libtilecache: the C interface, one file for each object. `include/tilecache.h` is made from it,
//! and starts with the rules that callers must keep.
//!
//! Arguments are references and boxes wherever C's pointers map to those, so that raw pointers are
//! left only for arrays and strings, which `arguments` converts.
#![allow(non_camel_case_types, unsafe_code, clippy::missing_safety_doc)]

mod arguments;
pub mod batch;
pub mod batches;
pub mod blocks;
pub mod bytes;
pub mod cache;
pub mod error;
pub mod file;
mod find;
pub mod image;
pub mod mask;
pub mod metadata;
pub mod open;
pub mod option;
pub mod places;
pub mod region;
pub mod scale;
pub mod tissue;
pub mod view;
