//! What the readers of annotations give.

use std::sync::Arc;

pub type Point = [f64; 2];
/// The error says what is wrong and where, but not in which file.
pub type Parsed<T> = Result<T, String>;

/// An ellipse 10,000 pixels wide is then within a twentieth of a pixel. Small ones need fewer.
const MAX_ELLIPSE_CORNERS: f64 = 720.0;
const MIN_ELLIPSE_CORNERS: f64 = 32.0;

/// The class of a shape.
#[derive(Debug, Default)]
pub struct Class {
    /// `None` for a shape with no class.
    pub name: Option<String>,
    /// All that a mapping of classes may call the shape by, the most specific first.
    pub keys: Vec<String>,
}

impl Class {
    /// The first of `names` is the class. `aliases` are further keys, such as ids. Blank texts are dropped.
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
    /// False if it shares the holes of the contour before it.
    pub starts_shape: bool,
    pub class: Arc<Class>,
}

impl Contour {
    pub fn has_area(&self) -> bool {
        self.points.len() >= 3
    }
}

/// What a file's coordinates count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coordinates {
    /// Level-0 pixels.
    #[default]
    Slide,
    /// Level-0 pixels of the slide as QuPath crops it.
    QuPath,
    /// Level-0 pixels of the slide as HALO crops it.
    Halo,
    /// Nanometres from the middle of the glass.
    Hamamatsu,
}

#[derive(Default)]
pub struct Drawing {
    pub contours: Vec<Contour>,
    /// The number of points and lines, which have no area and were passed over.
    pub marks: usize,
    pub coordinates: Coordinates,
}

impl Drawing {
    /// Adds a shape: its outline, then its holes.
    pub fn add_polygon(&mut self, rings: impl IntoIterator<Item = Vec<Point>>, class: &Arc<Class>) {
        for (number, points) in rings.into_iter().enumerate() {
            let is_hole = number > 0;
            self.contours.push(Contour {
                points,
                is_hole,
                starts_shape: !is_hole,
                class: class.clone(),
            });
        }
    }

    pub fn append(&mut self, mut other: Self) {
        if self.contours.is_empty() {
            self.contours = other.contours;
        } else {
            self.contours.append(&mut other.contours);
        }
        self.marks += other.marks;
        self.coordinates = self.coordinates.max(other.coordinates);
    }
}

/// Moves points that are given around the origin to `centre`, turned by `angle` radians from +x to +y.
fn placed(points: impl Iterator<Item = Point>, centre: Point, angle: f64) -> Vec<Point> {
    let (sin, cos) = angle.sin_cos();
    points.map(|[x, y]| [centre[0] + x * cos - y * sin, centre[1] + x * sin + y * cos]).collect()
}

pub fn rectangle(centre: Point, [width, height]: Point, angle: f64) -> Vec<Point> {
    let corners = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]];
    placed(corners.into_iter().map(|[x, y]| [x * width, y * height]), centre, angle)
}

pub fn ellipse(centre: Point, [width, height]: Point, angle: f64) -> Vec<Point> {
    let corners = (4.0 * width.abs().max(height.abs()))
        .clamp(MIN_ELLIPSE_CORNERS, MAX_ELLIPSE_CORNERS)
        .ceil();
    let point = |number: u32| {
        let (sin, cos) = (std::f64::consts::TAU * f64::from(number) / corners).sin_cos();
        [cos * width / 2.0, sin * height / 2.0]
    };
    placed((0..corners as u32).map(point), centre, angle)
}

/// The kinds of area that the XML formats share.
#[derive(Clone, Copy)]
pub enum Area {
    Polygon,
    Rectangle,
    Ellipse,
}

impl Area {
    /// An ellipse is saved as the corners of its bounds, and a rectangle may be.
    pub fn outline(self, corners: Vec<Point>) -> Vec<Point> {
        let extreme = |pick: fn(f64, f64) -> f64| {
            [0, 1].map(|axis| corners.iter().map(|corner| corner[axis]).reduce(pick).unwrap_or(0.0))
        };
        let ([left, top], [right, bottom]) = (extreme(f64::min), extreme(f64::max));
        match (self, corners.len()) {
            (Self::Ellipse, 2 | 4) => ellipse(
                [left.midpoint(right), top.midpoint(bottom)],
                [right - left, bottom - top],
                0.0,
            ),
            (Self::Rectangle, 2) => {
                vec![[left, top], [right, top], [right, bottom], [left, bottom]]
            }
            _ => corners,
        }
    }
}
