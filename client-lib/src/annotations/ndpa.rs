//! Parses the `.ndpa` files of Hamamatsu's NDP.view. Each saved view may hold one annotation.

use std::sync::Arc;

use roxmltree::Node;

use super::model::{Annotations, Class, Coordinates, ParseResult, ellipse};
use super::xml::{self, attribute, children};

pub fn detect(root: Node) -> bool {
    root.has_tag_name("annotations")
        && root.first_element_child().is_none_or(|first| first.has_tag_name("ndpviewstate"))
}

/// The trimmed text of the child element `name`, or an empty string if there is none.
fn text<'a>(parent: Node<'a, '_>, name: &'static str) -> &'a str {
    children(parent, name).next().and_then(|child| child.text()).unwrap_or_default().trim()
}

fn add(parsed: &mut Annotations, view: Node) -> ParseResult<()> {
    let unit = text(view, "coordformat");
    let class = Arc::new(Class::new([text(view, "title")], None));
    let point = |parent| [text(parent, "x"), text(parent, "y")];
    for annotation in children(view, "annotation") {
        let outline = match attribute(annotation, "type") {
            "circle" => {
                let numbers = xml::points(&[point(annotation), [text(annotation, "radius"); 2]])?;
                ellipse(numbers[0], numbers[1].map(|radius| 2.0 * radius), 0.0)
            }
            // NDP.view saves a rectangle as a closed freehand line.
            _ if text(annotation, "closed") == "1" => {
                xml::points(&Vec::from_iter(xml::descendants(annotation, "point").map(point)))?
            }
            _ => {
                parsed.skipped += 1;
                continue;
            }
        };
        if !matches!(unit, "" | "nanometers") {
            return Err(format!("its coordformat is '{unit:.60}', not nanometers"));
        }
        parsed.add_polygon([outline], &class);
    }
    Ok(())
}

pub fn read(root: Node) -> ParseResult<Annotations> {
    let mut parsed = Annotations { coordinates: Coordinates::Hamamatsu, ..Annotations::default() };
    for (number, view) in (1..).zip(children(root, "ndpviewstate")) {
        add(&mut parsed, view).map_err(|cause| format!("view {number}: {cause}"))?;
    }
    Ok(parsed)
}
