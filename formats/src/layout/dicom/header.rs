//! What one file says of itself, as far as its pixels depend on it.

use std::ops::Range;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};

use super::elements::{Element, Reader};
use crate::error::damaged;
use crate::{Blob, Result, limits};

/// Where a frame is, or all frames are.
#[derive(Clone, Default)]
pub struct Position {
    /// The first pixel's column and row, counted from 1.
    pub corner: [Option<f64>; 2],
    pub depth: Option<f64>,
    /// The optical path's identifier.
    pub path: Option<Box<str>>,
}

/// A number that is absent is zero.
#[derive(Default)]
pub struct Header {
    class: String,
    pub syntax: String,
    pub instance: String,
    pub series: String,
    /// VOLUME, LABEL, OVERVIEW or THUMBNAIL.
    pub kind: String,
    /// ImageType says that the pixels are the scanner's own, or that they were made from others.
    pub is_original: bool,
    pub is_derived: bool,
    pub pyramid: String,
    /// The focal planes are merged into one sharp image: ExtendedDepthOfField.
    pub is_fused: bool,
    /// Where the first pixel lies on the glass, in millimetres.
    pub origin: [Option<f64>; 2],
    /// The UID that the parts of a concatenation share, this one's number from 1, and their count.
    pub concatenation: String,
    pub part: u32,
    pub parts: u32,
    pub size: [u32; 2],
    pub frame_size: [u32; 2],
    pub frames: u32,
    pub samples: u32,
    pub bits: u32,
    pub is_signed: bool,
    pub is_planar: bool,
    pub photometric: String,
    pub focal_planes: u32,
    pub path_count: u32,
    /// The identifiers of the optical paths, and the first one's ICC profile and magnification.
    pub paths: Vec<Box<str>>,
    pub profile: Option<Range<u64>>,
    pub power: Option<f64>,
    pub mpp: Option<[f64; 2]>,
    /// PixelSpacing has a value, but not two numbers.
    pub has_corrupt_spacing: bool,
    pub shared: Position,
    /// One for each frame, if the file places them.
    pub positions: Vec<Position>,
    pub extended_table: Option<Range<u64>>,
    pub pixels: Option<Element>,
}

impl Header {
    /// Reads up to the pixels. After an error, it has what came before.
    pub fn read_all(&mut self, file: &Blob) -> Result<()> {
        self.read(file, tags::PIXEL_DATA)?;
        if self.pixels.is_none() {
            return Err(damaged!("it has no pixel data: it is truncated, or a mere header"));
        }
        if self.size == [0; 2] && self.frames <= 1 {
            self.size = self.frame_size;
        }
        Ok(())
    }

    /// The same, up to a tag.
    pub fn read(&mut self, file: &Blob, last: Tag) -> Result<()> {
        let mut reader = Reader::new(file);
        while let Some(element) = reader.next()? {
            self.take(&mut reader, &element)?;
            if element.tag >= last {
                break;
            }
        }
        self.syntax = reader.syntax;
        Ok(())
    }

    /// A file that does not say what it is may be one.
    pub fn is_slide(&self) -> bool {
        ["", uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE].contains(&&*self.class)
    }

    /// Some converters write no ImageType.
    pub fn is_level(&self) -> bool {
        let is_tiled_slide = self.is_slide() && (!self.class.is_empty() || self.size != [0; 2]);
        self.kind == "VOLUME" || (self.kind.is_empty() && is_tiled_slide)
    }

