//! Parses the layers of regions that Aperio's and HALO's XML share. A negative region is a hole in
//! the other regions of its layer.

use std::sync::Arc;

use roxmltree::Node;

use super::model::{Annotations, AreaKind, Class, Contour, ParseResult};
use super::xml::{self, attribute};

/// The differences between Aperio's and HALO's XML.
pub struct Dialect {
    /// The tag name of a region's vertices.
    pub vertex: &'static str,
    /// Parses a region's `Type` attribute. Gives `None` for a point or a line.
    pub area: fn(&str) -> ParseResult<Option<AreaKind>>,
    pub layer_class: fn(Node) -> Class,
    /// Returns a region's own class names, which add to those of its layer.
    pub region_names: for<'a> fn(Node<'a, '_>) -> Vec<&'a str>,
}

fn contour(region: Node, layer: &Arc<Class>, dialect: &Dialect) -> ParseResult<Option<Contour>> {
    let Some(area) = (dialect.area)(attribute(region, "Type"))? else { return Ok(None) };
    let is_hole = match &*attribute(region, "NegativeROA").to_lowercase() {
        "" | "0" | "false" => false,
        "1" | "true" => true,
        other => return Err(format!("its NegativeROA is '{other:.60}', not 0 or 1")),
    };
    let corners = xml::corners(xml::descendants(region, dialect.vertex))?;
    let has_elements = |list: Node| list.first_element_child().is_some();
    if corners.is_empty() && xml::children(region, "Vertices").any(has_elements) {
        return Err(format!("its corners are not <{}> elements", dialect.vertex));
    }
    let mut region_class = Class::new((dialect.region_names)(region), None);
    let class = if region_class.keys.is_empty() {
        layer.clone()
    } else {
        region_class.keys.extend(layer.keys.iter().cloned());
        Arc::new(Class { name: layer.name.clone().or(region_class.name), ..region_class })
    };
    Ok(Some(Contour { points: area.outline(corners), is_hole, starts_shape: false, class }))
}

pub fn read(root: Node, dialect: &Dialect) -> ParseResult<Annotations> {
    let mut parsed = Annotations::default();
    for (number, layer) in (1..).zip(xml::find_unnested(root, "Annotation")?) {
        let class = Arc::new((dialect.layer_class)(layer));
        let first = parsed.contours.len();
        for (index, region) in (1..).zip(xml::find_unnested(layer, "Region")?) {
            let found = contour(region, &class, dialect);
            match found.map_err(|cause| format!("layer {number}, region {index}: {cause}"))? {
                Some(contour) => parsed.contours.push(contour),
                None => parsed.skipped += 1,
            }
        }
        if let Some(contour) = parsed.contours.get_mut(first) {
            contour.starts_shape = true;
        }
    }
    Ok(parsed)
}
