//! Parses HALO's `.annotations` files: like Aperio's XML, but region types are words, not numbers.

use roxmltree::Node;

use super::layers::{self, Dialect};
use super::model::{Annotations, AreaKind, Class, Coordinates, ParseResult};
use super::xml::{attribute, descendants};

pub fn detect(root: Node) -> bool {
    let has_word = |region| attribute(region, "Type").starts_with(char::is_alphabetic);
    root.has_tag_name("Annotations")
        && descendants(root, "Region").next().is_some_and(has_word)
        && descendants(root, "Vertex").next().is_none()
}

fn area(kind: &str) -> ParseResult<Option<AreaKind>> {
    match &*kind.to_lowercase() {
        "polygon" => Ok(Some(AreaKind::Polygon)),
        "rectangle" => Ok(Some(AreaKind::Rectangle)),
        "ellipse" => Ok(Some(AreaKind::Ellipse)),
        "pin" | "ruler" => Ok(None),
        _ => {
            Err(format!("its Type is '{kind:.60}', not Polygon, Rectangle, Ellipse, Pin or Ruler"))
        }
    }
}

pub fn read(root: Node) -> ParseResult<Annotations> {
    let dialect = Dialect {
        vertex: "V",
        area,
        layer_class: |layer| Class::new([attribute(layer, "Name")], None),
        region_names: |_| Vec::new(),
    };
    Ok(Annotations { coordinates: Coordinates::Halo, ..layers::read(root, &dialect)? })
}
