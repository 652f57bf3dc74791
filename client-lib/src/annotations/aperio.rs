//! Parses Aperio ImageScope's XML annotations.

use roxmltree::Node;

use super::layers::{self, Dialect};
use super::model::{Annotations, AreaKind, Class, ParseResult};
use super::xml::{attribute, children, descendants};

/// How many of a layer's attributes may name its class. ImageScope writes one; analyses add a few.
const MAX_LAYER_ATTRIBUTES: usize = 16;

pub fn detect(root: Node) -> bool {
    root.has_tag_name("Annotations")
}

fn area(kind: &str) -> ParseResult<Option<AreaKind>> {
    match kind {
        "0" | "" => Ok(Some(AreaKind::Polygon)),
        "1" => Ok(Some(AreaKind::Rectangle)),
        "2" => Ok(Some(AreaKind::Ellipse)),
        // Arrows, rulers and counted points have no area.
        "3" | "4" | "5" => Ok(None),
        _ => Err(format!("its Type is '{kind:.60}', and Aperio's are 0 to 5")),
    }
}

/// Finds a layer's class, which users type into its name or into either column of its attributes.
fn layer_class(layer: Node) -> Class {
    let attributes = children(layer, "Attributes").flat_map(|list| children(list, "Attribute"));
    let texts = attributes.take(MAX_LAYER_ATTRIBUTES).flat_map(|node| {
        let name = Some(attribute(node, "Name")).filter(|&name| name != "Description");
        name.into_iter().chain([attribute(node, "Value")])
    });
    Class::new([attribute(layer, "Name")].into_iter().chain(texts), [attribute(layer, "Id")])
}

fn region_names<'a>(region: Node<'a, '_>) -> Vec<&'a str> {
    let values = descendants(region, "Attribute").map(|node| attribute(node, "Value"));
    [attribute(region, "Text")].into_iter().chain(values).collect()
}

pub fn read(root: Node) -> ParseResult<Annotations> {
    layers::read(root, &Dialect { vertex: "Vertex", area, layer_class, region_names })
}
