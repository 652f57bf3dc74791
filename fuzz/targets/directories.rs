//! Fuzzes TIFF directories and codecs. Input that is not a TIFF mutates a small valid one.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"II") || bytes.starts_with(b"MM") {
        return tilecache_fuzz::read_file(bytes);
    }
    let mut file = tilecache_fuzz::tiff("software", b"Aperio");
    file.iter_mut().rev().zip(bytes).for_each(|(byte, change)| *byte ^= change);
    tilecache_fuzz::read_file(&file);
});
