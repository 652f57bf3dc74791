//! The arena: shared memory for decoded tiles, laid out as preamble, index, slot headers, pixels.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};

use crate::allocation::has_room;
use crate::fork::CloseOnFork;
use crate::index::Index;
use crate::memfd::{Access, Mapping};
use crate::settings::DaemonSettings;
use crate::slot::{HEADER_WORDS, SlotContents, SlotHeader};
use crate::{ImageInfo, Rect, SLOT_BYTES, TileKey, VERSION, view_snapshot};

/// The preamble holds the protocol version, the slot count, the first image id, the settings, and
/// the number of the current pause.
const PREAMBLE_WORDS: usize = 8;
const PAUSE: usize = 7;
/// The largest page size that Linux uses.
const MAX_PAGE_BYTES: usize = 64 * 1024;
/// The number of slots that clients copy through their mapping. Page tables cost each process 2 MiB
/// per GiB that it touches, so slots past the first 2 GiB are read with `pread`.
const MAPPED_SLOTS: u32 = ((2 << 30) / SLOT_BYTES) as u32;
/// Under `ulimit -v`, a client maps the pixels only if that leaves it this much address space.
const SPARE_ADDRESS_BYTES: usize = 256 << 20;

/// The minimum number of slots in an arena.
pub const MIN_SLOTS: usize = 2;
/// The maximum number of slots in an arena: 12 TiB of pixels.
const MAX_SLOTS: usize = 1 << 26;

/// Read access to the arena's index and slot headers, for both the daemon and its clients.
pub struct Arena {
    mapping: Mapping,
    slots: usize,
    index_words: usize,
    pixels_start: usize,
}

impl Arena {
    fn new(mapping: Mapping, slots: usize) -> Self {
        let pixels_start = Self::bytes_for(slots) - slots * SLOT_BYTES;
        Self { mapping, slots, index_words: Index::words(slots), pixels_start }
    }

    /// The size in bytes of an arena with `slots` slots.
    pub fn bytes_for(slots: usize) -> usize {
        let words = PREAMBLE_WORDS + Index::words(slots) + slots * HEADER_WORDS;
        (words * 8).next_multiple_of(MAX_PAGE_BYTES) + slots * SLOT_BYTES
    }

    /// The number of slots in the largest arena that fits in `budget` bytes.
    pub fn slots_for_budget(budget: usize) -> usize {
        let upper_bound = (budget / SLOT_BYTES).min(MAX_SLOTS);
        (1..=upper_bound).rev().find(|&slots| Self::bytes_for(slots) <= budget).unwrap_or(0)
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The random id from which the daemon numbers its images, so that daemons' ids do not overlap.
    #[inline]
    pub fn first_image_id(&self) -> u64 {
        self.mapping.words(PREAMBLE_WORDS)[2].load(Relaxed)
    }

    /// The settings that the daemon was started with.
    pub fn settings(&self) -> DaemonSettings {
        let word = |i: usize| self.mapping.words(PREAMBLE_WORDS)[i].load(Relaxed);
        DaemonSettings {
            memory: word(3),
            threads: word(4) as usize,
            has_fixed_threads: word(5) != 0,
            file_memory: word(6),
        }
    }

    /// Nonzero while the idle daemon does not check its files for changes, so that tiles may be
    /// stale. Each such pause has its own number. `Acquire` orders later lookups after its end.
    #[inline]
    pub fn pause(&self) -> u64 {
        let pause = self.mapping.words(PREAMBLE_WORDS)[PAUSE].load(Relaxed);
        std::sync::atomic::fence(Acquire);
        pause
    }

    /// Whether `image` is in the range of ids that this arena's daemon issues.
    #[inline]
    pub fn is_own_image_id(&self, image: u64) -> bool {
        image.wrapping_sub(self.first_image_id()) < 1 << 40
    }

    /// The hash table from tiles to slots.
    #[inline]
    pub fn index(&self) -> Index<'_> {
        Index(&self.mapping.words(PREAMBLE_WORDS + self.index_words)[PREAMBLE_WORDS..])
    }

