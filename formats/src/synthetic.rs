//! Writes a synthetic Aperio slide, so that tilecache can be tried and measured without real data.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use turbojpeg::{Colorspace, Compressor, Image, PixelFormat, Subsamp};

const CHUNK: usize = 240;
/// The side in pixels of the repeating texture. A prime keeps nearby chunks from being identical.
const PERIOD: usize = 1021;
const SHORT: u16 = 3;
const LONG: u16 = 4;

/// A deterministic pseudo-random number from 0 to 1.
fn hash(x: usize, y: usize, seed: u32) -> f32 {
    let mixed = (x as u32).wrapping_mul(0x9E37_79B1) ^ (y as u32).wrapping_mul(0x85EB_CA6B);
    let mixed = (mixed ^ mixed >> 15 ^ seed).wrapping_mul(0xC2B2_AE35);
    ((mixed ^ mixed >> 13).wrapping_mul(0x27D4_EB2F) >> 16) as f32 / 65536.0
}

/// Periodic value noise, with `cells` lattice cells along each side of the texture.
fn noise(x: usize, y: usize, cells: usize, seed: u32) -> f32 {
    let [(column, across), (row, down)] =
        [x, y].map(|at| (at * cells / PERIOD, (at * cells % PERIOD) as f32 / PERIOD as f32));
    let mix = |a: f32, b: f32, t: f32| a + (b - a) * t * t * (3.0 - 2.0 * t);
    let corner = |right, below| hash((column + right) % cells, (row + below) % cells, seed);
    mix(mix(corner(0, 0), corner(1, 0), across), mix(corner(0, 1), corner(1, 1), across), down)
}

/// A pixel of pink fibres and purple nuclei, grainy enough to be as slow to decode as real tissue.
fn tissue(x: usize, y: usize, seed: u32) -> [u8; 3] {
    let octave = |cells: usize| noise(x, y, cells, seed.wrapping_mul(0x0101_0101) ^ cells as u32);
    let eosin = (octave(9) + 0.8 * octave(70) + 0.9 * octave(340) - 0.6).max(0.0);
    let haematoxylin = ((octave(90) - 0.72) * 8.0).clamp(0.0, 1.0) * (0.6 + octave(400));
    [(0.15, 0.7), (0.9, 1.0), (0.35, 0.35)]
        .map(|(pink, purple)| (245.0 * (-pink * eosin - purple * haematoxylin).exp()) as u8)
}

/// Writes a TIFF directory and its values. Returns its offset, and that of its next-IFD field.
fn write_directory(
    out: &mut BufWriter<File>,
    description: &str,
    tags: &[(u16, u16, &[u32])],
) -> io::Result<(u32, u64)> {
    let mut entries = vec![(270, 2, description.len() + 1, [description, "\0"].concat().into())];
    entries.extend(tags.iter().map(|&(tag, kind, values)| {
        let width = if kind == SHORT { 2 } else { 4 };
        let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width));
        (tag, kind, values.len(), bytes.collect::<Vec<u8>>())
    }));
    entries.sort();
    let mut table = Vec::from((entries.len() as u16).to_le_bytes());
    for (tag, kind, count, mut bytes) in entries {
        if bytes.len() > 4 {
            bytes = append(out, &bytes)?.to_le_bytes().into();
        }
        bytes.resize(4, 0);
        table.extend([tag, kind].map(u16::to_le_bytes).as_flattened());
        table.extend((count as u32).to_le_bytes().into_iter().chain(bytes));
    }
    table.extend([0; 4]);
    let offset = append(out, &table)?;
    Ok((offset, u64::from(offset) + table.len() as u64 - 4))
}

/// Appends `bytes`, padded because TIFF offsets must be even, and returns their offset.
fn append(out: &mut BufWriter<File>, bytes: &[u8]) -> io::Result<u32> {
    let offset = out.seek(SeekFrom::End(0))?;
    out.write_all(bytes)?;
    out.write_all(&[0][..bytes.len() % 2])?;
    offset.try_into().map_err(|_| io::Error::other("the slide would exceed 4 GiB"))
}

/// Writes a square slide of JPEG chunks, with three levels. Fails if `path` exists.
pub fn write_slide(path: &Path, side: u32, seed: u32) -> io::Result<()> {
    let mut out = BufWriter::new(File::create_new(path)?);
    let texture: Vec<_> =
        (0..PERIOD * PERIOD).map(|at| tissue(at % PERIOD, at / PERIOD, seed)).collect();
    let mut compressor = Compressor::new().map_err(io::Error::other)?;
    compressor.set_quality(70).map_err(io::Error::other)?;
    compressor.set_subsamp(Subsamp::None).map_err(io::Error::other)?;
    compressor.set_colorspace(Colorspace::RGB).map_err(io::Error::other)?;
    append(&mut out, b"II*\0\0\0\0\0")?;
    let mut link = 4;
    let mut pixels = vec![[0; 3]; CHUNK * CHUNK];
    for step in [1, 4, 16] {
        let size = side.div_ceil(step as u32);
        let corners = || (0..size as usize).step_by(CHUNK);
        let mut offsets = Vec::new();
        let mut counts = Vec::new();
        for (left, top) in corners().flat_map(|top| corners().map(move |left| (left, top))) {
            for (y, row) in (top..).zip(pixels.chunks_mut(CHUNK)) {
                let line = &texture[y * step % PERIOD * PERIOD..];
                (left..).zip(row).for_each(|(x, pixel)| *pixel = line[x * step % PERIOD]);
            }
            let pixels = pixels.as_flattened();
            let format = PixelFormat::RGB;
            let image = Image { pixels, width: CHUNK, pitch: 3 * CHUNK, height: CHUNK, format };
            let stream = compressor.compress_to_owned(image).map_err(io::Error::other)?;
            offsets.push(append(&mut out, &stream)?);
            counts.push(stream.len() as u32);
        }
        let description = format!("Aperio format\n{side}x{side} synthetic|AppMag = 20|MPP = 0.5");
        let tags: [(u16, u16, &[u32]); _] = [
            (256, LONG, &[size]),
            (257, LONG, &[size]),
            (258, SHORT, &[8; 3]),
            (259, SHORT, &[7]), // JPEG
            (262, SHORT, &[2]), // RGB
            (277, SHORT, &[3]),
            (322, LONG, &[CHUNK as u32]),
            (323, LONG, &[CHUNK as u32]),
            (324, LONG, &offsets),
            (325, LONG, &counts),
        ];
        let (directory, next_link) = write_directory(&mut out, &description, &tags)?;
        out.seek(SeekFrom::Start(std::mem::replace(&mut link, next_link)))?;
        out.write_all(&directory.to_le_bytes())?;
    }
    out.flush()
}
