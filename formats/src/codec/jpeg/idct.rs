//! The inverse DCT of two blocks at once, bit-exact with libjpeg's accurate integer method (islow).
//!
//! islow multiplies by a matrix of 13-bit fixed-point weights, first down the columns and then
//! along the rows, and rounds once after each pass. Any order of summing gives the same result.

/// Two adjacent blocks: 8 vectors of 16 coefficients, in the order of [`coefficient_index`].
pub type BlockPair = [i16; 128];
/// The 8 output rows of a block pair, each of 16 samples.
pub type OutputRows<'a> = [&'a mut [u8; 16]; 8];
/// The samples of a block pair at half resolution: 4 rows of 8.
pub type HalfSamples = [[u8; 8]; 4];

/// Each frequency's position in the order (0, 4, 2, 6, 1, 3, 5, 7), which pairs up the frequencies
/// that one multiply-add instruction combines.
const FREQ_ORDER: [usize; 8] = [0, 4, 2, 5, 1, 6, 3, 7];

/// The index in a [`BlockPair`] of a first-block coefficient. Add 8 for the second block. Rows are
/// interleaved and columns permuted as the two passes need them, which halves the shuffles.
const fn coefficient_index(row: usize, column: usize) -> usize {
    let vector = FREQ_ORDER[row] / 2 * 2 + FREQ_ORDER[column] / 4;
    16 * vector + FREQ_ORDER[column] % 4 * 2 + FREQ_ORDER[row] % 2
}