    /// A slot's header, or `None` if `slot` is out of range.
    #[inline]
    pub fn header(&self, slot: u32) -> Option<SlotHeader<'_>> {
        let start = PREAMBLE_WORDS + self.index_words;
        let headers = &self.mapping.words(start + self.slots * HEADER_WORDS)[start..];
        headers.as_chunks().0.get(slot as usize).map(SlotHeader)
    }

    /// A slot's contents, or `None` during a write. Only a hint: the generation is not rechecked.
    #[inline]
    pub fn contents(&self, slot: u32) -> Option<SlotContents> {
        Some(self.header(slot)?.begin_read()?.1)
    }

    /// Looks up a tile, and returns its slot and the rectangle of the tile that the slot holds.
    #[inline]
    pub fn find(&self, key: &TileKey) -> Option<(u32, Rect)> {
        let verify = |slot| {
            self.contents(slot).filter(|found| found.key == *key).map(|found| (slot, found.rect))
        };
        self.index().candidates(key.digest()).find_map(verify)
    }

    /// Looks up a tile, and returns its slot only if the slot holds all of `rect`.
    #[inline]
    pub fn find_covering(&self, key: &TileKey, rect: &Rect) -> Option<u32> {
        self.find(key).filter(|(_, found)| found.covers(rect)).map(|(slot, _)| slot)
    }

    #[inline]
    fn offset(&self, slot: u32) -> usize {
        self.pixels_start + slot as usize * SLOT_BYTES
    }
}

/// A client's read-only mapping of the arena. A forked child inherits the mapping only while there
/// are views, so that it does not needlessly keep a dead daemon's arena in memory.
pub struct ArenaReader {
    arena: Arena,
    file: CloseOnFork<File>,
    /// False if only the index and the slot headers are mapped, for lack of address space.
    has_pixels: bool,
    views: Mutex<usize>,
}

impl std::ops::Deref for ArenaReader {
    type Target = Arena;

    #[inline]
    fn deref(&self) -> &Arena {
        &self.arena
    }
}

impl ArenaReader {
    fn read_preamble(file: &File) -> io::Result<[u64; PREAMBLE_WORDS]> {
        let mut words = [0; PREAMBLE_WORDS];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut words), 0).map(|()| words)
    }

    /// The [`Arena::first_image_id`] of an arena that is not mapped yet.
    pub fn peek_first_image_id(file: &File) -> io::Result<u64> {
        Ok(Self::read_preamble(file)?[2])
    }

    /// Maps the arena that the daemon sent.
    pub fn open(file: CloseOnFork<File>) -> io::Result<Self> {
        let [version, slots, ..] = Self::read_preamble(&file)?;
        let (slots, bytes) = (slots as usize, file.metadata()?.len() as usize);
        if version != u64::from(VERSION)
            || !(MIN_SLOTS..=MAX_SLOTS).contains(&slots)
            || bytes != Arena::bytes_for(slots)
        {
            return Err(io::Error::other("the arena has an unknown layout"));
        }
        let map = |bytes| Mapping::open(&file, Access::Read, bytes);
        let whole = map(bytes).ok().filter(|_| has_room(SPARE_ADDRESS_BYTES));
        let has_pixels = whole.is_some();
        let mapping = whole.map_or_else(|| map(bytes - slots * SLOT_BYTES), Ok)?;
        mapping.set_inherited(false)?;
        Ok(Self { arena: Arena::new(mapping, slots), file, has_pixels, views: Mutex::new(0) })
    }

    /// Whether the pixels are mapped, as [`PinnedPixels`] needs.
    pub fn has_pixels(&self) -> bool {
        self.has_pixels
    }

    /// Adds `change` (1 or -1) to the number of live views. While there are any, forked children
    /// inherit the mapping, because they may read those views.
    fn count_view(&self, change: isize) {
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        let had_views = *views > 0;
        *views = views.saturating_add_signed(change);
        if had_views != (*views > 0) {
            // Errors are ignored: `madvise` already succeeded on this range in `open`.
            let _ = self.mapping.set_inherited(*views > 0);
        }
    }

    /// Copies `rows` from a slot to `out`, whose rows start `out_pitch` bytes apart. The copy may
    /// be torn, so the caller must check the slot's generation afterwards. `scratch` is the buffer
    /// for slots that are read with `pread`.
    #[inline]
    pub fn copy_rows(
        &self,
        slot: u32,
        rows: Rows,
        out: &mut [u8],
        out_pitch: usize,
        scratch: &mut Vec<u8>,
    ) {
        let span = (rows.count - 1) * rows.pitch + rows.bytes;
        assert!(rows.start + span <= SLOT_BYTES);
        let offset = self.offset(slot) + rows.start;
        let mut was_read = false;
        if slot >= MAPPED_SLOTS || !self.has_pixels {
            scratch.resize(SLOT_BYTES, 0);
            was_read = self.file.read_exact_at(&mut scratch[..span], offset as u64).is_ok();
        }
        // A read of a sealed memfd cannot fail. Should it, `at` panics if the slot is not mapped.
        let source = if was_read { scratch.as_ptr() } else { self.mapping.at(offset, span) };
        for row in 0..rows.count {
            if row + PREFETCH_ROWS < rows.count {
                prefetch(source.wrapping_add((row + PREFETCH_ROWS) * rows.pitch), rows.bytes);
                prefetch(out.as_ptr().wrapping_add((row + PREFETCH_ROWS) * out_pitch), rows.bytes);
            }
            let target = &mut out[row * out_pitch..][..rows.bytes];
            // SAFETY: `source` has `span` readable bytes that do not overlap `out`. As in any
            // seqlock, the daemon may be writing them. No reference to them is made, every byte is
            // a valid `u8`, and the caller discards the copy if the generation changed.
            unsafe {
                source.add(row * rows.pitch).copy_to_nonoverlapping(target.as_mut_ptr(), rows.bytes)
            }
        }
    }
}

