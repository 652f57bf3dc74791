//! Polygons with labels. A pixel belongs to one if its middle is inside.

use std::cmp::Reverse;
use std::ops::Range;

use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, Envelope, RTree};
use serde::{Deserialize, Serialize};
use tilecache_protocol::{Error, Result, SampleType};

use super::canvas::Canvas;

type Point = [f64; 2];
type Bounds = AABB<Point>;

/// Edges whose extent is tested together. A long outline has few near any patch.
const STRETCH: usize = 32;
/// Past any slide, and small enough for exact arithmetic.
const FARTHEST: f64 = 1e12;
/// The rows along which the lobes of a ring are measured.
const SAMPLED_ROWS: u32 = 16;

/// A closed line. Where it crosses itself, all that it winds around is inside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ring {
    /// Its corners, as level-0 (x, y).
    pub points: Vec<[f64; 2]>,
    /// The value of the pixels inside.
    pub label: i32,
    /// Rings that follow each other with the same number are one shape.
    pub shape: u32,
    /// A hole is cut out of its shape's other rings, but for those within its bounds: the islands.
    pub is_hole: bool,
}

/// The numbers of rings, by their bounds.
type Index = RTree<GeomWithData<Rectangle<Point>, usize>>;

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Ring>")]
pub struct Shapes {
    /// In the order of painting. Here the rings of one shape need not follow each other.
    rings: Vec<Ring>,
    /// For each ring, the least and the greatest y of each stretch of its edges.
    stretches: Vec<Box<[[f64; 2]]>>,
    outlines: Index,
    holes: Index,
    is_wide: bool,
}

impl Serialize for Shapes {
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        self.rings.serialize(to)
    }
}

impl TryFrom<Vec<Ring>> for Shapes {
    type Error = Error;

    fn try_from(mut rings: Vec<Ring>) -> Result<Self> {
        let mut coordinates = rings.iter().flat_map(|ring| ring.points.as_flattened());
        if coordinates.any(|value| !(-FARTHEST..FARTHEST).contains(value)) {
            return Err(Error::invalid(format!(
                "a coordinate is no position: it is NaN, infinite, or beyond {FARTHEST:e} pixels"
            )));
        }
        let mut stretches = Vec::new();
        let mut leaves = [Vec::new(), Vec::new()];
        for (number, ring) in rings.iter_mut().enumerate() {
            if ring.points.first() != ring.points.last() {
                ring.points.reserve_exact(1);
                ring.points.push(ring.points[0]);
            }
            let heights = (0..ring.points.len().div_ceil(STRETCH)).map(|at| {
                let bounds = Bounds::from_points(ring.stretch(at));
                [bounds.lower()[1], bounds.upper()[1]]
            });
            stretches.push(heights.collect());
            if !ring.points.is_empty() {
                let leaf = GeomWithData::new(Bounds::from_points(&ring.points).into(), number);
                leaves[usize::from(ring.is_hole)].push(leaf);
            }
        }
        let is_wide = rings.iter().any(|ring| u8::try_from(ring.label).is_err());
        let [outlines, holes] = leaves.map(RTree::bulk_load);
        Ok(Self { rings, stretches, outlines, holes, is_wide })
    }
}

impl Ring {
    /// The lobes of a line that crosses itself cancel in the signed area. So a ring that fills little
    /// of its bounds is measured along some rows too.
    fn area(&self) -> f64 {
        let Some(&[x, y]) = self.points.first() else { return 0.0 };
        let cross = |edge: &[Point]| {
            (edge[0][0] - x) * (edge[1][1] - y) - (edge[1][0] - x) * (edge[0][1] - y)
        };
        let signed = self.points.windows(2).map(cross).sum::<f64>().abs() / 2.0;
        let extent = |axis: usize| {
            let values = self.points.iter().map(move |point| point[axis]);
            [values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max)]
        };
        let ([left, right], [top, bottom]) = (extent(0), extent(1));
        if signed >= (right - left) * (bottom - top) / 2.0 {
            return signed;
        }
        let step = (bottom - top) / f64::from(SAMPLED_ROWS);
        let rows = (0..SAMPLED_ROWS).map(|row| self.widths_at(top + (f64::from(row) + 0.5) * step));
        let [clockwise, against] =
            rows.fold([0.0; 2], |sums, own| [0, 1].map(|at| sums[at] + own[at]));
        signed + 2.0 * step * clockwise.min(against)
    }

    /// How much of the line at height `y` the ring winds around in one direction, and in the other.
    fn widths_at(&self, y: f64) -> [f64; 2] {
        let ends = self.points.iter().skip(1).chain(self.points.first());
        let edges =
            self.points.iter().zip(ends).filter(|(from, to)| (from[1] <= y) != (to[1] <= y));
        let mut crossings = Vec::from_iter(edges.map(|(from, to)| {
            let x = from[0] + (y - from[1]) / (to[1] - from[1]) * (to[0] - from[0]);
            (x, if from[1] < to[1] { 1 } else { -1 })
        }));
        crossings.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut widths, mut winding) = ([0.0; 2], 0i64);
        for pair in crossings.windows(2) {
            winding += pair[0].1;
            widths[usize::from(winding < 0)] += (pair[1].0 - pair[0].0) * f64::from(winding != 0);
        }
        widths
    }

    fn stretch(&self, number: usize) -> &[Point] {
        let rest = &self.points[number * STRETCH..];
        &rest[..rest.len().min(STRETCH + 1)]
    }
}