/// Maps a position in the zigzag sequence to its [`coefficient_index`].
pub const ZIGZAG: [u8; 64] = {
    let mut zigzag = [0; 64];
    let mut count = 0;
    let mut diagonal = 0;
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let row = if diagonal % 2 == 1 { step } else { diagonal - step };
            if row < 8 && diagonal - row < 8 {
                zigzag[count] = coefficient_index(row, diagonal - row) as u8;
                count += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    zigzag
};

/// IDCT weights for outputs 0 to 3. Output `7 - n` uses those of `n`, negating odd frequencies.
const WEIGHTS: [[i16; 8]; 4] = [
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
];
/// The half-resolution IDCT weights: each output sums two full-size outputs, and shifts one more
/// bit. The rounding matches libjpeg's scaled IDCT, which defines some levels of an NDPI.
const HALF_WEIGHTS: [[i16; 8]; 2] = [
    [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
    [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
];
/// The right shift that descales the result of each pass.
const SHIFTS: [i32; 2] = [11, 18];
/// Real images never give a pass an input of this magnitude. The library's 16-bit sums overflow on
/// such inputs, so those streams are left to the library.
const INPUT_LIMIT: u16 = 1 << 14;

/// Dequantises and transforms a block pair on any CPU. `None` if an input is too large.
pub fn portable(pair: &BlockPair, quant: &BlockPair, out: OutputRows) -> Option<()> {
    for (out, row) in out.into_iter().zip(transform(pair, quant, &WEIGHTS, SHIFTS)?) {
        *out = row;
    }
    Some(())
}

pub fn half_portable(pair: &BlockPair, quant: &BlockPair) -> Option<HalfSamples> {
    let rows = transform(pair, quant, &HALF_WEIGHTS, SHIFTS.map(|shift| shift + 1))?;
    Some(std::array::from_fn(|y| std::array::from_fn(|x| rows[y][x / 4 * 8 + x % 4])))
}

/// Computes both IDCT passes. Each block's `2 * N` x `2 * N` samples start at column 0 or 8.
fn transform<const N: usize>(
    pair: &BlockPair,
    quant: &BlockPair,
    weights: &[[i16; 8]; N],
    shifts: [i32; 2],
) -> Option<[[u8; 16]; 8]> {
    let mut rows: [[i16; 16]; 8] = std::array::from_fn(|y| {
        std::array::from_fn(|x| {
            let at = coefficient_index(y, x % 8) + x / 8 * 8;
            pair[at].wrapping_mul(quant[at])
        })
    });
    for shift in shifts {
        if rows.as_flattened().iter().fold(0, |all, value| all | value.unsigned_abs())
            >= INPUT_LIMIT
        {
            return None;
        }
        let input = rows;
        for (output, weights) in weights.iter().enumerate() {
            for x in 0..16 {
                let product = |y: usize| i32::from(input[y][x]) * i32::from(weights[y]);
                let even = [0, 2, 4, 6].map(product).iter().sum::<i32>() + (1 << shift >> 1);
                let odd: i32 = [1, 3, 5, 7].map(product).iter().sum();
                // Write the output transposed, ready for the other pass.
                for (y, sum) in [(output, even + odd), (2 * N - 1 - output, even - odd)] {
                    rows[x % 8][x / 8 * 8 + y] = (sum >> shift).clamp(-32768, 32767) as i16;
                }
            }
        }
    }
    Some(rows.map(|row| row.map(|value| (value.clamp(-128, 127) + 128) as u8)))
}

#[cfg(target_arch = "x86_64")]
pub use x86::{avx2, half_avx2};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{
        BlockPair, FREQ_ORDER, HALF_WEIGHTS, HalfSamples, INPUT_LIMIT, OutputRows, SHIFTS, WEIGHTS,
    };

    type Vectors = [__m256i; 8];
    /// Four vectors: the four frequency pairs of four columns or rows, or four rows of samples.
    type FourVectors = [__m256i; 4];

    /// Dequantises and transforms a block pair, with one block in each 128-bit lane.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn avx2(pair: &BlockPair, quant: &BlockPair, out: OutputRows) -> Option<()> {
        let mut magnitudes = _mm256_setzero_si256();
        let [a, b, c, d, e, f, g, h] =
            column_pass::<{ SHIFTS[0] }, 4>(pair, quant, &WEIGHTS, &mut magnitudes);
        for (half, rows) in [[a, b, c, d], [e, f, g, h]].into_iter().enumerate() {
            let [a, b, c, d, e, f, g, h] =
                idct_1d::<{ SHIFTS[1] }, 4>(transpose(rows), &WEIGHTS, &mut magnitudes);
            let left = to_bytes([a, b, c, d]);
            let right = to_bytes([e, f, g, h]);
            let interleaved =
                [_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)];
            for (at, vector) in [4 * half, 4 * half + 2].into_iter().zip(interleaved) {
                let vector = _mm256_permute4x64_epi64::<0xD8>(vector);
                *out[at] = bytemuck::cast(_mm256_castsi256_si128(vector));
                *out[at + 1] = bytemuck::cast(_mm256_extracti128_si256::<1>(vector));
            }
        }
        check_range(magnitudes)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn half_avx2(pair: &BlockPair, quant: &BlockPair) -> Option<HalfSamples> {
        let mut magnitudes = _mm256_setzero_si256();
        let [a, b, c, d, ..] =
            column_pass::<{ SHIFTS[0] + 1 }, 2>(pair, quant, &HALF_WEIGHTS, &mut magnitudes);
        let [a, b, c, d, ..] = idct_1d::<{ SHIFTS[1] + 1 }, 2>(
            transpose([a, b, c, d]),
            &HALF_WEIGHTS,
            &mut magnitudes,
        );
        let side_by_side = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let rows = _mm256_permutevar8x32_epi32(to_bytes([a, b, c, d]), side_by_side);
        check_range(magnitudes).map(|()| bytemuck::cast(rows))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn check_range(magnitudes: __m256i) -> Option<()> {
        let too_large = _mm256_set1_epi16(INPUT_LIMIT.wrapping_neg() as i16);
        (_mm256_testz_si256(magnitudes, too_large) == 1).then_some(())
    }

    /// Dequantises and transforms the columns, giving `2 * N` rows of 16-bit values.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn column_pass<const SHIFT: i32, const N: usize>(
        pair: &BlockPair,
        quant: &BlockPair,
        weights: &[[i16; 8]; N],
        magnitudes: &mut __m256i,
    ) -> Vectors {
        let scaled = |at: usize| {
            let load = |from: &BlockPair| bytemuck::cast(from.as_chunks::<16>().0[at]);
            _mm256_mullo_epi16(load(pair), load(quant))
        };
        let mut rows =
            idct_1d::<SHIFT, N>([scaled(0), scaled(2), scaled(4), scaled(6)], weights, magnitudes);
        let right =
            idct_1d::<SHIFT, N>([scaled(1), scaled(3), scaled(5), scaled(7)], weights, magnitudes);
        for (row, right) in rows.iter_mut().zip(right) {
            *row = _mm256_packs_epi32(*row, right);
        }
        rows
    }

    /// A 1D IDCT with `2 * N` 32-bit outputs. ORs the inputs' absolute values into `magnitudes`.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn idct_1d<const SHIFT: i32, const N: usize>(
        interleaved: FourVectors,
        weights: &[[i16; 8]; N],
        magnitudes: &mut __m256i,
    ) -> Vectors {
        for vector in interleaved {
            *magnitudes = _mm256_or_si256(*magnitudes, _mm256_abs_epi16(vector));
        }
        let mut sums = [_mm256_setzero_si256(); 8];
        for (output, weights) in weights.iter().enumerate() {
            let products = |a: usize, b: usize| {
                let weights = _mm256_set1_epi32(bytemuck::cast([weights[a], weights[b]]));
                _mm256_madd_epi16(interleaved[FREQ_ORDER[a] / 2], weights)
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
    fn transpose([a, b, c, d]: FourVectors) -> FourVectors {
        let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
        let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
        [
            _mm256_unpacklo_epi64(low[0], low[1]),
            _mm256_unpackhi_epi64(low[0], low[1]),
            _mm256_unpacklo_epi64(high[0], high[1]),
            _mm256_unpackhi_epi64(high[0], high[1]),
        ]
    }

    /// Transposes four columns of four values into rows of clamped, level-shifted samples.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn to_bytes([a, b, c, d]: FourVectors) -> __m256i {
        let columns = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let order = [[0u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]; 2];
        _mm256_xor_si256(
            _mm256_shuffle_epi8(columns, bytemuck::cast(order)),
            _mm256_set1_epi8(-128),
        )
    }
}
