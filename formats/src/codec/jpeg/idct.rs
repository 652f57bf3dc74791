//! The inverse DCT of two blocks at once, with the values of libjpeg's exact integer method.
//!
//! That method is a product with a matrix of 13-bit fractions, down the columns and then along the
//! rows, rounded once after each. So any way of summing the products gives its values.

/// Two blocks side by side: 8 vectors of 16 coefficients, in the order of [`place`].
pub type Pair = [i16; 128];
/// Where their samples go, row by row.
pub type Samples<'a> = [&'a mut [u8; 16]; 8];
/// Their samples at half the resolution.
pub type Halves = [[u8; 8]; 4];

/// Where each frequency is, among those that are multiplied and added in twos.
const TWOS: [usize; 8] = [0, 4, 2, 5, 1, 6, 3, 7];

/// Where a coefficient of a pair's first block is. That of the second is 8 further on. Rows are
/// interleaved and columns sorted as the two passes take them, which saves half of all shuffles.
const fn place(row: usize, column: usize) -> usize {
    let vector = TWOS[row] / 2 * 2 + TWOS[column] / 4;
    16 * vector + TWOS[column] % 4 * 2 + TWOS[row] % 2
}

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
                places[count] = place(row, diagonal - row) as u8;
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
/// The sums are rounded as for libjpeg's scaled IDCT, whose values are levels of an NDPI.
const HALF_WEIGHTS: [[i16; 8]; 2] = [
    [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
    [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
];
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
    let mut rows: [[i16; 16]; 8] = std::array::from_fn(|y| {
        std::array::from_fn(|x| {
            let at = place(y, x % 8) + x / 8 * 8;
            pair[at].wrapping_mul(steps[at])
        })
    });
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

    use super::{HALF_WEIGHTS, Halves, Pair, SHIFTS, Samples, TOO_LARGE, TWOS, WEIGHTS};

    type Vectors = [__m256i; 8];
    /// Each two frequencies of four columns, or four rows of those.
    type Four = [__m256i; 4];

    /// Transforms with one block in each half of a register.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn avx2(pair: &Pair, steps: &Pair, out: Samples) -> Option<()> {
        let mut sizes = _mm256_setzero_si256();
        let [a, b, c, d, e, f, g, h] = down::<{ SHIFTS[0] }, 4>(pair, steps, &WEIGHTS, &mut sizes);
        for (half, rows) in [[a, b, c, d], [e, f, g, h]].into_iter().enumerate() {
            let [a, b, c, d, e, f, g, h] =
                sums::<{ SHIFTS[1] }, 4>(transpose(rows), &WEIGHTS, &mut sizes);
            let left = to_bytes([a, b, c, d]);
            let right = to_bytes([e, f, g, h]);
            let twos = [_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)];
            for (at, two) in [4 * half, 4 * half + 2].into_iter().zip(twos) {
                let two = _mm256_permute4x64_epi64::<0xD8>(two);
                *out[at] = bytemuck::cast(_mm256_castsi256_si128(two));
                *out[at + 1] = bytemuck::cast(_mm256_extracti128_si256::<1>(two));
            }
        }
        check(sizes)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn halve_with_avx2(pair: &Pair, steps: &Pair) -> Option<Halves> {
        let mut sizes = _mm256_setzero_si256();
        let [a, b, c, d, ..] = down::<{ SHIFTS[0] + 1 }, 2>(pair, steps, &HALF_WEIGHTS, &mut sizes);
        let [a, b, c, d, ..] =
            sums::<{ SHIFTS[1] + 1 }, 2>(transpose([a, b, c, d]), &HALF_WEIGHTS, &mut sizes);
        let side_by_side = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let rows = _mm256_permutevar8x32_epi32(to_bytes([a, b, c, d]), side_by_side);
        check(sizes).map(|()| bytemuck::cast(rows))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn check(sizes: __m256i) -> Option<()> {
        let too_large = _mm256_set1_epi16(TOO_LARGE.wrapping_neg() as i16);
        (_mm256_testz_si256(sizes, too_large) == 1).then_some(())
    }

    /// Transforms the columns into `2 * N` rows of 16-bit values.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn down<const SHIFT: i32, const N: usize>(
        pair: &Pair,
        steps: &Pair,
        weights: &[[i16; 8]; N],
        sizes: &mut __m256i,
    ) -> Vectors {
        let one = |at: usize| {
            let load = |from: &Pair| bytemuck::cast(from.as_chunks::<16>().0[at]);
            _mm256_mullo_epi16(load(pair), load(steps))
        };
        let mut rows = sums::<SHIFT, N>([one(0), one(2), one(4), one(6)], weights, sizes);
        let right = sums::<SHIFT, N>([one(1), one(3), one(5), one(7)], weights, sizes);
        for (row, right) in rows.iter_mut().zip(right) {
            *row = _mm256_packs_epi32(*row, right);
        }
        rows
    }

    /// Gives `2 * N` outputs of 32 bits. The inputs' sizes are or-ed into `sizes`.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn sums<const SHIFT: i32, const N: usize>(
        twos: Four,
        weights: &[[i16; 8]; N],
        sizes: &mut __m256i,
    ) -> Vectors {
        for two in twos {
            *sizes = _mm256_or_si256(*sizes, _mm256_abs_epi16(two));
        }
        let mut sums = [_mm256_setzero_si256(); 8];
        for (output, weights) in weights.iter().enumerate() {
            let products = |a: usize, b: usize| {
                let weights = _mm256_set1_epi32(bytemuck::cast([weights[a], weights[b]]));
                _mm256_madd_epi16(twos[TWOS[a] / 2], weights)
            };
            let rounded = _mm256_add_epi32(products(0, 4), _mm256_set1_epi32(1 << SHIFT >> 1));
            let even = _mm256_add_epi32(rounded, products(2, 6));
            let odd = _mm256_add_epi32(products(1, 3), products(5, 7));
            sums[output] = _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd));
            sums[2 * N - 1 - output] = _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd));
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn transpose([a, b, c, d]: Four) -> Four {
        let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
        let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
        [
            _mm256_unpacklo_epi64(low[0], low[1]),
            _mm256_unpackhi_epi64(low[0], low[1]),
            _mm256_unpacklo_epi64(high[0], high[1]),
            _mm256_unpackhi_epi64(high[0], high[1]),
        ]
    }

    /// Turns four columns of four values into rows of samples.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn to_bytes([a, b, c, d]: Four) -> __m256i {
        let columns = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let turn = [[0u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]; 2];
        _mm256_xor_si256(_mm256_shuffle_epi8(columns, bytemuck::cast(turn)), _mm256_set1_epi8(-128))
    }
}
