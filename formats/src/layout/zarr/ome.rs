//! The OME-NGFF attributes of a Zarr group: an image's axes and levels, or the images in a group.

use serde::Deserialize;
use serde_json::Value;

use super::json::from_json;
use crate::Result;
use crate::error::{damaged, unsupported};

const VERSIONS: [&str; 6] = ["0.1", "0.2", "0.3", "0.4", "0.5", "0.6"];
/// The micrometres in each unit of length, under OME-NGFF's name and under its symbols.
const UNITS: [(&[&str], f64); 8] = [
    (&["picometer", "pm"], 1e-6),
    (&["angstrom"], 1e-4),
    (&["nanometer", "nm"], 1e-3),
    (&["micrometer", "micron", "um", "\u{b5}m", "\u{3bc}m"], 1.0),
    (&["millimeter", "mm"], 1e3),
    (&["centimeter", "cm"], 1e4),
    (&["inch"], 25400.0),
    (&["meter", "m"], 1e6),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Attributes {
    version: Option<String>,
    pub multiscales: Vec<Multiscale>,
    #[serde(rename = "bioformats2raw.layout")]
    pub series_layout: Option<Value>,
    pub series: Vec<String>,
    pub labels: Option<Vec<String>>,
    pub plate: Option<Value>,
    pub well: Option<Well>,
    pub omero: Value,
}

#[derive(Deserialize)]
pub struct Well {
    pub images: Vec<Field>,
}

#[derive(Deserialize)]
pub struct Field {
    pub path: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Multiscale {
    version: Option<String>,
    pub name: Option<String>,
    axes: Vec<Axis>,
    coordinate_systems: Vec<CoordinateSystem>,
    pub datasets: Vec<Dataset>,
    coordinate_transformations: Option<Vec<Transformation>>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Axis {
    Name(String),
    Full {
        name: String,
        #[serde(rename = "type")]
        kind: Option<String>,
        unit: Option<String>,
    },
}

#[derive(Clone, Deserialize)]
struct CoordinateSystem {
    name: String,
    axes: Vec<Axis>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dataset {
    pub path: String,
    coordinate_transformations: Option<Vec<Transformation>>,
}

#[derive(Clone, Deserialize)]
struct Transformation {
    #[serde(rename = "type")]
    kind: String,
    scale: Option<Vec<f64>>,
    translation: Option<Vec<f64>>,
    #[serde(default)]
    transformations: Vec<Transformation>,
    /// The name of a coordinate system, alone or in an object.
    #[serde(default)]
    output: Value,
}

impl Attributes {
    /// Parses a group's `zarr.json` or `.zattrs`.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let mut value: Value = from_json(json)?;
        if value["node_type"] == "array" {
            return Err(bare_array());
        }
        if value.get("zarr_format").is_some() {
            value = value["attributes"].take();
        }
        let value = value.get("ome").unwrap_or(&value);
        let parsed = Option::<Self>::deserialize(value).map(Option::unwrap_or_default);
        let attributes =
            parsed.map_err(|error| damaged!("its OME metadata are corrupt: {error}"))?;
        let versions = attributes.multiscales.iter().map(|image| &image.version);
        let is_known = |version: &&String| {
            let release = version.split(['-', '.']).take(2).collect::<Vec<_>>().join(".");
            VERSIONS.contains(&release.trim_end_matches(|letter: char| !letter.is_ascii_digit()))
        };
        if let Some(version) =
            versions.chain([&attributes.version]).flatten().find(|version| !is_known(version))
        {
            return Err(unsupported!("OME-Zarr version {version:?} is not supported"));
        }
        Ok(attributes)
    }
}

pub fn bare_array() -> crate::Error {
    unsupported!(
        "it is a bare Zarr array, which has no axes: open the OME-Zarr group that holds it"
    )
}

/// The index among an array's dimensions of each axis. Any other dimension has a length of one.
#[derive(Clone, Copy)]
pub struct Axes {
    pub x: usize,
    pub y: usize,
    pub z: Option<usize>,
    pub channel: Option<usize>,
    pub time: Option<usize>,
}

/// How a level's indices map to physical coordinates, along each axis.
pub struct Mapping {
    pub scale: Vec<f64>,
    pub translation: Vec<f64>,
}

impl Mapping {
    fn apply(&mut self, transformation: &Transformation) -> Result<()> {
        let Transformation { kind, scale, translation, transformations, .. } = transformation;
        let axes = self.scale.iter_mut().zip(&mut self.translation);
        match (&**kind, scale, translation) {
            ("identity", ..) => {}
            ("sequence", ..) => transformations.iter().try_for_each(|step| self.apply(step))?,
            ("scale", Some(factors), _) if factors.len() == axes.len() => {
                for ((scale, translation), factor) in axes.zip(factors) {
                    (*scale, *translation) = (*scale * factor, *translation * factor);
                }
            }
            ("translation", _, Some(offsets)) if offsets.len() == axes.len() => {
                axes.zip(offsets).for_each(|((_, translation), offset)| *translation += offset);
            }
            _ => {
                return Err(unsupported!(
                    "its coordinate transformation {kind:?} is not a plain scale or translation with a number for each axis"
                ));
            }
        }
        Ok(())
    }
}

impl Multiscale {
    fn transformations<'a>(
        &'a self,
        dataset: &'a Dataset,
    ) -> impl Iterator<Item = &'a Transformation> {
        // SpatialData lists its registrations here, which lead to systems that are not the image's.
        let is_own =
            |step: &&Transformation| step.output.is_null() || !self.coordinate_systems.is_empty();
        let shared = self.coordinate_transformations.iter().flatten().filter(is_own);
        dataset.coordinate_transformations.iter().flatten().chain(shared)
    }

    /// What joins the indices in a chunk's name, if a Zarr 2 array does not say.
    pub fn default_separator(&self) -> char {
        if matches!(self.version.as_deref(), Some("0.2" | "0.3")) { '/' } else { '.' }
    }

    /// Each axis's name in lower case, its type and its unit. Before 0.3, there were always five.
    fn named_axes(&self) -> Vec<(String, Option<&str>, Option<&str>)> {
        let last = self.datasets.first().and_then(|base| self.transformations(base).last());
        let output = last.and_then(|last| last.output.as_str().or(last.output["name"].as_str()));
        let systems = &self.coordinate_systems;
        let system =
            systems.iter().find(|system| Some(&*system.name) == output).or(systems.first());
        match system.map_or(&self.axes, |system| &system.axes) {
            axes if axes.is_empty() => {
                "tczyx".chars().map(|name| (name.into(), None, None)).collect()
            }
            axes => Vec::from_iter(axes.iter().map(|axis| match axis {
                Axis::Name(name) => (name.to_lowercase(), None, None),
                Axis::Full { name, kind, unit } => {
                    (name.to_lowercase(), kind.as_deref(), unit.as_deref())
                }
            })),
        }
    }

    /// Finds each axis by its name, or else by its type, in an array of `shape`.
    pub fn axes(&self, shape: &[u64]) -> Result<Axes> {
        let all = self.named_axes();
        if all.len() != shape.len() {
            return Err(damaged!(
                "it has {} axes, but an array of {} dimensions",
                all.len(),
                shape.len()
            ));
        }
        let mut free: Vec<_> = all.iter().enumerate().collect();
        let mut found = ["x", "y", "z", "t", "c"].map(|own| {
            free.iter().position(|(_, (name, ..))| name == own).map(|at| free.remove(at).0)
        });
        for (axis, own) in found.iter_mut().zip(["space", "space", "space", "time", "channel"]) {
            // An axis of a custom type, or of none, takes the place of the channels.
            let fits = |kind: Option<&str>| {
                kind == Some(own) || (own == "channel" && !matches!(kind, Some("space" | "time")))
            };
            let mut by_type = || {
                free.iter().rposition(|(_, (_, kind, _))| fits(*kind)).map(|at| free.remove(at).0)
            };
            *axis = axis.or_else(&mut by_type);
        }
        if let Some((_, (name, ..))) = free.iter().find(|(axis, _)| shape[*axis] > 1) {
            return Err(unsupported!("the axis {name:?} is not supported beside t, c, z, y and x"));
        }
        match found {
            [Some(x), Some(y), z, time, channel] => Ok(Axes { x, y, z, channel, time }),
            _ => Err(unsupported!("it does not have two spatial axes")),
        }
    }

    pub fn mapping(&self, dataset: &Dataset) -> Result<Mapping> {
        let rank = self.named_axes().len();
        let mut mapping = Mapping { scale: vec![1.0; rank], translation: vec![0.0; rank] };
        self.transformations(dataset).try_for_each(|step| mapping.apply(step))?;
        Ok(mapping)
    }

    /// The micrometres in the unit of `axis`, if it has a known one.
    pub fn micrometres(&self, axis: usize) -> Option<f64> {
        let unit = self.named_axes()[axis].2?.to_lowercase().replace("metre", "meter");
        let is_unit = |(names, _): &(&[&str], f64)| names.contains(&unit.trim_end_matches('s'));
        UNITS.into_iter().find(is_unit).map(|(_, micrometres)| micrometres)
    }
}
