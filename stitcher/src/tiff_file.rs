//! Writes the output as a BigTIFF with Deflate tiles, and one directory for each level.

use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::Mutex;

use tiff::TiffResult;
use tiff::encoder::{DirectoryEncoder, Rational, TiffEncoder, TiffKindBig};
use tiff::tags::{CompressionMethod, PhotometricInterpretation, ResolutionUnit, SampleFormat, Tag};
use tilecache_protocol::{Error, Result};
use zlib_rs::{DeflateConfig, ReturnCode, compress_bound, compress_slice};

use crate::log::TileIndex;
use crate::options::{Format, Options, TILE_SIDE};
use crate::pyramid::lock;
use crate::tile::Tile;

/// The version of the JSON in the ImageDescription, which `tilecache-formats` reads.
const DESCRIPTION_VERSION: u32 = 1;
const DEFLATE_LEVEL: i32 = 2;
const MICROMETRES_PER_CENTIMETRE: f64 = 10_000.0;

type Directory<'a, 'b> = DirectoryEncoder<'a, &'b mut BufWriter<File>, TiffKindBig>;
/// Compresses and stores a tile, given its level and index. Threads may call it at the same time.
pub type WriteTile<'a> = dyn Fn(usize, TileIndex, &Tile) -> io::Result<()> + Sync + 'a;

/// The offset and the byte count of a stored tile.
type Extent = [u64; 2];

pub struct Layout<'a> {
    options: &'a Options,
    format: Format,
    /// Each level's width and height. Each halves the one before, and the last is one tile.
    pub level_sizes: Vec<[usize; 2]>,
}

impl<'a> Layout<'a> {
    pub fn new(options: &'a Options, size: [usize; 2], format: Format) -> Self {
        let halved = |size: &[usize; 2]| {
            size.iter().any(|&side| side > TILE_SIDE).then(|| size.map(|side| side.div_ceil(2)))
        };
        Self { options, format, level_sizes: std::iter::successors(Some(size), halved).collect() }
    }

    fn tile_counts(&self, level: usize) -> [usize; 2] {
        self.level_sizes[level].map(|side| side.div_ceil(TILE_SIDE))
    }

    /// Writes the file, with the tiles that `make_tiles` stores. All others share one blank tile.
    pub fn write(
        &self,
        file: &mut BufWriter<File>,
        make_tiles: impl FnOnce(&WriteTile) -> Result<()>,
    ) -> Result<()> {
        let failed = |error: io::Error| Error::io("write it", error);
        let tiff_failed = |error| failed(io::Error::other(error));
        let mut encoder = TiffEncoder::new_big(file).map_err(tiff_failed)?;
        let mut first = encoder.image_directory().map_err(tiff_failed)?;
        let blank = self.compress(&Tile::uncovered(self.format.channels)).map_err(failed)?;
        let blank = store(&mut first, blank).map_err(failed)?;
        let table = |level| vec![blank; self.tile_counts(level).iter().product()];
        let output = Mutex::new((first, Vec::from_iter((0..self.level_sizes.len()).map(table))));
        make_tiles(&|level, [column, row], tile| {
            let compressed = self.compress(tile)?;
            let (directory, tables) = &mut *lock(&output);
            let number = row as usize * self.tile_counts(level)[0] + column as usize;
            store(directory, compressed).map(|extent| tables[level][number] = extent)
        })?;
        let (first, tables) = output.into_inner().expect("a panic has left this function already");
        self.write_directory(first, 0, &tables[0]).map_err(tiff_failed)?;
        for (level, table) in tables.iter().enumerate().skip(1) {
            let directory = encoder.image_directory().map_err(tiff_failed)?;
            self.write_directory(directory, level, table).map_err(tiff_failed)?;
        }
        Ok(())
    }

