//! Helpers for the layouts of chunked images: planning streams, and reading associated images.

use tilecache_storage::{Extent, read_monitored};

use crate::codec::jpeg::{self, JpegSummary};
use crate::codec::{CodecState, ColourHint, EncodedChunk, Encoding, StridedRows, size_mismatch};
use crate::decode::decode;
use crate::description::Access;
use crate::error::damaged;
use crate::read_plan::{ChunkPlan, ChunkStream, PlanKind, ReadPlan, ReadProgress};
use crate::{AssociatedImage, FetchedBytes, Region, Result, Target, Workspace, limits};

/// The bytes allowed for a stream's headers and tables, beyond its pixel data.
pub const MAX_HEADER_BYTES: u64 = 4 << 20;
/// An uncompressed row of up to this many bytes is cheaper to read whole than in part.
const SHORT_ROW_BYTES: usize = 2048;

/// An upper bound on the stored size of one stream's pixel data, under any codec.
pub fn max_stored_bytes(encoding: &Encoding) -> u64 {
    4 * encoding.chunk_bytes() as u64
}

/// Adds a stream to `chunks`, narrowing an uncompressed one to the rows, or parts of rows, needed.
pub fn add(stream: ChunkStream, chunks: &mut ChunkPlan) -> Result<()> {
    if stream.extent.max_bytes() == 0 {
        chunks.has_gaps = true;
        return Ok(());
    }
    let (Access::Direct, Extent::Range(file, bytes)) = (stream.codec.cost.access, &stream.extent)
    else {
        chunks.streams.push(stream);
        return Ok(());
    };
    let ChunkStream { encoding, origin: corner, region: part, .. } = stream;
    let pitch = encoding.stored_row_bytes();
    let needed = pitch * stream.visible[1] as usize;
    let found = bytes.end - bytes.start;
    if found < needed as u64 {
        return Err(size_mismatch(needed, found).at("cannot decode its uncompressed data"));
    }
    let [width, height, _] = part.shape().map(|side| side as u32);
    // Packed bits and predictors need a row from its start.
    let can_start_mid_row = encoding.bits.is_multiple_of(8) && encoding.predictor <= 1;
    let reads_partial_rows =
        can_start_mid_row && width < encoding.chunk[0] && pitch > SHORT_ROW_BYTES;
    let left = if reads_partial_rows { part.start[0] } else { corner[0] };
    let chunk = if reads_partial_rows { [width, 1] } else { [encoding.chunk[0], height] };
    let encoding = Encoding { chunk, ..encoding };
    for top in (part.start[1]..part.end[1]).step_by(chunk[1] as usize) {
        let row_offset = (top - corner[1]) as usize * pitch;
        let column_offset = (left - corner[0]) as usize * encoding.pixel_bytes();
        let start = bytes.start + (row_offset + column_offset) as u64;
        let mut part = part;
        part.start[1] = top;
        part.end[1] = top + chunk[1];
        let end = start + (encoding.stored_row_bytes() * chunk[1] as usize) as u64;
        chunks.streams.push(ChunkStream {
            extent: Extent::Range(file.clone(), start..end),
            encoding,
            tables: 0..0,
            origin: [left, top],
            visible: chunk,
            region: part,
            ..stream
        });
    }
    Ok(())
}

/// Fails if a region's streams are together larger than any encoding of their pixels could be.
pub fn check_size(chunks: &ChunkPlan) -> Result<()> {
    let limit: u64 = chunks.streams.iter().map(|stream| max_stored_bytes(&stream.encoding)).sum();
    limits::check("the stored size in bytes", chunks.stored_bytes(), limit + 2 * MAX_HEADER_BYTES)
}

/// Plans, fetches and decodes on the calling thread, for small reads that bypass the tile cache.
pub fn read(
    plan: impl Fn(&ReadProgress) -> Result<ChunkPlan>,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<ReadProgress> {
    let mut progress = ReadProgress::default();
    while !progress.is_done {
        let read_plan = ReadPlan(PlanKind::Chunks(plan(&progress)?));
        let fetched = FetchedBytes(read_monitored(read_plan.extents())?);
        decode(&read_plan, &fetched, &mut progress, workspace, target)?;
    }
    Ok(progress)
}

/// Reads all of an associated image, one row of chunks at a time.
pub fn read_associated(
    [width, height]: [u32; 2],
    channels: u32,
    encoding: &Encoding,
    plan: impl Fn(&Region, &ReadProgress) -> Result<ChunkPlan>,
) -> Result<AssociatedImage> {
    let pixel_bytes = channels as usize * encoding.sample.bytes();
    let row_bytes = width as usize * pixel_bytes;
    let bytes = row_bytes as u128 * u128::from(height);
    limits::check_associated(bytes)?;

    let whole = Region { end: [width, height, 1], ..Region::default() };
    let shape = [width, encoding.chunk[1], 1];
    let mut pixels = vec![0; bytes as usize];
    let mut workspace = Workspace::default();
    for band in whole.cells(shape).map(|cell| whole.clip_to_cell(cell, shape)) {
        let out = &mut pixels[band.start[1] as usize * row_bytes..];
        let mut target = Target::new(out, band, pixel_bytes);
        read(|progress| plan(&band, progress), &mut workspace, &mut target)?;
    }
    Ok(AssociatedImage { width, height, channels, sample_type: encoding.sample, pixels })
}

/// Decodes an associated image that is one 8-bit JPEG.
pub fn decode_jpeg(bytes: &[u8]) -> Result<AssociatedImage> {
    let summary = JpegSummary::parse(bytes).filter(|summary| !summary.size.contains(&0));
    let JpegSummary { size, components: samples, .. } =
        summary.ok_or_else(|| damaged!("it is not a JPEG"))?;
    let encoding = &Encoding { samples, ..Encoding::rgb(size, ColourHint::FromMarkers) };
    let decoded_bytes = encoding.chunk_bytes();
    limits::check_associated(decoded_bytes as u128)?;
    let mut pixels = vec![0; decoded_bytes];
    let mut out = StridedRows::packed(&mut pixels, encoding.stored_row_bytes());
    let chunk = EncodedChunk::whole(bytes, encoding);
    jpeg::CODEC.decode(&chunk, &mut CodecState::default(), &mut out)?;
    let ([width, height], channels) = (size, samples as u32);
    Ok(AssociatedImage { width, height, channels, sample_type: encoding.sample, pixels })
}
