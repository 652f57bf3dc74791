//! The horizontal pass of a resize of 8-bit RGB, in fixed point.

use fearless_simd::prelude::*;
use fearless_simd::{i16x32, i32x16, u8x16, u8x64, u16x32};
use tilecache_protocol::Result;
use tilecache_protocol::allocation::out_of_memory;

use super::fixed_point::{blocks, pack};
use super::weights::{Resize, Weights};
use crate::buffer::grow_to;

/// The pass resizes this many rows at once.
pub const ROWS: usize = 4;
/// The pass may read this many bytes past a source row's taps, and write them past an output row.
pub const PADDING: usize = 64;
/// The pixels of each row that [`resize_apart`] writes at once.
const COLUMNS: usize = 4;
const BLOCK_BYTES: usize = 16;

/// The output columns, in groups whose source pixels one load covers. Unless the image shrinks a
/// lot, a group is as many pixels as a vector has room for. Otherwise it is a single pixel.
#[derive(Default)]
pub struct Columns {
    group_len: usize,
    taps: usize,
    bits: u32,
    /// The offset of each group's first source byte. With 32 bits, it needs no overflow check.
    starts: Vec<u32>,
    /// By group, then pair of taps, then pixel.
    weights: Vec<[i16; 2]>,
    /// For each group of pixels, the shuffle that gives each sample's pair of source samples.
    shuffles: Vec<u8>,
}

/// The source bytes that one shuffle can reach. Only AVX-512 shuffles bytes across blocks quickly.
#[inline(always)]
fn reach<S: Simd>() -> usize {
    if S::u8s::LEN == 64 { 64 } else { BLOCK_BYTES }
}

/// Shuffles the first [`reach`] bytes of `source`.
#[inline(always)]
fn shuffle<S: Simd>(simd: S, source: &[u8], indices: S::u8s) -> S::u8s {
    match reach::<S>() {
        BLOCK_BYTES => S::u8s::block_splat(u8x16::from_slice(simd, &source[..BLOCK_BYTES]))
            .swizzle_dyn_within_blocks(indices),
        bytes => S::u8s::from_slice(simd, &source[..bytes]).swizzle_dyn(indices),
    }
}

impl Columns {
    #[inline(always)]
    pub fn set<S: Simd>(&mut self, _: S, resize: &Resize, weights: &Weights) -> Result<()> {
        let (width, left) = (resize.window.size[0], resize.source().origin[0]);
        let pixel = |at: usize| resize.window.origin[0] + resize.flipped(0, at.min(width - 1));
        let start = |at: usize| 3 * (weights.spans[pixel(at)].start - left);
        let most = S::i32s::LEN / 3;
        let fits =
            |first: usize| start(first).abs_diff(start(first + most - 1)) + 6 <= reach::<S>();
        let group_len = if (0..width).step_by(most).all(fits) { most } else { 1 };
        let groups = if group_len == 1 {
            width.next_multiple_of(COLUMNS)
        } else {
            width.div_ceil(group_len)
        };
        (self.group_len, self.taps, self.bits) = (group_len, weights.taps, weights.bits);

        self.starts.truncate(groups);
        let starts = grow_to(&mut self.starts, groups)?;
        let group_weights = group_len * weights.taps / 2;
        let all_weights = grow_to(&mut self.weights, groups * group_weights + PADDING)?;
        let shuffles = grow_to(&mut self.shuffles, groups * S::u8s::LEN)?.as_chunks_mut::<4>().0;
        for (group, group_start) in starts.iter_mut().enumerate() {
            let columns = group * group_len..(group + 1) * group_len;
            let first = start(columns.start).min(start(columns.end - 1));
            *group_start = first.try_into().map_err(|_| out_of_memory(first))?;
            for (number, at) in columns.enumerate() {
                let pairs = weights.fixed[weights.of_pixel(pixel(at))].as_chunks().0;
                for (pair, own) in pairs.iter().enumerate() {
                    all_weights[group * group_weights + pair * group_len + number] = *own;
                }
                let red = (start(at) - first) as u8;
                let lanes = &mut shuffles[group * S::i32s::LEN + 3 * number..][..3];
                lanes.copy_from_slice(&[red, red + 1, red + 2].map(|byte| [byte, 0, byte + 3, 0]));
            }
        }
        Ok(())
    }

    /// Resizes rows. The `sources` have equal lengths, and they and the `targets` have padding.
    #[inline(always)]
    pub fn resize<S: Simd>(&self, simd: S, sources: [&[u8]; ROWS], targets: [&mut [u8]; ROWS]) {
        // Upscaling needs two taps, and downscaling by up to 2 needs four. Both are common enough
        // for loops of their own.
        match (self.group_len == S::i32s::LEN / 3 && self.group_len > 1, self.taps) {
            (true, 2) => resize_groups(simd, sources, self, 2, targets),
            (true, 4) => resize_groups(simd, sources, self, 4, targets),
            (true, taps) => resize_groups(simd, sources, self, taps, targets),
            (false, taps) => resize_apart(simd, sources, self, taps, targets),
        }
    }
}

