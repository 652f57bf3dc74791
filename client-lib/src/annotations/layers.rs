//! The layers of regions that Aperio's and HALO's XML share. A negative region is a hole in the
//! other regions of its layer.

use std::sync::Arc;

use roxmltree::Node;

use super::drawing::{Area, Class, Contour, Drawing, Parsed};
use super::xml::{self, attribute};

/// What the two formats spell differently.
pub struct Dialect {
    /// The name of a corner's element.
    pub vertex: &'static str,
    /// The area for a region's `Type`, or `None` for a point or a line.
    pub area: fn(&str) -> Parsed<Option<Area>>,
    /// The class that a layer gives its regions.
    pub layer_class: fn(Node) -> Class,
    /// The names that a region has beside its layer's.
    pub region_names: for<'a> fn(Node<'a, '_>) -> Vec<&'a str>,
}

fn contour(region: Node, layer: &Arc<Class>, dialect: &Dialect) -> Parsed<Option<Contour>> {
    let Some(area) = (dialect.area)(attribute(region, "Type"))? else { return Ok(None) };
    let is_hole = match &*attribute(region, "NegativeROA").to_lowercase() {
        "" | "0" | "false" => false,
        "1" | "true" => true,
        other => return Err(format!("its NegativeROA is '{other:.60}', not 0 or 1")),
    };
    let corners = xml::corners(xml::descendants(region, dialect.vertex))?;
    let has_elements = |list: Node| list.first_element_child().is_some();
    if corners.is_empty() && xml::children(region, "Vertices").any(has_elements) {
        return Err(format!("its corners are no <{}> elements", dialect.vertex));
    }
    let mut own = Class::new((dialect.region_names)(region), None);
    let class = if own.keys.is_empty() {
        layer.clone()
    } else {
        own.keys.extend(layer.keys.iter().cloned());
        Arc::new(Class { name: layer.name.clone().or(own.name), ..own })
    };
    Ok(Some(Contour { points: area.outline(corners), is_hole, starts_shape: false, class }))
}

pub fn read(root: Node, dialect: &Dialect) -> Parsed<Drawing> {
    let mut drawing = Drawing::default();
    for (number, layer) in (1..).zip(xml::side_by_side(root, "Annotation")?) {
        let class = Arc::new((dialect.layer_class)(layer));
        let first = drawing.contours.len();
        for (place, region) in (1..).zip(xml::side_by_side(layer, "Region")?) {
            let found = contour(region, &class, dialect);
            match found.map_err(|cause| format!("layer {number}, region {place}: {cause}"))? {
                Some(contour) => drawing.contours.push(contour),
                None => drawing.marks += 1,
            }
        }
        if let Some(contour) = drawing.contours.get_mut(first) {
            contour.starts_shape = true;
        }
    }
    Ok(drawing)
}
