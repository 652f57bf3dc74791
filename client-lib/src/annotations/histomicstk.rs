//! The JSON of HistomicsTK and the Digital Slide Archive: `{elements}`, `{annotation: {elements}}`,
//! or a list of either.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::drawing::{Class, Drawing, Parsed, ellipse, rectangle};
use super::json::{self, Gather, Nested, Objects, name_in};

/// Elements with no area, and overlays.
const MARKS: [&str; 7] = ["point", "arrow", "polyline", "heatmap", "griddata", "image", "pixelmap"];

/// An annotation, its wrapper, or one of its elements.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    annotation: Option<Objects<Elements>>,
    elements: Option<Objects<Elements>>,
    name: Option<IgnoredAny>,
    r#type: String,
    group: Value,
    label: Value,
    closed: bool,
    points: Nested,
    holes: Option<Nested>,
    center: Nested,
    width: Option<f64>,
    height: Option<f64>,
    radius: Option<f64>,
    /// In radians, from +x to +y.
    rotation: f64,
}

#[derive(Default)]
struct Elements {
    drawing: Drawing,
    count: usize,
    /// The first value that is no object.
    scalar: Option<String>,
}

impl Elements {
    fn into_drawing(self) -> Parsed<Drawing> {
        self.scalar
            .map_or(Ok(self.drawing), |found| Err(format!("expected an element, not {found:.60}")))
    }

    fn add_element(&mut self, element: Object) -> Parsed<()> {
        let length =
            |length: Option<f64>, key: &str| length.ok_or_else(|| format!("it has no '{key}'"));
        let size = || {
            Ok::<_, String>([length(element.width, "width")?, length(element.height, "height")?])
        };
        let outline = match &*element.r#type {
            "polyline" if element.closed => element.points.ring()?,
            "rectangle" | "rectanglegrid" => {
                rectangle(element.center.point()?, size()?, element.rotation)
            }
            "ellipse" => ellipse(element.center.point()?, size()?, element.rotation),
            "circle" => {
                ellipse(element.center.point()?, [2.0 * length(element.radius, "radius")?; 2], 0.0)
            }
            kind if MARKS.contains(&kind) => {
                self.drawing.marks += 1;
                return Ok(());
            }
            kind => {
                return Err(format!(
                    "its type is '{kind:.60}', not polyline, rectangle, ellipse or circle"
                ));
            }
        };
        let holes = element.holes.map_or(Ok(Vec::new()), Nested::rings)?;
        let names = [name_in(&element.group), name_in(&element.label)];
        let class = Class::new(names.iter().flatten().map(String::as_str), None);
        self.drawing.add_polygon([outline].into_iter().chain(holes), &Arc::new(class));
        Ok(())
    }
}

impl Gather for Elements {
    type Object = Object;

    fn add(&mut self, mut object: Object) -> Parsed<()> {
        if let Some(Objects(inner)) = object.annotation.take().or(object.elements.take()) {
            self.drawing.append(inner.into_drawing()?);
            return Ok(());
        }
        if object.r#type.is_empty() && object.name.is_some() {
            // An annotation with no elements.
            return Ok(());
        }
        self.count += 1;
        let number = self.count;
        self.add_element(object).map_err(|cause| format!("element {number}: {cause}"))
    }

    fn add_scalar(&mut self, text: String) {
        self.scalar.get_or_insert(text);
    }
}

/// It has none of GeoJSON's types, and one of its keys comes before any of a geometry's.
pub fn detect(head: &str) -> bool {
    let is_key = |&(at, key): &(usize, &str)| head[at + key.len()..].trim_start().starts_with(':');
    let first = |keys: &[&str]| {
        let places = keys.iter().filter_map(|key| head.match_indices(key).find(is_key));
        places.map(|(at, _)| at).min().unwrap_or(usize::MAX)
    };
    !["\"Feature\"", "\"FeatureCollection\""].iter().any(|kind| head.contains(kind))
        && first(&["\"elements\"", "\"center\"", "\"closed\""])
            < first(&["\"geometry\"", "\"coordinates\""])
}

pub fn read(text: &mut dyn Read) -> Parsed<Drawing> {
    json::parse::<Objects<Elements>>(text, "HistomicsTK JSON")?.0.into_drawing()
}
