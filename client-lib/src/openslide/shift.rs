//! Shifts RGBA pixels by a fraction of a pixel, with rounding that matches OpenSlide's output.

use tilecache_protocol::rgba::{Rgba, add_saturating, unpremultiplied};

pub struct SubpixelShift {
    /// The interpolation weights of the pixel to the right and of the pixel below.
    pub weights: [f32; 2],
    /// The position of the first source pixel, in level pixels.
    pub origin: [i64; 3],
    pub seams: [u32; 2],
    /// Whether to reduce the weights to 7 bits, as OpenSlide does inside a single NDPI tile.
    pub is_fixed_point: bool,
}

/// Multiplies the colour by alpha, so that interpolation weights each colour by its coverage.
fn premultiplied(pixel: Rgba) -> [f32; 4] {
    let alpha = f32::from(pixel[3]) / 255.0;
    let scaled = |channel: usize| f32::from(pixel[channel]) * alpha;
    [scaled(0), scaled(1), scaled(2), pixel[3].into()]
}

/// Adds the weighted sum of four pixels to `painted`, saturating at full alpha.
#[inline]
fn accumulate(painted: Rgba, corners: &[[f32; 4]; 4], weights: [f32; 4]) -> Rgba {
    let mix: [f32; 4] =
        std::array::from_fn(|channel| (0..4).map(|at| corners[at][channel] * weights[at]).sum());
    add_saturating(painted, mix)
}

/// Interpolates four opaque pixels in fixed point, with 7-bit weights.
fn interpolate_fixed_point(corners: [Rgba; 4], weights: [f32; 2]) -> Rgba {
    let [right, down] = weights.map(|weight| (weight * 128.0) as u32);
    let [left, up] = [128 - right, 128 - down];
    let weights = [left * up, right * up, left * down, right * down];
    std::array::from_fn(|channel| {
        let sum: u32 = (0..4).map(|at| u32::from(corners[at][channel]) * weights[at]).sum();
        (sum >> 14) as u8
    })
}

impl SubpixelShift {
    /// Whether the pixel after `at` along `axis` is in a different scanner tile.
    fn is_seam(&self, axis: usize, at: usize) -> bool {
        (self.origin[axis] + at as i64 + 1) % i64::from(self.seams[axis]) == 0
    }

    /// Computes output row `y` from source rows `y` and `y + 1`, which are one pixel longer.
    pub fn row(&self, y: usize, upper: &[Rgba], lower: &[Rgba], out: &mut [Rgba]) {
        let [right, down] = self.weights;
        let [left, up] = self.weights.map(|weight| 1.0 - weight);
        let seam_below = self.is_seam(1, y);
        let weights = [left * up, right * up, left * down, right * down];
        for (x, ((upper, lower), to)) in upper.windows(2).zip(lower.windows(2)).zip(out).enumerate()
        {
            let corners = [upper[0], upper[1], lower[0], lower[1]];
            if self.is_fixed_point {
                *to = interpolate_fixed_point(corners, self.weights);
                continue;
            }
            let corners = corners.map(premultiplied);
            // At a seam, each scanner tile is painted and rounded separately, the last one first.
            let mixed = match usize::from(self.is_seam(0, x)) | usize::from(seam_below) << 1 {
                0 => accumulate([0; 4], &corners, weights),
                seams => (0..4).rev().fold([0; 4], |painted, tile| {
                    let weight = |at: usize| if at & seams == tile { weights[at] } else { 0.0 };
                    accumulate(painted, &corners, std::array::from_fn(weight))
                }),
            };
            *to = unpremultiplied(mixed);
        }
    }
}