/// A zero-copy view of a pinned slot's pixels. A forked child sees a snapshot of them instead.
pub struct PinnedPixels {
    arena: Arc<ArenaReader>,
    slot: u32,
    bytes: usize,
}

impl PinnedPixels {
    /// Views the first `bytes` bytes of a slot.
    ///
    /// # Safety
    /// The slot must stay pinned until the returned value is dropped.
    pub unsafe fn new(arena: Arc<ArenaReader>, slot: u32, bytes: usize) -> Self {
        assert!((1..=SLOT_BYTES).contains(&bytes));
        arena.count_view(1);
        let pixels = Self { arena, slot, bytes };
        // SAFETY: `pixels` keeps the arena mapped, and the daemon does not write a pinned slot.
        unsafe { view_snapshot::add(pixels.address(), bytes) };
        pixels
    }

    fn address(&self) -> *const u8 {
        self.arena.mapping.at(self.arena.offset(self.slot), self.bytes)
    }

    /// The viewed pixels, packed row by row.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `self` keeps the arena mapped, and the daemon does not write a pinned slot. A
        // forked child has a copy of the pixels at the same address.
        unsafe { std::slice::from_raw_parts(self.address(), self.bytes) }
    }
}

impl Drop for PinnedPixels {
    fn drop(&mut self) {
        if !self.arena.file.is_inherited() {
            view_snapshot::remove(self.address());
            self.arena.count_view(-1);
        }
    }
}

/// How many rows ahead a copy prefetches. The CPU does not predict short, non-contiguous rows.
const PREFETCH_ROWS: usize = 6;

#[inline]
fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..bytes.min(1024)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has the prefetch instruction, which accepts any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(at).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}

/// A strided range of bytes in a slot: `count` equally spaced rows.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The byte offset of the first row in the slot.
    pub start: usize,
    /// The distance in bytes from the start of one row to the start of the next.
    pub pitch: usize,
    /// The length of each row in bytes.
    pub bytes: usize,
    /// The number of rows, at least one.
    pub count: usize,
}

/// The daemon's writable mapping of the arena.
pub struct ArenaWriter {
    arena: Arc<Arena>,
    descriptor: CloseOnFork<OwnedFd>,
    /// How much of a slot its first write faults in.
    prefault_bytes: AtomicUsize,
}

impl std::ops::Deref for ArenaWriter {
    type Target = Arena;

    fn deref(&self) -> &Arena {
        &self.arena
    }
}

