//! Tracks where an image lies in the input that it is made from.

/// An affine map from a point of the image to a point of the input, both measured from the centre.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The point of the input that lies at the image's centre.
    pub centre: [f64; 2],
    /// The move in the input for a move of one pixel along the image's x axis, and along its y.
    axes: [[f64; 2]; 2],
}

impl Frame {
    pub const IDENTITY: Self = Self { centre: [0.0; 2], axes: [[1.0, 0.0], [0.0, 1.0]] };

    /// The point of the input that lies at a point of the image.
    pub fn locate(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| self.centre[axis] + x * self.axes[0][axis] + y * self.axes[1][axis])
    }

    /// Moves the image's centre by a number of its pixels.
    pub fn shift(&mut self, pixels: [f64; 2]) {
        self.centre = self.locate(pixels);
    }

    /// Makes the image's pixels `factor` times as long along `axis`. A factor of -1 flips it.
    pub fn scale(&mut self, axis: usize, factor: f64) {
        self.axes[axis] = self.axes[axis].map(|length| length * factor);
    }

    pub fn transpose(&mut self) {
        self.axes.reverse();
    }
}
