//! [`Placement`]: where part of a chunk lies in the target of a composite, along one axis.

use std::ops::Range;

/// The denominator of [`Placement::source_weight`] and of [`Placement::coverage`].
const SOURCE_STEPS: u32 = 128;

/// Part pixel `u` mixes chunk pixels `source + u` and the next. Target pixel `x` mixes part pixels
/// `x + shift` and the next.
#[derive(Clone, Copy)]
pub struct Placement {
    pub source: usize,
    /// The weight of the next chunk pixel, in 128ths.
    pub source_weight: u32,
    pub shift: i64,
    /// The weight of the next part pixel.
    pub weight: f32,
    /// The part's length in pixels.
    length: usize,
    chunk_length: usize,
}

impl Placement {
    /// Places the `span` of a chunk's pixels at `position` in the target. The span must start inside
    /// the chunk, and is rounded up to a whole number of pixels.
    pub fn new(span: Range<f64>, chunk_length: u32, position: f64) -> Self {
        let (source, chunk_length) = (span.start as usize, chunk_length as usize);
        let steps = (-position * 65536.0).round() as i64;
        Self {
            source,
            source_weight: (span.start.fract() * f64::from(SOURCE_STEPS)) as u32,
            shift: steps >> 16,
            weight: (steps & 0xFFFF) as f32 / 65536.0,
            length: ((span.end - span.start).ceil() as usize).min(chunk_length - source),
            chunk_length,
        }
    }

    /// Whether the part's pixels are those of its chunk, and fall on those of the target.
    pub fn is_whole(&self) -> bool {
        self.source_weight == 0 && self.weight == 0.0
    }

    /// The number of pixels after the first that a target pixel mixes.
    fn reach(&self) -> i64 {
        i64::from(self.weight > 0.0)
    }

    /// The pixels of a target of `size` that the part contributes to.
    pub fn target_pixels(&self, size: usize) -> Range<usize> {
        clipped(-self.shift - self.reach()..self.length as i64 - self.shift, size)
    }

    /// The pixels of a target of `size` that the part covers fully.
    pub fn opaque_pixels(&self, size: usize) -> Range<usize> {
        let last = self.length as i64 - 1;
        let end = last + i64::from(self.coverage(last) == SOURCE_STEPS);
        clipped(-self.shift..end - self.reach() - self.shift, size)
    }

    /// The pixels of the part that a target of `size` needs.
    pub fn part_pixels(&self, size: usize) -> Range<usize> {
        clipped(self.shift..size as i64 + self.shift + self.reach(), self.length)
    }

    /// The pixels of the chunk that a target of `size` needs.
    pub fn chunk_pixels(&self, size: usize) -> Range<usize> {
        let Range { start, end } = self.part_pixels(size);
        let end = self.source + end + usize::from(self.source_weight > 0);
        self.source + start..end.min(self.chunk_length)
    }

    /// How much of part pixel `at` comes from inside the chunk, in 128ths.
    pub fn coverage(&self, at: i64) -> u32 {
        match usize::try_from(at).ok().filter(|&at| at < self.length) {
            None => 0,
            Some(at) if self.source + at + 1 < self.chunk_length => SOURCE_STEPS,
            Some(_) => SOURCE_STEPS - self.source_weight,
        }
    }
}

fn clipped(range: Range<i64>, size: usize) -> Range<usize> {
    let start = range.start.clamp(0, size as i64);
    start as usize..range.end.clamp(start, size as i64) as usize
}
