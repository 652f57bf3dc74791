//! The pixel data of one IFD: a grid of chunks, which are its tiles or strips.

use std::ops::Range;
use std::sync::OnceLock;

use crate::codec::{self, Codec, ColourHint, Encoding, ccitt};
use crate::description::Access;
use crate::error::{damaged, unsupported};
use crate::layout::ifd::{Entry, Ifd, Tag};
use crate::layout::streams::{MAX_HEADER_BYTES, max_stored_bytes};
use crate::read_plan::ChunkLocation;
use crate::{Blob, Result, SampleType, ScannedArea, limits};

const UNCOMPRESSED: u64 = 1;
/// Aperio's Compression value for JPEG 2000 with YCbCr samples, which other scanners use too.
pub const JPEG_2000_YCBCR: u64 = 33003;
const YCBCR: u64 = 6;
const T4_OPTIONS: Tag = Tag::Unknown(292);
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
/// The largest JPEGTables value that is cached for a remote file.
const MAX_CACHED_TABLE_BYTES: u64 = 1024;

#[derive(Clone)]
pub struct Raster {
    /// The file that has the IFD. The channels of an OME-TIFF may be in several.
    pub file: Blob,
    pub size: [u32; 2],
    pub channels: u32,
    pub tiled: bool,
    pub compression: u64,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    /// The value of XResolution: pixels per resolution unit.
    pub resolution: Option<f64>,
    offsets: Entry,
    /// Bytes added to each chunk's offset, for a page that borrows another page's IFD.
    page_offset: u64,
    byte_counts: Entry,
    jpeg_tables: Option<Entry>,
    /// A remote file's JPEGTables, which in a large cohort would cost each patch a request.
    cached_jpeg_tables: OnceLock<Box<[u8]>>,
    is_empty: OnceLock<bool>,
}

