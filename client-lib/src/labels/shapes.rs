//! Polygons with labels. A pixel belongs to one if its middle is inside.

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

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Ring>")]
pub struct Shapes {
    rings: Vec<Ring>,
    /// For each ring, the least and the greatest y of each stretch of its edges.
    stretches: Vec<Vec<[f64; 2]>>,
    /// The rings' numbers, by their bounds.
    tree: RTree<GeomWithData<Rectangle<Point>, usize>>,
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
        if let Some(bad) = coordinates.find(|value| !(-FARTHEST..FARTHEST).contains(*value)) {
            return Err(Error::invalid(format!("a coordinate is {bad:e}, which is no position")));
        }
        let mut stretches = Vec::new();
        let mut leaves = Vec::new();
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
                leaves.push(GeomWithData::new(Bounds::from_points(&ring.points).into(), number));
            }
        }
        let is_wide = rings.iter().any(|ring| u8::try_from(ring.label).is_err());
        Ok(Self { rings, stretches, tree: RTree::bulk_load(leaves), is_wide })
    }
}

impl Ring {
    fn stretch(&self, number: usize) -> &[Point] {
        let rest = &self.points[number * STRETCH..];
        &rest[..rest.len().min(STRETCH + 1)]
    }
}

/// Pixels of a row that are inside a ring.
type Span = (usize, Range<usize>);

impl Shapes {
    pub fn sample_type(&self) -> SampleType {
        if self.is_wide { SampleType::I32 } else { SampleType::U8 }
    }

    /// Later shapes cover earlier ones.
    pub fn draw(&self, canvas: &mut Canvas) {
        let Some([left, right]) = canvas.columns.bounds() else { return };
        let Some([top, bottom]) = canvas.rows.bounds() else { return };
        let nothing = self.pixel(0);
        for row in canvas.rows.inside.clone() {
            canvas.paint(row, canvas.columns.inside.clone(), &nothing);
        }
        let patch = Bounds::from_corners([left, top], [right, bottom]);
        let near = self.tree.locate_in_envelope_intersecting(patch);
        let bounds = |leaf: &Rectangle<Point>| Bounds::from_corners(leaf.lower(), leaf.upper());
        let mut near: Vec<_> = near.map(|leaf| (leaf.data, bounds(leaf.geom()))).collect();
        near.sort_unstable_by_key(|&(ring, _)| ring);

        for shape in near.chunk_by(|a, b| self.rings[a.0].shape == self.rings[b.0].shape) {
            let (holes, outlines): (Vec<_>, Vec<_>) =
                shape.iter().partition(|(ring, _)| self.rings[*ring].is_hole);
            for (outline, own) in outlines {
                let mut gaps = Vec::new();
                for (hole, theirs) in &holes {
                    let is_island = theirs.contains_envelope(&own) && *theirs != own;
                    if theirs.intersects(&own) && !is_island {
                        gaps.extend(self.spans(*hole, canvas));
                    }
                }
                let spans = self.spans(outline, canvas);
                paint_around(canvas, spans, gaps, &self.pixel(self.rings[outline].label));
            }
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
