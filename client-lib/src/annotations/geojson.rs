//! Parses GeoJSON from QuPath and related tools: a feature, a list of features, or a collection.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::json::{self, Collector, Coords, Objects, class_name};
use super::model::{Annotations, Class, Coordinates, ParseResult};

/// The fields of every kind of GeoJSON object together, because `type` may be the last key.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    r#type: Value,
    features: Option<Objects<Features>>,
    geometries: Option<Objects<Features>>,
    /// `Some` even for `null`: a feature may have no geometry, but must still have the key.
    #[serde(deserialize_with = "present")]
    geometry: Option<Objects<Features>>,
    coordinates: Coords,
    plane: Value,
    #[serde(deserialize_with = "properties")]
    properties: Box<Properties>,
    children: Objects<Features>,
    child_objects: Objects<Features>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    classification: Value,
    label: Value,
    class: Value,
    name: Value,
    children: Objects<Features>,
    child_objects: Objects<Features>,
    /// Only QuPath writes this field and the next two, so they identify its files.
    object_type: Option<IgnoredAny>,
    #[serde(rename = "object_type")]
    old_object_type: Option<IgnoredAny>,
    is_locked: Option<IgnoredAny>,
}

fn present<'de, D: Deserializer<'de>>(parser: D) -> Result<Option<Objects<Features>>, D::Error> {
    Objects::deserialize(parser).map(Some)
}

/// Deserialises a feature's properties. `null` and PHP's `[]` both mean that there are none.
fn properties<'de, D: Deserializer<'de>>(parser: D) -> Result<Box<Properties>, D::Error> {
    Option::deserialize(parser).map(Option::unwrap_or_default)
}

#[derive(Default)]
struct Features {
    parsed: Annotations,
    /// The (z, t) of each plane that has a shape.
    planes: BTreeSet<[i64; 2]>,
    features: usize,
    /// The error for the first value that is neither a geometry nor a feature. The enclosing
    /// feature reports it, unless the value is under `children`, which may hold anything.
    error: Option<String>,
}

impl Features {
    fn append(&mut self, other: Self) {
        self.parsed.append(other.parsed);
        self.planes.extend(other.planes);
    }

    fn checked(mut self) -> ParseResult<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    fn add_feature(&mut self, feature: Object) -> ParseResult<()> {
        let properties = *feature.properties;
        let class = Arc::new(class_of(&properties));
        let qupath = [properties.object_type, properties.old_object_type, properties.is_locked];
        if qupath.iter().any(Option::is_some) {
            self.parsed.coordinates = Coordinates::QuPath;
        }
        let Properties { children, child_objects, .. } = properties;
        let children = [feature.children, feature.child_objects, children, child_objects];
        match feature.geometry {
            Some(Objects(geometry)) => {
                let mut geometry = geometry.checked()?;
                for contour in &mut geometry.parsed.contours {
                    contour.class = class.clone();
                }
                self.append(geometry);
            }
            None if children.iter().any(|Objects(children)| children.features > 0) => {}
            None => return Err("its 'geometry' must be an object".into()),
        }
        children.into_iter().for_each(|Objects(children)| self.append(children));
        Ok(())
    }

    fn add_polygons(&mut self, polygons: Vec<Coords>, plane: &Value) -> ParseResult<()> {
        let unclassified = Arc::default();
        for polygon in polygons {
            self.parsed.add_polygon(polygon.rings()?, &unclassified);
        }
        self.planes.insert(["z", "t"].map(|axis| plane[axis].as_i64().unwrap_or(0)));
        Ok(())
    }
}

impl Collector for Features {
    type Object = Object;

