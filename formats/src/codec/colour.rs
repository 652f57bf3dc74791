//! Full-range YCbCr to RGB, rounded so as to give OpenSlide's values.

use std::sync::LazyLock;

use fearless_simd::prelude::*;

/// The bytes after a row of one channel that may be read or written, so that loops take whole vectors.
pub const ROW_PADDING: usize = 64;

/// Indexed by chroma value: Cr's term for red, Cb's for blue, then Cr's and Cb's for 65536 x green.
static TERMS: LazyLock<[[i32; 4]; 256]> = LazyLock::new(|| {
    std::array::from_fn(|value| {
        let c = value as f64 - 128.0;
        [1.402 * c, 1.772 * c, -65536.0 * 0.71414 * c, 65536.0 * (0.5 - 0.34414 * c)]
            .map(|term| term.round() as i32)
    })
});

pub fn ycbcr_to_rgb(pixels: &mut [u8]) {
    let terms = &*TERMS;
    for pixel in pixels.as_chunks_mut::<3>().0 {
        let (luma, cb, cr) =
            (i32::from(pixel[0]), terms[usize::from(pixel[1])], terms[usize::from(pixel[2])]);
        *pixel =
            [cr[0], (cr[2] + cb[3]) >> 16, cb[1]].map(|term| (luma + term).clamp(0, 255) as u8);
    }
}

/// Interleaves three channels into RGB pixels.
#[derive(Clone, Copy)]
pub struct Interleaver<S: Simd> {
    /// For each channel, the shuffle that moves its samples to their bytes in whichever of the three
    /// output vectors has them. No two need the same byte, since 3 does not divide a vector's length.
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
