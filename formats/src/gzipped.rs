//! A gzipped array, and what reads have learnt of it: where to resume, and whether it is sound.
//!
//! It is cut into stretches of whole bricks, each with a seek point at its start. A read inflates its
//! stretch. Only the checksum at a file's end shows that any of it is right, so the first read
//! inflates all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::codec::gzip::Inflater;
use crate::codec::zlib::STATE_BYTES;
use crate::description::Stretch;
use crate::error::damaged;
use crate::sound::StreamId;
use crate::voxels::{GROUP, Storage};
use crate::{Blob, Error, ErrorKind, Region, Result};

/// A stretch has at least so many bytes, which keeps its seek point under a twentieth of it.
const LEAST_STRETCH_BYTES: u64 = 1 << 20;
/// Those of a stretch of whole volumes. A read wants them all, so little is wasted.
const LEAST_VOLUMES_BYTES: u64 = 4 << 20;
/// Stretches are longer in a file that would have more.
const MOST_STRETCHES: u64 = 1024;
/// What is inflated before it is moved into bricks, unless one row has more.
pub const LOADED_BYTES: u64 = 16 << 20;
/// What one recipe takes of the file, at most and at least.
pub const INPUT_BYTES: u64 = 1 << 20;
const LEAST_INPUT_BYTES: u64 = 4096;

/// Its slices follow each other along x, and its rows run along z.
pub struct Gzipped {
    pub storage: Storage,
    pub stretch: Stretch,
    size: [u32; 3],
    volumes: u64,
    /// Where the voxels lie in the inflated data.
    pub bytes: Range<u64>,
    pub file_bytes: u64,
    id: StreamId,
    /// By the stretch that starts there.
    points: Mutex<BTreeMap<u64, Inflater>>,
    is_sound: AtomicBool,
    damage: OnceLock<Error>,
}

/// One read's way through the file.
pub struct Pass {
    pub inflater: Inflater,
    /// The stretch that was asked for, and all that are inflated for it.
    own: u64,
    pub stretches: Range<u64>,
    /// Whether it goes on to the end of the file.
    pub is_check: bool,
    /// The latest rows, on their way into bricks, and how many bytes they have so far.
    pub loaded: Vec<u8>,
    pub filled: usize,
}

impl Gzipped {
    /// A stretch has a multiple of `slab` slices.
    pub fn new(
        file: &Blob,
        storage: Storage,
        size: [u32; 3],
        bytes: Range<u64>,
        slab: u32,
    ) -> Self {
        let slice_bytes = u64::from(size[1]) * storage.row_bytes as u64;
        let volume_bytes = u64::from(size[0]) * slice_bytes;
        let all = bytes.end - bytes.start;
        let least = LEAST_STRETCH_BYTES.max(all / MOST_STRETCHES);
        let slices = least.div_ceil(slice_bytes).next_multiple_of(slab.into());
        let volumes = match slices < size[0].into() {
            true => 1,
            false => least.max(LEAST_VOLUMES_BYTES).min(all).div_ceil(volume_bytes),
        };
        let stretch = Stretch {
            slices: slices.min(size[0].into()) as u32,
            planes: volumes as u32 * storage.interleaved as u32,
        };
        let id = StreamId::new(file, &(0..file.len()));
        Self {
            storage,
            stretch,
            size,
            volumes: all / volume_bytes,
            bytes,
            file_bytes: file.len(),
            id,
            points: Mutex::default(),
            is_sound: id.is_sound().into(),
            damage: OnceLock::new(),
        }
    }

    fn slice_bytes(&self) -> u64 {
        u64::from(self.size[1]) * self.storage.row_bytes as u64
    }

    fn planes(&self) -> u64 {
        self.volumes * self.storage.interleaved as u64
    }

    fn stretches_in_a_volume(&self) -> u64 {
        self.size[0].div_ceil(self.stretch.slices).into()
    }

    fn stretch_count(&self) -> u64 {
        self.planes().div_ceil(self.stretch.planes.into()) * self.stretches_in_a_volume()
    }

    fn stretch_of(&self, region: &Region) -> u64 {
        let group = region.plane as u64 / u64::from(self.stretch.planes);
        group * self.stretches_in_a_volume() + u64::from(region.start[0] / self.stretch.slices)
    }

    /// A stretch's first plane and first slice.
    fn corner(&self, stretch: u64) -> (u64, u32) {
        let plane = stretch / self.stretches_in_a_volume() * u64::from(self.stretch.planes);
        (plane, (stretch % self.stretches_in_a_volume()) as u32 * self.stretch.slices)
    }

