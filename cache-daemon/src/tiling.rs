//! From tiles to regions of a level, and back.

use tilecache_formats::{Description, Region};
use tilecache_protocol::{ImageInfo, Level, Rect, TileKey};

/// What clients are told of a file.
pub fn image_info(description: &Description) -> ImageInfo {
    description.info.clone()
}

/// The pixels of `rect` in a tile.
pub fn region_of(level: &Level, key: &TileKey, rect: Rect) -> Region {
    let [x, y, z] = [0, 1, 2].map(|axis| key.position[axis] * level.tile[axis]);
    Region {
        level: key.level as usize,
        plane: key.plane as usize,
        start: [x + u32::from(rect.left), y + u32::from(rect.top), z],
        end: [
            x + u32::from(rect.right),
            y + u32::from(rect.bottom),
            z + level.tile_shape(key.position)[2],
        ],
    }
}

/// Where `part` lies in the tile at `position`.
pub fn rect_of(level: &Level, position: [u32; 3], part: &Region) -> Rect {
    let local = |pixel: [u32; 3]| {
        [0, 1].map(|axis| (pixel[axis] - position[axis] * level.tile[axis]) as u16)
    };
    let ([left, top], [right, bottom]) = (local(part.start), local(part.end));
    Rect { left, top, right, bottom }
}
