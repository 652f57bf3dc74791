//! The attributes of one SOP instance that are needed to locate and decode its pixels.

use std::ops::Range;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};

use super::elements::{Element, ElementReader};
use crate::error::damaged;
use crate::{Blob, Result, limits};

/// The position of one frame, or the part of it that all frames share.
#[derive(Clone, Default)]
pub struct FramePosition {
    /// The column and row of the frame's first pixel in the total pixel matrix, counted from 1.
    pub corner: [Option<f64>; 2],
    /// ZOffsetInSlideCoordinateSystem.
    pub depth: Option<f64>,
    /// OpticalPathIdentifier.
    pub path: Option<Box<str>>,
}

/// The attributes of a SOP instance. An absent integer is zero, and an absent string is empty.
#[derive(Default)]
pub struct Header {
    sop_class: String,
    pub syntax: String,
    pub instance_uid: String,
    pub series_uid: String,
    /// The third value of ImageType: VOLUME, LABEL, OVERVIEW or THUMBNAIL.
    pub flavour: String,
    /// Whether ImageType is ORIGINAL, and not RESAMPLED.
    pub is_original: bool,
    /// Whether ImageType is DERIVED or RESAMPLED.
    pub is_derived: bool,
    pub pyramid_uid: String,
    /// ExtendedDepthOfField: whether several focal planes were fused into one sharp image.
    pub has_extended_depth: bool,
    /// The first pixel's x and y in the slide coordinate system, in millimetres.
    pub origin: [Option<f64>; 2],
    pub concatenation_uid: String,
    /// InConcatenationNumber, counted from 1.
    pub part_number: u32,
    pub part_count: u32,
    /// The size of the total pixel matrix, in level pixels.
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
    /// The identifiers of the optical paths.
    pub paths: Vec<Box<str>>,
    /// The byte range of the first optical path's ICC profile.
    pub icc_range: Option<Range<u64>>,
    pub objective_power: Option<f64>,
    pub mpp: Option<[f64; 2]>,
    /// Whether PixelSpacing has a value that is not two numbers.
    pub has_corrupt_spacing: bool,
    pub shared: FramePosition,
    /// Each frame's position, if the per-frame functional groups give them (TILED_SPARSE).
    pub positions: Vec<FramePosition>,
    /// The byte range of the extended offset table.
    pub extended_table: Option<Range<u64>>,
    pub pixels: Option<Element>,
}

impl Header {
    /// Reads every attribute up to PixelData. After an error, the earlier ones remain set.
    pub fn read_all(&mut self, file: &Blob) -> Result<()> {
        self.read(file, tags::PIXEL_DATA)?;
        if self.pixels.is_none() {
            return Err(damaged!("it has no pixel data: it is truncated, or only a header"));
        }
        if self.size == [0; 2] && self.frames <= 1 {
            self.size = self.frame_size;
        }
        Ok(())
    }

    /// Reads attributes up to the first whose tag is `last` or greater.
    pub fn read(&mut self, file: &Blob, last: Tag) -> Result<()> {
        let mut reader = ElementReader::new(file);
        while let Some(element) = reader.next()? {
            self.parse_element(&mut reader, &element)?;
            if element.tag >= last {
                break;
            }
        }
        self.syntax = reader.syntax;
        Ok(())
    }

    /// Whether the SOP class is whole-slide microscopy, or is not stated.
    pub fn is_slide(&self) -> bool {
        ["", uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE].contains(&&*self.sop_class)
    }

    /// WSI2DICOM writes no ImageType, so a slide instance without one counts as a level.
    pub fn is_level(&self) -> bool {
        let is_tiled_slide = self.is_slide() && (!self.sop_class.is_empty() || self.size != [0; 2]);
        self.flavour == "VOLUME" || (self.flavour.is_empty() && is_tiled_slide)
    }

