//! The binary tissue mask.

use std::borrow::Cow;

use tilecache_protocol::{Error, Result};

const PACK_FACTOR: u64 = 0x0102_0408_1020_4080;

/// A binary tissue mask with one bit per pixel, which covers a whole slide at any resolution.
#[derive(Clone, Debug, PartialEq)]
pub struct Tissue<'a> {
    bits: Cow<'a, [u8]>,
    size: [usize; 2],
}

impl<'a> Tissue<'a> {
    /// Wraps a bitmap of `size` (width, height). Each row is padded to whole bytes, and its first
    /// pixel is the least significant bit of its first byte.
    pub fn new(bits: impl Into<Cow<'a, [u8]>>, size: [u32; 2]) -> Result<Self> {
        let bits = bits.into();
        let [width, height] = size.map(|side| side as usize);
        if bits.is_empty() || bits.len() != width.div_ceil(8) * height {
            let found = bits.len();
            let message = format!("a tissue mask of {width} x {height} cannot have {found} bytes");
            return Err(Error::invalid(message));
        }
        Ok(Self { bits, size: [width, height] })
    }

    /// Packs rows of `width` bytes, each 0 or 1, into bits.
    pub(super) fn pack(flags: &[u8], width: usize) -> Self {
        let mut bits = Vec::with_capacity(flags.len() / 8);
        for row in flags.chunks_exact(width) {
            let (eights, rest) = row.as_chunks();
            // The multiplication gathers the lowest bit of each byte into the highest byte.
            let gather = |eight| (u64::from_le_bytes(eight).wrapping_mul(PACK_FACTOR) >> 56) as u8;
            bits.extend(eights.iter().copied().map(gather));
            if !rest.is_empty() {
                bits.push(rest.iter().rev().fold(0, |byte, flag| byte << 1 | flag));
            }
        }
        Self { bits: bits.into(), size: [width, flags.len() / width] }
    }

    /// The bitmap, in the layout that [`Self::new`] describes.
    pub fn bits(&self) -> &[u8] {
        &self.bits
    }

    /// The mask's width and height, in its own pixels.
    pub fn size(&self) -> [u32; 2] {
        self.size.map(|side| side as u32)
    }

    fn row(&self, y: usize) -> &[u8] {
        let bytes = self.size[0].div_ceil(8);
        &self.bits[y * bytes..][..bytes]
    }

    /// Whether a pixel is tissue. False outside the mask.
    pub(super) fn contains(&self, [x, y]: [usize; 2]) -> bool {
        x < self.size[0] && y < self.size[1] && self.row(y)[x / 8] >> (x % 8) & 1 == 1
    }
}
