//! AVX2 loops for resizing. Portable code does what they leave: everything, if the CPU lacks AVX2.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::weights::Weights;

/// Resizes rows horizontally, and returns how many it wrote. Rows of `out` need 16 spare bytes.
pub fn resize_rows(source: &[u8], weights: &Weights, out: &mut [u8], pitch: usize) -> usize {
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    let source_bytes = 3 * weights.filter.from;
    let mut done = 0;
    for out in out.chunks_exact_mut(2 * pitch) {
        // Spans start inside their row, and a 16-byte load reads 4 bytes beyond its four pixels.
        let min_bytes = 2 * source_bytes + 3 * weights.taps + 4;
        let Some(two) = source[done * source_bytes..].get(..min_bytes) else { break };
        // SAFETY: the CPU has AVX2, and `two` is `min_bytes` long, as the function requires.
        unsafe { resize_two_rows(two, weights, out) };
        done += 2;
    }
    done
}

/// Resizes two rows horizontally, one in each 128-bit lane.
///
/// # Safety
/// `source` must hold two rows, followed by three bytes for each tap and four more.
#[target_feature(enable = "avx2")]
unsafe fn resize_two_rows(source: &[u8], weights: &Weights, out: &mut [u8]) {
    let both = |bytes: [i8; 16]| bytemuck::cast([bytes; 2]);
    let first_pair = both([0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1]);
    let second_pair = both([6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1]);
    let compact = both([0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1]);
    let bits = _mm256_set1_epi32(weights.bits as i32);
    let rounding = _mm256_set1_epi32(1 << (weights.bits - 1));
    let from = weights.filter.from;
    let pixel = |start: usize, quads: &[[[i16; 2]; 2]]| {
        let mut sums = rounding;
        for (at, quad) in (3 * start..).step_by(12).zip(quads) {
            // SAFETY: the caller guarantees the slack after the rows, and a quad is four taps.
            let pixels = unsafe {
                let upper = source.as_ptr().add(at);
                _mm256_loadu2_m128i(upper.add(3 * from).cast(), upper.cast())
            };
            for (pair, weights) in [(first_pair, &quad[0]), (second_pair, &quad[1])] {
                // Casting the pair of weights to a float lets it be broadcast straight from memory.
                let weights = _mm256_castps_si256(_mm256_set1_ps(bytemuck::cast(*weights)));
                let products = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, pair), weights);
                sums = _mm256_add_epi32(sums, products);
            }
        }
        _mm256_srav_epi32(sums, bits)
    };
    let (upper, lower) = out.split_at_mut(out.len() / 2);
    let mut store = |at: usize, [a, b, c, d]: [__m256i; 4]| {
        let packed = _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let rows: [[u8; 16]; 2] = bytemuck::cast(_mm256_shuffle_epi8(packed, compact));
        upper[3 * at..][..16].copy_from_slice(&rows[0]);
        lower[3 * at..][..16].copy_from_slice(&rows[1]);
    };

    let quads = weights.values.as_chunks().0.as_chunks().0;
    let count = weights.taps / 4;
    let mut done = 0;
    // Downscaling by up to 2 needs only four taps, and is common enough for a loop of its own.
    if count == 1 {
        for (spans, quads) in weights.spans.as_chunks::<4>().0.iter().zip(quads.as_chunks::<4>().0)
        {
            let one = |at: usize| pixel(spans[at].start, &quads[at..=at]);
            store(done, [one(0), one(1), one(2), one(3)]);
            done += 4;
        }
    }
    for first in (done..weights.spans.len()).step_by(4) {
        let mut four = [rounding; 4];
        for (at, sums) in (first..weights.spans.len()).zip(&mut four) {
            *sums = pixel(weights.spans[at].start, &quads[at * count..][..count]);
        }
        store(first, four);
    }
}

/// Computes an output row as a weighted sum of `rows`, and returns how many bytes it wrote.
pub fn sum_rows(rows: &[u8], pitch: usize, weights: &[i16], bits: u32, out: &mut [u8]) -> usize {
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    // SAFETY: AVX2 was detected above.
    unsafe { sum_rows_avx2(rows, pitch, weights, bits, out.as_chunks_mut().0) };
    out.len() / 32 * 32
}

#[target_feature(enable = "avx2")]
fn sum_rows_avx2(rows: &[u8], pitch: usize, weights: &[i16], bits: u32, out: &mut [[u8; 32]]) {
    let zero = _mm256_setzero_si256();
    let shift = _mm256_set1_epi32(bits as i32);
    let (pairs, odd) = weights.as_chunks::<2>();
    for (start, out) in (0..).step_by(32).zip(out) {
        let load = |row: usize| bytemuck::pod_read_unaligned(&rows[row * pitch + start..][..32]);
        let mut sums = [_mm256_set1_epi32(1 << (bits - 1)); 4];
        let mut add = |upper: __m256i, lower: __m256i, weights: [i16; 2]| {
            let weights = _mm256_set1_epi32(bytemuck::cast(weights));
            let low = _mm256_unpacklo_epi8(upper, lower);
            let high = _mm256_unpackhi_epi8(upper, lower);
            let quarters = [
                _mm256_unpacklo_epi8(low, zero),
                _mm256_unpackhi_epi8(low, zero),
                _mm256_unpacklo_epi8(high, zero),
                _mm256_unpackhi_epi8(high, zero),
            ];
            for (sum, quarter) in sums.iter_mut().zip(quarters) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(quarter, weights));
            }
        };
        for (at, &pair) in pairs.iter().enumerate() {
            add(load(2 * at), load(2 * at + 1), pair);
        }
        if let [last] = *odd {
            add(load(weights.len() - 1), zero, [last, 0]);
        }
        let words = |at: usize| {
            let [first, second] = [sums[at], sums[at + 1]];
            _mm256_packs_epi32(_mm256_srav_epi32(first, shift), _mm256_srav_epi32(second, shift))
        };
        *out = bytemuck::cast(_mm256_packus_epi16(words(0), words(2)));
    }
}

#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    #[target_feature(enable = "avx2")]
    fn with_avx2(work: impl FnOnce()) {
        work()
    }
    // SAFETY: `with_avx2` is called only if AVX2 is detected.
    if is_x86_feature_detected!("avx2") { unsafe { with_avx2(work) } } else { work() }
}