    fn add(&mut self, object: Object) -> ParseResult<()> {
        let members = |members: Option<Objects<Self>>, key: &str| {
            members.ok_or_else(|| format!("its '{key}' must be a list"))?.0.checked()
        };
        let untyped = object.geometry.as_ref().map(|_| "Feature");
        match object.r#type.as_str().or(untyped) {
            Some("FeatureCollection") => self.append(members(object.features, "features")?),
            Some("GeometryCollection") => self.append(members(object.geometries, "geometries")?),
            Some("Feature") => {
                self.features += 1;
                let number = self.features;
                self.add_feature(object).map_err(|cause| format!("feature {number}: {cause}"))?;
            }
            Some(kind @ ("Polygon" | "MultiPolygon")) => {
                let polygons = match kind {
                    "Polygon" => Ok(vec![object.coordinates]),
                    _ => object.coordinates.list(),
                };
                let added =
                    polygons.and_then(|polygons| self.add_polygons(polygons, &object.plane));
                self.error = self.error.take().or(added.err());
            }
            Some("Point" | "MultiPoint" | "LineString" | "MultiLineString") => {
                self.parsed.skipped += 1
            }
            _ => self.add_scalar(object.r#type.to_string()),
        }
        Ok(())
    }

    fn add_scalar(&mut self, text: String) {
        let expected =
            "expected a GeoJSON 'type' such as 'FeatureCollection', 'Feature' or 'Polygon'";
        self.error.get_or_insert_with(|| format!("{expected}, not {text:.60}"));
    }
}

fn class_of(properties: &Properties) -> Class {
    let names = [
        classification(&properties.classification),
        class_name(&properties.label),
        classification(&properties.class),
    ];
    // If a shape has a classification, its `name` is only the user's note, not a class.
    let name = class_name(&properties.name)
        .filter(|_| names[0].as_deref().is_none_or(|class| class.trim().is_empty()));
    Class::new(names.iter().flatten().map(String::as_str), name.as_deref())
}

/// Extracts a class name. A derived class, such as "Tumor: Positive", is saved as a list of parts.
fn classification(value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => match fields.get("names") {
            Some(Value::Array(parts)) => {
                Some(Vec::from_iter(parts.iter().filter_map(class_name)).join(": "))
            }
            _ => fields.get("name").map_or_else(|| class_name(value), class_name),
        },
        // Data frame libraries save the object as a string: JSON, or Python's repr of a dict.
        Value::String(text) if text.trim_start().starts_with('{') => {
            match serde_json::from_str(text) {
                Ok(object @ Value::Object(_)) => classification(&object),
                _ => name_in_python_dict(text),
            }
        }
        _ => class_name(value),
    }
}

/// Splits a Python literal into pairs of (preceding text, quoted string).
fn quoted_strings(literal: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut before = String::new();
    let mut chars = literal.chars();
    while let Some(char) = chars.next() {
        if !matches!(char, '"' | '\'') {
            before.push(char);
            continue;
        }
        let mut text = String::new();
        while let Some(next) = chars.next().filter(|&next| next != char) {
            text.extend(if next == '\\' { chars.next() } else { Some(next) });
        }
        found.push((std::mem::take(&mut before), text));
    }
    found
}

/// Extracts the class name from the repr of a Python dict. Only quoted strings are examined,
/// because the values may be NumPy reprs such as `np.str_('Tumor')`.
fn name_in_python_dict(literal: &str) -> Option<String> {
    let strings = quoted_strings(literal);
    let is_key = |pair: &[(String, String)]| {
        let (key, between) = (&pair[0].1, &pair[1].0);
        (key == "name" || key == "names")
            && between.trim_start().starts_with(':')
            && !between.contains(',')
    };
    let values = &strings[strings.windows(2).position(is_key)? + 1..];
    let is_list = values[0].0.contains('[');
    let more = values[1..].iter().take_while(|(before, _)| is_list && !before.contains(']'));
    Some(Vec::from_iter(values[..1].iter().chain(more).map(|(_, text)| &**text)).join(": "))
}

pub fn detect(head: &str) -> bool {
    head.trim_start().starts_with(['{', '['])
}

pub fn read(text: &mut dyn Read) -> ParseResult<Annotations> {
    let shapes = json::parse::<Objects<Features>>(text, "GeoJSON")?.0.checked()?;
    if let [[z, t], [other_z, other_t], ..] = Vec::from_iter(shapes.planes)[..] {
        return Err(format!(
            "its shapes lie in several planes (z={z} t={t}; z={other_z} t={other_t}): export only one"
        ));
    }
    Ok(shapes.parsed)
}
