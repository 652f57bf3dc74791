//! Finds the images in a hierarchy of Zarr groups, and reads their arrays' metadata.

use std::path::{Path, PathBuf};

use super::array::Array;
use super::ome::{Attributes, Multiscale};
use crate::error::{damaged, not_found, unsupported};
use crate::{Blob, Error, ErrorKind, Result, Storage, limits, names};

/// The file that holds a group's attributes, and an array's metadata, in each version of Zarr.
pub const V3_FILE: &str = "zarr.json";
pub const V2_ATTRIBUTES: &str = ".zattrs";
pub const V2_ARRAY: &str = ".zarray";
pub const V2_GROUP: &str = ".zgroup";

pub struct Group {
    pub path: PathBuf,
    /// The file that holds the attributes.
    pub file: Blob,
    pub attributes: Attributes,
}

fn parse<T>(file: &Blob, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let read = || {
        limits::check("its size in bytes", file.len(), limits::MAX_JSON_BYTES)?;
        parse(&file.read_range(0..file.len())?)
    };
    read().map_err(|error| in_file(file.path(), error))
}

/// Names a metadata file by its last two components, such as `0/.zarray`.
fn in_file(path: &Path, error: Error) -> Error {
    let folder = names::file_name(path.parent().unwrap_or(path));
    error.at(format_args!("{folder}/{}", names::file_name(path)))
}

fn is_absent(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

impl Group {
    /// Opens the group at `path`, of either version. `None` if it has no attributes.
    pub fn open(storage: &Storage, path: &Path) -> Result<Option<Self>> {
        let paths = [V3_FILE, V2_ATTRIBUTES].map(|name| path.join(name));
        let files = storage.try_open_all(&paths)?;
        // A bucket that may not be listed denies access to the file that is absent.
        if let Some(file) = files.iter().flatten().next() {
            return Self::from_file(path, file.clone()).map(Some);
        }
        let mut errors =
            files.into_iter().zip(&paths).filter_map(|(file, path)| Some((file.err()?, path)));
        errors
            .find(|(error, _)| !is_absent(error))
            .map_or(Ok(None), |(error, path)| Err(in_file(path, error)))
    }

    fn from_file(path: &Path, file: Blob) -> Result<Self> {
        Ok(Self { path: path.into(), attributes: parse(&file, Attributes::parse)?, file })
    }

    fn is_v3(&self) -> bool {
        self.file.path().ends_with(V3_FILE)
    }

    /// Opens the file `name` in each of the `children`, concurrently.
    fn open_in(
        &self,
        storage: &Storage,
        children: &[String],
        name: &str,
    ) -> Result<Vec<Result<Blob>>> {
        if let Some(child) = children.iter().find(|child| !names::is_inside_folder(child)) {
            return Err(damaged!("it names the path {child:?}, which is outside its group"));
        }
        let paths: Vec<_> = children.iter().map(|child| self.path.join(child).join(name)).collect();
        let files = storage.try_open_all(&paths)?.into_iter().zip(&paths);
        Ok(files.map(|(file, path)| file.map_err(|error| in_file(path, error))).collect())
    }

    /// The subgroups with these names, which are of the same version of Zarr.
    pub fn children(&self, storage: &Storage, names: &[String]) -> Result<Vec<Result<Self>>> {
        let files =
            self.open_in(storage, names, if self.is_v3() { V3_FILE } else { V2_ATTRIBUTES })?;
        let bytes = files.iter().flatten().map(|file| u128::from(file.len())).sum::<u128>();
        limits::check("the size in bytes of its images' metadata", bytes, limits::MAX_JSON_BYTES)?;
        let group = |(file, name): (Result<Blob>, _)| Self::from_file(&self.path.join(name), file?);
        Ok(files.into_iter().zip(names).map(group).collect())
    }

    /// A subgroup that may be absent. Only an outage is an error.
    pub fn optional_child(&self, storage: &Storage, name: &str) -> Result<Option<Self>> {
        match self.children(storage, &[name.into()])?.swap_remove(0) {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            child => Ok(child.ok()),
        }
    }

    /// The arrays of the first `count` levels of `image`, each with its metadata file.
    pub fn arrays(
        &self,
        storage: &Storage,
        image: &Multiscale,
        count: usize,
    ) -> Result<Vec<(Blob, Array)>> {
        limits::check("the number of levels", image.datasets.len() as u64, limits::MAX_LEVELS)?;
        let paths: Vec<_> =
            image.datasets.iter().take(count).map(|level| level.path.clone()).collect();
        if paths.is_empty() {
            return Err(damaged!("its multiscales list no level"));
        }
        let name = if self.is_v3() { V3_FILE } else { V2_ARRAY };
        let parse_array = |json: &[u8]| match self.is_v3() {
            true => Array::from_v3(json),
            false => Array::from_v2(json, image.default_separator()),
        };
        let array = |file: Result<Blob>| {
            file.and_then(|file| Ok((file.clone(), parse(&file, parse_array)?)))
        };
        self.open_in(storage, &paths, name)?.into_iter().map(array).collect()
    }

    /// The names of the subgroups that are images, in a group that is no image itself.
    pub fn image_names(&self, storage: &Storage) -> Result<Vec<String>> {
        let names = match &self.attributes {
            Attributes { plate: Some(_), .. } => {
                return Err(unsupported!(
                    "it is a plate of wells: open one well, such as A/1 within it"
                ));
            }
            Attributes { well: Some(well), .. } => {
                well.images.iter().map(|field| field.path.clone()).collect()
            }
            Attributes { labels: Some(names), .. } if names.len() > 1 => {
                return Err(Error::invalid(format!(
                    "it holds the labels {names:?}: open one of them"
                )));
            }
            Attributes { labels: Some(names), .. } => names.clone(),
            Attributes { series_layout: Some(_), .. } => self.series(storage)?,
            _ => return Err(no_image()),
        };
        limits::check("the number of images", names.len() as u64, limits::MAX_ZARR_IMAGES)?;
        if names.is_empty() { Err(not_found!("it holds no image or labels")) } else { Ok(names) }
    }

    /// The series of a store from bioformats2raw: as its `OME` group lists them, or else by number.
    fn series(&self, storage: &Storage) -> Result<Vec<String>> {
        let listed = self.optional_child(storage, "OME")?.map(|group| group.attributes.series);
        let mut names = listed.unwrap_or_default();
        if names.is_empty() {
            while names.len() as u64 <= limits::MAX_ZARR_IMAGES {
                let name = names.len().to_string();
                match self.children(storage, std::slice::from_ref(&name))?.swap_remove(0) {
                    // A bucket that may not be listed denies access to what is absent.
                    Err(error)
                        if is_absent(&error)
                            || (error.kind() == ErrorKind::Io && !names.is_empty()) =>
                    {
                        break;
                    }
                    found => names.push(found.map(|_| name)?),
                }
            }
        }
        Ok(names)
    }
}

pub fn no_image() -> Error {
    unsupported!("it is a Zarr group without OME-Zarr's multiscales: open a group that has them")
}
