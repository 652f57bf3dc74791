//! How tiles, and parts of them, are named.

/// The name of a tile in the arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TileKey {
    /// The daemon's id for one version of one file.
    pub image: u64,
    /// The pyramid level, perhaps with [`Self::HALVED`].
    pub level: u32,
    /// A slide's Z or T plane, or a volume's channel.
    pub plane: u32,
    /// Column, row and depth, counted in tiles.
    pub position: [u32; 3],
}

impl TileKey {
    /// Added to a level's number for its tiles at half the resolution.
    pub const HALVED: u32 = 1 << 31;

    /// The words that a key takes in shared memory.
    pub(crate) fn pack(&self) -> [u64; 4] {
        let [column, row, depth] = self.position.map(u64::from);
        [self.image, u64::from(self.level) << 32 | u64::from(self.plane), column << 32 | row, depth]
    }

    pub(crate) fn unpack([image, layer, cell, depth]: [u64; 4]) -> Self {
        let position = [(cell >> 32) as u32, cell as u32, depth as u32];
        Self { image, level: (layer >> 32) as u32, plane: layer as u32, position }
    }

    /// A hash that is the same in every process.
    #[inline]
    pub fn digest(&self) -> u32 {
        let mix = |state: u64, word: u64| {
            let wide = u128::from(state ^ word) * 0x9E37_79B9_7F4A_7C15;
            wide as u64 ^ (wide >> 64) as u64
        };
        self.pack().into_iter().fold(0x243F_6A88_85A3_08D3, mix) as u32
    }
}

/// A rectangle in a tile's own pixels, ends excluded. It spans the tile's whole depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    /// The first column.
    pub left: u16,
    /// The first row.
    pub top: u16,
    /// One past the last column.
    pub right: u16,
    /// One past the last row.
    pub bottom: u16,
}

impl Rect {
    /// The number of columns.
    #[inline]
    pub fn width(&self) -> usize {
        self.right.saturating_sub(self.left).into()
    }

    /// The number of rows.
    #[inline]
    pub fn height(&self) -> usize {
        self.bottom.saturating_sub(self.top).into()
    }

    /// The number of pixels.
    #[inline]
    pub fn area(&self) -> usize {
        self.width() * self.height()
    }

    /// Whether every pixel of `other` is in this rectangle.
    #[inline]
    pub fn covers(&self, other: &Rect) -> bool {
        self.left <= other.left
            && self.top <= other.top
            && self.right >= other.right
            && self.bottom >= other.bottom
    }

    pub(crate) fn pack(&self) -> u64 {
        bytemuck::cast([self.left, self.top, self.right, self.bottom])
    }

    pub(crate) fn unpack(word: u64) -> Self {
        let [left, top, right, bottom]: [u16; 4] = bytemuck::cast(word);
        Self { left, top, right, bottom }
    }
}
