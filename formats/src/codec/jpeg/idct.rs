//! The inverse DCT of many blocks at once, bit-exact with libjpeg's integer method, islow.
//!
//! islow multiplies by a matrix of 13-bit fixed-point weights, first down the columns and then
//! along the rows, and rounds once after each pass. Any order of summing gives the same result.
//!
//! Each 32-bit lane of a vector works on a block of its own, so no pass needs a transposition. A
//! lane holds the two frequencies that one multiply-add instruction combines.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

/// The number of blocks that are stored together: one for each lane of the widest vector.
pub const GROUP_BLOCKS: usize = 16;
pub const GROUP_LEN: usize = 64 * GROUP_BLOCKS;

/// The coefficients of a group of blocks: by column, then pair of rows, then block. The columns
/// are the first of each of the [`FREQUENCY_PAIRS`], and then the second of each.
pub type Group = [i16; GROUP_LEN];

/// A quantisation table, in the order of a [`Group`].
pub type Quantisers = [[[i16; 2]; 4]; 8];

const FREQUENCY_PAIRS: [[usize; 2]; 4] = [[0, 4], [2, 6], [1, 5], [3, 7]];

/// For each position in the zigzag sequence, the index in a [`Group`] of the first block's
/// coefficient. Each later block adds 2. There is an entry for any `u8`, to need no bounds check.
pub static ZIGZAG: [u16; 256] = {
    let mut zigzag = [0; 256];
    let mut count = 0;
    let mut diagonal = 0;
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let row = if diagonal % 2 == 1 { step } else { diagonal - step };
            if row < 8 && diagonal - row < 8 {
                let (column, pair_of) = (diagonal - row, [0, 2, 1, 3]);
                let pair = 4 * (column / 4 * 4 + pair_of[column % 4]) + pair_of[row % 4];
                zigzag[count] = (2 * GROUP_BLOCKS * pair + row / 4) as u16;
                count += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    zigzag
};

/// Reorders a table that is in zigzag order.
pub fn quantisers(table: &[u8; 64]) -> Quantisers {
    let mut quantisers = Quantisers::default();
    for (&index, &quantiser) in ZIGZAG.iter().zip(table) {
        let index = usize::from(index);
        quantisers.as_flattened_mut()[index / (2 * GROUP_BLOCKS)][index % 2] = quantiser.into();
    }
    quantisers
}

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
/// Real images never give the row pass an input of this magnitude. The library's 16-bit sums
/// overflow on such inputs, so those streams are left to the library.
const INPUT_LIMIT: i32 = 1 << 14;

/// Dequantises and transforms groups, and zeroes them. The blocks' samples go side by side into the
/// rows of `out`: 8 x 8 each, or 4 x 4 if `is_halved`. `None` if a coefficient is too large.
#[simd]
pub fn transform<S: Simd>(
    simd: S,
    groups: &mut [Group],
    quantisers: &Quantisers,
    is_halved: bool,
    out: &mut [u8],
    pitch: usize,
) -> Option<()> {
    let rows = &mut [[S::i32s::splat(simd, 0); 4]; 8];
    for (number, group) in groups.iter_mut().enumerate() {
        for block in (0..GROUP_BLOCKS).step_by(S::i32s::LEN) {
            let first = number * GROUP_BLOCKS + block;
            if is_halved {
                column_pass(simd, group, block, quantisers, &HALF_WEIGHTS, 12, rows)?;
                row_pass(simd, rows, &HALF_WEIGHTS, 19, &mut out[4 * first..], pitch);
            } else {
                column_pass(simd, group, block, quantisers, &WEIGHTS, 11, rows)?;
                row_pass(simd, rows, &WEIGHTS, 18, &mut out[8 * first..], pitch);
            }
        }
    }
    Some(())
}

/// Transforms the columns of a vector of blocks, starting at number `block`, into `2 * N` rows of
/// [`FREQUENCY_PAIRS`], each descaled by `shift` and biased by [`INPUT_LIMIT`].
#[inline(always)]
fn column_pass<S: Simd, const N: usize>(
    simd: S,
    group: &mut Group,
    block: usize,
    quantisers: &Quantisers,
    weights: &[[i16; 8]; N],
    shift: u32,
    rows: &mut [[S::i32s; 4]; 8],
) -> Option<()> {
    let zero = S::i32s::splat(simd, 0);
    // With the bias, one OR of all the sums shows whether any is out of range.
    let (bias, mut all_bits) = ((INPUT_LIMIT << shift) + (1 << shift >> 1), zero);
    let columns = group.as_chunks_mut::<{ 2 * GROUP_BLOCKS }>().0.as_chunks_mut::<4>().0;
    for (number, (column, quantisers)) in columns.iter_mut().zip(quantisers).enumerate() {
        let mut pairs = [zero.bitcast(); 4];
        for ((pair, stored), &quantisers) in pairs.iter_mut().zip(column).zip(quantisers) {
            let stored = &mut stored[2 * block..][..S::i16s::LEN];
            *pair = S::i16s::from_slice(simd, stored) * splat_pair(simd, quantisers);
            stored.fill(0);
        }
        let sums = idct_1d(simd, pairs, weights, bias);
        for (row, sum) in rows.iter_mut().zip(sums).take(2 * N) {
            all_bits |= sum;
            let pair = &mut row[number % 4];
            *pair = if number < 4 { sum >> shift } else { *pair | sum >> shift << 16 };
        }
    }
    ((all_bits >> shift) & !(2 * INPUT_LIMIT - 1)).simd_eq(0).all_true().then_some(())
}

#[inline(always)]
fn row_pass<S: Simd, const N: usize>(
    simd: S,
    rows: &[[S::i32s; 4]; 8],
    weights: &[[i16; 8]; N],
    shift: u32,
    out: &mut [u8],
    pitch: usize,
) {
    let bias = (128 << shift) + (1 << shift >> 1);
    for (y, row) in rows[..2 * N].iter().enumerate() {
        let mut pairs = [S::i16s::splat(simd, -INPUT_LIMIT as i16); 4];
        for (pair, biased) in pairs.iter_mut().zip(row) {
            *pair += biased.bitcast::<S::i16s>();
        }
        let [a, b, c, d, e, f, g, h] = idct_1d(simd, pairs, weights, bias);
        let out = &mut out[y * pitch..][..2 * N * S::i32s::LEN];
        let left = to_bytes::<S>([a, b, c, d], shift);
        if N == 2 {
            left.to_bytes().store_slice(out);
        } else {
            let (first, second) = left.interleave(to_bytes::<S>([e, f, g, h], shift));
            first.to_bytes().store_slice(&mut out[..S::u8s::LEN]);
            second.to_bytes().store_slice(&mut out[S::u8s::LEN..]);
        }
    }
}

#[inline(always)]
fn splat_pair<S: Simd>(simd: S, pair: [i16; 2]) -> S::i16s {
    S::i32s::splat(simd, bytemuck::cast(pair)).bitcast()
}

/// A 1D IDCT of the [`FREQUENCY_PAIRS`], with `2 * N` outputs.
#[inline(always)]
fn idct_1d<S: Simd, const N: usize>(
    simd: S,
    pairs: [S::i16s; 4],
    weights: &[[i16; 8]; N],
    bias: i32,
) -> [S::i32s; 8] {
    let mut sums = [S::i32s::splat(simd, 0); 8];
    for (output, weights) in weights.iter().enumerate() {
        let mut products = [sums[0]; 4];
        for (pair, [a, b]) in FREQUENCY_PAIRS.into_iter().enumerate() {
            products[pair] =
                pairs[pair].pairwise_dot_product(splat_pair(simd, [weights[a], weights[b]]));
        }
        let (even, odd) = (products[0] + bias + products[1], products[2] + products[3]);
        (sums[output], sums[2 * N - 1 - output]) = (even + odd, even - odd);
    }
    sums
}

/// Shifts two vectors right by 16 bits or more, and puts the low 16 bits of both into each 32-bit
/// lane.
#[inline(always)]
fn descale_pair<S: Simd>(low: S::i32s, high: S::i32s, shift: u32) -> S::i16s {
    (low >> shift & 0xFFFF | high >> (shift - 16) & !0xFFFF).bitcast()
}

/// Shifts four vectors right, and clamps them to the four bytes of each 32-bit lane.
#[inline(always)]
fn to_bytes<S: Simd>([a, b, c, d]: [S::i32s; 4], shift: u32) -> S::u32s {
    let even = descale_pair::<S>(a, c, shift).clamp(0, 255);
    let odd = descale_pair::<S>(b, d, shift).clamp(0, 255);
    (even | odd << 8).bitcast()
}
