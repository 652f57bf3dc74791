//! Full-range YCbCr to RGB, rounded so as to give OpenSlide's values.

use std::sync::LazyLock;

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

#[inline(always)]
pub fn interleave(red: &[u8], green: &[u8], blue: &[u8], out: &mut [u8]) {
    for (((pixel, &red), &green), &blue) in
        out.as_chunks_mut().0.iter_mut().zip(red).zip(green).zip(blue)
    {
        *pixel = [red, green, blue];
    }
}
