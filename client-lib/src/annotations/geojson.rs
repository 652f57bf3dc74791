//! GeoJSON, as QuPath and the tools around it write it: a feature, a list of them, or a collection.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::drawing::{Class, Coordinates, Drawing, Parsed};
use super::json::{self, Gather, Nested, Objects, name_in};

/// Any GeoJSON object. Its keys come in any order.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    r#type: Value,
    features: Option<Objects<Shapes>>,
    geometries: Option<Objects<Shapes>>,
    /// `Some` for a `null` too: a feature may have no place, but must say so.
    #[serde(deserialize_with = "present")]
    geometry: Option<Objects<Shapes>>,
    coordinates: Nested,
    plane: Value,
    #[serde(deserialize_with = "properties")]
    properties: Box<Properties>,
    children: Objects<Shapes>,
    child_objects: Objects<Shapes>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    classification: Value,
    label: Value,
    class: Value,
    name: Value,
    children: Objects<Shapes>,
    child_objects: Objects<Shapes>,
    /// Only QuPath writes these three.
    object_type: Option<IgnoredAny>,
    #[serde(rename = "object_type")]
    old_object_type: Option<IgnoredAny>,
    is_locked: Option<IgnoredAny>,
}

fn present<'de, D: Deserializer<'de>>(parser: D) -> Result<Option<Objects<Shapes>>, D::Error> {
    Objects::deserialize(parser).map(Some)
}

/// `null`, and PHP's `[]`, mean no properties.
fn properties<'de, D: Deserializer<'de>>(parser: D) -> Result<Box<Properties>, D::Error> {
    Option::deserialize(parser).map(Option::unwrap_or_default)
}

#[derive(Default)]
struct Shapes {
    drawing: Drawing,
    /// The z and t of each plane that has a shape.
    planes: BTreeSet<[i64; 2]>,
    features: usize,
    /// What is wrong with the first value that is no geometry or feature. The feature around it
    /// reports that, unless the value is under `children`, which may hold anything.
    fault: Option<String>,
}

impl Shapes {
    fn append(&mut self, other: Self) {
        self.drawing.append(other.drawing);
        self.planes.extend(other.planes);
    }

    fn checked(mut self) -> Parsed<Self> {
        self.fault.take().map_or(Ok(self), Err)
    }

    fn add_feature(&mut self, feature: Object) -> Parsed<()> {
        let properties = *feature.properties;
        let class = Arc::new(class_of(&properties));
        let marks = [properties.object_type, properties.old_object_type, properties.is_locked];
        if marks.iter().any(Option::is_some) {
            self.drawing.coordinates = Coordinates::QuPath;
        }
        let children = [
            feature.children,
            feature.child_objects,
            properties.children,
            properties.child_objects,
        ];
        match feature.geometry {
            Some(Objects(geometry)) => {
                let mut geometry = geometry.checked()?;
                geometry
                    .drawing
                    .contours
                    .iter_mut()
                    .for_each(|contour| contour.class = class.clone());
                self.append(geometry);
            }
            None if children.iter().any(|Objects(children)| children.features > 0) => {}
            None => return Err("its 'geometry' must be an object".into()),
        }
        children.into_iter().for_each(|Objects(children)| self.append(children));
        Ok(())
    }

    fn add_polygons(&mut self, polygons: Vec<Nested>, plane: &Value) -> Parsed<()> {
        let unclassified = Arc::default();
        for polygon in polygons {
            self.drawing.add_polygon(polygon.rings()?, &unclassified);
        }
        self.planes.insert(["z", "t"].map(|axis| plane[axis].as_i64().unwrap_or(0)));
        Ok(())
    }
}

impl Gather for Shapes {
    type Object = Object;

    fn add(&mut self, object: Object) -> Parsed<()> {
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
                let polygons = if kind == "Polygon" {
                    Ok(vec![object.coordinates])
                } else {
                    object.coordinates.list()
                };
                let added =
                    polygons.and_then(|polygons| self.add_polygons(polygons, &object.plane));
                self.fault = self.fault.take().or(added.err());
            }
            Some("Point" | "MultiPoint" | "LineString" | "MultiLineString") => {
                self.drawing.marks += 1
            }
            _ => self.add_scalar(object.r#type.to_string()),
        }
        Ok(())
    }

    fn add_scalar(&mut self, text: String) {
        let expected =
            "expected a GeoJSON 'type' such as 'FeatureCollection', 'Feature' or 'Polygon'";
        self.fault.get_or_insert_with(|| format!("{expected}, not {text:.60}"));
    }
}

fn class_of(properties: &Properties) -> Class {
    let names = [
        classification(&properties.classification),
        name_in(&properties.label),
        classification(&properties.class),
    ];
    // The name of a classified shape is the user's note on it.
    let name = name_in(&properties.name)
        .filter(|_| names[0].as_deref().is_none_or(|class| class.trim().is_empty()));
    Class::new(names.iter().flatten().map(String::as_str), name.as_deref())
}

/// A derived class, such as "Tumor: Positive", is saved as its parts.
fn classification(value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => match fields.get("names") {
            Some(Value::Array(parts)) => {
                Some(Vec::from_iter(parts.iter().filter_map(name_in)).join(": "))
            }
            _ => fields.get("name").map_or_else(|| name_in(value), name_in),
        },
        // Table libraries save the object as text: JSON, or Python's repr of a dict.
        Value::String(text) if text.trim_start().starts_with('{') => {
            match serde_json::from_str(text) {
                Ok(object @ Value::Object(_)) => classification(&object),
                _ => name_in_python_dict(text),
            }
        }
        _ => name_in(value),
    }
}

/// The quoted strings of a Python literal, each with the text before it.
fn quoted(literal: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut before = String::new();
    let mut letters = literal.chars();
    while let Some(letter) = letters.next() {
        if !matches!(letter, '"' | '\'') {
            before.push(letter);
            continue;
        }
        let mut text = String::new();
        while let Some(next) = letters.next().filter(|&next| next != letter) {
            text.extend(if next == '\\' { letters.next() } else { Some(next) });
        }
        found.push((std::mem::take(&mut before), text));
    }
    found
}

/// The values may be NumPy's reprs, such as `np.str_('Tumor')`, so only the strings are looked at.
fn name_in_python_dict(literal: &str) -> Option<String> {
    let strings = quoted(literal);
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

pub fn read(text: &mut dyn Read) -> Parsed<Drawing> {
    let shapes = json::parse::<Objects<Shapes>>(text, "GeoJSON")?.0.checked()?;
    if let [[z, t], [other_z, other_t], ..] = Vec::from_iter(shapes.planes)[..] {
        return Err(format!(
            "its shapes lie in several planes (z={z} t={t}; z={other_z} t={other_t}): export only one"
        ));
    }
    Ok(shapes.drawing)
}
