//! Parses ASAP's XML annotations.

use std::sync::Arc;

use roxmltree::Node;

use super::model::{Annotations, AreaKind, Class, ParseResult};
use super::xml::{self, attribute, children};

pub fn detect(root: Node) -> bool {
    let has_coordinates = |annotation| children(annotation, "Coordinates").next().is_some();
    root.has_tag_name("ASAP_Annotations")
        || xml::descendants(root, "Annotation").any(has_coordinates)
}

fn add(parsed: &mut Annotations, annotation: Node) -> ParseResult<()> {
    let area = match &*attribute(annotation, "Type").to_lowercase() {
        // ASAP's own masks join a spline's points with straight lines too.
        "polygon" | "spline" | "none" | "" => AreaKind::Polygon,
        "rectangle" => AreaKind::Rectangle,
        "dot" | "pointset" | "measurement" => {
            parsed.skipped += 1;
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
    parsed.add_polygon([area.outline(xml::corners(corners)?)], &Arc::new(class));
    Ok(())
}

pub fn read(root: Node) -> ParseResult<Annotations> {
    let mut parsed = Annotations::default();
    for (number, annotation) in (1..).zip(xml::find_unnested(root, "Annotation")?) {
        let name = attribute(annotation, "Name");
        add(&mut parsed, annotation)
            .map_err(|cause| format!("annotation {number} ('{name:.60}'): {cause}"))?;
    }
    Ok(parsed)
}
