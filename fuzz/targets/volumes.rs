//! Fuzzes NIfTI headers, .npy headers and gzip streams.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tilecache_fuzz::read_file(bytes);
    let header = b"\x93NUMPY\x01\0\x76\0{'descr': '<u2', 'fortran_order': True, 'shape': (2, 3, 4";
    tilecache_fuzz::read_file(&[header, bytes].concat());
});
