//! The arena: a header, the index, the slot headers, then the slots.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use crate::fork::ProcessLocal;
use crate::index::Index;
use crate::memory::{Access, Mapping};
use crate::settings::Settings;
use crate::slot::{HEADER_WORDS, SlotContents, SlotHeader};
use crate::{Rect, SLOT_BYTES, TileKey, VERSION, snapshot};

/// The header holds the protocol version, the number of slots, the first image id and the settings.
const PREAMBLE_WORDS: usize = 8;
/// The largest page size that Linux uses.
const PAGE_BYTES: usize = 64 * 1024;
/// Page tables cost each process 2 MiB per GiB that it touches, so clients read slots past the
/// first 2 GiB with `pread`.
const MAPPED_SLOTS: u32 = ((2 << 30) / SLOT_BYTES) as u32;

/// The fewest slots that an arena can have.
pub const MIN_SLOTS: usize = 2;
/// The most slots that an arena can have: 12 TiB.
pub const MAX_SLOTS: usize = 1 << 26;

/// The part of the arena that both sides read.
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

    /// The size of an arena of `slots` slots.
    pub fn bytes_for(slots: usize) -> usize {
        let words = PREAMBLE_WORDS + Index::words(slots) + slots * HEADER_WORDS;
        (words * 8).next_multiple_of(PAGE_BYTES) + slots * SLOT_BYTES
    }

    /// The most slots that fit in `budget` bytes.
    pub fn slots_within(budget: usize) -> usize {
        let most = (budget / SLOT_BYTES).min(MAX_SLOTS);
        (1..=most).rev().find(|&slots| Self::bytes_for(slots) <= budget).unwrap_or(0)
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The id of the daemon's first image. It is random and ids count up from it, so an id from
    /// one daemon names nothing in another.
    #[inline]
    pub fn first_image(&self) -> u64 {
        self.mapping.words(PREAMBLE_WORDS)[2].load(Relaxed)
    }

    /// What the daemon was started with.
    pub fn settings(&self) -> Settings {
        let word = |i: usize| self.mapping.words(PREAMBLE_WORDS)[i].load(Relaxed);
        Settings {
            memory: word(3),
            threads: word(4) as usize,
            has_fixed_threads: word(5) != 0,
            file_memory: word(6),
        }
    }

    /// Whether this arena's daemon could have given out the id.
    #[inline]
    pub fn may_know(&self, image: u64) -> bool {
        image.wrapping_sub(self.first_image()) < 1 << 40
    }

    /// The index.
    #[inline]
    pub fn index(&self) -> Index<'_> {
        Index(&self.mapping.words(PREAMBLE_WORDS + self.index_words)[PREAMBLE_WORDS..])
    }

    /// A slot's header, if there is such a slot.
    #[inline]
    pub fn header(&self, slot: u32) -> Option<SlotHeader<'_>> {
        let start = PREAMBLE_WORDS + self.index_words;
        let headers = &self.mapping.words(start + self.slots * HEADER_WORDS)[start..];
        headers.as_chunks().0.get(slot as usize).map(SlotHeader)
    }

    /// What a slot holds, unless it is being written. Only the daemon can rely on the answer.
    #[inline]
    pub fn contents(&self, slot: u32) -> Option<SlotContents> {
        Some(self.header(slot)?.begin_read()?.1)
    }

    /// The slot that holds a tile, and how much of the tile it holds.
    #[inline]
    pub fn find(&self, key: &TileKey) -> Option<(u32, Rect)> {
        let held = |slot| {
            self.contents(slot).filter(|held| held.key == *key).map(|held| (slot, held.rect))
        };
        self.index().candidates(key.digest()).find_map(held)
    }

    /// The slot that holds `rect` of a tile.
    #[inline]
    pub fn covering(&self, key: &TileKey, rect: &Rect) -> Option<u32> {
        self.find(key).filter(|(_, held)| held.covers(rect)).map(|(slot, _)| slot)
    }

    #[inline]
    fn offset(&self, slot: u32) -> usize {
        self.pixels_start + slot as usize * SLOT_BYTES
    }
}

/// A client's read-only arena. A forked child does not inherit it, and so cannot keep that of a
/// dead daemon in memory.
pub struct ArenaReader {
    arena: Arena,
    file: ProcessLocal<File>,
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
    /// Maps the arena that the daemon sent.
    pub fn open(file: ProcessLocal<File>) -> io::Result<Self> {
        let mapping = Mapping::open(&file, Access::Read)?;
        let word = |i: usize| mapping.words(PREAMBLE_WORDS)[i].load(Relaxed);
        let known = mapping.len() >= PAGE_BYTES && word(0) == u64::from(VERSION);
        let slots = if known { word(1) as usize } else { 0 };
        if !(MIN_SLOTS..=MAX_SLOTS).contains(&slots) || mapping.len() != Arena::bytes_for(slots) {
            return Err(io::Error::other("the arena has an unknown layout"));
        }
        mapping.set_inherited(false)?;
        Ok(Self { arena: Arena::new(mapping, slots), file, views: Mutex::new(0) })
    }

    /// Counts a view that begins (1) or ends (-1). While there is any, a forked child inherits
    /// the mapping after all, as it may look at the view.
    fn count_view(&self, change: isize) {
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        let had_views = *views > 0;
        *views = views.saturating_add_signed(change);
        if had_views != (*views > 0) {
            // It worked on the same range when the arena was opened.
            let _ = self.mapping.set_inherited(*views > 0);
        }
    }

