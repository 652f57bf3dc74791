//! Rounds fixed-point sums to bytes. x86 has instructions for this that portable SIMD lacks.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, u8x64};

/// Shifts four vectors right by `bits`, and saturates them to bytes. Each 128-bit block of the
/// result has that block's four lanes of the first vector, then those of the second, and so on.
#[inline(always)]
pub fn pack<S: Simd>(simd: S, [a, b, c, d]: [i32x16<S>; 4], bits: u32) -> u8x64<S> {
    let shift = i32x16::splat(simd, bits as i32);
    let (a, b, c, d) = (a >> shift, b >> shift, c >> shift, d >> shift);
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return pack_avx512(avx512, [a.into(), b.into(), c.into(), d.into()]).simd_into(simd);
    } else if let Some(avx2) = simd.level().as_avx2() {
        let (a, b, c, d) = (a.split(), b.split(), c.split(), d.split());
        let low = pack_avx2(avx2, [a.0.into(), b.0.into(), c.0.into(), d.0.into()]);
        let high = pack_avx2(avx2, [a.1.into(), b.1.into(), c.1.into(), d.1.into()]);
        return simd.combine_u8x32(low.simd_into(simd), high.simd_into(simd));
    }
    let bytes =
        a.clamp(0, 255) | b.clamp(0, 255) << 8 | c.clamp(0, 255) << 16 | d.clamp(0, 255) << 24;
    transpose_blocks(simd, bytes.to_bytes())
}

/// Transposes the 4 x 4 bytes of each 128-bit block.
#[inline(always)]
pub fn transpose_blocks<S: Simd>(simd: S, bytes: u8x64<S>) -> u8x64<S> {
    bytes.swizzle_dyn_within_blocks(blocks(
        simd,
        [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15],
    ))
}

/// A vector with `block` in each of its 128-bit blocks.
#[inline(always)]
pub fn blocks<S: Simd>(simd: S, block: [u8; 16]) -> u8x64<S> {
    u8x64::block_splat(block.simd_into(simd))
}

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn pack_avx512(_avx512: Avx512, sums: [__m512i; 4]) -> __m512i {
        let [a, b, c, d] = sums;
        _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d))
    }
);

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn pack_avx2(_avx2: Avx2, sums: [__m256i; 4]) -> __m256i {
        let [a, b, c, d] = sums;
        _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d))
    }
);
