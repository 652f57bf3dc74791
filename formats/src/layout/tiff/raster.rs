//! The pixels of one TIFF directory: a grid of chunks, be they tiles or strips.

use std::ops::Range;
use std::sync::OnceLock;

use super::directory::{Directory, Entry, Tag};
use crate::codec::{self, Codec, Colour, Encoding, ccitt};
use crate::description::Access;
use crate::error::{damaged, unsupported};
use crate::layout::streams::{HEADER_BYTES, most_bytes};
use crate::recipe::Place;
use crate::{Blob, Result, SampleType, ScannedArea, limits};

const UNCOMPRESSED: u64 = 1;
/// The compression by which scanners mark JPEG 2000 streams of YCbCr samples.
pub const JPEG_2000_YCBCR: u64 = 33003;
const YCBCR: u64 = 6;
const T4_OPTIONS: Tag = Tag::Unknown(292);
const MOST_KEPT_TABLE_BYTES: u64 = 1024;

#[derive(Clone)]
pub struct Raster {
    pub size: [u32; 2],
    pub channels: u32,
    pub tiled: bool,
    /// The value of the Compression tag.
    pub compression: u64,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    /// Pixels across for each unit of length.
    pub resolution: Option<f64>,
    offsets: Entry,
    /// Added to each offset.
    shift: u64,
    byte_counts: Entry,
    tables: Option<Entry>,
    /// Those of a remote file, which in a large cohort would cost each patch a request.
    kept_tables: OnceLock<Box<[u8]>>,
    is_empty: OnceLock<bool>,
}

fn sample_of(file: &Blob, directory: &Directory, channels: u64) -> Result<(SampleType, u32)> {
    let bits = directory.integer_or(file, Tag::BitsPerSample, 1)?;
    if let Some(entry) = directory.get(Tag::BitsPerSample) {
        for channel in 1..entry.count.min(channels) {
            if entry.integer(file, channel)? != bits {
                return Err(unsupported!("channels of different bit depths are not supported"));
            }
        }
    }
    let sample = match (directory.integer_or(file, Tag::SampleFormat, 1)?, bits) {
        (1 | 4, 1..=8) => SampleType::U8,
        (1 | 4, 9..=16) => SampleType::U16,
        (1 | 4, 32) => SampleType::U32,
        (1 | 4, 64) => SampleType::U64,
        (2, 8) => SampleType::I8,
        (2, 16) => SampleType::I16,
        (2, 32) => SampleType::I32,
        (2, 64) => SampleType::I64,
        (3, 32) => SampleType::F32,
        (3, 64) => SampleType::F64,
        (format, _) => {
            return Err(unsupported!(
                "{bits}-bit samples of SampleFormat {format} are not supported"
            ));
        }
    };
    Ok((sample, bits as u32))
}

fn ccitt_options(
    file: &Blob,
    directory: &Directory,
    compression: u64,
    pixel_bits: u64,
) -> Result<ccitt::Options> {
    if !ccitt::CODEC.codes.contains(&compression) {
        return Ok(ccitt::Options::default());
    }
    if pixel_bits != 1 {
        return Err(damaged!(
            "CCITT compression needs 1 bit a pixel, but the tags give {pixel_bits}"
        ));
    }
    let integer_or = |tag, default| directory.integer_or(file, tag, default);
    Ok(ccitt::Options {
        compression: compression as u8,
        is_two_dimensional: integer_or(T4_OPTIONS, 0)? & 1 == 1,
        is_reversed: integer_or(Tag::FillOrder, 1)? == 2,
        is_white_zero: integer_or(Tag::PhotometricInterpretation, 0)? == 0,
    })
}

impl Raster {
    pub fn new(file: &Blob, directory: &Directory) -> Result<Self> {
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
            * sample.bytes() as u128;
        let compression = integer_or(Tag::Compression, UNCOMPRESSED)?;
        // Plain pixels are never read whole, so any chunk will do that the file has room for.
        let stored_bytes = chunk_bytes * u128::from(bits) / (8 * sample.bytes() as u128);
        if compression != UNCOMPRESSED || stored_bytes > file.len().into() {
            limits::check("a chunk's size in bytes", chunk_bytes, limits::CHUNK_BYTES)?;
        }
        if integer_or(Tag::Unknown(32997), 1)? > 1 {
            return Err(unsupported!("TIFF images with an ImageDepth are not supported"));
        }

        let codec = codec::find(compression)?;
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
            halvings: 0,
            ccitt: ccitt_options(file, directory, compression, channels * u64::from(bits))?,
        };

