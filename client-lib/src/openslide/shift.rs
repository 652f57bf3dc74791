//! Shifts RGBA pixels by a fraction of a pixel, with the rounding that OpenSlide was measured to
//! have. Half-transparent edges need it: there, one step of rounding is many grey levels.

use super::colour::{Rgba, unpremultiplied};

pub struct Shift {
    /// The weights of the pixel to the right, and of the one below.
    pub weights: [f32; 2],
    /// Where the source rows start, in the level.
    pub origin: [i64; 3],
    pub seams: [u32; 2],
    /// Whether all comes from inside one tile of an NDPI, where the weights have only 7 bits.
    pub is_coarse: bool,
}

/// Colours mix by their opacity.
fn premultiplied(pixel: Rgba) -> [f32; 4] {
    let alpha = f32::from(pixel[3]) / 255.0;
    [
        f32::from(pixel[0]) * alpha,
        f32::from(pixel[1]) * alpha,
        f32::from(pixel[2]) * alpha,
        pixel[3].into(),
    ]
}

/// Adds weighted pixels to what is painted already, up to full opacity.
#[inline]
fn add(painted: Rgba, corners: &[[f32; 4]; 4], weights: [f32; 4]) -> Rgba {
    let mix: [f32; 4] =
        std::array::from_fn(|channel| (0..4).map(|at| corners[at][channel] * weights[at]).sum());
    let room = f32::from(255 - painted[3]);
    let share = if mix[3] > room { room / mix[3] } else { 1.0 };
    std::array::from_fn(|channel| {
        ((f32::from(painted[channel]) + mix[channel] * share) * (256.0 / 255.0)) as u8
    })
}

/// Mixes opaque pixels in whole numbers.
fn mix_coarsely(corners: [Rgba; 4], weights: [f32; 2]) -> Rgba {
    let [right, down] = weights.map(|weight| (weight * 128.0) as u32);
    let [left, up] = [128 - right, 128 - down];
    let weights = [left * up, right * up, left * down, right * down];
    std::array::from_fn(|channel| {
        let sum: u32 = (0..4).map(|at| u32::from(corners[at][channel]) * weights[at]).sum();
        (sum >> 14) as u8
    })
}

impl Shift {
    /// Whether the pixel after `at` is in another of the scanner's tiles.
    fn is_seam(&self, axis: usize, at: usize) -> bool {
        (self.origin[axis] + at as i64 + 1) % i64::from(self.seams[axis]) == 0
    }

    /// Makes row `y` from source rows `y` and `y + 1`, which are one pixel longer.
    pub fn row(&self, y: usize, upper: &[Rgba], lower: &[Rgba], out: &mut [Rgba]) {
        let [right, down] = self.weights;
        let [left, up] = self.weights.map(|weight| 1.0 - weight);
        let seam_below = self.is_seam(1, y);
        let weights = [left * up, right * up, left * down, right * down];
        for (x, ((upper, lower), to)) in upper.windows(2).zip(lower.windows(2)).zip(out).enumerate()
        {
            let corners = [upper[0], upper[1], lower[0], lower[1]];
            if self.is_coarse {
                *to = mix_coarsely(corners, self.weights);
                continue;
            }
            let corners = corners.map(premultiplied);
            // Each of those tiles is painted and rounded by itself, the last one first.
            let mixed = match usize::from(self.is_seam(0, x)) | usize::from(seam_below) << 1 {
                0 => add([0; 4], &corners, weights),
                seams => (0..4).rev().fold([0; 4], |painted, tile| {
                    let own = |at: usize| if at & seams == tile { weights[at] } else { 0.0 };
                    add(painted, &corners, std::array::from_fn(own))
                }),
            };
            *to = unpremultiplied(mixed);
        }
    }
}
