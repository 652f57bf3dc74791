//! An RGB picture to draw on.

pub type Rgb = [u8; 3];

/// Rows of 8-bit RGB.
#[derive(Clone, Debug)]
pub struct Picture {
    size: [usize; 2],
    pixels: Vec<u8>,
}

impl Picture {
    /// One of a single colour.
    pub fn blank(size: [usize; 2], colour: Rgb) -> Self {
        Self { size, pixels: colour.repeat(size[0] * size[1]) }
    }

    pub(super) fn of(size: [usize; 2], pixels: Vec<u8>) -> Self {
        Self { size, pixels }
    }

    /// Width and height.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// Its bytes.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// Moves a pixel towards a colour, by an `opacity` from 0 to 1. One outside is left out.
    pub fn blend(&mut self, [x, y]: [usize; 2], colour: Rgb, opacity: f32) {
        if x < self.size[0] && y < self.size[1] {
            let pixel = &mut self.pixels[3 * (y * self.size[0] + x)..];
            for (own, new) in pixel.iter_mut().zip(colour) {
                *own = (f32::from(*own) * (1.0 - opacity) + f32::from(new) * opacity) as u8;
            }
        }
    }

    /// Each pixel's (x, y).
    pub(super) fn points(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [width, height] = self.size;
        (0..width * height).map(move |index| [index % width, index / width])
    }

    /// The same at another size. Each pixel is the mean of those that it covers.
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
