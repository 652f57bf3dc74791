//! The inner loop of the floating-point filters.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

/// The length of a sum must be a multiple of this.
pub const LANES: usize = 16;
/// One loop adds at most this many terms.
const MAX_TERMS: usize = 9;

/// Sets `out[n]` to the sum of `weight * values[offset + n]` over the terms.
#[simd]
pub fn weighted_sum<S: Simd>(simd: S, values: &[f32], terms: &[(usize, f32)], out: &mut [f32]) {
    // A loop for a constant number of terms keeps their weights in registers.
    let (first, rest) = terms.split_at((terms.len() - 1) % MAX_TERMS + 1);
    macro_rules! add_first {
        ($($count:literal)*) => {
            match first.len() {
                $($count => add_terms::<S, $count>(simd, values, first, false, out),)*
                _ => add_terms::<S, MAX_TERMS>(simd, values, first, false, out),
            }
        };
    }
    add_first!(1 2 3 4 5 6 7 8);
    for terms in rest.chunks(MAX_TERMS) {
        add_terms::<S, MAX_TERMS>(simd, values, terms, true, out);
    }
}

#[inline(always)]
fn add_terms<S: Simd, const N: usize>(
    simd: S,
    values: &[f32],
    terms: &[(usize, f32)],
    accumulates: bool,
    out: &mut [f32],
) {
    let out = out.as_chunks_mut::<LANES>().0;
    let mut rows: [(&[[f32; LANES]], f32); N] = [(&[], 0.0); N];
    for at in 0..N {
        rows[at] = (&values[terms[at].0..].as_chunks().0[..out.len()], terms[at].1);
    }
    for at in 0..out.len() {
        let mut sum = f32x16::load_array(simd, if accumulates { out[at] } else { [0.0; LANES] });
        for (row, weight) in rows {
            sum = f32x16::load_array_ref(simd, &row[at]).mul_add(weight, sum);
        }
        sum.store_array(&mut out[at]);
    }
}
