//! Maps level pixels to OpenSlide's level-0 positions, which can fall between two level pixels.

/// The uncertainty in where Leica's scanned area starts, in level pixels.
const EDGE_MARGIN: u32 = 4;
/// The chunk shape, in level pixels, of a level whose stored tiles are huge or of unknown size. A
/// grid scan decodes a stored tile again for each row of chunks that it crosses, so chunks are
/// tall. A row of them still fits the arena, and their tiles fill its slots.
const LARGE_CHUNK: [u32; 2] = [1024, 768];

/// How OpenSlide treats a position that falls between level pixels.
#[derive(Clone, Copy)]
pub enum Positioning {
    /// OpenSlide interpolates, so a pixel's value depends on where the read started.
    Interpolated,
    /// For Leica slides, OpenSlide truncates positions to whole level pixels, towards the start of
    /// the scanned area. The value is that start in level-0 pixels, if the slide has only one area.
    Truncated(Option<[f64; 2]>),
}

impl Positioning {
    /// Whether a pixel of a level with this downsample is the same wherever a read starts.
    pub fn is_exact(self, downsample: f64) -> bool {
        downsample.fract() == 0.0 || matches!(self, Self::Truncated(Some(_)))
    }

    /// The level-0 position to read from to get level pixel `pixel`, and the level pixels to skip.
    pub fn read_origin(self, axis: usize, pixel: u32, downsample: f64) -> (i64, usize) {
        let position = |pixel: u32| f64::from(pixel) * downsample;
        let Self::Truncated(area) = self else { return (position(pixel).round() as i64, 0) };
        match area.map(|area| (area[axis] / downsample) as u32) {
            Some(edge) if pixel < edge.saturating_add(EDGE_MARGIN) => {
                let first = pixel.min(edge.saturating_sub(EDGE_MARGIN));
                (position(first).floor() as i64, (pixel - first) as usize)
            }
            _ => (position(pixel).ceil() as i64, 0),
        }
    }
}

/// The chunk shape in level pixels. Chunks follow the stored tiles (`seams`), which OpenSlide
/// decodes whole, but are large enough to be worth a call. Unless a level `is_exact`, its chunks
/// are always read whole.
pub fn chunk_shape(seams: [u32; 2], is_exact: bool) -> [u32; 2] {
    [0, 1].map(|axis| match (seams[axis], is_exact) {
        (side @ ..=4096, false) => 64u32.next_multiple_of(side),
        (_, false) => 256,
        // Round up to a multiple of 16: a prime side would have no divisor to use as a tile side.
        (side @ ..=4096, true) => 64u32.next_multiple_of(side).next_multiple_of(16),
        (_, true) => LARGE_CHUNK[axis],
    })
}
