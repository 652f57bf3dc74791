//! The format-independent result of parsing an annotation file.

use std::sync::Arc;

pub type Point = [f64; 2];
/// A parser's result. The error says what is wrong and where, and the caller adds the file's name.
pub type ParseResult<T> = Result<T, String>;

/// Enough vertices to approximate an ellipse 10,000 pixels wide to within a twentieth of a pixel.
const MAX_ELLIPSE_CORNERS: f64 = 720.0;
const MIN_ELLIPSE_CORNERS: f64 = 32.0;

#[derive(Debug, Default)]
pub struct Class {
    /// The class name, or `None` for an unclassified shape.
    pub name: Option<String>,
    /// Every key under which the user's class map may list the shape, the most specific first.
    pub keys: Vec<String>,
}

impl Class {
    /// The first of `names` is the class, and `aliases` are extra keys. Blank strings are dropped.
    pub fn new<'a>(
        names: impl IntoIterator<Item = &'a str>,
        aliases: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let key = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let mut keys: Vec<_> = names.into_iter().filter_map(key).collect();
        let name = keys.first().cloned();
        keys.extend(aliases.into_iter().filter_map(key));
        keys.shrink_to_fit();
        Self { name, keys }
    }
}

pub struct Contour {
    pub points: Vec<Point>,
    pub is_hole: bool,
    /// False if this contour belongs to the same shape as the previous one, and shares its holes.
    pub starts_shape: bool,
    pub class: Arc<Class>,
}

impl Contour {
    pub fn has_area(&self) -> bool {
        self.points.len() >= 3
    }
}

/// The coordinate system of an annotation file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coordinates {
    /// Level-0 pixels of the whole slide.
    #[default]
    Slide,
    /// Level-0 pixels of the slide as QuPath crops it.
    QuPath,
    /// Level-0 pixels of the slide as HALO crops it.
    Halo,
    /// Nanometres from the centre of the glass slide.
    Hamamatsu,
}

#[derive(Default)]
pub struct Annotations {
    pub contours: Vec<Contour>,
    /// The number of points and lines, which were skipped because they have no area.
    pub skipped: usize,
    pub coordinates: Coordinates,
}

impl Annotations {
    /// Adds a shape. The first ring is its outline, and the others are its holes.
    pub fn add_polygon(&mut self, rings: impl IntoIterator<Item = Vec<Point>>, class: &Arc<Class>) {
        for (number, points) in rings.into_iter().enumerate() {
            let is_hole = number > 0;
            let class = class.clone();
            self.contours.push(Contour { points, is_hole, starts_shape: !is_hole, class });
        }
    }

    pub fn append(&mut self, mut other: Self) {
        if self.contours.is_empty() {
            self.contours = other.contours;
        } else {
            self.contours.append(&mut other.contours);
        }
        self.skipped += other.skipped;
        self.coordinates = self.coordinates.max(other.coordinates);
    }
}

/// Rotates points about the origin by `angle` radians, from +x to +y, and moves them to `centre`.
fn rotate_and_move(points: impl Iterator<Item = Point>, centre: Point, angle: f64) -> Vec<Point> {
    let (sin, cos) = angle.sin_cos();
    points.map(|[x, y]| [centre[0] + x * cos - y * sin, centre[1] + x * sin + y * cos]).collect()
}

pub fn rectangle(centre: Point, [width, height]: Point, angle: f64) -> Vec<Point> {
    let corners = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]];
    rotate_and_move(corners.into_iter().map(|[x, y]| [x * width, y * height]), centre, angle)
}

pub fn ellipse(centre: Point, [width, height]: Point, angle: f64) -> Vec<Point> {
    let diameter = width.abs().max(height.abs());
    let corners = (4.0 * diameter).clamp(MIN_ELLIPSE_CORNERS, MAX_ELLIPSE_CORNERS).ceil();
    let point = |number: u32| {
        let (sin, cos) = (std::f64::consts::TAU * f64::from(number) / corners).sin_cos();
        [cos * width / 2.0, sin * height / 2.0]
    };
    rotate_and_move((0..corners as u32).map(point), centre, angle)
}

/// The kinds of filled shape that the XML formats share.
#[derive(Clone, Copy)]
pub enum AreaKind {
    Polygon,
    Rectangle,
    Ellipse,
}

impl AreaKind {
    /// Expands saved corners to an outline: ellipses and some rectangles are saved as their bounds.
    pub fn outline(self, corners: Vec<Point>) -> Vec<Point> {
        let extreme = |pick: fn(f64, f64) -> f64| {
            [0, 1].map(|axis| corners.iter().map(|corner| corner[axis]).reduce(pick).unwrap_or(0.0))
        };
        let ([left, top], [right, bottom]) = (extreme(f64::min), extreme(f64::max));
        let centre = [left.midpoint(right), top.midpoint(bottom)];
        match (self, corners.len()) {
            (Self::Ellipse, 2 | 4) => ellipse(centre, [right - left, bottom - top], 0.0),
            (Self::Rectangle, 2) => {
                vec![[left, top], [right, top], [right, bottom], [left, bottom]]
            }
            _ => corners,
        }
    }
}