    /// Copies `rows` out of a slot. They may be torn unless the slot's generation is confirmed
    /// afterwards. `scratch` serves slots that are read by system call.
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
        let mut source = self.mapping.at(offset, span).cast_const();
        if slot >= MAPPED_SLOTS {
            scratch.resize(SLOT_BYTES, 0);
            if self.file.read_exact_at(&mut scratch[..span], offset as u64).is_ok() {
                source = scratch.as_ptr();
            }
        }
        for row in 0..rows.count {
            if row + ROWS_AHEAD < rows.count {
                prefetch(source.wrapping_add((row + ROWS_AHEAD) * rows.pitch), rows.bytes);
                prefetch(out.as_ptr().wrapping_add((row + ROWS_AHEAD) * out_pitch), rows.bytes);
            }
            let target = &mut out[row * out_pitch..][..rows.bytes];
            // SAFETY: `source` has `span` readable bytes, apart from `out`. The daemon may be
            // writing them, as in any sequence lock: no reference to them is made, any byte is a
            // valid `u8`, and the caller discards the copy unless the generation still stands.
            unsafe {
                source.add(row * rows.pitch).copy_to_nonoverlapping(target.as_mut_ptr(), rows.bytes)
            }
        }
    }
}

/// The pixels of a pinned slot, in place. In a forked child they are a private copy.
pub struct PinnedPixels {
    arena: Arc<ArenaReader>,
    slot: u32,
    bytes: usize,
}

impl PinnedPixels {
    /// # Safety
    /// The slot stays pinned until this is dropped.
    pub unsafe fn new(arena: Arc<ArenaReader>, slot: u32, bytes: usize) -> Self {
        assert!((1..=SLOT_BYTES).contains(&bytes));
        arena.count_view(1);
        let pixels = Self { arena, slot, bytes };
        // SAFETY: it keeps the arena mapped, and the daemon does not write a pinned slot.
        unsafe { snapshot::add(pixels.address(), bytes) };
        pixels
    }

    fn address(&self) -> *const u8 {
        self.arena.mapping.at(self.arena.offset(self.slot), self.bytes)
    }

    /// The pixels.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: as in `new`. A forked child has a copy at the same address.
        unsafe { std::slice::from_raw_parts(self.address(), self.bytes) }
    }
}

impl Drop for PinnedPixels {
    fn drop(&mut self) {
        if !self.arena.file.is_inherited() {
            snapshot::remove(self.address());
            self.arena.count_view(-1);
        }
    }
}

/// Rows are short and have gaps, so the CPU does not see by itself which memory comes next.
const ROWS_AHEAD: usize = 6;

#[inline]
fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..bytes.min(1024)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has it, and it takes any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(at).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}

/// Equally spaced runs of bytes in a slot.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The offset of the first run.
    pub start: usize,
    /// The distance between runs.
    pub pitch: usize,
    /// The length of a run.
    pub bytes: usize,
    /// The number of runs, at least one.
    pub count: usize,
}

/// The daemon's writable arena.
pub struct ArenaWriter {
    arena: Arc<Arena>,
    descriptor: ProcessLocal<OwnedFd>,
}

impl std::ops::Deref for ArenaWriter {
    type Target = Arena;

    fn deref(&self) -> &Arena {
        &self.arena
    }
}

impl ArenaWriter {
    /// Makes an empty arena. A slot takes memory when it is first written.
    pub fn create(settings: Settings) -> io::Result<Self> {
        let Settings { memory, threads, has_fixed_threads, file_memory } = settings;
        let slots = Arena::slots_within(memory as usize);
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
        let descriptor = ProcessLocal::create(|| Ok(descriptor))?;
        Ok(Self { arena: Arc::new(Arena::new(mapping, slots)), descriptor })
    }

    /// The descriptor for clients, which cannot be mapped writable.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// Takes a slot away from readers. `None` if it has a draft already.
    pub fn draft(&self, slot: u32) -> Option<Draft> {
        let header = self.header(slot)?;
        let unused = header.is_still(0);
        header.begin_write().then(|| Draft { arena: self.arena.clone(), slot, unused })
    }
}

/// The only right to write one slot.
pub struct Draft {
    arena: Arc<Arena>,
    slot: u32,
    unused: bool,
}

impl Draft {
    /// The slot's number.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// Has a new slot take its pages only as they are written.
    pub fn take_pages_lazily(&mut self) {
        self.unused = false;
    }

    /// The slot's pixels.
    pub fn pixels(&mut self) -> &mut [u8] {
        let mapping = &self.arena.mapping;
        let offset = self.arena.offset(self.slot);
        // SAFETY: the slot is mapped writable, `begin_write` allows one draft of it at a time, and
        // readers use their own mappings and discard what they read meanwhile.
        let pixels =
            unsafe { std::slice::from_raw_parts_mut(mapping.at(offset, SLOT_BYTES), SLOT_BYTES) };
        // Taking all of a slot's pages at once keeps memory level as small tiles give way to large.
        if std::mem::take(&mut self.unused) && !mapping.populate(offset, SLOT_BYTES) {
            pixels.fill(0);
        }
        pixels
    }

    /// Hands the slot to readers.
    pub fn publish(self, contents: &SlotContents) {
        if let Some(header) = self.arena.header(self.slot) {
            header.publish(contents);
        }
    }
}
