//! An open MIRAX slide: its files, and the summaries of them that it keeps.

use std::ops::Range;
use std::sync::Arc;

use tilecache_storage::Folder;

use super::geometry::{describe, scanned_area};
use super::index::{Entry, IndexFile, LevelIndex, Record};
use super::parts::Division;
use super::photos::{self, Photos, Table};
use super::settings::{Ini, Settings};
use crate::codec::jpeg::{self, JpegSummary};
use crate::error::damaged;
use crate::{Blob, Description, Error, Result, limits};

pub const SETTINGS_FILE: &str = "Slidedat.ini";
/// Each associated image's name, and that of its record.
const ASSOCIATED: [(&str, &str); 3] = [
    ("label", "ScanDataLayer_SlideBarcode"),
    ("macro", "ScanDataLayer_SlideThumbnail"),
    ("thumbnail", "ScanDataLayer_SlidePreview"),
];

pub struct MrxsSlide {
    pub(super) description: Description,
    pub(super) folder: Arc<Folder>,
    pub(super) settings: Settings,
    pub(super) index_file: Blob,
    pub(super) levels: Vec<LevelIndex>,
    pub(super) table: Option<Table>,
    pub(super) photos: Photos,
    pub(super) associated: Vec<(&'static str, Record)>,
}

fn member(folder: &Arc<Folder>, name: &str) -> Result<Blob> {
    let file = folder.member(name).map_err(|error| error.at(name))?;
    file.ok_or_else(|| damaged!("its folder lacks {name}: copy the slide again"))
}

fn read_whole(file: &Blob, max_bytes: u64) -> Result<Vec<u8>> {
    limits::check("its size in bytes", file.len(), max_bytes)?;
    file.read_range(0..file.len())
}

pub fn read_settings(folder: &Arc<Folder>) -> Result<Vec<u8>> {
    read_whole(&member(folder, SETTINGS_FILE)?, limits::MAX_INI_BYTES)
        .map_err(|error| error.at(SETTINGS_FILE))
}

pub fn data_file(folder: &Arc<Folder>, settings: &Settings, number: u32) -> Result<Blob> {
    let name = settings.data_files.get(number as usize);
    member(
        folder,
        name.ok_or_else(|| damaged!("its index names data file {number}, which it lacks"))?,
    )
}

impl MrxsSlide {
    pub fn new(folder: Arc<Folder>, ini: &Ini, settings: Settings) -> Result<Self> {
        let mut description = describe(&settings)?;
        let in_index = |error: Error| error.at(&settings.index_file);
        let in_table = |error: Error| error.at("the table of positions");
        let index_file = member(&folder, &settings.index_file)?;
        let bytes = read_whole(&index_file, limits::MAX_INDEX_BYTES);
        let mut index =
            bytes.and_then(|bytes| IndexFile::new(bytes, &settings)).map_err(in_index)?;
        let table = settings.table.map(|table| {
            let record = index.record(table.number)?;
            let file = data_file(&folder, &settings, record.file)?;
            Ok(Table { file, record, is_compressed: table.is_compressed })
        });
        let table = table.transpose().map_err(in_table)?;
        let positions =
            table.as_ref().map(|table| table.read_all(&settings)).transpose().map_err(in_table)?;

        let mut photos = Photos::none_taken(&settings);
        let mut bounds = [(); 2].map(|()| f64::MAX..f64::MIN);
        let (division, all) =
            (Division::new(&settings, 0), settings.photos().map(|count| 0..count));
        // Without this limit, an index that lists one image many times could take hours to scan.
        let mut parts_left = limits::MAX_INDEX_BYTES as usize / 16;
        let mut mark_taken = |entry: Entry| {
            for part in division.parts_of(entry.cell, &all).take(parts_left) {
                parts_left -= 1;
                let photo = division.photo_of(&part);
                let position = match &positions {
                    Some(table) => photos::position_in(table, &settings, photo),
                    None => {
                        [0, 1].map(|axis| photos::nominal_position(&settings, axis, photo[axis]))
                    }
                };
                // The table has zeros for a photo that was not taken.
                if position != [0; 2] || photo == [0; 2] {
                    photos.mark_taken(&settings, photo, position);
                    for (axis, at) in division.position(&part, position).into_iter().enumerate() {
                        let Range { start, end } = bounds[axis];
                        bounds[axis] = start.min(at)..end.max(at + division.part_size()[axis]);
                    }
                }
            }
        };
        let mut levels = vec![index.scan(&settings, 0, &mut mark_taken).map_err(in_index)?];
        if parts_left == 0 {
            return Err(in_index(damaged!("it lists more images than the slide can have")));
        }
        for level in 1..settings.levels.len() {
            levels.push(index.scan(&settings, level, |_| {}).map_err(in_index)?);
        }
        description.details.scanned_area = scanned_area(bounds, &description.info.levels[0]);
        let associated = ASSOCIATED.into_iter().filter_map(|(name, record)| {
            Some((name, index.record(ini.record("Scan data layer", Some(record))?).ok()?))
        });
        let associated = associated.collect();
        Ok(Self { description, folder, settings, index_file, levels, table, photos, associated })
    }

    pub(super) fn smallest_level(&self) -> Result<Vec<Entry>> {
        let cells = self.settings.images.map(|count| 0..count);
        self.levels[self.levels.len() - 1].find(&self.index_file, &self.settings, &cells)
    }

    /// Whether the first image of the smallest level is a JPEG without three components. Fails if
    /// that image is lost, as a slide whose data files were not copied should not open.
    pub fn has_grey_images(&self) -> Result<bool> {
        let Some(first) = self.smallest_level()?.into_iter().next() else { return Ok(false) };
        let start = Record { length: first.record.length.min(4096), ..first.record };
        let is_jpeg = self.settings.levels[self.levels.len() - 1].codec.name == jpeg::CODEC.name;
        let summary = JpegSummary::parse(&self.read_record(start)?);
        Ok(is_jpeg && summary.is_some_and(|summary| summary.components != 3))
    }

    pub(super) fn read_record(&self, Record { offset, length, file }: Record) -> Result<Vec<u8>> {
        limits::check("its stored size in bytes", length, limits::MAX_ASSOCIATED_BYTES)?;
        let file = data_file(&self.folder, &self.settings, file)?;
        file.read_range(offset.into()..u64::from(offset) + u64::from(length))
    }
}
