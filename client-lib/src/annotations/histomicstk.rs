//! Parses the JSON of HistomicsTK and the Digital Slide Archive: `{elements}`,
//! `{annotation: {elements}}`, or a list of either.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::json::{self, Collector, Coords, Objects, class_name};
use super::model::{Annotations, Class, ParseResult, ellipse, rectangle};

/// The element types that are skipped: shapes with no area, and overlays.
const SKIPPED_TYPES: [&str; 7] =
    ["point", "arrow", "polyline", "heatmap", "griddata", "image", "pixelmap"];

/// An annotation, its wrapper, or one of its elements.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    annotation: Option<Objects<ElementCollector>>,
    elements: Option<Objects<ElementCollector>>,
    name: Option<IgnoredAny>,
    r#type: String,
    group: Value,
    label: Value,
    closed: bool,
    points: Coords,
    holes: Option<Coords>,
    center: Coords,
    width: Option<f64>,
    height: Option<f64>,
    radius: Option<f64>,
    /// The element's rotation in radians, from +x to +y.
    rotation: f64,
}

#[derive(Default)]
struct ElementCollector {
    parsed: Annotations,
    count: usize,
    /// The first value that is not an object, for the error message.
    scalar: Option<String>,
}

impl ElementCollector {
    fn finish(self) -> ParseResult<Annotations> {
        self.scalar
            .map_or(Ok(self.parsed), |found| Err(format!("expected an element, not {found:.60}")))
    }

    fn add_element(&mut self, element: Object) -> ParseResult<()> {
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
            kind if SKIPPED_TYPES.contains(&kind) => {
                self.parsed.skipped += 1;
                return Ok(());
            }
            kind => {
                return Err(format!(
                    "its type is '{kind:.60}', not polyline, rectangle, ellipse or circle"
                ));
            }
        };
        let holes = element.holes.map_or(Ok(Vec::new()), Coords::rings)?;
        let names = [class_name(&element.group), class_name(&element.label)];
        let class = Class::new(names.iter().flatten().map(String::as_str), None);
        self.parsed.add_polygon([outline].into_iter().chain(holes), &Arc::new(class));
        Ok(())
    }
}

impl Collector for ElementCollector {
    type Object = Object;

    fn add(&mut self, mut object: Object) -> ParseResult<()> {
        if let Some(Objects(inner)) = object.annotation.take().or(object.elements.take()) {
            self.parsed.append(inner.finish()?);
            return Ok(());
        }
        if object.r#type.is_empty() && object.name.is_some() {
            // An annotation with no elements is valid.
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

/// Matches JSON that has no GeoJSON feature type, and a HistomicsTK key before any geometry key.
pub fn detect(head: &str) -> bool {
    let is_key = |&(at, key): &(usize, &str)| head[at + key.len()..].trim_start().starts_with(':');
    let first = |keys: &[&str]| {
        let positions = keys.iter().filter_map(|key| head.match_indices(key).find(is_key));
        positions.map(|(at, _)| at).min().unwrap_or(usize::MAX)
    };
    !["\"Feature\"", "\"FeatureCollection\""].iter().any(|kind| head.contains(kind))
        && first(&["\"elements\"", "\"center\"", "\"closed\""])
            < first(&["\"geometry\"", "\"coordinates\""])
}

pub fn read(text: &mut dyn Read) -> ParseResult<Annotations> {
    json::parse::<Objects<ElementCollector>>(text, "HistomicsTK JSON")?.0.finish()
}
