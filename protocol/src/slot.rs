//! A slot's header, guarded by a seqlock with one writer (the daemon) and read-only readers.
//!
//! The writer makes the generation odd, writes the slot, and makes the generation even again. A
//! reader loads the generation, copies the slot, and keeps the copy only if the generation was even
//! and has not changed.
//!
//! Readers map the arena read-only, where Rust allows only `Relaxed` loads, so they get all their
//! ordering from fences.

use crate::sync::{AtomicU64, Ordering, fence};
use crate::{Rect, TileKey, tile};

/// The size of a slot header in 64-bit words: one cache line.
pub const HEADER_WORDS: usize = 8;

/// Describes the pixels in a slot. Only the pixels of `rect` are stored, packed row by row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotContents {
    /// The tile that the slot holds.
    pub key: TileKey,
    /// The part of the tile that was decoded.
    pub rect: Rect,
    /// A bit for each of the tile's chunks that the file omits. See [`crate::Level::chunk_bit`].
    pub missing_chunks: u64,
    /// Whether the tile was redrawn from another level and has transparent holes. The alpha of such
    /// a tile is in a separate plane: see [`crate::ImageInfo::opacity_plane`].
    pub translucent: bool,
}

/// A view of a slot header: the seqlock's generation in word 0, then the packed [`SlotContents`].
#[derive(Clone, Copy)]
pub struct SlotHeader<'a>(pub &'a [AtomicU64; HEADER_WORDS]);

impl SlotHeader<'_> {
    /// Starts a write by making the generation odd. Returns false if a write is already under way.
    pub fn begin_write(&self) -> bool {
        // `Acquire` pairs with the `Release` in `publish`, so this write follows the previous one.
        let was_even = self.0[0].fetch_or(1, Ordering::Acquire) & 1 == 0;
        // Pairs with the fence in `is_unchanged`: a reader that sees any of the stores that follow
        // also sees the odd generation, and discards its copy.
        fence(Ordering::Release);
        was_even
    }

    /// Ends a write: stores `contents` and makes the generation even again.
    pub fn publish(&self, contents: &SlotContents) {
        let rest = [contents.missing_chunks, contents.translucent.into()];
        let words = tile::pack(&contents.key, &contents.rect).into_iter().chain(rest);
        for (word, value) in self.0[1..].iter().zip(words) {
            word.store(value, Ordering::Relaxed);
        }
        // `Release` pairs with the fence in `begin_read`: a reader that sees the new generation
        // also sees the new header and pixels.
        self.0[0].fetch_add(1, Ordering::Release);
    }

    /// Starts a read, and returns the generation and contents, or `None` during a write. Nothing
    /// read from the slot is valid until [`Self::is_unchanged`] confirms the generation.
    #[inline]
    pub fn begin_read(&self) -> Option<(u64, SlotContents)> {
        let generation = self.0[0].load(Ordering::Relaxed);
        // Pairs with the `Release` in `publish`: later loads see this generation's data or newer.
        fence(Ordering::Acquire);
        let word = |i: usize| self.0[i].load(Ordering::Relaxed);
        let (key, rect) = tile::unpack([1, 2, 3, 4, 5].map(word));
        let contents =
            SlotContents { key, rect, missing_chunks: word(6), translucent: word(7) != 0 };
        (generation & 1 == 0).then_some((generation, contents))
    }

    /// Ends a read: true if no write has begun since [`Self::begin_read`] returned `generation`.
    #[inline]
    pub fn is_unchanged(&self, generation: u64) -> bool {
        // Pairs with the fence in `begin_write`: if the copy saw any store of a later write, the
        // load below sees that write's generation.
        fence(Ordering::Acquire);
        self.0[0].load(Ordering::Relaxed) == generation
    }
}
