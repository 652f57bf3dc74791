//! An RGB image buffer for drawing previews.

pub type Rgb = [u8; 3];

pub fn blend(pixel: &mut Rgb, colour: Rgb, alpha: f32) {
    for (old, new) in pixel.iter_mut().zip(colour) {
        *old = (f32::from(*old) * (1.0 - alpha) + f32::from(new) * alpha) as u8;
    }
}

/// An 8-bit RGB image, stored row by row.
#[derive(Clone, Debug)]
pub struct Picture {
    size: [usize; 2],
    pixels: Vec<u8>,
}

impl Picture {
    /// Makes a picture of `size` (width, height), filled with one colour.
    pub fn blank(size: [usize; 2], colour: Rgb) -> Self {
        Self { size, pixels: colour.repeat(size[0] * size[1]) }
    }

    pub(super) fn from_pixels(size: [usize; 2], pixels: Vec<u8>) -> Self {
        Self { size, pixels }
    }

    /// The picture's width and height in pixels.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The picture's samples, as (height, width, 3) bytes.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// Blends `colour` over a pixel, with `alpha` from 0 to 1. Ignores out-of-bounds positions.
    pub fn blend(&mut self, [x, y]: [usize; 2], colour: Rgb, alpha: f32) {
        if x < self.size[0] && y < self.size[1] {
            let index = y * self.size[0] + x;
            blend(&mut self.pixels_mut()[index], colour, alpha);
        }
    }

    pub(super) fn pixels_mut(&mut self) -> &mut [Rgb] {
        self.pixels.as_chunks_mut().0
    }

    /// The (x, y) of every pixel, in row-major order.
    pub(super) fn points(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [width, height] = self.size;
        (0..width * height).map(move |index| [index % width, index / width])
    }

    /// Resizes with a box filter: each output pixel is the mean of the pixels that it covers.
    pub(super) fn resized(&self, size: [usize; 2]) -> Self {
        let mut resized = Self::blank(size, [0; 3]);
        for point in resized.points() {
            let [columns, rows] = [0, 1].map(|axis| {
                let edge = |at: usize| at * self.size[axis] / size[axis];
                edge(point[axis])..edge(point[axis] + 1).max(edge(point[axis]) + 1)
            });
            let mean = |channel: usize| {
                let indexes = rows.clone().flat_map(|y| columns.clone().map(move |x| (x, y)));
                let value = |(x, y)| usize::from(self.pixels[3 * (y * self.size[0] + x) + channel]);
                (indexes.map(value).sum::<usize>() / (rows.len() * columns.len())) as u8
            };
            resized.blend(point, [0, 1, 2].map(mean), 1.0);
        }
        resized
    }

    pub(super) fn paste(&mut self, other: &Self, [left, top]: [usize; 2]) {
        for ([x, y], &colour) in other.points().zip(other.pixels.as_chunks().0) {
            self.blend([left + x, top + y], colour, 1.0);
        }
    }
}
