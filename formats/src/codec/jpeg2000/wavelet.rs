//! The inverse wavelet transforms (DWT) and component transforms (ICT and RCT). They use OpenJPEG's
//! constants and order of operations, so the floating-point results are bit-exact with OpenJPEG's.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use super::SIGN_BIT;
use crate::codec::scratch_slice;

/// The distance in samples that an error at a window's edge spreads during one level of synthesis.
pub const MARGIN: usize = 4;

/// A coefficient: `f32` for the 9/7 wavelet, and `i32` for the reversible 5/3.
pub trait Sample: Pod {
    /// The number of lifting steps. They alternate, starting with the low-pass samples.
    const STEPS: usize;

    fn dequantise(decoded: u32, step_size: f32) -> Self;
    /// The factor for a subband along an axis on which the resolution level has `length` samples.
    fn gain(is_high: bool, length: usize) -> Self;
    fn scale(self, gain: Self) -> Self;
    /// Lifts the first of three chunks, which is between the other two.
    fn lift<V: Simd>(simd: V, step: usize, chunks: [Chunk<Self>; 3]) -> Chunk<Self>;
    fn inverse_mct(components: [Self; 3]) -> [Self; 3];
    fn to_byte(self) -> u8;
}

impl Sample for f32 {
    const STEPS: usize = 4;

    #[inline(always)]
    fn dequantise(decoded: u32, step_size: f32) -> Self {
        let magnitude = (decoded & !SIGN_BIT) as i32 as f32 * (0.5 * step_size);
        f32::from_bits(magnitude.to_bits() | decoded & SIGN_BIT)
    }

    #[inline(always)]
    fn gain(is_high: bool, length: usize) -> Self {
        if length == 1 { 1.0 } else { [1.230_174_1, 1.625_732_4][usize::from(is_high)] }
    }

    #[inline(always)]
    fn scale(self, gain: Self) -> Self {
        self * gain
    }

