//! Separable 3 x 3 filters on one plane of bytes: box blur and binary morphology.

use tilecache_transforms::vectorised;

pub fn blur(plane: &[u8], width: usize) -> Vec<u8> {
    filter(plane, width, |a, b, c| ((u16::from(a) + u16::from(b) + u16::from(c) + 1) / 3) as u8)
}

pub fn dilate(flags: &[u8], width: usize) -> Vec<u8> {
    filter(flags, width, |a, b, c| a | b | c)
}

pub fn erode(flags: &[u8], width: usize) -> Vec<u8> {
    filter(flags, width, |a, b, c| a & b & c)
}

/// Combines each pixel with its two neighbours, vertically then horizontally. Edge pixels repeat.
pub fn filter(plane: &[u8], width: usize, combine: impl Fn(u8, u8, u8) -> u8) -> Vec<u8> {
    let last = plane.len() / width - 1;
    let row = |y: usize| &plane[y.min(last) * width..][..width];
    let combined = |out: &mut [u8], [a, b, c]: [&[u8]; 3]| {
        vectorised(
            #[inline(always)]
            || {
                for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
                    *out = combine(a, b, c);
                }
            },
        );
    };
    let mut out = vec![0; plane.len()];
    let mut line = vec![0; width + 2];
    for (y, out) in out.chunks_exact_mut(width).enumerate() {
        combined(&mut line[1..], [row(y.saturating_sub(1)), row(y), row(y + 1)]);
        line[0] = line[1];
        line[width + 1] = line[width];
        combined(out, [&line, &line[1..], &line[2..]]);
    }
    out
}