    fn parse_element(&mut self, reader: &mut ElementReader, element: &Element) -> Result<()> {
        let mut count = || reader.number(element, 0).map(|number| number.unwrap_or(0.0) as u32);
        match element.tag {
            tags::IN_CONCATENATION_NUMBER => self.part_number = count()?,
            tags::IN_CONCATENATION_TOTAL_NUMBER => self.part_count = count()?,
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
            tags::MEDIA_STORAGE_SOP_CLASS_UID => self.sop_class = reader.text(element)?,
            tags::SOP_CLASS_UID if !self.is_slide() => self.sop_class = reader.text(element)?,
            tags::PYRAMID_UID => self.pyramid_uid = reader.text(element)?,
            tags::EXTENDED_DEPTH_OF_FIELD => {
                self.has_extended_depth = reader.text(element)? == "YES"
            }
            tags::SOP_INSTANCE_UID => self.instance_uid = reader.text(element)?,
            tags::SERIES_INSTANCE_UID => self.series_uid = reader.text(element)?,
            tags::CONCATENATION_UID => self.concatenation_uid = reader.text(element)?,
            tags::PHOTOMETRIC_INTERPRETATION => self.photometric = reader.text(element)?,
            tags::IMAGE_TYPE => {
                let values = reader.text(element)?;
                self.flavour = values.split('\\').nth(2).unwrap_or_default().trim().into();
                self.is_derived = values.starts_with("DERIVED") || values.contains("RESAMPLED");
                self.is_original = values.starts_with("ORIGINAL") && !self.is_derived;
            }
            tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE => {
                reader.for_each_in(element, |reader, offset| self.parse_origin(reader, offset))?
            }
            tags::OPTICAL_PATH_SEQUENCE => self.parse_paths(reader, element)?,
            tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE => {
                reader.for_each_in(element, |reader, group| self.parse_shared(reader, group))?
            }
            tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE => self.parse_positions(reader, element)?,
            tags::EXTENDED_OFFSET_TABLE => self.extended_table = Some(element.range()),
            tags::PIXEL_DATA => self.pixels = Some(*element),
            _ => {}
        }
        Ok(())
    }

    fn parse_origin(&mut self, reader: &mut ElementReader, element: &Element) -> Result<()> {
        let offset = match element.tag {
            tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.origin[0],
            tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.origin[1],
            tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => &mut self.shared.depth,
            _ => return Ok(()),
        };
        *offset = reader.number(element, 0)?;
        Ok(())
    }

    fn parse_paths(&mut self, reader: &mut ElementReader, sequence: &Element) -> Result<()> {
        while let Some(item) = reader.next_in(sequence)? {
            let is_first = self.paths.is_empty();
            let mut name = String::new();
            while let Some(element) = reader.next_in(&item)? {
                match element.tag {
                    tags::OPTICAL_PATH_IDENTIFIER => name = reader.text(&element)?,
                    tags::ICC_PROFILE if is_first => {
                        self.icc_range = Some(element.range()).filter(|range| !range.is_empty())
                    }
                    tags::OBJECTIVE_LENS_POWER if is_first => {
                        self.objective_power = reader.number(&element, 0)?
                    }
                    _ => {}
                }
            }
            self.paths.push(name.into());
            let count = self.paths.len() as u64;
            limits::check("the number of optical paths", count, limits::MAX_CHANNELS)?;
        }
        Ok(())
    }

    fn parse_shared(&mut self, reader: &mut ElementReader, group: &Element) -> Result<()> {
        if group.tag != tags::PIXEL_MEASURES_SEQUENCE {
            return self.shared.parse_group(reader, group);
        }
        reader.for_each_in(group, |reader, element| {
            if element.tag == tags::PIXEL_SPACING {
                // PixelSpacing is in millimetres, with the spacing between rows (y) first.
                let spacing = reader.number(element, 1)?.zip(reader.number(element, 0)?);
                self.mpp = spacing.map(|(across, down)| [1000.0 * across, 1000.0 * down]);
                self.has_corrupt_spacing = spacing.is_none() && !element.range().is_empty();
            }
            Ok(())
        })
    }

    fn parse_positions(&mut self, reader: &mut ElementReader, sequence: &Element) -> Result<()> {
        limits::check("the number of frames", self.frames, limits::MAX_INDEXED_CHUNKS)?;
        while let Some(item) = reader.next_in(sequence)? {
            let mut position = FramePosition::default();
            while let Some(group) = reader.next_in(&item)? {
                position.parse_group(reader, &group)?;
            }
            if !position.corner.contains(&None) && self.positions.len() < self.frames as usize {
                self.positions.push(position);
            }
        }
        Ok(())
    }
}

impl FramePosition {
    fn parse_group(&mut self, reader: &mut ElementReader, group: &Element) -> Result<()> {
        let position_groups =
            [tags::PLANE_POSITION_SLIDE_SEQUENCE, tags::OPTICAL_PATH_IDENTIFICATION_SEQUENCE];
        if !position_groups.contains(&group.tag) {
            return Ok(());
        }
        reader.for_each_in(group, |reader, element| {
            let mut number = || reader.number(element, 0);
            match element.tag {
                tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => self.corner[0] = number()?,
                tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => self.corner[1] = number()?,
                tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => self.depth = number()?,
                tags::OPTICAL_PATH_IDENTIFIER => self.path = Some(reader.text(element)?.into()),
                _ => {}
            }
            Ok(())
        })
    }
}
