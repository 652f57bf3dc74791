//! Connected-component filters on a binary mask: removing small objects and filling holes.

use std::ops::Range;

/// The 4-connected components of one value, as a union-find over horizontal runs of pixels.
struct Components {
    runs: Vec<Range<usize>>,
    parents: Vec<usize>,
}

impl Components {
    fn new(flags: &[u8], width: usize, value: u8) -> Self {
        let mut components = Self { runs: Vec::new(), parents: Vec::new() };
        let mut above = 0..0;
        for (y, row) in flags.chunks_exact(width).enumerate() {
            let first = components.runs.len();
            let mut x = 0;
            while let Some(gap) = memchr::memchr(value, &row[x..]) {
                let start = x + gap;
                x = memchr::memchr(value ^ 1, &row[start..]).map_or(width, |length| start + length);
                let (own, run) = (components.runs.len(), y * width + start..y * width + x);
                components.parents.push(own);
                while above.start < above.end
                    && components.runs[above.start].end + width <= run.start
                {
                    above.start += 1;
                }
                for other in above.clone() {
                    if components.runs[other].start + width >= run.end {
                        break;
                    }
                    let (other_root, own_root) = (components.root(other), components.root(own));
                    components.parents[other_root.max(own_root)] = other_root.min(own_root);
                }
                components.runs.push(run);
            }
            above = first..components.runs.len();
        }
        components
    }

    fn root(&mut self, mut run: usize) -> usize {
        while self.parents[run] != run {
            self.parents[run] = self.parents[self.parents[run]];
            run = self.parents[run];
        }
        run
    }

    /// Inverts each component whose area, the sum of `size` over its runs, is below `limit`.
    fn invert_small(mut self, flags: &mut [u8], limit: f64, size: impl Fn(&Range<usize>) -> f64) {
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

pub fn remove_small_objects(flags: &mut [u8], width: usize, min_pixels: f64) {
    if min_pixels > 1.0 {
        Components::new(flags, width, 1).invert_small(flags, min_pixels, |run| run.len() as f64);
    }
}

/// Fills holes of up to `max_pixels`. Background that touches the image's edge is not a hole.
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
        Components::new(flags, width, 0).invert_small(flags, max_pixels.floor() + 0.5, size);
    }
}
