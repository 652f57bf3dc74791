//! Random access to a gzipped array, through seek points that reads leave behind.
//!
//! The array is divided into gzip segments of whole bricks, each with a seek point (saved inflate
//! state) at its start. A read inflates the segment that it needs. Only the checksum at the end of
//! the file verifies the data, so the first read inflates the whole file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::codec::gzip::Inflater;
use crate::codec::zlib::STATE_BYTES;
use crate::description::GzipSegmentShape;
use crate::error::damaged;
use crate::verified::StreamId;
use crate::voxels::{ArrayStorage, STAGED_SLICES};
use crate::{Blob, Error, ErrorKind, Region, Result};

/// The minimum segment size, which keeps a seek point's memory under a twentieth of its segment.
const MIN_SEGMENT_BYTES: u64 = 1 << 20;
/// The minimum size of a segment of whole volumes. A read needs every volume, so little is wasted.
const MIN_MULTI_VOLUME_BYTES: u64 = 4 << 20;
/// The target limit on segments per file. A large file gets longer segments instead of more.
const MAX_SEGMENTS: u64 = 1024;
/// The most bytes that are inflated before they are copied into bricks, unless one row is larger.
pub const MAX_STAGED_BYTES: u64 = 16 << 20;
/// The most compressed bytes that one read plan fetches.
pub const MAX_INPUT_BYTES: u64 = 1 << 20;
const MIN_INPUT_BYTES: u64 = 4096;

/// A gzipped array and its seek points. Slices follow each other along x, and rows run along z.
pub struct GzipVolume {
    pub storage: ArrayStorage,
    pub segment_shape: GzipSegmentShape,
    size: [u32; 3],
    volumes: u64,
    /// The byte range of the voxels in the inflated data.
    pub bytes: Range<u64>,
    pub file_bytes: u64,
    id: StreamId,
    /// Seek points, keyed by the index of the segment that starts there.
    seek_points: Mutex<BTreeMap<u64, Inflater>>,
    is_verified: AtomicBool,
    damage: OnceLock<Error>,
}

/// The state of one read as it inflates its way through the file.
pub struct InflatePass {
    pub inflater: Inflater,
    /// The index of the segment that was requested.
    requested: u64,
    pub segments: Range<u64>,
    /// Whether the pass continues to the end of the file, to verify the checksum.
    pub verifies_file: bool,
    /// Inflated rows that are waiting to be copied into bricks.
    pub staged: Vec<u8>,
    /// The bytes inflated into `staged` so far, not counting the padding between slices.
    pub filled: usize,
}

impl GzipVolume {
    /// Segments start at multiples of `brick_slices` slices.
    pub fn new(
        file: &Blob,
        storage: ArrayStorage,
        size: [u32; 3],
        bytes: Range<u64>,
        brick_slices: u32,
    ) -> Self {
        let slice_bytes = u64::from(size[1]) * storage.row_bytes as u64;
        let volume_bytes = u64::from(size[0]) * slice_bytes;
        let total_bytes = bytes.end - bytes.start;
        let min_bytes = MIN_SEGMENT_BYTES.max(total_bytes / MAX_SEGMENTS);
        let slices = min_bytes.div_ceil(slice_bytes).next_multiple_of(brick_slices.into());
        let volumes = match slices < size[0].into() {
            true => 1,
            false => min_bytes.max(MIN_MULTI_VOLUME_BYTES).min(total_bytes).div_ceil(volume_bytes),
        };
        let segment_shape = GzipSegmentShape {
            slices: slices.min(size[0].into()) as u32,
            planes: volumes as u32 * storage.interleaved as u32,
        };
        let id = StreamId::new(tilecache_protocol::hash(file.identity().digest));
        Self {
            storage,
            segment_shape,
            size,
            volumes: total_bytes / volume_bytes,
            bytes,
            file_bytes: file.len(),
            id,
            seek_points: Mutex::default(),
            is_verified: id.is_verified().into(),
            damage: OnceLock::new(),
        }
    }

    fn slice_bytes(&self) -> u64 {
        u64::from(self.size[1]) * self.storage.row_bytes as u64
    }

    fn planes(&self) -> u64 {
        self.volumes * self.storage.interleaved as u64
    }

    fn segments_per_volume(&self) -> u64 {
        self.size[0].div_ceil(self.segment_shape.slices).into()
    }

    fn segment_count(&self) -> u64 {
        self.planes().div_ceil(self.segment_shape.planes.into()) * self.segments_per_volume()
    }

    fn segment_of(&self, region: &Region) -> u64 {
        let group = region.plane as u64 / u64::from(self.segment_shape.planes);
        group * self.segments_per_volume() + u64::from(region.start[0] / self.segment_shape.slices)
    }

    /// A segment's first plane and first slice.
    fn segment_start(&self, segment: u64) -> (u64, u32) {
        let plane = segment / self.segments_per_volume() * u64::from(self.segment_shape.planes);
        (plane, (segment % self.segments_per_volume()) as u32 * self.segment_shape.slices)
    }

