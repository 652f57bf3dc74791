//! The inverse wavelet transforms (DWT) and component transforms (ICT and RCT). They use OpenJPEG's
//! constants and order of operations, so the floating-point results are bit-exact with OpenJPEG's.

use bytemuck::Pod;

/// The distance in samples that an error at a window's edge spreads during one level of synthesis.
pub const MARGIN: usize = 4;

/// A coefficient: `f32` for the 9/7 wavelet, and `i32` for the reversible 5/3.
pub trait Sample: Pod {
    /// The number of lifting steps. They alternate, starting with the low-pass samples.
    const STEPS: usize;

    fn dequantise(doubled: i32, step_size: f32) -> Self;
    fn scale(self, is_high: bool) -> Self;
    fn lift(self, step: usize, before: Self, after: Self) -> Self;
    fn inverse_mct(components: [Self; 3]) -> [Self; 3];
    fn to_byte(self) -> u8;
}

impl Sample for f32 {
    const STEPS: usize = 4;

    #[inline(always)]
    fn dequantise(doubled: i32, step_size: f32) -> Self {
        doubled as f32 * (0.5 * step_size)
    }

    #[inline(always)]
    fn scale(self, is_high: bool) -> Self {
        self * if is_high { 1.625_732_4 } else { 1.230_174_1 }
    }

    #[inline(always)]
    fn lift(self, step: usize, before: Self, after: Self) -> Self {
        self + (before + after) * [-0.443_506_87, -0.882_911_1, 0.052_980_117, 1.586_134_3][step]
    }

    #[inline(always)]
    fn inverse_mct([luma, blue, red]: [Self; 3]) -> [Self; 3] {
        [luma + red * 1.402, luma - blue * 0.34413 - red * 0.71414, luma + blue * 1.772]
    }

    #[inline(always)]
    fn to_byte(self) -> u8 {
        // Adding the bias rounds and level-shifts into the low bits. A cast would not vectorise.
        const ROUNDING_BIAS: f32 = (3 << 22) as f32 + 128.0;
        (self.clamp(-128.0, 127.0) + ROUNDING_BIAS).to_bits() as u8
    }
}

impl Sample for i32 {
    const STEPS: usize = 2;

    #[inline(always)]
    fn dequantise(doubled: i32, _: f32) -> Self {
        doubled / 2
    }

    #[inline(always)]
    fn scale(self, _: bool) -> Self {
        self
    }

    #[inline(always)]
    fn lift(self, step: usize, before: Self, after: Self) -> Self {
        let sum = before.wrapping_add(after);
        match step {
            0 => self.wrapping_sub(sum.wrapping_add(2) >> 2),
            _ => self.wrapping_add(sum >> 1),
        }
    }

    #[inline(always)]
    fn inverse_mct([luma, blue, red]: [Self; 3]) -> [Self; 3] {
        let green = luma.wrapping_sub(blue.wrapping_add(red) >> 2);
        [red.wrapping_add(green), green, blue.wrapping_add(green)]
    }

    #[inline(always)]
    fn to_byte(self) -> u8 {
        (self.clamp(-128, 127) + 128) as u8
    }
}

#[inline(always)]
fn lift_all<S: Sample>(step: usize, samples: &mut [S], before: &[S], after: &[S]) {
    for ((sample, &before), &after) in samples.iter_mut().zip(before).zip(after) {
        *sample = sample.lift(step, before, after);
    }
}

#[inline(always)]
fn scale_all<S: Sample>(samples: &mut [S], is_high: bool) {
    for sample in samples {
        *sample = sample.scale(is_high);
    }
}

/// The scratch samples needed for a row's low-pass and high-pass halves. Each half is padded to a
/// multiple of 32, so that the vectorised lifting loops have no scalar tail.
pub fn row_scratch_len(width: usize) -> usize {
    2 * (width.div_ceil(2).next_multiple_of(32) + 2)
}

/// Synthesises a row from its low-pass half then high-pass half, with symmetric extension.
#[inline(always)]
fn synthesise_row<S: Sample>(halves: &[S], scratch: &mut [S], out: &mut [S]) {
    let highs = halves.len() / 2;
    let lows = halves.len() - highs;
    if highs == 0 {
        return out.copy_from_slice(halves);
    }
    scratch.fill(S::zeroed());
    let (low, high) = scratch.split_at_mut(scratch.len() / 2);
    let count = low.len() - 2;
    low[..lows].copy_from_slice(&halves[..lows]);
    high[1..=highs].copy_from_slice(&halves[lows..]);
    scale_all(&mut low[..count], false);
    scale_all(&mut high[1..=count], true);
    for step in (0..S::STEPS).step_by(2) {
        high[0] = high[1];
        high[highs + 1] = high[highs];
        lift_all(step, &mut low[..count], high, &high[1..]);
        low[lows] = low[lows - 1];
        lift_all(step + 1, &mut high[1..=count], low, &low[1..]);
    }
    let (pairs, odd) = out.as_chunks_mut();
    for ((pair, &low), &high) in pairs.iter_mut().zip(&*low).zip(&high[1..]) {
        *pair = [low, high];
    }
    odd.copy_from_slice(&low[highs..lows]);
}

/// Synthesises a resolution level of `width` columns from its subbands. Even rows of `bands` hold a
/// row of LL then HL, and odd rows a row of LH then HH.
#[inline(always)]
pub fn synthesise<S: Sample>(bands: &[S], width: usize, scratch: &mut [S], out: &mut [S]) {
    let height = bands.len() / width;
    // Each vertical lifting step runs one row behind the last, so rows stay in the CPU cache.
    for y in 0..height + S::STEPS {
        if y < height {
            let row = &mut out[y * width..][..width];
            synthesise_row(&bands[y * width..][..width], scratch, row);
            if height > 1 {
                scale_all(row, y % 2 == 1);
            }
        }
        if y % 2 == 0 || height == 1 {
            continue;
        }
        for step in 0..S::STEPS {
            let Some(y) = y.checked_sub(step + 1).filter(|&y| y < height) else { continue };
            let (earlier, rest) = out[..height * width].split_at_mut(y * width);
            let (row, later) = rest.split_at_mut(width);
            let above = if y > 0 { &earlier[earlier.len() - width..] } else { &*later };
            let below = if y + 1 < height { &*later } else { above };
            lift_all(step, row, above, below);
        }
    }
}
