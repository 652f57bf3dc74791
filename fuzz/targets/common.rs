//! Input builders and checks that the fuzz targets share.

#[path = "../../formats/tests/samples/mod.rs"]
pub mod samples;

use std::path::Path;
use std::sync::Arc;

use tilecache_formats::{Region, Source, Workspace, open_files};
use tilecache_protocol::Selection;
use tilecache_storage::{MemoryStore, Profile, Storage};

/// Larger chunks are valid, but are skipped because decoding them would slow the fuzzer.
const MAX_CHUNK_BYTES: u64 = 1 << 17;

/// Splices to apply to a file: (offset, number of bytes to remove, bytes to insert).
pub type Edits<'a> = Vec<(u16, u8, &'a [u8])>;

pub fn edited(valid: &[u8], edits: Edits) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for (at, cut, insert) in edits {
        let at = usize::from(at) % (bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + usize::from(cut)), insert.iter().copied());
    }
    bytes
}

/// Changes to an image of several files: (the file's number, bytes to overwrite, splices).
pub type FileChanges<'a> = Vec<(u8, Changes, Edits<'a>)>;

pub fn read_file(bytes: &[u8]) {
    read_files(&Profile::FILE_SYSTEM, "image", vec![("image".into(), bytes.to_vec())], Vec::new());
}

/// Changes `files`, opens the image at `path`, and reads its metadata and bits of its levels.
pub fn read_files(
    profile: &'static Profile,
    path: &str,
    mut files: samples::Files,
    changes: FileChanges,
) {
    let count = files.len();
    for (number, overwrites, edits) in changes {
        let bytes = &mut files[usize::from(number) % count].1;
        *bytes = edited(&changed(std::mem::take(bytes), overwrites), edits);
    }
    let store = MemoryStore::new(profile);
    files.into_iter().for_each(|(name, bytes)| store.write(name, bytes));
    let opened = open_files(&Storage::new(Arc::new(store)), Path::new(path), Selection::FIRST);
    let parse = |files| Source::parse(files, Selection::FIRST, &Default::default());
    let Ok(source) = opened.and_then(parse) else { return };
    let info = &source.description().info;
    assert!(info.is_consistent());
    let _ = source.icc_profile();
    for name in source.metadata().unwrap_or_default().associated {
        let _ = source.associated(&name);
    }
    let _ = source.paint([-1, 1], info.levels.len() as u32 - 1, [9, 9]);
    let mut workspace = Workspace::default();
    for (number, level) in info.levels.iter().enumerate() {
        let bytes =
            level.chunk.map(u64::from).iter().product::<u64>() * info.stored_pixel_bytes() as u64;
        let first = ([0; 3], level.size.map(|side| side.min(9)));
        let last = (level.size.map(|side| side.saturating_sub(9)), level.size);
        let middle = (level.size.map(|side| side / 2), level.size.map(|side| side / 2 + 1));
        for (start, end) in [first, middle, last].into_iter().filter(|_| bytes <= MAX_CHUNK_BYTES) {
            let plane = info.tile_planes() as usize - 1;
            let region = Region { level: number, is_halved: false, plane, start, end };
            let _ = source.read(&region, &mut workspace);
        }
    }
}

/// Builds a TIFF of four directories, each with one 16 px tile and the given Software and
/// ImageDescription tags. The tiles are RGB for Philips, and otherwise grey.
pub fn tiff(software: &str, description: &[u8]) -> Vec<u8> {
    let texts = [software.as_bytes(), b"\0", description, b"\0\0\0\0\0"].concat();
    let samples = if software == "Philips" { 3 } else { 1 };
    let pixels = vec![0; 256 * samples as usize];
    let start = 8 + 256 * samples;
    let split = software.len() as u32 + 1;
    let first = start + texts.len() as u32;
    let mut file = [&b"II*\0"[..], &first.to_le_bytes(), &pixels, &texts].concat();
    let numbers = [(256, 16), (257, 16), (258, 8), (322, 16), (323, 16), (324, 8)];
    let mut tags = numbers.map(|(tag, value)| (tag, 4, 1, value)).to_vec();
    tags.extend([(262, 4, 1, samples.min(2)), (277, 4, 1, samples), (325, 4, 1, 256 * samples)]);
    tags.extend([(305, 2, split, start), (270, 2, texts.len() as u32 - split, start + split)]);
    tags.sort();
    for is_last in [false, false, false, true] {
        file.extend((tags.len() as u16).to_le_bytes());
        for &(tag, kind, count, value) in &tags {
            file.extend([tag | kind << 16, count, value].map(u32::to_le_bytes).concat());
        }
        file.extend(if is_last { 0 } else { file.len() as u32 + 4 }.to_le_bytes());
    }
    file
}

/// Encodes a 32 x 16 JPEG with a restart interval of `restart_interval` MCUs (zero for none).
pub fn jpeg(restart_interval: i32) -> Vec<u8> {
    use turbojpeg::raw;
    let pixels: Vec<u8> = (0..32 * 16 * 3).map(|at| (at % 251) as u8).collect();
    let mut stream = vec![0; 8192];
    let mut start = stream.as_mut_ptr();
    let mut length = stream.len() as raw::size_t;
    // SAFETY: both buffers have the sizes passed, and NOREALLOC keeps `stream` in place.
    unsafe {
        let handle = raw::tj3Init(raw::TJINIT_TJINIT_COMPRESS as i32);
        raw::tj3Set(handle, raw::TJPARAM_TJPARAM_NOREALLOC as i32, 1);
        raw::tj3Set(handle, raw::TJPARAM_TJPARAM_QUALITY as i32, 20);
        raw::tj3Set(handle, raw::TJPARAM_TJPARAM_SUBSAMP as i32, raw::TJSAMP_TJSAMP_444);
        raw::tj3Set(handle, raw::TJPARAM_TJPARAM_RESTARTBLOCKS as i32, restart_interval);
        let rgb = raw::TJPF_TJPF_RGB;
        let status =
            raw::tj3Compress8(handle, pixels.as_ptr(), 32, 0, 16, rgb, &mut start, &mut length);
        raw::tj3Destroy(handle);
        assert_eq!(status, 0);
    }
    stream.truncate(length as usize);
    stream
}

/// Bytes to overwrite, as (offset, value). Unlike [`Edits`], they keep a file's offsets valid.
pub type Changes = Vec<(u16, u8)>;

pub fn changed(mut bytes: Vec<u8>, changes: Changes) -> Vec<u8> {
    let length = bytes.len();
    for (at, byte) in changes.into_iter().filter(|_| length > 0) {
        bytes[usize::from(at) % length] = byte;
    }
    bytes
}
