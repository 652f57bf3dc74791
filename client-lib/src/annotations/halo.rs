//! The `.annotations` files of HALO. Their root is Aperio's, but their regions' types are words.

use roxmltree::Node;

use super::drawing::{Area, Class, Coordinates, Drawing, Parsed};
use super::layers::{self, Dialect};
use super::xml::{attribute, descendants};

pub fn detect(root: Node) -> bool {
    let has_word = |region| attribute(region, "Type").starts_with(char::is_alphabetic);
    root.has_tag_name("Annotations")
        && descendants(root, "Region").next().is_some_and(has_word)
        && descendants(root, "Vertex").next().is_none()
}

fn area(kind: &str) -> Parsed<Option<Area>> {
    match &*kind.to_lowercase() {
        "polygon" => Ok(Some(Area::Polygon)),
        "rectangle" => Ok(Some(Area::Rectangle)),
        "ellipse" => Ok(Some(Area::Ellipse)),
        "pin" | "ruler" => Ok(None),
        _ => {
            Err(format!("its Type is '{kind:.60}', not Polygon, Rectangle, Ellipse, Pin or Ruler"))
        }
    }
}

pub fn read(root: Node) -> Parsed<Drawing> {
    let dialect = Dialect {
        vertex: "V",
        area,
        layer_class: |layer| Class::new([attribute(layer, "Name")], None),
        region_names: |_| Vec::new(),
    };
    Ok(Drawing { coordinates: Coordinates::Halo, ..layers::read(root, &dialect)? })
}
