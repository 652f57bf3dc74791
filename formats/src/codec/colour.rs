//! Colour conversion and interleaving, for the codecs that share them.

use fearless_simd::prelude::*;

/// The samples after a row of one channel that may be read or written, so that loops take whole
/// vectors.
pub const ROW_PADDING: usize = 64;

/// Full-range YCbCr to RGB, rounded so as to give OpenSlide's values. JPEG rounds differently.
#[inline(always)]
pub fn to_rgb(pixel: [u8; 3]) -> [u8; 3] {
    let (luma, blue, red) =
        (i32::from(pixel[0]), i32::from(pixel[1]) - 128, i32::from(pixel[2]) - 128);
    let add = |term: i32| (luma + ((term + (1 << 19) + 8) >> 20)).clamp(0, 255) as u8;
    [add(1_470_096 * red), add(-360_857 * blue - 748_830 * red), add(1_858_080 * blue)]
}

pub fn ycbcr_to_rgb(pixels: &mut [u8]) {
    for pixel in pixels.as_chunks_mut().0 {
        *pixel = to_rgb(*pixel);
    }
}

/// Interleaves three channels into RGB pixels.
#[derive(Clone, Copy)]
pub struct Interleaver<S: Simd> {
    /// For each channel, the shuffle that moves its samples to their bytes in whichever of the
    /// three output vectors has them. No two need the same byte, since 3 does not divide a vector's
    /// length.
    shuffles: [S::u8s; 3],
    /// The bytes whose number is 0, 1 and 2 modulo 3.
    thirds: [S::mask8s; 3],
}

impl<S: Simd> Interleaver<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let tables = const {
            let (mut tables, mut byte) = ([[0; 64]; 4], 0);
            while byte < 3 * S::u8s::LEN {
                tables[byte % 3][byte % S::u8s::LEN] = (byte / 3) as u8;
                tables[3][byte / 3] = (byte / 3 % 3) as u8;
                byte += 1;
            }
            tables
        };
        let load = |table: usize| S::u8s::from_slice(simd, &tables[table][..S::u8s::LEN]);
        let remainders = load(3);
        Self {
            shuffles: [load(0), load(1), load(2)],
            thirds: [remainders.simd_eq(0), remainders.simd_eq(1), remainders.simd_eq(2)],
        }
    }

    /// Fills `out`. The channels must have [`ROW_PADDING`] bytes after their samples.
    #[inline(always)]
    pub fn interleave(&self, channels: [&[u8]; 3], out: &mut [u8]) {
        let (len, width) = (S::u8s::LEN, out.len() / 3);
        if width < len {
            let mut pixels = [0; 3 * 64];
            self.interleave_vector(channels, 0, &mut pixels[..3 * len]);
            return out.copy_from_slice(&pixels[..out.len()]);
        }
        for vector in 0..width.div_ceil(len) {
            // The last vector overlaps the one before it.
            let x = (vector * len).min(width - len);
            self.interleave_vector(channels, x, &mut out[3 * x..][..3 * len]);
        }
    }

    #[inline(always)]
    fn interleave_vector(&self, channels: [&[u8]; 3], x: usize, out: &mut [u8]) {
        let mut moved = self.shuffles;
        for (vector, channel) in moved.iter_mut().zip(channels) {
            *vector = S::u8s::from_slice(vector.token(), &channel[x..][..S::u8s::LEN])
                .swizzle_dyn(*vector);
        }
        for (number, out) in out.chunks_exact_mut(S::u8s::LEN).enumerate() {
            let first_red = 2 * number * S::u8s::LEN % 3;
            let others = self.thirds[(first_red + 1) % 3].select(moved[1], moved[2]);
            self.thirds[first_red].select(moved[0], others).store_slice(out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::to_rgb;

    #[test]
    fn every_chroma_gives_the_rounded_terms() {
        for pixel in (0..=255).flat_map(|blue| (0..=255).map(move |red| [blue, red])) {
            let [blue, red] = pixel.map(|value| f64::from(value) - 128.0);
            let green =
                (-65536.0 * 0.71414 * red).round() + (65536.0 * (0.5 - 0.34414 * blue)).round();
            let terms = [(1.402 * red).round(), (green / 65536.0).floor(), (1.772 * blue).round()];
            for luma in [0, 128, 255] {
                let expected = terms.map(|term| (f64::from(luma) + term) as u8);
                assert_eq!(to_rgb([luma, pixel[0], pixel[1]]), expected, "{pixel:?}");
            }
        }
    }
}