/// Pixels of a row that are inside a ring.
type Span = (usize, Range<usize>);

/// Gives each run of rings with one shape number a number of its own. Returns the area of each
/// shape's holes.
fn renumber(rings: &mut [Ring]) -> Vec<f64> {
    let mut holes = Vec::new();
    for shape in rings.chunk_by_mut(|a, b| a.shape == b.shape) {
        shape.iter_mut().for_each(|ring| ring.shape = holes.len() as u32);
        holes.push(shape.iter().filter(|ring| ring.is_hole).map(Ring::area).sum());
    }
    holes
}

fn intersecting(index: &Index, bounds: Bounds) -> impl Iterator<Item = (usize, Bounds)> {
    let leaves = index.locate_in_envelope_intersecting(bounds);
    leaves.map(|leaf| (leaf.data, Bounds::from_corners(leaf.geom().lower(), leaf.geom().upper())))
}

impl Shapes {
    /// Later rings cover earlier ones.
    pub fn in_order(mut rings: Vec<Ring>) -> Result<Self> {
        renumber(&mut rings);
        rings.try_into()
    }

    /// Smaller outlines cover larger ones, so an inner shape stays visible. Of equal outlines, that
    /// with larger holes covers the other, and then that with the higher label.
    pub fn by_area(mut rings: Vec<Ring>) -> Result<Self> {
        let holes = renumber(&mut rings);
        // Rounded, since the sum depends on the corner that an outline starts at.
        let rank = |area: f64| (area as f32).abs().to_bits();
        rings.sort_by_cached_key(|ring| {
            (Reverse(rank(ring.area())), rank(holes[ring.shape as usize]), ring.label)
        });
        rings.try_into()
    }

    pub fn sample_type(&self) -> SampleType {
        if self.is_wide { SampleType::I32 } else { SampleType::U8 }
    }

    pub fn draw(&self, canvas: &mut Canvas) {
        let Some([left, right]) = canvas.columns.bounds() else { return };
        let Some([top, bottom]) = canvas.rows.bounds() else { return };
        let nothing = self.pixel(0);
        for row in canvas.rows.inside.clone() {
            canvas.paint(row, canvas.columns.inside.clone(), &nothing);
        }
        let patch = Bounds::from_corners([left, top], [right, bottom]);
        let mut near = Vec::from_iter(intersecting(&self.outlines, patch));
        near.sort_unstable_by_key(|&(ring, _)| ring);
        for (outline, own) in near {
            let Ring { shape, label, .. } = self.rings[outline];
            let visible =
                Bounds::from_corners(patch.min_point(&own.lower()), patch.min_point(&own.upper()));
            let mut gaps = Vec::new();
            for (hole, theirs) in intersecting(&self.holes, visible) {
                let is_island = theirs.contains_envelope(&own) && theirs != own;
                if self.rings[hole].shape == shape && !is_island {
                    gaps.extend(self.spans(hole, canvas));
                }
            }
            paint_around(canvas, self.spans(outline, canvas), gaps, &self.pixel(label));
        }
    }

    fn pixel(&self, label: i32) -> Vec<u8> {
        if self.is_wide { label.to_ne_bytes().into() } else { vec![label as u8] }
    }

    /// In the order of rows and columns.
    fn spans(&self, ring: usize, canvas: &Canvas) -> Vec<Span> {
        let Canvas { columns, rows, .. } = canvas;
        let Some([top, bottom]) = rows.bounds() else { return Vec::new() };
        let mut crossings = Vec::new();
        for (number, &[least, most]) in self.stretches[ring].iter().enumerate() {
            if most < top || least > bottom {
                continue;
            }
            for edge in self.rings[ring].stretch(number).windows(2) {
                let goes_down = edge[0][1] < edge[1][1];
                // Always from the top, so that neighbours agree on an edge that they share.
                let [from, to] = if goes_down { [edge[0], edge[1]] } else { [edge[1], edge[0]] };
                for row in rows.first_from(from[1])..rows.first_from(to[1]) {
                    let share = (rows.middles[row] - from[1]) / (to[1] - from[1]);
                    let column = columns.first_from(from[0] + share * (to[0] - from[0]));
                    crossings.push((row, column, if goes_down { 1 } else { -1 }));
                }
            }
        }
        crossings.sort_unstable();
        let mut spans = Vec::new();
        let mut winding = 0;
        for pair in crossings.windows(2) {
            let (row, column, turn) = pair[0];
            winding += turn;
            if winding != 0 && column < pair[1].1 {
                spans.push((row, column..pair[1].1));
            }
        }
        spans
    }
}

/// Paints what is in the `spans` and in none of the `gaps`.
fn paint_around(canvas: &mut Canvas, spans: Vec<Span>, mut gaps: Vec<Span>, value: &[u8]) {
    gaps.sort_unstable_by_key(|(row, columns)| (*row, columns.start));
    for (row, columns) in spans {
        let first = gaps.partition_point(|(other, _)| *other < row);
        let mut start = columns.start;
        let in_row = gaps[first..].iter().take_while(|(other, _)| *other == row);
        for (_, gap) in in_row.take_while(|(_, gap)| gap.start < columns.end) {
            if start < gap.start {
                canvas.paint(row, start..gap.start, value);
            }
            start = start.max(gap.end);
        }
        if start < columns.end {
            canvas.paint(row, start..columns.end, value);
        }
    }
}
