//! Fuzzes OME-Zarr's metadata, shards and codecs, by mutating valid stores.
#![no_main]

use tilecache_fuzz::{FileChanges, read_files, samples};
use tilecache_storage::Profile;

/// With these, even a small chunk is read in excerpts.
const TINY_PAGES: Profile = Profile { page_bytes: 2, ..Profile::FILE_SYSTEM };

libfuzzer_sys::fuzz_target!(|input: (bool, bool, FileChanges)| {
    let (is_version_3, variant, changes) = input;
    let files = if is_version_3 { samples::zarr_3(variant) } else { samples::zarr_2(variant) };
    read_files(&TINY_PAGES, "image.zarr", files, changes);
});
