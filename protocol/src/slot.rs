//! A slot's header: a sequence lock with one writer, and readers that never write.
//!
//! Readers map the arena read-only, where Rust allows only `Relaxed` loads, so fences do all the
//! ordering on their side.

use crate::sync::{AtomicU64, Ordering, fence};
use crate::{Rect, TileKey};

/// The size of a header: one cache line.
pub const HEADER_WORDS: usize = 8;

/// What a slot holds. Its pixels are those of `rect` alone, packed row by row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotContents {
    /// The tile.
    pub key: TileKey,
    /// The part of the tile that was decoded.
    pub rect: Rect,
    /// A bit for each of the tile's chunks that the file leaves out.
    pub missing: u64,
    /// Whether it was redrawn and has holes. See [`crate::ImageInfo::opacity_plane`].
    pub translucent: bool,
}

/// A view of one header: the generation, then the contents.
#[derive(Clone, Copy)]
pub struct SlotHeader<'a>(pub &'a [AtomicU64; HEADER_WORDS]);

impl SlotHeader<'_> {
    /// Makes the generation odd. False if the slot is being written already.
    pub fn begin_write(&self) -> bool {
        // Acquire: follow the slot's previous writer.
        let was_even = self.0[0].fetch_or(1, Ordering::Acquire) & 1 == 0;
        // A reader that sees any later store must also see the odd generation.
        fence(Ordering::Release);
        was_even
    }

    /// Records the contents and makes the generation even again.
    pub fn publish(&self, contents: &SlotContents) {
        let rest = [contents.rect.pack(), contents.missing, contents.translucent.into()];
        let words = contents.key.pack().into_iter().chain(rest);
        for (word, value) in self.0[1..].iter().zip(words) {
            word.store(value, Ordering::Relaxed);
        }
        // A reader that sees the new generation must also see the header and the pixels.
        self.0[0].fetch_add(1, Ordering::Release);
    }

    /// Starts a read. Nothing read is valid until [`Self::is_still`] confirms the generation.
    #[inline]
    pub fn begin_read(&self) -> Option<(u64, SlotContents)> {
        let generation = self.0[0].load(Ordering::Relaxed);
        // Pairs with the release in `publish`.
        fence(Ordering::Acquire);
        let word = |i: usize| self.0[i].load(Ordering::Relaxed);
        let key = TileKey::unpack([1, 2, 3, 4].map(word));
        let rect = Rect::unpack(word(5));
        let contents = SlotContents { key, rect, missing: word(6), translucent: word(7) != 0 };
        (generation & 1 == 0).then_some((generation, contents))
    }

    /// Whether the slot was left alone since [`Self::begin_read`].
    #[inline]
    pub fn is_still(&self, generation: u64) -> bool {
        // Pairs with the fence in `begin_write`.
        fence(Ordering::Acquire);
        self.0[0].load(Ordering::Relaxed) == generation
    }
}