    #[inline(always)]
    fn lift<V: Simd>(simd: V, step: usize, [own, before, after]: [Chunk<Self>; 3]) -> Chunk<Self> {
        static WEIGHTS: [f32; 4] = [-0.443_506_87, -0.882_911_1, 0.052_980_117, 1.586_134_3];
        let sum = f32x8::load_array(simd, before) + f32x8::load_array(simd, after);
        (f32x8::load_array(simd, own) + sum * WEIGHTS[step]).to_array()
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
    fn dequantise(decoded: u32, _: f32) -> Self {
        let magnitude = (decoded & !SIGN_BIT) as i32 / 2;
        if decoded & SIGN_BIT == 0 { magnitude } else { -magnitude }
    }

    #[inline(always)]
    fn gain(_: bool, _: usize) -> Self {
        1
    }

    #[inline(always)]
    fn scale(self, _: Self) -> Self {
        self
    }

    #[inline(always)]
    fn lift<V: Simd>(simd: V, step: usize, [own, before, after]: [Chunk<Self>; 3]) -> Chunk<Self> {
        let own = i32x8::load_array(simd, own);
        let sum = i32x8::load_array(simd, before) + i32x8::load_array(simd, after);
        if step == 0 { own - ((sum + 2) >> 2) } else { own + (sum >> 1) }.to_array()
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

/// The loops take this many samples at a time, and so have no scalar tail.
const CHUNK: usize = 8;
type Chunk<S> = [S; CHUNK];
/// The samples that symmetric extension adds at each end of a subband's row.
const EXTENSION: usize = 2;
/// The rows that take each horizontal lifting step together. A step would stall if it read the
/// samples that the step before had only just written.
const STRIP_ROWS: usize = 8;

/// The four subbands of a rectangle of a resolution level. Even rows hold a row of LL then HL, and
/// odd rows a row of LH then HH. Each is extended, padded, and scaled for the horizontal synthesis.
pub struct Subbands<'a, S> {
    samples: &'a mut [S],
    width: usize,
}

impl<'a, S: Sample> Subbands<'a, S> {
    /// Zeroed subbands, for a rectangle that starts at even coordinates.
    #[inline(always)]
    pub fn new(storage: &'a mut Vec<u32>, [width, height]: [usize; 2]) -> Self {
        let samples = scratch_slice(storage, 2 * Self::half_pitch(width) * height);
        samples.fill(0);
        Self { samples: bytemuck::cast_slice_mut(samples), width }
    }

    #[inline(always)]
    fn half_pitch(width: usize) -> usize {
        (width.div_ceil(2) + 2 * EXTENSION - 1).next_multiple_of(CHUNK) + 2
    }

    /// Sets a subband's samples in one row, from a column on.
    #[inline(always)]
    pub fn set(&mut self, is_high: [bool; 2], [x, y]: [usize; 2], values: impl Iterator<Item = S>) {
        let half = 2 * (2 * y + usize::from(is_high[1])) + usize::from(is_high[0]);
        let samples = &mut self.samples[half * Self::half_pitch(self.width) + EXTENSION + x..];
        let gain = S::gain(is_high[0], self.width);
        for (sample, value) in samples.iter_mut().zip(values) {
            *sample = value.scale(gain);
        }
    }

    /// Synthesises the rectangle into rows of `pitch` samples, which [`pitch_for`] gives.
    #[inline(always)]
    pub fn synthesise<V: Simd>(self, simd: V, out: &mut [S]) {
        let (half_pitch, pitch) = (Self::half_pitch(self.width), pitch_for(self.width));
        let height = self.samples.len() / (2 * half_pitch);
        let extension = self.extension();
        let mut y = 0;
        for strip in self.samples.chunks_mut(STRIP_ROWS * 2 * half_pitch) {
            if self.width > 1 {
                lift_rows(simd, strip, half_pitch, &extension);
            }
            for row in strip.chunks_exact(2 * half_pitch) {
                let (low, high) = (&row[EXTENSION..], &row[half_pitch + EXTENSION..]);
                let gain = S::gain(y % 2 == 1, height);
                let pairs = out[y * pitch..][..pitch].as_chunks_mut::<2>().0;
                for ((pair, &low), &high) in pairs.iter_mut().zip(low).zip(high) {
                    *pair = [low.scale(gain), high.scale(gain)];
                }
                lift_columns(simd, out, pitch, height, y);
                y += 1;
            }
        }
        for y in height..height + S::STEPS {
            lift_columns(simd, out, pitch, height, y);
        }
    }

    /// The index in a row of each sample that symmetric extension adds, and of the one it copies.
    #[inline(always)]
    fn extension(&self) -> [[usize; 2]; 4 * EXTENSION] {
        let (last, half_pitch) = (self.width as isize - 1, Self::half_pitch(self.width));
        let index =
            |x: isize| (x & 1) as usize * half_pitch + ((x >> 1) + EXTENSION as isize) as usize;
        [-4, -3, -2, -1, last + 1, last + 2, last + 3, last + 4].map(|x| {
            let wrapped = x.rem_euclid((2 * last).max(1));
            [index(x), index(wrapped.min(2 * last - wrapped))]
        })
    }
}

/// The distance between the rows that [`Subbands::synthesise`] writes.
#[inline(always)]
pub fn pitch_for(width: usize) -> usize {
    width.next_multiple_of(2 * CHUNK)
}

#[inline(always)]
fn lift_all<V: Simd, S: Sample>(
    simd: V,
    step: usize,
    samples: &mut [S],
    before: &[S],
    after: &[S],
) {
    let neighbours = before.as_chunks::<CHUNK>().0.iter().zip(after.as_chunks::<CHUNK>().0);
    for (samples, (before, after)) in samples.as_chunks_mut::<CHUNK>().0.iter_mut().zip(neighbours)
    {
        *samples = S::lift(simd, step, [*samples, *before, *after]);
    }
}

/// The horizontal synthesis of some rows, which leaves the even and odd samples apart.
#[inline(always)]
fn lift_rows<V: Simd, S: Sample>(
    simd: V,
    rows: &mut [S],
    half_pitch: usize,
    extension: &[[usize; 2]],
) {
    for row in rows.chunks_exact_mut(2 * half_pitch) {
        for &[to, from] in extension {
            row[to] = row[from];
        }
    }
    for step in 0..S::STEPS {
        for row in rows.chunks_exact_mut(2 * half_pitch) {
            let (low, high) = row.split_at_mut(half_pitch);
            match step % 2 {
                0 => lift_all(simd, step, &mut low[1..], high, &high[1..]),
                _ => lift_all(simd, step, &mut high[1..], &low[1..], &low[2..]),
            }
        }
    }
}

/// The vertical lifting steps that row `y` makes possible. Each step runs one row behind the last,
/// so rows stay in the CPU cache.
#[inline(always)]
fn lift_columns<V: Simd, S: Sample>(
    simd: V,
    rows: &mut [S],
    pitch: usize,
    height: usize,
    y: usize,
) {
    if y.is_multiple_of(2) || height == 1 {
        return;
    }
    for step in 0..S::STEPS {
        let Some(y) = y.checked_sub(step + 1).filter(|&y| y < height) else { continue };
        let (earlier, rest) = rows.split_at_mut(y * pitch);
        let (row, later) = rest.split_at_mut(pitch);
        let above = if y > 0 { &earlier[earlier.len() - pitch..] } else { &*later };
        let below = if y + 1 < height { &*later } else { above };
        lift_all(simd, step, row, above, below);
    }
}
