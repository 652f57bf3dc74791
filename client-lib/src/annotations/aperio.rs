//! The XML of Aperio ImageScope.

use roxmltree::Node;

use super::drawing::{Area, Class, Drawing, Parsed};
use super::layers::{self, Dialect};
use super::xml::{attribute, children, descendants};

/// A layer's attributes that may name its class. ImageScope writes one, and analyses a few more.
const MAX_LAYER_ATTRIBUTES: usize = 16;

pub fn detect(root: Node) -> bool {
    root.has_tag_name("Annotations")
}

fn area(kind: &str) -> Parsed<Option<Area>> {
    match kind {
        "0" | "" => Ok(Some(Area::Polygon)),
        "1" => Ok(Some(Area::Rectangle)),
        "2" => Ok(Some(Area::Ellipse)),
        // Arrows, rulers and counted points.
        "3" | "4" | "5" => Ok(None),
        _ => Err(format!("its Type is '{kind:.60}', and Aperio's are 0 to 5")),
    }
}

/// People type the class into the layer's name, or into either column of its attributes.
fn layer_class(layer: Node) -> Class {
    let attributes = children(layer, "Attributes").flat_map(|list| children(list, "Attribute"));
    let texts = attributes.take(MAX_LAYER_ATTRIBUTES).flat_map(|own| {
        let name = Some(attribute(own, "Name")).filter(|&name| name != "Description");
        name.into_iter().chain([attribute(own, "Value")])
    });
    Class::new([attribute(layer, "Name")].into_iter().chain(texts), [attribute(layer, "Id")])
}

fn region_names<'a>(region: Node<'a, '_>) -> Vec<&'a str> {
    let values = descendants(region, "Attribute").map(|own| attribute(own, "Value"));
    [attribute(region, "Text")].into_iter().chain(values).collect()
}

pub fn read(root: Node) -> Parsed<Drawing> {
    layers::read(root, &Dialect { vertex: "Vertex", area, layer_class, region_names })
}