    /// The offset of a segment in the inflated data. The segment count gives the end of the voxels.
    pub fn offset(&self, segment: u64) -> u64 {
        let (plane, slice) = self.segment_start(segment);
        let volume = plane.min(self.planes()) / self.storage.interleaved as u64;
        let slices = volume * u64::from(self.size[0]) + u64::from(slice);
        self.bytes.start + slices * self.slice_bytes()
    }

    /// A segment's voxels, as one region per plane.
    fn regions(&self, segment: u64) -> impl Iterator<Item = Region> + use<> {
        let (first, slice) = self.segment_start(segment);
        let start = [slice, 0, 0];
        let end = [self.size[0].min(slice + self.segment_shape.slices), self.size[1], self.size[2]];
        let planes = first..self.planes().min(first + u64::from(self.segment_shape.planes));
        planes.map(move |plane| Region { plane: plane as usize, start, end, ..Region::default() })
    }

    pub fn requested_regions(&self, pass: &InflatePass) -> impl Iterator<Item = Region> + use<> {
        self.regions(pass.requested)
    }

    /// The other segments that `pass` inflates, later ones first: readers usually move forwards.
    pub fn other_regions(&self, pass: &InflatePass) -> impl Iterator<Item = Region> + use<'_> {
        let others =
            (pass.requested + 1..pass.segments.end).chain(pass.segments.start..pass.requested);
        others.flat_map(|segment| self.regions(segment))
    }

    /// The rows that are staged together, starting at inflated `offset`. They lie in one segment.
    pub fn rows_at(&self, offset: u64) -> Region {
        let [slices, rows, _] = self.size;
        let row_bytes = self.storage.row_bytes as u64;
        let row = (offset - self.bytes.start) / row_bytes;
        let slice = row / u64::from(rows);
        let plane = (slice / u64::from(slices)) as usize * self.storage.interleaved;
        let start = [(slice % u64::from(slices)) as u32, (row % u64::from(rows)) as u32, 0];
        let mut end = self.size;
        // A power of two divides a brick's slice count, so the rows never cross a segment boundary.
        let max_slices = (MAX_STAGED_BYTES / self.slice_bytes()).clamp(1, STAGED_SLICES as u64);
        end[0] = slices.min(start[0] + (1 << max_slices.ilog2()));
        end[1] = rows.min(start[1] + (MAX_STAGED_BYTES / row_bytes).max(1) as u32);
        Region { plane, start, end, ..Region::default() }
    }

    fn seek_points(&self) -> MutexGuard<'_, BTreeMap<u64, Inflater>> {
        self.seek_points.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn memory_bytes(&self) -> usize {
        self.seek_points().len() * STATE_BYTES
    }

    /// Starts a pass for `region`, from the nearest seek point at or before it.
    pub fn begin_pass(&self, region: &Region) -> Result<InflatePass> {
        if let Some(error) = self.damage.get() {
            return Err(error.clone());
        }
        let requested = self.segment_of(region);
        let (first, inflater) = match self.seek_points().range(..=requested).next_back() {
            Some((&segment, point)) => (segment, point.clone()),
            None => (0, Inflater::default()),
        };
        let last = Region { start: region.end.map(|end| end - 1), ..*region };
        let verifies_file = !self.is_verified.load(Relaxed);
        let end = if verifies_file { self.segment_count() } else { self.segment_of(&last) + 1 };
        let segments = first..end;
        Ok(InflatePass { inflater, requested, segments, verifies_file, staged: vec![], filled: 0 })
    }

    pub fn next_input(&self, pass: &InflatePass) -> Range<u64> {
        let start = pass.inflater.input_offset;
        let known_end =
            self.seek_points().get(&pass.segments.end).map_or(u64::MAX, |point| point.input_offset);
        let length = known_end.saturating_sub(start).clamp(MIN_INPUT_BYTES, MAX_INPUT_BYTES);
        start..self.file_bytes.min(start + length)
    }

    /// Saves a seek point if `inflater` is at the start of a segment.
    pub fn save_seek_point(&self, inflater: &Inflater) {
        if inflater.output_offset < self.bytes.end {
            let segment = self.segment_of(&self.rows_at(inflater.output_offset));
            if self.offset(segment) == inflater.output_offset {
                self.seek_points().entry(segment).or_insert_with(|| inflater.clone());
            }
        }
    }

    /// Marks the file verified once `inflater` has reached its end. Fails if voxels are missing.
    pub fn finish_verification(&self, inflater: &Inflater) -> Result<()> {
        if inflater.output_offset < self.bytes.end {
            return Err(damaged!(
                "the file is truncated: it inflates to {} bytes, and its header needs {}",
                inflater.output_offset,
                self.bytes.end
            ));
        }
        self.is_verified.store(true, Relaxed);
        self.id.mark_verified();
        Ok(())
    }

    /// Remembers a damage error, so that later reads fail without inflating the file again.
    pub fn record_damage(&self, error: &Error) {
        if error.kind() == ErrorKind::Damaged {
            let _ = self.damage.set(error.clone());
        }
    }
}
