//! The inverse DCT of two blocks at once, with the values of libjpeg's exact integer method.
//!
//! That method is a product with a matrix of 13-bit fractions, down the columns and then along the
//! rows, rounded once after each. So any way of summing the products gives its values.

/// Two blocks side by side: 8 rows of 16 coefficients.
pub type Pair = [i16; 128];
/// Where their samples go, row by row.
pub type Samples<'a> = [&'a mut [u8; 16]; 8];
/// Their samples at half the resolution.
pub type Halves = [[u8; 8]; 4];

/// Where the coefficients of a pair's first block go, in the zigzag order of the stream.
pub const PLACES: [u8; 64] = {
    let mut places = [0; 64];
    let mut count = 0;
    let mut diagonal = 0;
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let row = if diagonal % 2 == 1 { step } else { diagonal - step };
            if row < 8 && diagonal - row < 8 {
                places[count] = row * 16 + diagonal - row;
                count += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    places
};

/// The weights of outputs 0 to 3. Output `7 - n` has those of `n`, with the odd ones negated.
const WEIGHTS: [[i16; 8]; 4] = [
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
];
/// The same for half the resolution: each output is the sum of two, and one more bit is rounded away.
const HALF_WEIGHTS: [[i16; 8]; 2] = {
    let mut sums = [[0; 8]; 2];
    let mut at = 0;
    while at < 32 {
        sums[at / 16][at % 8] += WEIGHTS[at / 8][at % 8];
        at += 1;
    }
    sums
};
/// The bits that are rounded away after each pass.
const SHIFTS: [i32; 2] = [11, 18];
/// No picture gives a pass such an input. The library's 16-bit sums overflow on them, so those
/// streams are left to it.
const TOO_LARGE: u16 = 1 << 14;

/// Transforms on any CPU.
pub fn portable(pair: &Pair, steps: &Pair, out: Samples) -> Option<()> {
    for (out, row) in out.into_iter().zip(multiply(pair, steps, &WEIGHTS, SHIFTS)?) {
        *out = row;
    }
    Some(())
}

pub fn halve_portably(pair: &Pair, steps: &Pair) -> Option<Halves> {
    let rows = multiply(pair, steps, &HALF_WEIGHTS, SHIFTS.map(|shift| shift + 1))?;
    Some(std::array::from_fn(|y| std::array::from_fn(|x| rows[y][x / 4 * 8 + x % 4])))
}

/// Each block's samples start at the corner of its place.
fn multiply<const N: usize>(
    pair: &Pair,
    steps: &Pair,
    weights: &[[i16; 8]; N],
    shifts: [i32; 2],
) -> Option<[[u8; 16]; 8]> {
    let mut rows: [[i16; 16]; 8] =
        bytemuck::cast(std::array::from_fn::<_, 128, _>(|at| pair[at].wrapping_mul(steps[at])));
    for shift in shifts {
        if rows.as_flattened().iter().fold(0, |all, value| all | value.unsigned_abs()) >= TOO_LARGE
        {
            return None;
        }
        let input = rows;
        for (output, weights) in weights.iter().enumerate() {
            for x in 0..16 {
                let product = |y: usize| i32::from(input[y][x]) * i32::from(weights[y]);
                let even = [0, 2, 4, 6].map(product).iter().sum::<i32>() + (1 << shift >> 1);
                let odd: i32 = [1, 3, 5, 7].map(product).iter().sum();
                // Written transposed, for the other pass.
                for (y, sum) in [(output, even + odd), (2 * N - 1 - output, even - odd)] {
                    rows[x % 8][x / 8 * 8 + y] = (sum >> shift).clamp(-32768, 32767) as i16;
                }
            }
        }
    }
    Some(rows.map(|row| row.map(|value| (value.clamp(-128, 127) + 128) as u8)))
}

#[cfg(target_arch = "x86_64")]
pub use x86::{avx2, halve_with_avx2};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{HALF_WEIGHTS, Halves, Pair, SHIFTS, Samples, TOO_LARGE, WEIGHTS};

    type Rows = [__m256i; 8];

    /// Transforms with one block in each half of a register.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn avx2(pair: &Pair, steps: &Pair, out: Samples) -> Option<()> {
        let mut sizes = _mm256_setzero_si256();
        let rows = pass::<{ SHIFTS[0] }>(dequantise(pair, steps), &mut sizes);
        let rows = pass::<{ SHIFTS[1] }>(rows, &mut sizes);
        for at in [0, 2, 4, 6] {
            let packed = _mm256_xor_si256(
                _mm256_packs_epi16(rows[at], rows[at + 1]),
                _mm256_set1_epi8(-128),
            );
            let two_rows = _mm256_permute4x64_epi64::<0xD8>(packed);
            *out[at] = bytemuck::cast(_mm256_castsi256_si128(two_rows));
            *out[at + 1] = bytemuck::cast(_mm256_extracti128_si256::<1>(two_rows));
        }
        check(sizes)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn halve_with_avx2(pair: &Pair, steps: &Pair) -> Option<Halves> {
        const FIRST: i32 = SHIFTS[0] + 1;
        const SECOND: i32 = SHIFTS[1] + 1;
        let mut sizes = _mm256_setzero_si256();
        let mut rows = dequantise(pair, steps);
        note_sizes(rows, &mut sizes);
        let left = sums::<FIRST, 2>(rows, false, &HALF_WEIGHTS);
        let right = sums::<FIRST, 2>(rows, true, &HALF_WEIGHTS);
        for at in 0..4 {
            rows[at] = _mm256_packs_epi32(left[at], right[at]);
            rows[at + 4] = _mm256_setzero_si256();
        }
        note_sizes(rows, &mut sizes);
        let [a, b, c, d, ..] = sums::<SECOND, 2>(transpose(rows), false, &HALF_WEIGHTS);
        let columns = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let turn: [u8; 32] = std::array::from_fn(|at| (at % 4 * 4 + at / 4 % 4) as u8);
        let blocks = _mm256_shuffle_epi8(columns, bytemuck::cast(turn));
        let rows = _mm256_permutevar8x32_epi32(blocks, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        check(sizes).map(|()| bytemuck::cast(_mm256_xor_si256(rows, _mm256_set1_epi8(-128))))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn dequantise(pair: &Pair, steps: &Pair) -> Rows {
        let mut rows = [_mm256_setzero_si256(); 8];
        for (at, row) in rows.iter_mut().enumerate() {
            let load = |from: &Pair| bytemuck::cast(from.as_chunks::<16>().0[at]);
            *row = _mm256_mullo_epi16(load(pair), load(steps));
        }
        rows
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn note_sizes(rows: Rows, sizes: &mut __m256i) {
        for row in rows {
            *sizes = _mm256_or_si256(*sizes, _mm256_abs_epi16(row));
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn check(sizes: __m256i) -> Option<()> {
        let too_large = _mm256_set1_epi16(TOO_LARGE.wrapping_neg() as i16);
        (_mm256_testz_si256(sizes, too_large) == 1).then_some(())
    }

    /// Transforms the columns, and transposes. The inputs' sizes are or-ed into `sizes`.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn pass<const SHIFT: i32>(mut rows: Rows, sizes: &mut __m256i) -> Rows {
        note_sizes(rows, sizes);
        let left = sums::<SHIFT, 4>(rows, false, &WEIGHTS);
        let right = sums::<SHIFT, 4>(rows, true, &WEIGHTS);
        for (at, row) in rows.iter_mut().enumerate() {
            *row = _mm256_packs_epi32(left[at], right[at]);
        }
        transpose(rows)
    }

    /// Transforms four columns of each block into `2 * N` rows of 32-bit values.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn sums<const SHIFT: i32, const N: usize>(
        rows: Rows,
        is_right: bool,
        weights: &[[i16; 8]; N],
    ) -> Rows {
        let mut sums = rows;
        for (output, weights) in weights.iter().enumerate() {
            let products = |a: usize, b: usize| {
                let both = match is_right {
                    false => _mm256_unpacklo_epi16(rows[a], rows[b]),
                    true => _mm256_unpackhi_epi16(rows[a], rows[b]),
                };
                _mm256_madd_epi16(both, _mm256_set1_epi32(bytemuck::cast([weights[a], weights[b]])))
            };
            let rounded = _mm256_add_epi32(products(0, 4), _mm256_set1_epi32(1 << SHIFT >> 1));
            let even = _mm256_add_epi32(rounded, products(2, 6));
            let odd = _mm256_add_epi32(products(1, 3), products(5, 7));
            sums[output] = _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd));
            sums[2 * N - 1 - output] = _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd));
        }
        sums
    }

    /// Three perfect shuffles transpose 8 x 8.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn transpose(mut rows: Rows) -> Rows {
        for _ in 0..3 {
            let before = rows;
            for at in 0..4 {
                rows[2 * at] = _mm256_unpacklo_epi16(before[at], before[at + 4]);
                rows[2 * at + 1] = _mm256_unpackhi_epi16(before[at], before[at + 4]);
            }
        }
        rows
    }
}
