//! The inverse DCT of two blocks at once, with the values of libjpeg's exact integer method.
//!
//! That method is a product with a matrix of 13-bit fractions, down the columns and then along the
//! rows, rounded once after each. So any way of summing the products gives its values.

/// Two blocks side by side: 8 rows of 16 coefficients.
pub type Pair = [i16; 128];
/// Where their samples go, row by row.
pub type Samples<'a> = [&'a mut [u8; 16]; 8];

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
/// The bits that are rounded away after each pass.
const SHIFTS: [i32; 2] = [11, 18];
/// No picture gives a pass such an input. The library's 16-bit sums overflow on them, so those
/// streams are left to it.
const TOO_LARGE: u16 = 1 << 14;

/// Transforms on any CPU.
pub fn portable(pair: &Pair, steps: &Pair, out: Samples) -> Option<()> {
    let mut rows: [[i16; 16]; 8] =
        bytemuck::cast(std::array::from_fn::<_, 128, _>(|at| pair[at].wrapping_mul(steps[at])));
    for shift in SHIFTS {
        if rows.as_flattened().iter().fold(0, |all, value| all | value.unsigned_abs()) >= TOO_LARGE
        {
            return None;
        }
        let input = rows;
        for (output, weights) in WEIGHTS.iter().enumerate() {
            for x in 0..16 {
                let product = |y: usize| i32::from(input[y][x]) * i32::from(weights[y]);
                let even = [0, 2, 4, 6].map(product).iter().sum::<i32>() + (1 << shift >> 1);
                let odd: i32 = [1, 3, 5, 7].map(product).iter().sum();
                // Written transposed, for the other pass.
                for (y, sum) in [(output, even + odd), (7 - output, even - odd)] {
                    rows[x % 8][x / 8 * 8 + y] = (sum >> shift).clamp(-32768, 32767) as i16;
                }
            }
        }
    }
    for (out, row) in out.into_iter().zip(rows) {
        *out = row.map(|value| (value.clamp(-128, 127) + 128) as u8);
    }
    Some(())
}

#[cfg(target_arch = "x86_64")]
pub use x86::avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Pair, SHIFTS, Samples, TOO_LARGE, WEIGHTS};

    type Rows = [__m256i; 8];

    /// Transforms with one block in each half of a register.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn avx2(pair: &Pair, steps: &Pair, out: Samples) -> Option<()> {
        let mut sizes = _mm256_setzero_si256();
        let mut rows = [sizes; 8];
        for (at, row) in rows.iter_mut().enumerate() {
            let load = |from: &Pair| bytemuck::cast(from.as_chunks::<16>().0[at]);
            *row = _mm256_mullo_epi16(load(pair), load(steps));
        }
        let rows = pass::<{ SHIFTS[0] }>(rows, &mut sizes);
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
        let too_large = _mm256_set1_epi16(TOO_LARGE.wrapping_neg() as i16);
        (_mm256_testz_si256(sizes, too_large) == 1).then_some(())
    }

    /// Transforms the columns, and transposes. The inputs' sizes are or-ed into `sizes`.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn pass<const SHIFT: i32>(rows: Rows, sizes: &mut __m256i) -> Rows {
        for row in rows {
            *sizes = _mm256_or_si256(*sizes, _mm256_abs_epi16(row));
        }
        let mut halves = [rows; 2];
        for (half, sums) in halves.iter_mut().enumerate() {
            for (output, weights) in WEIGHTS.iter().enumerate() {
                let products = |a: usize, b: usize| {
                    let both = match half {
                        0 => _mm256_unpacklo_epi16(rows[a], rows[b]),
                        _ => _mm256_unpackhi_epi16(rows[a], rows[b]),
                    };
                    _mm256_madd_epi16(
                        both,
                        _mm256_set1_epi32(bytemuck::cast([weights[a], weights[b]])),
                    )
                };
                let rounded = _mm256_add_epi32(products(0, 4), _mm256_set1_epi32(1 << SHIFT >> 1));
                let even = _mm256_add_epi32(rounded, products(2, 6));
                let odd = _mm256_add_epi32(products(1, 3), products(5, 7));
                sums[output] = _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd));
                sums[7 - output] = _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd));
            }
        }
        let mut rows = rows;
        for (at, row) in rows.iter_mut().enumerate() {
            *row = _mm256_packs_epi32(halves[0][at], halves[1][at]);
        }
        // Three perfect shuffles transpose 8 x 8.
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
