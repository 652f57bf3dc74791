//! Fuzzes NDPI directories, offset hints and restart markers, by mutating a valid file.
#![no_main]

use tilecache_fuzz::{Changes, changed, jpeg, read_file};

const START: u32 = 12;
const LONG: u32 = 4;
const FLOAT: u32 = 11;

/// Builds an NDPI whose two focal planes and macro image share one JPEG. Only plane 2 has hints.
fn valid_file() -> Vec<u8> {
    let stream = jpeg(2);
    let is_marker = |at: &usize| matches!(stream[at - 2..*at], [0xFF, 0xD0..=0xD7]);
    let starts = [0].into_iter().chain((2..stream.len()).filter(is_marker));
    let hints: Vec<u8> = starts.flat_map(|at| (at as u32).to_le_bytes()).collect();
    let length = stream.len() as u32;
    let first = u64::from(START + length) + hints.len() as u64;
    let mut file = [&b"II*\0"[..], &first.to_le_bytes(), &stream, &hints].concat();
    for (lens, focus, has_hints) in [(40f32, 0, false), (40.0, 9, true), (-1.0, 0, false)] {
        let numbers = [(256, 32), (257, 16), (258, 8), (259, 7), (262, 6), (273, START), (277, 3)];
        let more = [(279, length), (65420, 1), (65424, focus)];
        let mut tags: Vec<_> =
            numbers.iter().chain(&more).map(|&(tag, n)| (tag, LONG, 1, n)).collect();
        tags.push((65421, FLOAT, 1, lens.to_bits()));
        tags.extend(has_hints.then_some((65426, LONG, 4, START + length)));
        tags.sort();
        file.extend((tags.len() as u16).to_le_bytes());
        for &(tag, kind, count, value) in &tags {
            file.extend([tag | kind << 16, count, value].map(u32::to_le_bytes).concat());
        }
        let end = file.len() + 8 + 4 * tags.len();
        file.extend(if lens < 0.0 { 0 } else { end as u64 }.to_le_bytes());
        file.resize(end, 0);
    }
    file
}

libfuzzer_sys::fuzz_target!(|changes: Changes| read_file(&changed(valid_file(), changes)));
