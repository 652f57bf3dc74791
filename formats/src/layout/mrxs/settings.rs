//! `Slidedat.ini`, which describes a slide's levels and names its other files.

use std::collections::BTreeMap;
use std::str::FromStr;

use ini_core::{Item, Parser};

use crate::codec::{Codec, jpeg, picture};
use crate::error::unsupported;
use crate::{Result, limits, names};

/// The values of an INI file, by `SECTION.KEY`.
pub struct Ini(pub BTreeMap<String, String>);

impl Ini {
    /// Skips the lines that are not settings. As in OpenSlide, a value keeps its trailing spaces.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let (mut section, mut values) = ("", BTreeMap::new());
        for item in Parser::new(text.trim_start_matches('\u{feff}')).comment_char(b'#') {
            match item {
                // The cap keeps a long name from multiplying the memory that its keys take.
                Item::Section(name) => section = &name[..name.floor_char_boundary(128)],
                Item::Property(key, Some(value)) => {
                    values.insert(format!("{section}.{}", key.trim()), value.trim_start().into());
                }
                _ => {}
            }
        }
        Self(values)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim_end())
    }

    pub fn require<T: FromStr>(&self, name: &str) -> Result<T> {
        let text = self.get(name).ok_or_else(|| unsupported!("Slidedat.ini lacks {name}"))?;
        text.parse().map_err(|_| unsupported!("Slidedat.ini has {text:?} for {name}"))
    }

    fn file_name(&self, name: &str) -> Result<String> {
        let file: String = self.require(name)?;
        let refusal = || unsupported!("Slidedat.ini names {file:?}, which is outside its folder");
        names::is_inside_folder(&file).then(|| file.clone()).ok_or_else(refusal)
    }

    /// Fails if a number that decides the size of a table is too large for any reader.
    pub fn check_limits(&self) -> Result<()> {
        let number = |name: &str| self.require::<u64>(name).unwrap_or(0);
        let images = IMAGE_COUNTS.map(number);
        limits::check("the number of images in a row", images[0].max(images[1]), u16::MAX.into())?;
        let photos = images.map(|count| count / number(DIVISIONS).max(1));
        limits::check("the number of photos", photos[0] * photos[1], limits::MAX_PHOTOS)?;
        limits::check("the number of levels", number(LEVEL_COUNT), limits::MAX_LEVELS)?;
        limits::check("the number of data files", number(FILE_COUNT), limits::MAX_SERIES_FILES)
    }

    /// The section of level `level`.
    pub fn level_section(&self, level: usize) -> Result<String> {
        self.require(&format!("HIERARCHICAL.HIER_0_VAL_{level}_SECTION"))
    }

    /// The number of a record outside the pyramid: the value `name` of `layer`, or else its first.
    pub fn record(&self, layer: &str, name: Option<&str>) -> Option<u64> {
        let mut first = 0;
        for number in 0..self.require("HIERARCHICAL.NONHIER_COUNT").ok()? {
            let key = |suffix: &str| format!("HIERARCHICAL.NONHIER_{}_{suffix}", number as u32);
            let count: u32 = self.require(&key("COUNT")).ok()?;
            if self.get(&key("NAME")) == Some(layer) {
                let mut values = (0..count).map_while(|at| self.get(&key(&format!("VAL_{at}"))));
                let at = name.map_or(Some(0), |name| values.position(|value| value == name))?;
                return Some(first + at as u64);
            }
            first += u64::from(count);
        }
        None
    }
}

const IMAGE_COUNTS: [&str; 2] = ["GENERAL.IMAGENUMBER_X", "GENERAL.IMAGENUMBER_Y"];
const DIVISIONS: &str = "GENERAL.CameraImageDivisionsPerSide";
const LEVEL_COUNT: &str = "HIERARCHICAL.HIER_0_COUNT";
const FILE_COUNT: &str = "DATAFILE.FILE_COUNT";

#[derive(Clone, Copy)]
pub struct LevelSettings {
    /// The number of scanned images along each side of one of the level's images.
    pub step: u32,
    pub codec: &'static Codec,
}

/// The record that holds the photos' positions.
#[derive(Clone, Copy)]
pub struct TableRecord {
    pub number: u64,
    pub is_compressed: bool,
}

pub struct Settings {
    pub slide_id: String,
    /// The number of scanned images along x and y, whether or not the slide stores them.
    pub images: [u32; 2],
    /// The number of scanned images along each side of a photo.
    pub divisions: u32,
    /// The size of every stored image, in pixels.
    pub image_size: [u32; 2],
    /// The nominal overlap of neighbouring photos, as level 0's section states it.
    pub overlap: [f64; 2],
    pub mpp: [f64; 2],
    pub levels: Vec<LevelSettings>,
    pub index_file: String,
    pub data_files: Vec<String>,
    pub table: Option<TableRecord>,
}