    fn take(&mut self, reader: &mut Reader, element: &Element) -> Result<()> {
        let mut count = || reader.number(element, 0).map(|number| number.unwrap_or(0.0) as u32);
        match element.tag {
            tags::IN_CONCATENATION_NUMBER => self.part = count()?,
            tags::IN_CONCATENATION_TOTAL_NUMBER => self.parts = count()?,
            tags::TOTAL_PIXEL_MATRIX_COLUMNS => self.size[0] = count()?,
            tags::TOTAL_PIXEL_MATRIX_ROWS => self.size[1] = count()?,
            tags::COLUMNS => self.frame_size[0] = count()?,
            tags::ROWS => self.frame_size[1] = count()?,
            tags::NUMBER_OF_FRAMES => self.frames = count()?,
            tags::SAMPLES_PER_PIXEL => self.samples = count()?,
            tags::BITS_ALLOCATED => self.bits = count()?,
            tags::PIXEL_REPRESENTATION => self.is_signed = count()? == 1,
            tags::PLANAR_CONFIGURATION => self.is_planar = count()? == 1,
            tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES => self.focal_planes = count()?,
            tags::NUMBER_OF_OPTICAL_PATHS => self.path_count = count()?,
            tags::MEDIA_STORAGE_SOP_CLASS_UID => self.class = reader.text(element)?,
            tags::SOP_CLASS_UID if !self.is_slide() => self.class = reader.text(element)?,
            tags::PYRAMID_UID => self.pyramid = reader.text(element)?,
            tags::EXTENDED_DEPTH_OF_FIELD => self.is_fused = reader.text(element)? == "YES",
            tags::SOP_INSTANCE_UID => self.instance = reader.text(element)?,
            tags::SERIES_INSTANCE_UID => self.series = reader.text(element)?,
            tags::CONCATENATION_UID => self.concatenation = reader.text(element)?,
            tags::PHOTOMETRIC_INTERPRETATION => self.photometric = reader.text(element)?,
            tags::IMAGE_TYPE => {
                let values = reader.text(element)?;
                self.kind = values.split('\\').nth(2).unwrap_or_default().trim().into();
                self.is_derived = values.starts_with("DERIVED") || values.contains("RESAMPLED");
                self.is_original = values.starts_with("ORIGINAL") && !self.is_derived;
            }
            tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE => {
                reader.for_each_in(element, |reader, offset| self.take_origin(reader, offset))?
            }
            tags::OPTICAL_PATH_SEQUENCE => self.take_paths(reader, element)?,
            tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE => {
                reader.for_each_in(element, |reader, group| self.take_shared(reader, group))?
            }
            tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE => self.take_positions(reader, element)?,
            tags::EXTENDED_OFFSET_TABLE => self.extended_table = Some(element.range()),
            tags::PIXEL_DATA => self.pixels = Some(*element),
            _ => {}
        }
        Ok(())
    }

    fn take_origin(&mut self, reader: &mut Reader, element: &Element) -> Result<()> {
        let offset = match element.tag {
            tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.origin[0],
            tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.origin[1],
            tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.shared.depth,
            _ => return Ok(()),
        };
        *offset = reader.number(element, 0)?;
        Ok(())
    }

    fn take_paths(&mut self, reader: &mut Reader, sequence: &Element) -> Result<()> {
        while let Some(item) = reader.next_in(sequence)? {
            let is_first = self.paths.is_empty();
            let mut name = String::new();
            while let Some(element) = reader.next_in(&item)? {
                match element.tag {
                    tags::OPTICAL_PATH_IDENTIFIER => name = reader.text(&element)?,
                    tags::ICC_PROFILE if is_first => {
                        self.profile = Some(element.range()).filter(|range| !range.is_empty())
                    }
                    tags::OBJECTIVE_LENS_POWER if is_first => {
                        self.power = reader.number(&element, 0)?
                    }
                    _ => {}
                }
            }
            self.paths.push(name.into());
            limits::check(
                "the number of optical paths",
                self.paths.len() as u64,
                limits::CHANNELS,
            )?;
        }
        Ok(())
    }

    fn take_shared(&mut self, reader: &mut Reader, group: &Element) -> Result<()> {
        if group.tag != tags::PIXEL_MEASURES_SEQUENCE {
            return self.shared.take_group(reader, group);
        }
        reader.for_each_in(group, |reader, element| {
            if element.tag == tags::PIXEL_SPACING {
                // Millimetres, and the rows' first.
                let spacing = reader.number(element, 1)?.zip(reader.number(element, 0)?);
                self.mpp = spacing.map(|(across, down)| [1000.0 * across, 1000.0 * down]);
                self.has_corrupt_spacing = spacing.is_none() && !element.range().is_empty();
            }
            Ok(())
        })
    }

    fn take_positions(&mut self, reader: &mut Reader, sequence: &Element) -> Result<()> {
        limits::check("the number of frames", self.frames, limits::INDEXED_CHUNKS)?;
        while let Some(item) = reader.next_in(sequence)? {
            let mut position = Position::default();
            while let Some(group) = reader.next_in(&item)? {
                position.take_group(reader, &group)?;
            }
            if position.corner.contains(&None) || self.positions.len() >= self.frames as usize {
                continue;
            }
            self.positions.push(position);
        }
        Ok(())
    }
}

impl Position {
    fn take_group(&mut self, reader: &mut Reader, group: &Element) -> Result<()> {
        let own = [tags::PLANE_POSITION_SLIDE_SEQUENCE, tags::OPTICAL_PATH_IDENTIFICATION_SEQUENCE];
        if !own.contains(&group.tag) {
            return Ok(());
        }
        reader.for_each_in(group, |reader, element| {
            match element.tag {
                tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => {
                    self.corner[0] = reader.number(element, 0)?
                }
                tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => {
                    self.corner[1] = reader.number(element, 0)?
                }
                tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => {
                    self.depth = reader.number(element, 0)?
                }
                tags::OPTICAL_PATH_IDENTIFIER => self.path = Some(reader.text(element)?.into()),
                _ => {}
            }
            Ok(())
        })
    }
}