        // Some writers keep their tiles under the tags for strips.
        let table = |tile, strip| directory.require(tile).or_else(|_| directory.require(strip));
        let raster = Self {
            size,
            channels: channels as u32,
            tiled,
            compression,
            codec,
            encoding,
            resolution: directory.real(file, Tag::XResolution),
            shift: 0,
            offsets: table(Tag::TileOffsets, Tag::StripOffsets)?,
            byte_counts: table(Tag::TileByteCounts, Tag::StripByteCounts)?,
            tables: directory.get(Tag::JPEGTables),
            kept_tables: OnceLock::new(),
            is_empty: OnceLock::new(),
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

    /// `count` rasters whose plain pixels follow each other, from this one on. Some writers give a
    /// large stack only its first directory. `None` if this one is not stored in one plain piece.
    pub fn with_followers(&self, file: &Blob, count: u64) -> Result<Option<Vec<Self>>> {
        let last = self.chunks() * self.layers() as u64 - 1;
        let start = self.offsets.integer(file, 0)?;
        let end = self.offsets.integer(file, last)?.saturating_add(self.byte_count(file, last)?);
        let row_bits = u64::from(self.size[0]) * u64::from(self.channels * self.encoding.bits);
        let bytes = row_bits.div_ceil(8).saturating_mul(self.size[1].into());
        if self.tiled || self.compression != UNCOMPRESSED || end.checked_sub(start) != Some(bytes) {
            return Ok(None);
        }
        limits::check("the number of pages", count, limits::DIRECTORIES)?;
        file.check_range(start, bytes.saturating_mul(count))
            .map_err(|error| error.at(format_args!("its stack of {count} pages")))?;
        Ok(Some((0..count).map(|page| Self { shift: page * bytes, ..self.clone() }).collect()))
    }

    /// Streams per chunk: one, or one per channel if they are stored apart.
    pub fn layers(&self) -> usize {
        self.channels as usize / self.encoding.samples
    }

    pub fn grid(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.encoding.chunk[axis]))
    }

    /// A vendor may give a level more pixels than it stores.
    pub fn has(&self, cell: [u32; 3]) -> bool {
        (0..2).all(|axis| cell[axis] * self.encoding.chunk[axis] < self.size[axis])
    }

    /// Chunks per layer.
    pub fn chunks(&self) -> u64 {
        self.grid().map(u64::from).iter().product()
    }

    /// Whether the two can be levels or channels of one image.
    pub fn has_pixels_like(&self, other: &Self) -> bool {
        (self.channels, self.encoding.sample) == (other.channels, other.encoding.sample)
    }

    /// Whether both get the same pixels from the same bytes.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.offsets, self.shift, self.encoding.colour)
            == (other.offsets, other.shift, other.encoding.colour)
    }

    /// The number of a stream. They run by layer, row and column.
    pub fn index(&self, layer: usize, [column, row]: [u32; 2]) -> u64 {
        layer as u64 * self.chunks()
            + u64::from(row) * u64::from(self.grid()[0])
            + u64::from(column)
    }

    /// Whether the file leaves out any chunk in these columns and rows.
    pub fn has_gap(&self, file: &Blob, [columns, rows]: &[Range<u32>; 2]) -> Result<bool> {
        // Whole rows follow each other in the table.
        let together = if columns.len() == self.grid()[0] as usize { rows.len() } else { 1 };
        for row in rows.clone().step_by(together.max(1)) {
            let first = self.index(0, [columns.start, row]);
            let count = columns.len() as u64 * together as u64;
            if self.byte_counts.any(file, first..first + count, |count| count == 0)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the file leaves out every chunk.
    pub fn is_empty(&self, file: &Blob) -> Result<bool> {
        if let Some(&known) = self.is_empty.get() {
            return Ok(known);
        }
        let has_chunk = self.byte_counts.any(file, 0..self.chunks(), |count| count > 0)?;
        Ok(*self.is_empty.get_or_init(|| !has_chunk))
    }

    /// The cell and the stored size of each chunk of the first layer that the file has.
    pub fn for_each_chunk(&self, file: &Blob, mut visit: impl FnMut([u32; 2], u64)) -> Result<()> {
        let across = u64::from(self.grid()[0]);
        let mut index = 0;
        let search = self.byte_counts.any(file, 0..self.chunks(), |count| {
            if count > 0 {
                visit([(index % across) as u32, (index / across) as u32], count);
            }
            index += 1;
            false
        });
        search.map(drop)
    }

    /// The bounds of the chunks that the file has, unless they span the raster. Both sides are zero
    /// if it has none.
    pub fn bounds(&self, file: &Blob) -> Result<Option<ScannedArea>> {
        if self.byte_count(file, 0)? > 0 && self.byte_count(file, self.chunks() - 1)? > 0 {
            return Ok(None);
        }
        let (mut start, mut end) = ([u32::MAX; 2], [0; 2]);
        self.for_each_chunk(file, |cell, _| {
            for axis in 0..2 {
                let side = self.encoding.chunk[axis];
                start[axis] = start[axis].min(cell[axis] * side);
                end[axis] = end[axis].max(((cell[axis] + 1) * side).min(self.size[axis]));
            }
        })?;
        let start = [0, 1].map(|axis| start[axis].min(end[axis]));
        let size = [0, 1].map(|axis| end[axis] - start[axis]);
        Ok((size != self.size).then_some(ScannedArea { origin: start.map(i64::from), size }))
    }

    /// Fails if a stream has an offset and no bytes.
    pub fn check_missing(&self, file: &Blob, index: u64) -> Result<()> {
        if self.byte_count(file, index)? == 0 && self.offsets.integer(file, index)? != 0 {
            return Err(damaged!("it has an offset but no bytes: its pixels are lost"));
        }
        Ok(())
    }

    /// The stored size of a stream. Zero if the file leaves it out.
    pub fn byte_count(&self, file: &Blob, index: u64) -> Result<u64> {
        self.byte_counts.integer(file, index)
    }

    pub fn place(&self, level: usize, cell: [u32; 3]) -> Place {
        Place { level, cell, is_strip: !self.tiled }
    }

    /// Whether any of its pixels can be read without the others.
    pub fn is_direct(&self) -> bool {
        self.codec.cost.access == Access::Direct
    }

    /// Where a stream is. The range is empty if the file leaves it out.
    pub fn locate(&self, file: &Blob, index: u64) -> Result<Range<u64>> {
        // Read before either can fail, so that a server is asked for both tables at once.
        let offset = self.offsets.integer(file, index);
        let count = self.byte_count(file, index)?;
        if count == 0 {
            return Ok(0..0);
        }
        let offset = offset?.saturating_add(self.shift);
        file.check_range(offset, count)?;
        if offset == 0 {
            return Err(damaged!("it has {count} bytes but no offset"));
        }
        // Padding or a wrong count must not cost memory.
        Ok(offset..offset + count.min(most_bytes(&self.encoding) + HEADER_BYTES))
    }

    /// Appends the tables that its streams share, and says where they are.
    pub fn read_tables(&self, file: &Blob, out: &mut Vec<u8>) -> Result<Range<usize>> {
        let start = out.len();
        if let Some(kept) = self.kept_tables.get() {
            out.extend(kept);
        } else if let Some(entry) = self.tables {
            let total = entry.byte_count().saturating_add(start as u64);
            limits::check("the size of JPEGTables", total, HEADER_BYTES)?;
            out.resize(total as usize, 0);
            entry.read(file, &mut out[start..])?;
            if file.is_remote() && entry.byte_count() <= MOST_KEPT_TABLE_BYTES {
                let _ = self.kept_tables.set(out[start..].into());
            }
        }
        Ok(start..out.len())
    }
}
