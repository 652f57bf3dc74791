//! Fuzzes DICOM elements, frame positions and frames. Input that is not DICOM mutates a valid file.
#![no_main]

use libfuzzer_sys::arbitrary::{Arbitrary, Unstructured};
use tilecache_fuzz::{Changes, Edits, changed, edited, jpeg, read_file};

const UNDEFINED: [u8; 4] = [0xFF; 4];

fn tag(tag: u32) -> [u8; 4] {
    tag.rotate_left(16).to_le_bytes()
}

fn element(name: u32, vr: &str, value: &[u8]) -> Vec<u8> {
    [&tag(name), vr.as_bytes(), &(value.len() as u16).to_le_bytes(), value].concat()
}

fn sequence(name: u32, vr: &str, items: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = [&tag(name), vr.as_bytes(), &[0; 2], &UNDEFINED].concat();
    for item in items {
        bytes.extend([&tag(0xFFFE_E000), &(item.len() as u32).to_le_bytes(), &item[..]].concat());
    }
    [&bytes[..], &tag(0xFFFE_E0DD), &[0; 4]].concat()
}

/// Builds a valid DICOM slide of two JPEG frames side by side.
fn valid_file(has_table: bool, is_sparse: bool) -> Vec<u8> {
    let short = |name, value: u16| element(name, "US", &value.to_le_bytes());
    let long = |name, value: u32| element(name, "UL", &value.to_le_bytes());
    let position = |column| {
        let corner = [long(0x0048_021E, column), long(0x0048_021F, 1)].concat();
        sequence(0x0048_021A, "SQ", &[corner])
    };
    let positions = if is_sparse { vec![position(33), position(1)] } else { Vec::new() };
    let frame = jpeg(0);
    let table = [0, 8 + frame.len() as u32].map(u32::to_le_bytes).concat();
    let table = if has_table { table } else { Vec::new() };
    [
        [&[0; 128][..], b"DICM"].concat(),
        element(0x0002_0010, "UI", b"1.2.840.10008.1.2.4.50"),
        element(0x0008_0008, "CS", br"ORIGINAL\PRIMARY\VOLUME\NONE"),
        short(0x0028_0002, 3),
        element(0x0028_0004, "CS", b"YBR_FULL"),
        element(0x0028_0008, "IS", b"2 "),
        short(0x0028_0010, 16),
        short(0x0028_0011, 32),
        short(0x0028_0100, 8),
        long(0x0048_0006, 60),
        long(0x0048_0007, 16),
        sequence(0x0048_0105, "SQ", &[element(0x0048_0106, "SH", b"1 ")]),
        long(0x0048_0303, 1),
        sequence(0x5200_9230, "SQ", &positions),
        sequence(0x7FE0_0010, "OB", &[table, frame.clone(), frame]),
    ]
    .concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.get(128..132) == Some(b"DICM") {
        return read_file(bytes);
    }
    let input = <(bool, bool, Changes, Edits)>::arbitrary_take_rest(Unstructured::new(bytes));
    if let Ok((has_table, is_sparse, changes, edits)) = input {
        read_file(&edited(&changed(valid_file(has_table, is_sparse), changes), edits));
    }
});
