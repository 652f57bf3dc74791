//! A scanline rasteriser for labelled polygons. A pixel is in a polygon if its centre is.

use std::cmp::Reverse;
use std::ops::Range;

use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, Envelope, RTree};
use serde::{Deserialize, Serialize};
use tilecache_protocol::{Error, Result, SampleType};

use super::canvas::Canvas;

type Point = [f64; 2];
type Bounds = AABB<Point>;

/// Edges are culled in groups of this size, since few edges of a long outline are near any patch.
const EDGES_PER_GROUP: usize = 32;
/// The limit on coordinates, in pixels: beyond any slide, but small enough for exact arithmetic.
const MAX_COORD: f64 = 1e12;
/// The number of scanlines used to estimate the area of a self-intersecting ring.
const SAMPLED_ROWS: u32 = 16;

/// A closed polygon outline. A self-intersecting ring is filled by the non-zero winding rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ring {
    /// The vertices, as (x, y) in level-0 pixels.
    pub points: Vec<[f64; 2]>,
    /// The value of the pixels inside the ring.
    pub label: i32,
    /// The shape's number. Consecutive rings with the same number form one shape.
    pub shape: u32,
    /// Whether the ring is a hole. A hole is cut out of its shape's other rings, except for
    /// islands: rings that lie within the hole's bounding box.
    pub is_hole: bool,
}

type RingIndex = RTree<GeomWithData<Rectangle<Point>, usize>>;

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Ring>")]
pub struct Shapes {
    /// The rings in painting order, in which the rings of one shape need not be consecutive.
    rings: Vec<Ring>,
    /// For each ring, the minimum and maximum y of each group of `EDGES_PER_GROUP` edges.
    group_heights: Vec<Box<[[f64; 2]]>>,
    outlines: RingIndex,
    holes: RingIndex,
    needs_i32: bool,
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
        if coordinates.any(|value| !(-MAX_COORD..MAX_COORD).contains(value)) {
            return Err(Error::invalid(format!(
                "a vertex has no position: a coordinate is NaN, infinite, or beyond {MAX_COORD:e} pixels"
            )));
        }
        let mut group_heights = Vec::new();
        let mut leaves = [Vec::new(), Vec::new()];
        for (number, ring) in rings.iter_mut().enumerate() {
            if ring.points.first() != ring.points.last() {
                ring.points.reserve_exact(1);
                ring.points.push(ring.points[0]);
            }
            let heights = (0..ring.points.len().div_ceil(EDGES_PER_GROUP)).map(|at| {
                let bounds = Bounds::from_points(ring.edge_group(at));
                [bounds.lower()[1], bounds.upper()[1]]
            });
            group_heights.push(heights.collect());
            if !ring.points.is_empty() {
                let leaf = GeomWithData::new(Bounds::from_points(&ring.points).into(), number);
                leaves[usize::from(ring.is_hole)].push(leaf);
            }
        }
        let needs_i32 = rings.iter().any(|ring| u8::try_from(ring.label).is_err());
        let [outlines, holes] = leaves.map(RTree::bulk_load);
        Ok(Self { rings, group_heights, outlines, holes, needs_i32 })
    }
}

impl Ring {
    /// Estimates the enclosed area. The lobes of a self-intersecting ring cancel in the shoelace
    /// formula, so a ring that fills under half its bounding box is also measured along scanlines.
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
        let [clockwise, anticlockwise] =
            rows.fold([0.0; 2], |sums, widths| [0, 1].map(|at| sums[at] + widths[at]));
        signed + 2.0 * step * clockwise.min(anticlockwise)
    }

    /// The lengths of the scanline at `y` that have a positive and a negative winding number.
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

    fn edge_group(&self, number: usize) -> &[Point] {
        let rest = &self.points[number * EDGES_PER_GROUP..];
        &rest[..rest.len().min(EDGES_PER_GROUP + 1)]
    }
}

/// A row, and a range of its columns that lies inside a ring.
type Span = (usize, Range<usize>);

/// Numbers the shapes from 0, so that no number repeats. Returns the area of each shape's holes.
fn renumber(rings: &mut [Ring]) -> Vec<f64> {
    let mut holes = Vec::new();
    for shape in rings.chunk_by_mut(|a, b| a.shape == b.shape) {
        shape.iter_mut().for_each(|ring| ring.shape = holes.len() as u32);
        holes.push(shape.iter().filter(|ring| ring.is_hole).map(Ring::area).sum());
    }
    holes
}

fn intersecting(index: &RingIndex, bounds: Bounds) -> impl Iterator<Item = (usize, Bounds)> {
    let leaves = index.locate_in_envelope_intersecting(bounds);
    leaves.map(|leaf| (leaf.data, Bounds::from_corners(leaf.geom().lower(), leaf.geom().upper())))
}

