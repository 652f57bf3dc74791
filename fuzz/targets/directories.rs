//! TIFF directories, and the codecs behind them. Without seeds, the input changes a small TIFF.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"II") || bytes.starts_with(b"MM") {
        return tilecache_fuzz::read_file(bytes);
    }
    let mut file = tilecache_fuzz::tiff("software", b"Aperio");
    file.iter_mut().rev().zip(bytes).for_each(|(byte, change)| *byte ^= change);
    tilecache_fuzz::read_file(&file);
});
