//! The XML of ASAP.

use std::sync::Arc;

use roxmltree::Node;

use super::drawing::{Area, Class, Drawing, Parsed};
use super::xml::{self, attribute, children};

pub fn detect(root: Node) -> bool {
    let has_coordinates = |annotation| children(annotation, "Coordinates").next().is_some();
    root.has_tag_name("ASAP_Annotations")
        || xml::descendants(root, "Annotation").any(has_coordinates)
}

fn add(drawing: &mut Drawing, annotation: Node) -> Parsed<()> {
    let area = match &*attribute(annotation, "Type").to_lowercase() {
        // ASAP's own masks join a spline's points with straight lines too.
        "polygon" | "spline" | "none" | "" => Area::Polygon,
        "rectangle" => Area::Rectangle,
        "dot" | "pointset" | "measurement" => {
            drawing.marks += 1;
            return Ok(());
        }
        kind => {
            return Err(format!("its Type is '{kind:.60}', not Polygon, Spline, Rectangle or Dot"));
        }
    };
    let mut corners = Vec::from_iter(xml::descendants(annotation, "Coordinate"));
    let order = |corner: &Node| attribute(*corner, "Order").parse::<u64>().ok();
    if corners.iter().all(|corner| order(corner).is_some()) {
        corners.sort_by_cached_key(order);
    }
    let class = match attribute(annotation, "PartOfGroup") {
        "None" => Class::new(None, ["None"]),
        group => Class::new([group], None),
    };
    drawing.add_polygon([area.outline(xml::corners(corners)?)], &Arc::new(class));
    Ok(())
}

pub fn read(root: Node) -> Parsed<Drawing> {
    let mut drawing = Drawing::default();
    for (number, annotation) in (1..).zip(xml::side_by_side(root, "Annotation")?) {
        let name = attribute(annotation, "Name");
        add(&mut drawing, annotation)
            .map_err(|cause| format!("annotation {number} ('{name:.60}'): {cause}"))?;
    }
    Ok(drawing)
}
