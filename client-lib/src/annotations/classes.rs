//! Maps annotation classes to integer labels.

use std::collections::{HashMap, HashSet};

use tilecache_protocol::{Error, Result};

use super::model::{Class, Contour};
use crate::labels::Ring;

/// How many class names an error message lists at most.
const MAX_LISTED: usize = 20;
/// The name that matches every class with no entry of its own.
const WILDCARD: &str = "*";

/// A map from annotation class names to labels. A label of `None` leaves a class out of the mask.
#[derive(Clone, Debug, Default)]
pub struct Classes {
    named: HashMap<String, Option<i32>>,
    unclassified: Option<Option<i32>>,
}

impl Classes {
    /// Sets the label of a class. A `name` that is `None` or blank means the unclassified shapes,
    /// and `"*"` means every class that has no other entry.
    pub fn insert(&mut self, name: Option<&str>, label: Option<i32>) {
        match name.map(str::trim).filter(|name| !name.is_empty()) {
            Some(name) => drop(self.named.insert(name.into(), label)),
            None => self.unclassified = Some(label),
        }
    }

    /// Looks up a class: `None` if it is not mapped, and `Some(None)` if it is to be left out.
    fn label(&self, class: &Class) -> Option<Option<i32>> {
        let by_key = class.keys.iter().find_map(|key| self.named.get(key).copied());
        let own = by_key.or(self.unclassified.filter(|_| class.name.is_none()));
        own.or_else(|| self.named.get(WILDCARD).copied())
    }

    fn check(&self, contours: &[Contour]) -> Result<()> {
        let mut seen = HashSet::new();
        let outlines = contours.iter().filter(|contour| contour.has_area() && !contour.is_hole);
        let classes = outlines.map(|contour| &*contour.class);
        let mut unmapped: Vec<_> = classes
            .filter(|class| self.label(class).is_none() && seen.insert(&class.name))
            .collect();
        if unmapped.is_empty() {
            return Ok(());
        }
        unmapped.sort_by_key(|class| class.name.is_none());
        let describe = |class: &&Class| match &class.name {
            Some(name) => format!("'{name:.100}'"),
            None => {
                let keys: String =
                    class.keys.iter().map(|key| format!(" or '{key:.100}'")).collect();
                format!("None{keys}, for its shapes with no class")
            }
        };
        let names: Vec<_> = unmapped.iter().take(MAX_LISTED).map(describe).collect();
        Err(Error::invalid(format!(
            "the classes lack {}: map each to a label, or to None to leave it out",
            names.join(", ")
        )))
    }

    /// Converts contours to labelled rings. Without `classes`, every label is 1.
    pub(crate) fn rings(classes: Option<&Self>, contours: Vec<Contour>) -> Result<Vec<Ring>> {
        classes.map_or(Ok(()), |classes| classes.check(&contours))?;
        let mut shape = 0;
        let ring = |contour: Contour| {
            shape += u32::from(contour.starts_shape);
            let Contour { points, is_hole, class, .. } = Some(contour).filter(Contour::has_area)?;
            let label = match classes {
                _ if is_hole => 0,
                Some(classes) => classes.label(&class)??,
                None => 1,
            };
            Some(Ring { points, label, shape, is_hole })
        };
        let mut rings: Vec<_> = contours.into_iter().filter_map(ring).collect();
        // An empty ring per label makes the sample type fit labels that this file does not use.
        let labels =
            classes.iter().flat_map(|classes| classes.named.values().chain(&classes.unclassified));
        let empty = |&label| Ring { points: Vec::new(), label, shape: 0, is_hole: false };
        rings.extend(labels.flatten().map(empty));
        Ok(rings)
    }
}
