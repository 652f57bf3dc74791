//! Tile keys, and rectangles within a tile.

/// Identifies a tile in the arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TileKey {
    /// The daemon's id for one version of one image.
    pub image: u64,
    /// The pyramid level's number, optionally with the [`Self::HALF_RESOLUTION`] flag set.
    pub level: u32,
    /// A [tile plane](crate::ImageInfo::tile_plane): channels of a slide's plane, or of a volume.
    pub plane: u32,
    /// The tile's column, row and depth in the level's grid of tiles.
    pub position: [u32; 3],
}

impl TileKey {
    /// A flag in [`Self::level`] that selects the level decoded at half resolution.
    pub const HALF_RESOLUTION: u32 = 1 << 31;

    fn pack(&self) -> [u64; 4] {
        let [column, row, depth] = self.position.map(u64::from);
        [self.image, u64::from(self.level) << 32 | u64::from(self.plane), column << 32 | row, depth]
    }

    fn unpack([image, level_and_plane, column_and_row, depth]: [u64; 4]) -> Self {
        let position = [(column_and_row >> 32) as u32, column_and_row as u32, depth as u32];
        let (level, plane) = ((level_and_plane >> 32) as u32, level_and_plane as u32);
        Self { image, level, plane, position }
    }

    /// The key's hash for the arena's index. Every process computes the same value.
    #[inline]
    pub fn digest(&self) -> u32 {
        let mix = |state: u64, word: u64| {
            let wide = u128::from(state ^ word) * 0x9E37_79B9_7F4A_7C15;
            wide as u64 ^ (wide >> 64) as u64
        };
        self.pack().into_iter().fold(0x243F_6A88_85A3_08D3, mix) as u32
    }
}

/// A half-open box of pixels within a tile. In a slide's tile, it has one slice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    /// The rectangle's first column.
    pub left: u16,
    /// The rectangle's first row.
    pub top: u16,
    /// The column after the rectangle's last.
    pub right: u16,
    /// The row after the rectangle's last.
    pub bottom: u16,
    /// The box's first slice.
    pub front: u16,
    /// The slice after the box's last.
    pub back: u16,
}

impl Rect {
    /// The box between two corners, each as (x, y, z). The end is exclusive.
    #[inline]
    pub fn new([left, top, front]: [u16; 3], [right, bottom, back]: [u16; 3]) -> Self {
        Self { left, top, right, bottom, front, back }
    }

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

    /// The number of pixels in one slice.
    #[inline]
    pub fn area(&self) -> usize {
        self.width() * self.height()
    }

    /// The number of slices.
    #[inline]
    pub fn depth(&self) -> usize {
        self.back.saturating_sub(self.front).into()
    }

    /// The number of pixels in all slices.
    #[inline]
    pub fn pixels(&self) -> usize {
        self.area() * self.depth()
    }

    /// Whether every pixel of `other` is in this rectangle.
    #[inline]
    pub fn covers(&self, other: &Rect) -> bool {
        self.left <= other.left
            && self.top <= other.top
            && self.right >= other.right
            && self.bottom >= other.bottom
            && self.front <= other.front
            && self.back >= other.back
    }
}

/// Packs a tile's key and a box in it, as slot headers and requests store them.
#[inline]
pub(crate) fn pack(key: &TileKey, rect: &Rect) -> [u64; 5] {
    let [a, b, c, depth] = key.pack();
    let slices = u64::from(rect.front) << 48 | u64::from(rect.back) << 32;
    [a, b, c, depth | slices, bytemuck::cast([rect.left, rect.top, rect.right, rect.bottom])]
}

#[inline]
pub(crate) fn unpack([a, b, c, d, sides]: [u64; 5]) -> (TileKey, Rect) {
    let [left, top, right, bottom]: [u16; 4] = bytemuck::cast(sides);
    let rect = Rect::new([left, top, (d >> 48) as u16], [right, bottom, (d >> 32) as u16]);
    (TileKey::unpack([a, b, c, d]), rect)
}