/// The pass for groups of several [`Columns`]. Each 32-bit lane of a vector has a sample.
#[inline(always)]
fn resize_groups<S: Simd>(
    simd: S,
    sources: [&[u8]; ROWS],
    columns: &Columns,
    taps: usize,
    targets: [&mut [u8]; ROWS],
) {
    let (lanes, group_len) = (S::i32s::LEN, S::i32s::LEN / 3);
    let spread =
        S::u8s::from_fn(simd, |byte| ((byte / 12).min(group_len - 1) * 4 + byte % 4) as u8);
    let low_bytes = S::u16s::splat(simd, 0xFF).to_bytes();
    // Signed samples can use the saturation that every CPU has.
    let bias = S::i32s::splat(simd, (1 << (columns.bits - 1)) - (128 << columns.bits));
    let (len, target_len) = (sources[0].len(), targets[0].len());
    let sources = [sources[0], &sources[1][..len], &sources[2][..len], &sources[3][..len]];
    let [a, b, c, d] = targets;
    let mut targets = [a, &mut b[..target_len], &mut c[..target_len], &mut d[..target_len]];

    let shuffles = columns.shuffles.chunks_exact(S::u8s::LEN);
    for (group, (&start, indices)) in columns.starts.iter().zip(shuffles).enumerate() {
        let (start, indices) = (start as usize, S::u8s::from_slice(simd, indices));
        let mut sums = [bias; ROWS];
        for pair in 0..taps / 2 {
            let weights =
                bytemuck::cast_slice(&columns.weights[(group * taps / 2 + pair) * group_len..]);
            let weights: S::i16s = shuffle(simd, weights, spread).bitcast();
            let bytes = start + 6 * pair..start + 6 * pair + reach::<S>();
            for (sum, source) in sums.iter_mut().zip(sources) {
                let pairs: S::i16s =
                    (shuffle(simd, &source[bytes.clone()], indices) & low_bytes).bitcast();
                *sum += pairs.pairwise_dot_product(weights);
            }
        }
        let [a, b, c, d] = sums;
        let upper = (a >> columns.bits).saturating_narrow(b >> columns.bits);
        let lower = (c >> columns.bits).saturating_narrow(d >> columns.bits);
        let rows = upper.saturating_narrow(lower).to_bytes() ^ 0x80;
        let first = 3 * group_len * group;
        for (target, row) in targets.iter_mut().zip(rows.as_slice().chunks_exact(lanes)) {
            target[first..first + lanes].copy_from_slice(row);
        }
    }
}

/// Multiplies pairs of 16-bit samples by a pair of weights, and adds the two products.
#[inline(always)]
pub fn weigh<S: Simd>(simd: S, pairs: u8x64<S>, weights: [i16; 2]) -> i32x16<S> {
    let weights: i16x32<S> = i32x16::splat(simd, bytemuck::cast(weights)).bitcast();
    pairs.bitcast::<i16x32<S>>().pairwise_dot_product(weights)
}

/// The pass for [`Columns`] that are far apart. Each 128-bit block of a vector has a row.
#[inline(always)]
fn resize_apart<S: Simd>(
    simd: S,
    sources: [&[u8]; ROWS],
    columns: &Columns,
    taps: usize,
    mut targets: [&mut [u8]; ROWS],
) {
    let len = sources[0].len();
    let [a, b, c, d] = [sources[0], &sources[1][..len], &sources[2][..len], &sources[3][..len]];
    // These spread two neighbouring pixels into a 16-bit pair for each channel.
    let first_pair = blocks(simd, [0, 0, 3, 0, 1, 0, 4, 0, 2, 0, 5, 0, 0, 0, 0, 0]);
    let second_pair = blocks(simd, [6, 0, 9, 0, 7, 0, 10, 0, 8, 0, 11, 0, 0, 0, 0, 0]);
    let low_bytes = u16x32::splat(simd, 0xFF).to_bytes();
    let without_fourth_channel = blocks(simd, [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0]);

    let groups = columns.starts.as_chunks::<COLUMNS>().0.iter();
    for (group, (starts, weights)) in
        groups.zip(columns.weights.chunks_exact(COLUMNS * taps / 2)).enumerate()
    {
        let mut sums = [i32x16::splat(simd, 1 << (columns.bits - 1)); COLUMNS];
        for tap in (0..taps).step_by(4) {
            for column in 0..COLUMNS {
                let start = starts[column] as usize + 3 * tap;
                let block = start..start + BLOCK_BYTES;
                let upper = u8x16::from_slice(simd, &a[block.clone()])
                    .combine(u8x16::from_slice(simd, &b[block.clone()]));
                let lower = u8x16::from_slice(simd, &c[block.clone()])
                    .combine(u8x16::from_slice(simd, &d[block]));
                let (pixels, weights) =
                    (upper.combine(lower), &weights[(column * taps + tap) / 2..]);
                let pairs = pixels.swizzle_dyn_within_blocks(first_pair) & low_bytes;
                sums[column] += weigh(simd, pairs, weights[0]);
                if tap + 2 < taps {
                    let pairs = pixels.swizzle_dyn_within_blocks(second_pair) & low_bytes;
                    sums[column] += weigh(simd, pairs, weights[1]);
                }
            }
        }
        let pixels =
            pack(simd, sums, columns.bits).swizzle_dyn_within_blocks(without_fourth_channel);
        let (upper, lower) = pixels.split();
        let (upper, lower) = (upper.split(), lower.split());
        for (row, target) in [upper.0, upper.1, lower.0, lower.1].iter().zip(&mut targets) {
            row.store_slice(&mut target[3 * COLUMNS * group..][..BLOCK_BYTES]);
        }
    }
}