impl Shapes {
    /// Paints the rings in the given order, so that later ones cover earlier ones.
    pub fn in_order(mut rings: Vec<Ring>) -> Result<Self> {
        renumber(&mut rings);
        rings.try_into()
    }

    /// Paints larger outlines first, so that an inner shape stays visible. Among outlines of equal
    /// area, the one with larger holes goes on top, and then the one with the higher label.
    pub fn by_area(mut rings: Vec<Ring>) -> Result<Self> {
        let holes = renumber(&mut rings);
        // Round to f32, because an area's last bits depend on the vertex at which its ring starts.
        let rank = |area: f64| (area as f32).abs().to_bits();
        rings.sort_by_cached_key(|ring| {
            (Reverse(rank(ring.area())), rank(holes[ring.shape as usize]), ring.label)
        });
        rings.try_into()
    }

    /// Both ends of each edge of the rings that have `label`.
    pub fn edges_of(&self, label: i64) -> impl Iterator<Item = [Point; 2]> {
        let rings = self.rings.iter().filter(move |ring| i64::from(ring.label) == label);
        rings.flat_map(|ring| ring.points.windows(2).map(|edge| [edge[0], edge[1]]))
    }

    pub fn sample_type(&self) -> SampleType {
        if self.needs_i32 { SampleType::I32 } else { SampleType::U8 }
    }

    pub fn draw(&self, canvas: &mut Canvas) {
        let Some([left, right]) = canvas.columns.bounds() else { return };
        let Some([top, bottom]) = canvas.rows.bounds() else { return };
        let background = self.pixel(0);
        for row in canvas.rows.inside.clone() {
            canvas.paint(row, canvas.columns.inside.clone(), &background);
        }
        let patch = Bounds::from_corners([left, top], [right, bottom]);
        let mut near = Vec::from_iter(intersecting(&self.outlines, patch));
        near.sort_unstable_by_key(|&(ring, _)| ring);
        for (outline, bounds) in near {
            let Ring { shape, label, .. } = self.rings[outline];
            let [lower, upper] = [bounds.lower(), bounds.upper()].map(|at| patch.min_point(&at));
            let visible = Bounds::from_corners(lower, upper);
            let mut holes = Vec::new();
            for (hole, hole_bounds) in intersecting(&self.holes, visible) {
                let is_island = hole_bounds.contains_envelope(&bounds) && hole_bounds != bounds;
                if self.rings[hole].shape == shape && !is_island {
                    holes.extend(self.spans(hole, canvas));
                }
            }
            paint_except(canvas, self.spans(outline, canvas), holes, &self.pixel(label));
        }
    }

    fn pixel(&self, label: i32) -> Vec<u8> {
        if self.needs_i32 { label.to_ne_bytes().into() } else { vec![label as u8] }
    }

    /// The spans of the canvas inside a ring, sorted by row and then by column.
    fn spans(&self, ring: usize, canvas: &Canvas) -> Vec<Span> {
        let Canvas { columns, rows, .. } = canvas;
        let Some([top, bottom]) = rows.bounds() else { return Vec::new() };
        let mut crossings = Vec::new();
        for (number, &[min_y, max_y]) in self.group_heights[ring].iter().enumerate() {
            if max_y < top || min_y > bottom {
                continue;
            }
            for edge in self.rings[ring].edge_group(number).windows(2) {
                let goes_down = edge[0][1] < edge[1][1];
                // Start from the top vertex, so that polygons agree on an edge that they share.
                let [from, to] = if goes_down { [edge[0], edge[1]] } else { [edge[1], edge[0]] };
                for row in rows.first_from(from[1])..rows.first_from(to[1]) {
                    let fraction = (rows.centres[row] - from[1]) / (to[1] - from[1]);
                    let column = columns.first_from(from[0] + fraction * (to[0] - from[0]));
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

fn paint_except(canvas: &mut Canvas, spans: Vec<Span>, mut holes: Vec<Span>, value: &[u8]) {
    holes.sort_unstable_by_key(|(row, columns)| (*row, columns.start));
    for (row, columns) in spans {
        let first = holes.partition_point(|(other, _)| *other < row);
        let mut start = columns.start;
        let in_row = holes[first..].iter().take_while(|(other, _)| *other == row);
        for (_, hole) in in_row.take_while(|(_, hole)| hole.start < columns.end) {
            if start < hole.start {
                canvas.paint(row, start..hole.start, value);
            }
            start = start.max(hole.end);
        }
        if start < columns.end {
            canvas.paint(row, start..columns.end, value);
        }
    }
}