fn sample_type(file: &Blob, ifd: &Ifd, channels: u64) -> Result<(SampleType, u32)> {
    let bits = ifd.integer_or(file, Tag::BitsPerSample, 1)?;
    if let Some(entry) = ifd.get(Tag::BitsPerSample) {
        for channel in 1..entry.count.min(channels) {
            if entry.integer(file, channel)? != bits {
                return Err(unsupported!("channels of different bit depths are not supported"));
            }
        }
    }
    let sample = match (ifd.integer_or(file, Tag::SampleFormat, 1)?, bits) {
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

fn ccitt_options(file: &Blob, ifd: &Ifd, compression: u64, bits: u64) -> Result<ccitt::Options> {
    if !ccitt::CODEC.codes.contains(&compression) {
        return Ok(ccitt::Options::default());
    }
    if bits != 1 {
        return Err(damaged!("CCITT compression needs 1 bit a pixel, but the tags give {bits}"));
    }
    let integer_or = |tag, default| ifd.integer_or(file, tag, default);
    Ok(ccitt::Options {
        compression: compression as u8,
        is_two_dimensional: integer_or(T4_OPTIONS, 0)? & 1 == 1,
        is_reversed: integer_or(Tag::FillOrder, 1)? == 2,
        is_white_zero: integer_or(Tag::PhotometricInterpretation, 0)? == 0,
    })
}

impl Raster {
    pub fn new(file: &Blob, ifd: &Ifd) -> Result<Self> {
        let integer_or = |tag, default| ifd.integer_or(file, tag, default);
        let side = |tag| match ifd.require(tag)?.integer(file, 0)? {
            0 => Err(damaged!("the dimension {tag:?} is zero")),
            side => limits::check(&format!("the dimension {tag:?}"), side, limits::MAX_SIDE)
                .map(|()| side as u32),
        };
        let size = [side(Tag::ImageWidth)?, side(Tag::ImageLength)?];
        let tiled = ifd.is_tiled();
        let chunk = match (tiled, integer_or(Tag::RowsPerStrip, 0)?) {
            (true, _) => [side(Tag::TileWidth)?, side(Tag::TileLength)?],
            (false, 0) => size,
            (false, rows) => [size[0], rows.min(size[1].into()) as u32],
        };
        let channels = integer_or(Tag::SamplesPerPixel, 1)?.max(1);
        limits::check("the number of channels", channels, limits::MAX_CHANNELS)?;
        let (sample, bits) = sample_type(file, ifd, channels)?;
        let samples =
            if integer_or(Tag::PlanarConfiguration, 1)? == 2 { 1 } else { channels as usize };
        let chunk_pixels = u128::from(chunk[0]) * u128::from(chunk[1]);
        let chunk_bytes = chunk_pixels * samples as u128 * sample.bytes() as u128;
        let compression = integer_or(Tag::Compression, UNCOMPRESSED)?;
        // An uncompressed chunk is never read whole, so it may have any size that fits in the file.
        let stored_bytes = chunk_bytes * u128::from(bits) / (8 * sample.bytes() as u128);
        if compression != UNCOMPRESSED || stored_bytes > file.len().into() {
            limits::check("a chunk's size in bytes", chunk_bytes, limits::MAX_CHUNK_BYTES)?;
        }
        if integer_or(IMAGE_DEPTH, 1)? > 1 {
            return Err(unsupported!("TIFF images with an ImageDepth are not supported"));
        }

        let codec = codec::find(compression)?;
        let ycbcr = integer_or(Tag::PhotometricInterpretation, 1)? == YCBCR && channels == 3;
        if ycbcr && samples == 1 {
            return Err(unsupported!("planar YCbCr is not supported"));
        }
        if codec.is_bytewise() {
            let subsampling = ifd.get(Tag::ChromaSubsampling);
            let factor = |axis| subsampling.map_or(Ok(2), |entry| entry.integer(file, axis));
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
            order: ifd.order,
            predictor: integer_or(Tag::Predictor, 1)?,
            colour: if ycbcr { ColourHint::YCbCr } else { ColourHint::AsStored },
            halvings: 0,
            ccitt: ccitt_options(file, ifd, compression, channels * u64::from(bits))?,
        };

        // Some writers list their tiles under StripOffsets and StripByteCounts.
        let table = |tile, strip| ifd.require(tile).or_else(|_| ifd.require(strip));
        let raster = Self {
            file: file.clone(),
            size,
            channels: channels as u32,
            tiled,
            compression,
            codec,
            encoding,
            resolution: ifd.float(file, Tag::XResolution),
            page_offset: 0,
            offsets: table(Tag::TileOffsets, Tag::StripOffsets)?,
            byte_counts: table(Tag::TileByteCounts, Tag::StripByteCounts)?,
            jpeg_tables: ifd.get(Tag::JPEGTables),
            cached_jpeg_tables: OnceLock::new(),
            is_empty: OnceLock::new(),
        };
        let needed = u128::from(raster.chunk_count()) * raster.streams_per_chunk() as u128;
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

    /// Returns `count` pages whose uncompressed pixels follow one another, starting with this
    /// raster's. ImageJ and other writers give a large stack only its first IFD. `None` unless this
    /// raster is one contiguous run of uncompressed strips.
    pub fn contiguous_pages(&self, count: u64) -> Result<Option<Vec<Self>>> {
        let last = self.chunk_count() * self.streams_per_chunk() as u64 - 1;
        let start = self.offsets.integer(&self.file, 0)?;
        let end = self.offsets.integer(&self.file, last)?.saturating_add(self.byte_count(last)?);
        let row_bits = u64::from(self.size[0]) * u64::from(self.channels * self.encoding.bits);
        let bytes = row_bits.div_ceil(8).saturating_mul(self.size[1].into());
        if self.tiled || self.compression != UNCOMPRESSED || end.checked_sub(start) != Some(bytes) {
            return Ok(None);
        }
        limits::check("the number of pages", count, limits::MAX_DIRECTORIES)?;
        self.file
            .check_range(start, bytes.saturating_mul(count))
            .map_err(|error| error.at(format_args!("its stack of {count} pages")))?;
        let page = |number| Self { page_offset: number * bytes, ..self.clone() };
        Ok(Some((0..count).map(page).collect()))
    }

    /// The number of streams in a chunk: one, or one for each channel if PlanarConfiguration is 2.
    pub fn streams_per_chunk(&self) -> usize {
        self.channels as usize / self.encoding.samples
    }

    pub fn chunk(&self) -> [u32; 3] {
        [self.encoding.chunk[0], self.encoding.chunk[1], 1]
    }

    /// The number of chunks across and down.
    pub fn grid(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.encoding.chunk[axis]))
    }

    /// Whether chunk `cell` is inside the raster. A Philips level can be larger than its raster.
    pub fn contains(&self, cell: [u32; 3]) -> bool {
        (0..2).all(|axis| cell[axis] * self.encoding.chunk[axis] < self.size[axis])
    }

    /// The number of chunks in one sample plane.
    pub fn chunk_count(&self) -> u64 {
        self.grid().map(u64::from).iter().product()
    }

    pub fn has_same_pixel_type(&self, other: &Self) -> bool {
        (self.channels, self.encoding.sample) == (other.channels, other.encoding.sample)
    }

    /// Whether two rasters decode the same bytes of the file to the same pixels.
    pub fn has_same_source(&self, other: &Self) -> bool {
        (self.offsets, self.page_offset, self.encoding.colour)
            == (other.offsets, other.page_offset, other.encoding.colour)
    }

    /// A stream's index in the offset table, which is ordered by sample plane, row and column.
    pub fn index(&self, sample_plane: usize, [column, row, _]: [u32; 3]) -> u64 {
        let in_plane = u64::from(row) * u64::from(self.grid()[0]) + u64::from(column);
        sample_plane as u64 * self.chunk_count() + in_plane
    }

    /// Whether the file omits any chunk in these ranges of chunk columns and rows.
    pub fn has_gap(&self, [columns, rows]: &[Range<u32>; 2]) -> Result<bool> {
        // Full-width rows are contiguous in the table, so one scan covers them all.
        let rows_per_scan = if columns.len() == self.grid()[0] as usize { rows.len() } else { 1 };
        for row in rows.clone().step_by(rows_per_scan.max(1)) {
            let first = self.index(0, [columns.start, row, 0]);
            let count = columns.len() as u64 * rows_per_scan as u64;
            if self.byte_counts.any(&self.file, first..first + count, |count| count == 0)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the file omits every chunk of the raster.
    pub fn is_empty(&self) -> Result<bool> {
        if let Some(&known) = self.is_empty.get() {
            return Ok(known);
        }
        let has_chunk =
            self.byte_counts.any(&self.file, 0..self.chunk_count(), |count| count > 0)?;
        Ok(*self.is_empty.get_or_init(|| !has_chunk))
    }

    /// Calls `visit` with the column, row and byte count of each chunk present in sample plane 0.
    pub fn for_each_chunk(&self, mut visit: impl FnMut([u32; 2], u64)) -> Result<()> {
        let across = u64::from(self.grid()[0]);
        let mut index = 0;
        let search = self.byte_counts.any(&self.file, 0..self.chunk_count(), |count| {
            if count > 0 {
                visit([(index % across) as u32, (index / across) as u32], count);
            }
            index += 1;
            false
        });
        search.map(drop)
    }

    /// The bounding box of the chunks that are present, in the raster's pixels. `None` if the box
    /// is the whole raster. Its size is zero if no chunk is present.
    pub fn bounds(&self) -> Result<Option<ScannedArea>> {
        if self.byte_count(0)? > 0 && self.byte_count(self.chunk_count() - 1)? > 0 {
            return Ok(None);
        }
        let (mut start, mut end) = ([u32::MAX; 2], [0; 2]);
        self.for_each_chunk(|cell, _| {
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

    pub fn check_missing(&self, index: u64) -> Result<()> {
        if self.byte_count(index)? == 0 && self.offsets.integer(&self.file, index)? != 0 {
            return Err(damaged!("it has an offset but no bytes: its pixels are lost"));
        }
        Ok(())
    }

    /// A stream's stored size in bytes, which is zero if the file omits the stream.
    pub fn byte_count(&self, index: u64) -> Result<u64> {
        self.byte_counts.integer(&self.file, index)
    }

    pub fn location(&self, level: usize, cell: [u32; 3]) -> ChunkLocation {
        ChunkLocation { level, cell, is_strip: !self.tiled }
    }

    /// Whether the raster is uncompressed, so that pixels can be read without their whole chunk.
    pub fn is_direct(&self) -> bool {
        self.codec.cost.access == Access::Direct
    }

    /// A stream's byte range in the file, which is empty if the file omits the stream.
    pub fn locate(&self, index: u64) -> Result<Range<u64>> {
        // Read both tables before failing, so that pending pages of both are fetched together.
        let offset = self.offsets.integer(&self.file, index);
        let count = self.byte_count(index)?;
        if count == 0 {
            return Ok(0..0);
        }
        let offset = offset?.saturating_add(self.page_offset);
        self.file.check_range(offset, count)?;
        if offset == 0 {
            return Err(damaged!("it has {count} bytes but no offset"));
        }
        // Cap the length, so that padding or a wrong byte count cannot cost memory.
        Ok(offset..offset + count.min(max_stored_bytes(&self.encoding) + MAX_HEADER_BYTES))
    }

    /// Appends the raster's JPEGTables to `out`, and returns their range in `out`.
    pub fn read_jpeg_tables(&self, out: &mut Vec<u8>) -> Result<Range<usize>> {
        let start = out.len();
        if let Some(cached) = self.cached_jpeg_tables.get() {
            out.extend(cached);
        } else if let Some(entry) = self.jpeg_tables {
            let total = entry.byte_count().saturating_add(start as u64);
            limits::check("the size of JPEGTables", total, MAX_HEADER_BYTES)?;
            out.resize(total as usize, 0);
            entry.read(&self.file, &mut out[start..])?;
            if self.file.profile().is_slow_to_open && entry.byte_count() <= MAX_CACHED_TABLE_BYTES {
                let _ = self.cached_jpeg_tables.set(out[start..].into());
            }
        }
        Ok(start..out.len())
    }
}