fn both<T>([x, y]: [Result<T>; 2]) -> Result<[T; 2]> {
    Ok([x?, y?])
}

impl Settings {
    /// Fails for any variant that is not fully understood. Call [`Ini::check_limits`] first.
    pub fn new(ini: &Ini) -> Result<Self> {
        if ini.get("HIERARCHICAL.HIER_0_NAME") != Some("Slide zoom level") {
            return Err(unsupported!("its first layer is not its pyramid"));
        }
        let images: [u32; 2] = both(IMAGE_COUNTS.map(|name| ini.require(name)))?;
        let divisions = ini.get(DIVISIONS).map_or(Ok(1), |_| ini.require(DIVISIONS))?;
        if images.iter().any(|&count| count == 0 || !count.is_multiple_of(divisions)) {
            return Err(unsupported!("its images do not make whole photos"));
        }
        let base = ini.level_section(0)?;
        let pair =
            |key: &str| both(["X", "Y"].map(|axis| ini.require(&format!("{base}.{key}_{axis}"))));
        let (image_size, overlap): ([u32; 2], [f64; 2]) =
            (image_size(ini, &base)?, pair("OVERLAP")?);
        let has_overlap = |(name, value): (&String, &String)| {
            name.contains(".OVERLAP_") && value.trim().parse() != Ok(0.0)
        };
        let has_stray_overlap = overlap == [0.0; 2] && ini.0.iter().any(has_overlap);
        let is_small = |axis: usize| overlap[axis].abs() <= f64::from(image_size[axis]) - 1.0;
        if has_stray_overlap || !(0..2).all(is_small) {
            return Err(unsupported!(
                "its photos overlap by a whole image, or only in some levels"
            ));
        }
        let table = |layer, is_compressed| {
            Some(TableRecord { number: ini.record(layer, None)?, is_compressed })
        };
        let data_file = |number: u32| ini.file_name(&format!("DATAFILE.FILE_{number}"));
        Ok(Self {
            slide_id: ini.require("GENERAL.SLIDE_ID")?,
            images,
            divisions,
            image_size,
            overlap,
            mpp: pair("MICROMETER_PER_PIXEL")?,
            levels: levels(ini, image_size)?,
            index_file: ini.file_name("HIERARCHICAL.INDEXFILE")?,
            data_files: (0..ini.require(FILE_COUNT)?).map(data_file).collect::<Result<_>>()?,
            table: table("VIMSLIDE_POSITION_BUFFER", false)
                .or(table("StitchingIntensityLayer", true)),
        })
    }

    /// Whether the photos lie on a regular grid, with no overlap.
    pub fn photos_abut(&self) -> bool {
        self.table.is_none() && self.overlap == [0.0; 2]
    }

    /// The number of photos along x and y.
    pub fn photos(&self) -> [u32; 2] {
        self.images.map(|count| count / self.divisions)
    }

    /// The size of a level in pixels. Each overlap counts as a whole number of pixels.
    pub fn level_size(&self, level: usize) -> [u64; 2] {
        [0, 1].map(|axis| {
            let full = i64::from(self.images[axis]) * i64::from(self.image_size[axis]);
            let overlaps = i64::from(self.photos()[axis] - 1) * self.overlap[axis].ceil() as i64;
            (full - overlaps) as u64 / u64::from(self.levels[level].step)
        })
    }
}

fn image_size(ini: &Ini, section: &str) -> Result<[u32; 2]> {
    both(["WIDTH", "HEIGHT"].map(|side| ini.require(&format!("{section}.DIGITIZER_{side}"))))
}

fn levels(ini: &Ini, size: [u32; 2]) -> Result<Vec<LevelSettings>> {
    let (mut levels, mut exponent) = (Vec::new(), 0);
    for level in 0..ini.require::<usize>(LEVEL_COUNT)?.max(1) {
        let section = ini.level_section(level)?;
        let factor = u32::from(ini.require::<u8>(&format!("{section}.IMAGE_CONCAT_FACTOR"))?);
        exponent += factor;
        if (factor == 0 && level > 0) || exponent > 24 || image_size(ini, &section)? != size {
            return Err(unsupported!("level {level} is not made of the level before it"));
        }
        let codec = match &*ini.require::<String>(&format!("{section}.IMAGE_FORMAT"))? {
            "JPEG" => &jpeg::CODEC,
            "PNG" => &picture::PNG,
            "BMP24" => &picture::BMP,
            other => return Err(unsupported!("level {level} has the image format {other:?}")),
        };
        levels.push(LevelSettings { step: 1 << exponent, codec });
    }
    Ok(levels)
}