    fn compress(&self, tile: &Tile) -> io::Result<Vec<u8>> {
        let samples = tile.samples(self.format, self.options.fill);
        let mut buffer = vec![0; compress_bound(samples.len())];
        match compress_slice(&mut buffer, &samples, DeflateConfig::new(DEFLATE_LEVEL)) {
            (compressed, ReturnCode::Ok) => Ok(compressed.to_vec()),
            (_, code) => Err(io::Error::other(format!("Deflate failed: {code:?}"))),
        }
    }

    /// JSON that places the file exactly on its slide, which sizes in whole pixels cannot do.
    fn description(&self) -> String {
        let Options { slide_size, downsample, .. } = self.options;
        let mut text = serde_json::json!({
            "tilecache": DESCRIPTION_VERSION, "slide_size": slide_size, "downsample": downsample,
        })
        .to_string();
        // With its final zero byte, the text then keeps the next value on a word boundary.
        text.extend(text.len().is_multiple_of(2).then_some(' '));
        text
    }

    fn write_directory(
        &self,
        mut out: Directory,
        level: usize,
        tiles: &[Extent],
    ) -> TiffResult<()> {
        let Format { channels, is_u8 } = self.format;
        let [width, height] = self.level_sizes[level].map(|side| side as u32);
        out.write_tag(Tag::NewSubfileType, u32::from(level > 0))?;
        out.write_tag(Tag::ImageWidth, width)?;
        out.write_tag(Tag::ImageLength, height)?;
        out.write_tag(Tag::TileWidth, TILE_SIDE as u32)?;
        out.write_tag(Tag::TileLength, TILE_SIDE as u32)?;
        out.write_tag(Tag::TileOffsets, &Vec::from_iter(tiles.iter().map(|it| it[0]))[..])?;
        out.write_tag(Tag::TileByteCounts, &Vec::from_iter(tiles.iter().map(|it| it[1]))[..])?;
        out.write_tag(Tag::Compression, CompressionMethod::Deflate.to_u16())?;

        let (colours, photometric) = match (channels, is_u8) {
            (3, true) => (3, PhotometricInterpretation::RGB),
            _ => (1, PhotometricInterpretation::BlackIsZero),
        };
        let kind = if is_u8 { SampleFormat::Uint } else { SampleFormat::IEEEFP };
        let bits = 8 * self.format.sample_bytes() as u16;
        out.write_tag(Tag::PhotometricInterpretation, photometric.to_u16())?;
        out.write_tag(Tag::SamplesPerPixel, channels as u16)?;
        out.write_tag(Tag::BitsPerSample, &vec![bits; channels][..])?;
        out.write_tag(Tag::SampleFormat, &vec![kind.to_u16(); channels][..])?;
        out.write_tag(Tag::PlanarConfiguration, 1u16)?;
        if channels > colours {
            out.write_tag(Tag::ExtraSamples, &vec![0u16; channels - colours][..])?;
        }

        if let Some(mpp) = self.options.mpp {
            let [x, y] = mpp.map(|mpp| MICROMETRES_PER_CENTIMETRE / mpp / f64::from(1 << level));
            out.write_tag(Tag::ResolutionUnit, ResolutionUnit::Centimeter.to_u16())?;
            out.write_tag(Tag::XResolution, rational(x))?;
            out.write_tag(Tag::YResolution, rational(y))?;
        }
        if level == 0 {
            out.write_tag(Tag::ImageDescription, &self.description()[..])?;
        }
        out.finish()
    }
}

fn store(directory: &mut Directory, mut tile: Vec<u8>) -> io::Result<Extent> {
    let size = tile.len();
    // A directory, which follows the last tile, must start on a word boundary.
    tile.resize(size.next_multiple_of(2), 0);
    Ok([directory.write_data(&tile[..]).map_err(io::Error::other)?, size as u64])
}

/// The fraction with the largest power of ten as its denominator that 32 bits allow.
fn rational(value: f64) -> Rational {
    let denominator = 10f64.powi((f64::from(u32::MAX) / value.max(1.0)).log10() as i32);
    Rational { n: (value * denominator).round() as u32, d: denominator as u32 }
}