    /// Where a stretch starts in the inflated data, or the one before it ends.
    pub fn offset(&self, stretch: u64) -> u64 {
        let (plane, slice) = self.corner(stretch);
        let volume = plane.min(self.planes()) / self.storage.interleaved as u64;
        let slices = volume * u64::from(self.size[0]) + u64::from(slice);
        self.bytes.start + slices * self.slice_bytes()
    }

    /// A stretch's voxels, plane by plane.
    fn regions(&self, stretch: u64) -> impl Iterator<Item = Region> + use<> {
        let (first, slice) = self.corner(stretch);
        let start = [slice, 0, 0];
        let end = [self.size[0].min(slice + self.stretch.slices), self.size[1], self.size[2]];
        let planes = first..self.planes().min(first + u64::from(self.stretch.planes));
        planes.map(move |plane| Region { plane: plane as usize, start, end, ..Region::default() })
    }

    /// The stretch that a pass is for.
    pub fn own_regions(&self, pass: &Pass) -> impl Iterator<Item = Region> + use<> {
        self.regions(pass.own)
    }

    /// All else that it inflates. Readers go on rather than back, so what lies before comes last.
    pub fn other_regions(&self, pass: &Pass) -> impl Iterator<Item = Region> + use<'_> {
        let others = (pass.own + 1..pass.stretches.end).chain(pass.stretches.start..pass.own);
        others.flat_map(|stretch| self.regions(stretch))
    }

    /// The rows that are loaded together from `offset` on. They lie in one stretch.
    pub fn rows_at(&self, offset: u64) -> Region {
        let [slices, rows, _] = self.size;
        let row_bytes = self.storage.row_bytes as u64;
        let row = (offset - self.bytes.start) / row_bytes;
        let slice = row / u64::from(rows);
        let plane = (slice / u64::from(slices)) as usize * self.storage.interleaved;
        let start = [(slice % u64::from(slices)) as u32, (row % u64::from(rows)) as u32, 0];
        let mut end = self.size;
        // A power of two divides a slab.
        let together = (LOADED_BYTES / self.slice_bytes()).clamp(1, GROUP as u64);
        end[0] = slices.min(start[0] + (1 << together.ilog2()));
        end[1] = rows.min(start[1] + (LOADED_BYTES / row_bytes).max(1) as u32);
        Region { plane, start, end, ..Region::default() }
    }

    fn points(&self) -> MutexGuard<'_, BTreeMap<u64, Inflater>> {
        self.points.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The memory of its seek points.
    pub fn weight(&self) -> usize {
        self.points().len() * STATE_BYTES
    }

    /// A pass for `region`, from the last seek point before it.
    pub fn begin(&self, region: &Region) -> Result<Pass> {
        if let Some(error) = self.damage.get() {
            return Err(error.clone());
        }
        let (first, inflater) = match self.points().range(..=self.stretch_of(region)).next_back() {
            Some((&stretch, point)) => (stretch, point.clone()),
            None => (0, Inflater::default()),
        };
        let last = Region { start: region.end.map(|end| end - 1), ..*region };
        let is_check = !self.is_sound.load(Relaxed);
        let end = if is_check { self.stretch_count() } else { self.stretch_of(&last) + 1 };
        let own = self.stretch_of(region);
        Ok(Pass { inflater, own, stretches: first..end, is_check, loaded: Vec::new(), filled: 0 })
    }

    /// The bytes of the file that a pass takes next.
    pub fn input(&self, pass: &Pass) -> Range<u64> {
        let start = pass.inflater.input;
        let known_end =
            self.points().get(&pass.stretches.end).map_or(u64::MAX, |point| point.input);
        let length = known_end.saturating_sub(start).clamp(LEAST_INPUT_BYTES, INPUT_BYTES);
        start..self.file_bytes.min(start + length)
    }

    /// Keeps a seek point, if the inflater is between two stretches.
    pub fn note_place(&self, inflater: &Inflater) {
        if inflater.output < self.bytes.end {
            let stretch = self.stretch_of(&self.rows_at(inflater.output));
            if self.offset(stretch) == inflater.output {
                self.points().entry(stretch).or_insert_with(|| inflater.clone());
            }
        }
    }

    /// An inflater has come to the end of the file.
    pub fn note_end(&self, inflater: &Inflater) -> Result<()> {
        if inflater.output < self.bytes.end {
            return Err(damaged!(
                "the file is truncated: it inflates to {} bytes, and its header needs {}",
                inflater.output,
                self.bytes.end
            ));
        }
        self.is_sound.store(true, Relaxed);
        self.id.mark_sound();
        Ok(())
    }

    /// Keeps a damaged file from being inflated again for every read.
    pub fn note_damage(&self, error: &Error) {
        if error.kind() == ErrorKind::Damaged {
            let _ = self.damage.set(error.clone());
        }
    }
}
