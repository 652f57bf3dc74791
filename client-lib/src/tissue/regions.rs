//! Removes specks from a plane of flags, and fills its holes.

use std::ops::Range;

/// The runs of one value, joined into connected regions by a union-find.
struct Regions {
    runs: Vec<Range<usize>>,
    parents: Vec<usize>,
}

impl Regions {
    fn new(flags: &[u8], width: usize, value: u8) -> Self {
        let mut regions = Self { runs: Vec::new(), parents: Vec::new() };
        let mut above = 0..0;
        for (y, row) in flags.chunks_exact(width).enumerate() {
            let first = regions.runs.len();
            let mut x = 0;
            while let Some(gap) = memchr::memchr(value, &row[x..]) {
                let start = x + gap;
                x = memchr::memchr(value ^ 1, &row[start..]).map_or(width, |length| start + length);
                let (own, run) = (regions.runs.len(), y * width + start..y * width + x);
                regions.parents.push(own);
                while above.start < above.end && regions.runs[above.start].end + width <= run.start
                {
                    above.start += 1;
                }
                for other in above.clone() {
                    if regions.runs[other].start + width >= run.end {
                        break;
                    }
                    let (theirs, ours) = (regions.root(other), regions.root(own));
                    regions.parents[theirs.max(ours)] = theirs.min(ours);
                }
                regions.runs.push(run);
            }
            above = first..regions.runs.len();
        }
        regions
    }

    fn root(&mut self, mut run: usize) -> usize {
        while self.parents[run] != run {
            self.parents[run] = self.parents[self.parents[run]];
            run = self.parents[run];
        }
        run
    }

    /// Flips the regions whose runs' `sizes` add up to less than `limit`.
    fn flip_below(mut self, flags: &mut [u8], limit: f64, size: impl Fn(&Range<usize>) -> f64) {
        let mut areas = vec![0.0; self.runs.len()];
        for run in 0..self.runs.len() {
            areas[self.root(run)] += size(&self.runs[run]);
        }
        for run in 0..self.runs.len() {
            if areas[self.root(run)] < limit {
                flags[self.runs[run].clone()].iter_mut().for_each(|flag| *flag ^= 1);
            }
        }
    }
}

/// Clears the connected pieces of fewer than `min_pixels`.
pub fn remove_specks(flags: &mut [u8], width: usize, min_pixels: f64) {
    if min_pixels > 1.0 {
        Regions::new(flags, width, 1).flip_below(flags, min_pixels, |run| run.len() as f64);
    }
}

/// Fills the holes of up to `max_pixels`. Glass that reaches the picture's edge is no hole.
pub fn fill_holes(flags: &mut [u8], width: usize, max_pixels: f64) {
    let last_row = flags.len() - width;
    let size = |run: &Range<usize>| {
        let is_at_edge = run.start < width
            || run.start >= last_row
            || run.start.is_multiple_of(width)
            || run.end.is_multiple_of(width);
        if is_at_edge { f64::INFINITY } else { run.len() as f64 }
    };
    if max_pixels >= 1.0 {
        Regions::new(flags, width, 0).flip_below(flags, max_pixels.floor() + 0.5, size);
    }
}