impl ArenaWriter {
    /// Creates an empty arena. A slot uses no memory until it is first written.
    pub fn create(settings: DaemonSettings) -> io::Result<Self> {
        let DaemonSettings { memory, threads, has_fixed_threads, file_memory } = settings;
        let slots = Arena::slots_for_budget(memory as usize);
        let bytes = Arena::bytes_for(slots);
        let (mapping, descriptor) = Mapping::create("tilecache-arena", bytes, Access::Read)?;
        let preamble = [
            VERSION.into(),
            slots as u64,
            crate::random(),
            memory,
            threads as u64,
            has_fixed_threads.into(),
            file_memory,
        ];
        for (word, value) in mapping.words(PREAMBLE_WORDS).iter().zip(preamble) {
            word.store(value, Relaxed);
        }
        let descriptor = CloseOnFork::create(|| Ok(descriptor))?;
        Ok(Self {
            arena: Arc::new(Arena::new(mapping, slots)),
            descriptor,
            prefault_bytes: 0.into(),
        })
    }

    /// Has new slots fault in enough pages for any tile of `image`, whichever tile they get first,
    /// so that memory use does not grow as large tiles replace small. Rounding up to a third of a
    /// slot covers the other images of its kind, and still spares 16-bit channels the last third.
    pub fn expect_tiles_of(&self, image: &ImageInfo) {
        let pixels = image.levels.iter().map(|level| level.tile.iter().product::<u32>());
        let bytes = pixels.max().unwrap_or(0) as usize * image.stored_pixel_bytes();
        let rounded = bytes.next_multiple_of(SLOT_BYTES / 3).min(SLOT_BYTES);
        self.prefault_bytes.fetch_max(rounded, Relaxed);
    }

    /// Tells clients that pause number `pause` has begun. See [`Arena::pause`].
    pub fn begin_pause(&self, pause: u64) {
        self.mapping.words(PREAMBLE_WORDS)[PAUSE].store(pause, Relaxed);
    }

    /// Ends pause number `pause`, unless a later one has begun.
    pub fn end_pause(&self, pause: u64) {
        let word = &self.mapping.words(PREAMBLE_WORDS)[PAUSE];
        let _ = word.compare_exchange(pause, 0, Release, Relaxed);
    }

    /// The file descriptor to send to clients, which cannot map it writable.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// Starts writing a slot, which invalidates it. `None` if it is being written or out of range.
    pub fn begin_write(&self, slot: u32) -> Option<SlotWriter> {
        let header = self.header(slot)?;
        let is_new = header.is_unchanged(0);
        let prefault_bytes = if is_new { self.prefault_bytes.load(Relaxed) } else { 0 };
        header.begin_write().then(|| SlotWriter { arena: self.arena.clone(), slot, prefault_bytes })
    }
}

/// Exclusive write access to one slot. Readers ignore the slot until it is published.
pub struct SlotWriter {
    arena: Arc<Arena>,
    slot: u32,
    /// The bytes that `pixels` should first fault in. Zero if the slot has been written before.
    prefault_bytes: usize,
}

impl SlotWriter {
    /// The slot's number.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// Lets a never-used slot fault in its pages as they are written, rather than all at once.
    pub fn skip_prefault(&mut self) {
        self.prefault_bytes = 0;
    }

    /// The slot's whole pixel buffer.
    pub fn pixels(&mut self) -> &mut [u8] {
        let mapping = &self.arena.mapping;
        let offset = self.arena.offset(self.slot);
        // SAFETY: the slot is mapped writable, `begin_write` admits one writer at a time, and
        // readers use their own mappings and discard whatever they read during the write.
        let pixels =
            unsafe { std::slice::from_raw_parts_mut(mapping.at(offset, SLOT_BYTES), SLOT_BYTES) };
        let bytes = std::mem::take(&mut self.prefault_bytes);
        if bytes > 0 && !mapping.populate(offset, bytes) {
            pixels[..bytes].fill(0);
        }
        pixels
    }

    /// Ends the write, and makes the slot valid for readers.
    pub fn publish(self, contents: &SlotContents) {
        if let Some(header) = self.arena.header(self.slot) {
            header.publish(contents);
        }
    }
}
