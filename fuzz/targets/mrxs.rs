//! Fuzzes an MRXS slide's settings, index, positions and images, by mutating a valid slide.
#![no_main]

use tilecache_fuzz::{FileChanges, read_files, samples};
use tilecache_storage::Profile;

libfuzzer_sys::fuzz_target!(|input: (bool, FileChanges)| {
    read_files(&Profile::FILE_SYSTEM, "image.mrxs", samples::mrxs(input.0), input.1);
});
