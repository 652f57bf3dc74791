//! The pixels of one TIFF directory: a grid of chunks, be they tiles or strips.

use super::tiff::{Directory, Entry, Tag};
use crate::codec::{self, Codec, Colour, Encoding};
use crate::error::{damaged, unsupported};
use crate::reader::Piece;
use crate::sound::Stream;
use crate::{Fetched, Number, Result, Sample, SourceFile, limits};

const YCBCR: u64 = 6;
/// Room for a stream's headers and tables, beyond its pixels.
const HEADER_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Raster {
    pub size: [u32; 2],
    pub channels: u32,
    pub tiled: bool,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    offsets: Entry,
    byte_counts: Entry,
    tables: Option<Entry>,
}

fn sample_of(file: &SourceFile, directory: &Directory, channels: u64) -> Result<(Sample, u32)> {
    let bits = directory.integer_or(file, Tag::BitsPerSample, 1)?;
    if let Some(entry) = directory.get(Tag::BitsPerSample) {
        for channel in 1..entry.count.min(channels) {
            if entry.integer(file, channel)? != bits {
                return Err(unsupported!("channels of different bit depths are not supported"));
            }
        }
    }
    let number = match (directory.integer_or(file, Tag::SampleFormat, 1)?, bits) {
        (1 | 4, 1..=16 | 32 | 64) => Number::Unsigned,
        (2, 8 | 16 | 32 | 64) => Number::Signed,
        (3, 32 | 64) => Number::Float,
        (format, _) => {
            return Err(unsupported!(
                "{bits}-bit samples of SampleFormat {format} are not supported"
            ));
        }
    };
    Ok((Sample { number, bytes: bits.div_ceil(8) as usize }, bits as u32))
}

impl Raster {
    pub fn new(file: &SourceFile, directory: &Directory) -> Result<Self> {
        let integer_or = |tag, default| directory.integer_or(file, tag, default);
        let side = |tag| match directory.require(tag)?.integer(file, 0)? {
            0 => Err(damaged!("the dimension {tag:?} is zero")),
            side => limits::check(&format!("the dimension {tag:?}"), side, limits::SIDE)
                .map(|()| side as u32),
        };
        let size = [side(Tag::ImageWidth)?, side(Tag::ImageLength)?];
        let tiled = directory.is_tiled();
        let chunk = match (tiled, integer_or(Tag::RowsPerStrip, 0)?) {
            (true, _) => [side(Tag::TileWidth)?, side(Tag::TileLength)?],
            (false, 0) => size,
            (false, rows) => [size[0], rows.min(size[1].into()) as u32],
        };
        let channels = integer_or(Tag::SamplesPerPixel, 1)?.max(1);
        limits::check("the number of channels", channels, limits::CHANNELS)?;
        let (sample, bits) = sample_of(file, directory, channels)?;
        let chunk_bytes = u128::from(chunk[0])
            * u128::from(chunk[1])
            * u128::from(channels)
            * sample.bytes as u128;
        limits::check("a chunk's size in bytes", chunk_bytes, limits::CHUNK_BYTES)?;
        if integer_or(Tag::Unknown(32997), 1)? > 1 {
            return Err(unsupported!("TIFF images with an ImageDepth are not supported"));
        }

        let codec = codec::find(integer_or(Tag::Compression, 1)?)?;
        let samples =
            if integer_or(Tag::PlanarConfiguration, 1)? == 2 { 1 } else { channels as usize };
        let ycbcr = integer_or(Tag::PhotometricInterpretation, 1)? == YCBCR && channels == 3;
        if ycbcr && samples == 1 {
            return Err(unsupported!("planar YCbCr is not supported"));
        }
        if codec.is_bytewise() {
            let factor = |axis| {
                directory
                    .get(Tag::ChromaSubsampling)
                    .map_or(Ok(2), |entry| entry.integer(file, axis))
            };
            if ycbcr && (factor(0)?, factor(1)?, bits) != (1, 1, 8) {
                return Err(unsupported!(
                    "subsampled YCbCr without JPEG compression is not supported"
                ));
            }
            if integer_or(Tag::FillOrder, 1)? != 1 {
                return Err(unsupported!("a reversed FillOrder is not supported"));
            }
        }
        let encoding = Encoding {
            chunk,
            samples,
            sample,
            bits,
            order: directory.order,
            predictor: integer_or(Tag::Predictor, 1)?,
            colour: if ycbcr { Colour::YCbCr } else { Colour::Plain },
        };

        // Some writers keep their tiles under the tags for strips.
        let table = |tile, strip| directory.require(tile).or_else(|_| directory.require(strip));
        let raster = Self {
            size,
            channels: channels as u32,
            tiled,
            codec,
            encoding,
            offsets: table(Tag::TileOffsets, Tag::StripOffsets)?,
            byte_counts: table(Tag::TileByteCounts, Tag::StripByteCounts)?,
            tables: directory.get(Tag::JPEGTables),
        };
        let needed = u128::from(raster.chunks()) * raster.layers() as u128;
        for table in [raster.offsets, raster.byte_counts] {
            if u128::from(table.count) < needed {
                let [width, height] = size;
                return Err(damaged!(
                    "dimensions of {width} x {height} need {needed} chunks, but the directory lists {}",
                    table.count
                ));
            }
            table.check_range(file)?;
        }
        Ok(raster)
    }

    /// Streams per chunk: one, or one per channel if they are stored apart.
    pub fn layers(&self) -> usize {
        self.channels as usize / self.encoding.samples
    }

    pub fn grid(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.encoding.chunk[axis]))
    }

    /// Chunks per layer.
    pub fn chunks(&self) -> u64 {
        self.grid().map(u64::from).iter().product()
    }

    /// Whether the two can be levels or channels of one image.
    pub fn has_pixels_like(&self, other: &Self) -> bool {
        (self.channels, self.encoding.sample) == (other.channels, other.encoding.sample)
    }

    /// The stored size of a stream. Zero if the file leaves it out.
    pub fn byte_count(&self, file: &SourceFile, index: u64) -> Result<u64> {
        self.byte_counts.integer(file, index)
    }

    /// Appends one stream to `fetched`. Streams are numbered by layer, row and column.
    pub fn fetch(&self, file: &SourceFile, index: u64, fetched: &mut Fetched) -> Result<()> {
        let mut count = self.byte_count(file, index)?;
        let offset = if count == 0 { 0 } else { self.offsets.integer(file, index)? };
        file.check_range(offset, count)?;
        if count > 0 && offset == 0 {
            return Err(damaged!("it has {count} bytes but no offset"));
        }
        let tables = self.tables.map_or(0, |entry| entry.byte_count());
        limits::check("the size of JPEGTables", tables, HEADER_BYTES)?;
        // No codec needs more, and padding or a wrong count must not cost memory.
        let most = 4 * self.encoding.chunk_bytes() as u64;
        count = count.min(most + HEADER_BYTES);
        limits::check(
            "the stored size in bytes",
            fetched.bytes.len() as u64 + tables + count,
            (fetched.pieces.len() as u64 + 1) * most + 2 * HEADER_BYTES,
        )?;
        let piece = Piece {
            tables: fetched.append(tables as usize, |out| {
                self.tables.map_or(Ok(()), |entry| entry.read(file, out))
            })?,
            bytes: fetched.append(count as usize, |out| file.read(offset, out))?,
            stream: Stream::new(file, offset, count),
        };
        fetched.pieces.push(piece);
        Ok(())
    }
}
