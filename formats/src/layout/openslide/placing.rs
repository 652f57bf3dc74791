//! OpenSlide is asked for level-0 positions, which may lie between the pixels of a level.

/// How many pixels of a level the start of Leica's scanned area may be from where it seems.
const SLACK: u32 = 4;
/// Where stored tiles lie across chunks, a grid scan decodes them again for each row of chunks. So
/// those are tall, but a row of them still fits the arena, and their tiles fill its slots.
const LARGE_CHUNK: [u32; 2] = [1024, 768];

#[derive(Clone, Copy)]
pub enum Placing {
    /// It interpolates, so pixels depend on the position that they were painted from.
    Interpolated,
    /// Leica's positions are truncated to whole pixels, towards the start of the scanned area. That
    /// is given, in level 0, if there is only one.
    Truncated(Option<[f64; 2]>),
}

impl Placing {
    /// Whether a pixel comes out the same from any start.
    pub fn is_exact(self, downsample: f64) -> bool {
        downsample.fract() == 0.0 || matches!(self, Self::Truncated(Some(_)))
    }

    /// The position to paint from along an axis, and how many pixels then come before `pixel`.
    pub fn start(self, axis: usize, pixel: u32, downsample: f64) -> (i64, usize) {
        let position = |pixel: u32| f64::from(pixel) * downsample;
        let Self::Truncated(area) = self else { return (position(pixel).round() as i64, 0) };
        match area.map(|area| (area[axis] / downsample) as u32) {
            Some(edge) if pixel < edge.saturating_add(SLACK) => {
                let first = pixel.min(edge.saturating_sub(SLACK));
                (position(first).floor() as i64, (pixel - first) as usize)
            }
            _ => (position(pixel).ceil() as i64, 0),
        }
    }
}

/// Follows the stored tiles, as OpenSlide decodes those whole, but makes each call worth its cost.
/// Unless a level `is_exact`, its chunks are painted whole.
pub fn chunk(seams: [u32; 2], is_exact: bool) -> [u32; 2] {
    [0, 1].map(|axis| match (seams[axis], is_exact) {
        (side @ ..=4096, false) => 64u32.next_multiple_of(side),
        (_, false) => 256,
        // A prime side would have no even part for a tile.
        (side @ ..=4096, true) => 64u32.next_multiple_of(side).next_multiple_of(16),
        (_, true) => LARGE_CHUNK[axis],
    })
}
