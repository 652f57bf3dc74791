//! An open MIRAX slide, which plans composites of its images.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tilecache_storage::{Extent, Folder, read_monitored};

use super::index::{Entry, IndexFile, LevelIndex, Record};
use super::parts::{Division, Part};
use super::photos::{self, Photos, Table};
use super::settings::{Ini, Settings};
use crate::codec::jpeg::{self, JpegSummary};
use crate::codec::{ColourHint, Encoding};
use crate::decode::composite;
use crate::description::{Access, ReadCost};
use crate::error::damaged;
use crate::layout::interface::{Layout, no_such_associated};
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::layout::tiff::resolution;
use crate::placement::Placement;
use crate::read_plan::{
    ChunkLocation, ChunkStream, CompositePlan, Framing, PlacedPart, PlanKind, ReadPlan,
    ReadProgress,
};
use crate::{
    AssociatedImage, Blob, Colouring, Description, Error, ImageInfo, ImageKind, Level, Metadata,
    Region, Result, SampleType, ScannedArea, Target, Workspace, limits,
};

pub const SETTINGS_FILE: &str = "Slidedat.ini";
/// The shape of the regular chunks into which images are blended.
const CHUNK: [u32; 3] = [256, 256, 1];
/// Each associated image's name, and that of its record.
const ASSOCIATED: [(&str, &str); 3] = [
    ("label", "ScanDataLayer_SlideBarcode"),
    ("macro", "ScanDataLayer_SlideThumbnail"),
    ("thumbnail", "ScanDataLayer_SlidePreview"),
];

pub struct MrxsSlide {
    description: Description,
    folder: Arc<Folder>,
    settings: Settings,
    index_file: Blob,
    levels: Vec<LevelIndex>,
    table: Option<Table>,
    photos: Photos,
    associated: Vec<(&'static str, Record)>,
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

fn data_file(folder: &Arc<Folder>, settings: &Settings, number: u32) -> Result<Blob> {
    let name = settings.data_files.get(number as usize);
    member(
        folder,
        name.ok_or_else(|| damaged!("its index names data file {number}, which it lacks"))?,
    )
}

fn describe(settings: &Settings) -> Result<Description> {
    let [width, height] = settings.image_size.map(u128::from);
    limits::check("an image's size in bytes", 3 * width * height, limits::MAX_PHOTO_BYTES)?;
    let (mut levels, mut costs, mut painted_levels) = (Vec::new(), Vec::new(), 0);
    for (number, level) in settings.levels.iter().enumerate() {
        let size = settings.level_size(number);
        limits::check("a dimension", size[0].max(size[1]), limits::MAX_SIDE)?;
        if size.contains(&0) {
            return Err(damaged!("level {number} has no pixels"));
        }
        let downsample = f64::from(level.step / settings.levels[0].step);
        let size = [size[0] as u32, size[1] as u32, 1];
        levels.push(Level {
            size,
            chunk: CHUNK,
            tile: CHUNK,
            seams: settings.image_size,
            downsample,
        });
        // A region's images reach beyond it, and are decoded before they are blended.
        let stored_ratio = 2.0 * level.codec.cost.stored_ratio;
        costs.push(ReadCost {
            access: Access::Composite,
            stored_ratio,
            working_ratio: 2.0,
            halving: None,
        });
        // OpenSlide leaves out a part's rounded-up edge if the read starts there.
        let has_fraction =
            Division::new(settings, number).part_size().iter().any(|side| side.fract() != 0.0);
        painted_levels |= u64::from(has_fraction) << number;
    }
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "mirax".into(),
        sample_type: SampleType::U8,
        channels: 3,
        opacity: false,
        colouring: Colouring::Rgb,
        planes: 1,
        levels,
        mpp: Some(settings.mpp).filter(resolution::is_plausible),
        affine: None,
    };
    let mut description = Description::new(info, settings.levels[0].codec.name, costs);
    description.details.painted_levels = painted_levels;
    Ok(description)
}

/// The bounding box of level 0's parts, cut off where the level ends. `None` for the whole level.
fn scanned_area(bounds: [Range<f64>; 2], level: &Level) -> Option<ScannedArea> {
    let origin = [0, 1].map(|axis| bounds[axis].start.floor() as i64);
    let side = |axis: usize| {
        let end = (bounds[axis].end.ceil() as i64).min(level.size[axis].into());
        u32::try_from(end.checked_sub(origin[axis])?).ok().filter(|&side| side > 0)
    };
    let size = [side(0)?, side(1)?];
    (origin != [0; 2] || size != level.size[..2]).then_some(ScannedArea { origin, size })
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

    fn smallest_level(&self) -> Result<Vec<Entry>> {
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

    fn read_record(&self, Record { offset, length, file }: Record) -> Result<Vec<u8>> {
        limits::check("its stored size in bytes", length, limits::MAX_ASSOCIATED_BYTES)?;
        let file = data_file(&self.folder, &self.settings, file)?;
        file.read_range(offset.into()..u64::from(offset) + u64::from(length))
    }

    /// The parts that may touch `size` level pixels from `origin`, from the top down, each with its
    /// image's entry and its position relative to `origin`.
    fn parts_at(
        &self,
        level: usize,
        origin: [f64; 2],
        size: [usize; 2],
    ) -> Result<Vec<(Part, Entry, [f64; 2])>> {
        let (settings, division) = (&self.settings, Division::new(&self.settings, level));
        let photos = [0, 1].map(|axis| {
            let pixels = origin[axis]..origin[axis] + size[axis] as f64;
            self.photos.lines_at(settings, axis, division.photo_positions(axis, pixels))
        });
        let cells = photos.each_ref().map(|photos| division.cells(photos));
        let mut entries = self.levels[level].find(&self.index_file, settings, &cells)?;
        // If an image is listed twice, the later entry counts.
        entries.reverse();
        entries.sort_by_key(|entry| entry.cell);
        entries.dedup_by_key(|entry| entry.cell);
        let mut parts = Vec::new();
        for entry in entries {
            for part in division.parts_of(entry.cell, &photos) {
                let photo = division.photo_of(&part);
                if !self.photos.any_taken(settings, photo, division.photos_per_part) {
                    continue;
                }
                let position = match &self.table {
                    Some(table) => table.position(settings, photo)?,
                    None => {
                        [0, 1].map(|axis| photos::nominal_position(settings, axis, photo[axis]))
                    }
                };
                let [x, y] = division.position(&part, position);
                parts.push((part, entry, [x - origin[0], y - origin[1]]));
            }
        }
        // A later row lies over an earlier one, and within a row a later column does.
        parts.sort_unstable_by_key(|(part, ..)| std::cmp::Reverse([part.cell[1], part.cell[0]]));
        Ok(parts)
    }

    /// Plans the composite of `size` level pixels from `origin`. With `is_as_painted`, a part that
    /// reaches the target only by its rounded-up edge is left out, as in OpenSlide.
    fn composite(
        &self,
        level: usize,
        origin: [f64; 2],
        size: [usize; 2],
        is_as_painted: bool,
    ) -> Result<CompositePlan> {
        let Settings { image_size, levels, .. } = &self.settings;
        let part_size = Division::new(&self.settings, level).part_size();
        let encoding = Encoding::rgb(*image_size, ColourHint::FromMarkers);
        let mut plan = CompositePlan {
            chunks: Vec::new(),
            parts: Vec::new(),
            chunk: CHUNK,
            wants_alpha: false,
        };
        let (mut numbers, mut files) = (HashMap::new(), HashMap::new());
        for (part, Entry { cell, record }, position) in self.parts_at(level, origin, size)? {
            let axes = [0, 1].map(|axis| {
                let start = f64::from(part.index[axis]) * part_size[axis];
                Placement::new(start..start + part_size[axis], image_size[axis], position[axis])
            });
            let misses = |axis: usize| {
                axes[axis].target_pixels(size[axis]).is_empty()
                    || (is_as_painted
                        && position[axis] + part_size[axis] <= (-origin[axis]).max(0.0))
            };
            if (0..2).any(misses) {
                continue;
            }
            let [columns, rows] = [0, 1].map(|axis| axes[axis].chunk_pixels(size[axis]));
            let (start, end) = (
                [columns.start as u32, rows.start as u32, 0],
                [columns.end as u32, rows.end as u32, 1],
            );
            let region = Region { start, end, ..Region::default() };
            let chunk = *numbers.entry(cell).or_insert(plan.chunks.len());
            plan.parts.push(PlacedPart { chunk, axes });
            if let Some(stream) = plan.chunks.get_mut(chunk) {
                stream.region = stream.region.union(&region);
                continue;
            }
            let location = ChunkLocation { level, cell: [cell[0], cell[1], 0], is_strip: false };
            let file = files
                .entry(record.file)
                .or_insert_with(|| data_file(&self.folder, &self.settings, record.file));
            let file = file.clone().map_err(|error| error.at(location))?;
            // Cap the length, so that a wrong one cannot cost memory.
            let length =
                u64::from(record.length).min(streams::max_stored_bytes(&encoding) + (64 << 10));
            plan.chunks.push(ChunkStream {
                extent: Extent::Range(
                    file,
                    record.offset.into()..u64::from(record.offset) + length,
                ),
                framing: Framing::Bare,
                codec: levels[level].codec,
                encoding,
                tables: 0..0,
                origin: [0; 2],
                visible: *image_size,
                region,
                channel_offset: 0,
                location,
            });
        }
        let bytes =
            |stream: &ChunkStream| stream.extent.max_bytes() + 3 * stream.region.pixels() as u64;
        let bytes: u64 = plan.chunks.iter().map(bytes).sum();
        limits::check(
            "the size in bytes of the images under the region",
            bytes,
            limits::MAX_CHUNK_BYTES,
        )?;
        Ok(plan)
    }

    /// OpenSlide's hash of the settings and of the smallest level's stored images.
    fn quickhash(&self, settings: &[u8]) -> Result<Sha256> {
        let entries = self.smallest_level()?;
        let bytes: u64 = entries.iter().map(|entry| u64::from(entry.record.length)).sum();
        limits::check("the smallest level's size in bytes", bytes, limits::MAX_ASSOCIATED_BYTES)?;
        let add =
            |hash: Sha256, entry: &Entry| Ok(hash.chain_update(self.read_record(entry.record)?));
        entries.iter().try_fold(Sha256::new_with_prefix(settings), add)
    }
}

impl Layout for MrxsSlide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, _: &Blob, region: &Region, _: &mut ReadProgress) -> Result<ReadPlan> {
        let (origin, [width, height, _]) = (region.start.map(f64::from), region.shape());
        let plan = self.composite(region.level, [origin[0], origin[1]], [width, height], false)?;
        Ok(ReadPlan(PlanKind::Composite(CompositePlan { wants_alpha: region.plane > 0, ..plan })))
    }

    fn paint(&self, location: [i64; 2], level: usize, size: [usize; 2]) -> Result<Vec<u8>> {
        let mut out = vec![[0; 4]; size[0] * size[1]];
        let downsample = self.description.info.levels.get(level).map(|level| level.downsample);
        let downsample =
            downsample.ok_or_else(|| Error::invalid(format!("it has no level {level}")))?;
        // A negative position is rounded towards zero, and nothing is painted unless the read gets
        // past the level's origin.
        let origin = location
            .map(|at| at as f64 / downsample)
            .map(|at| if at < 0.0 { at.trunc() } else { at });
        if (0..2).all(|axis| size[axis] > 0 && origin[axis] + size[axis] as f64 > 0.0) {
            let plan = self.composite(level, origin, size, true)?;
            let fetched = read_monitored(plan.chunks.iter().map(|stream| &stream.extent))?;
            let mut colours = vec![[0; 3]; out.len()];
            let region = Region { end: [size[0] as u32, size[1] as u32, 1], ..Region::default() };
            let mut target = Target::new(colours.as_flattened_mut(), region, 3);
            let alphas = composite::paint(&plan, &fetched, &mut Workspace::default(), &mut target)?;
            for (to, ([red, green, blue], alpha)) in
                out.iter_mut().zip(colours.into_iter().zip(alphas))
            {
                *to = [red, green, blue, alpha];
            }
        }
        Ok(out.into_flattened())
    }

    fn has_alpha_planes(&self) -> bool {
        true
    }

    fn memory_bytes(&self) -> usize {
        let names = self.settings.data_files.iter().map(|name| size_of::<String>() + name.len());
        let levels = self.levels.iter().map(LevelIndex::memory_bytes);
        self.photos.memory_bytes() + names.chain(levels).sum::<usize>()
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        let text = read_settings(&self.folder)?;
        let (ini, mut all) = (Ini::parse(&text), Properties::default());
        ini.0.iter().for_each(|(name, value)| all.set(format!("mirax.{name}"), value));
        all.add_levels(&self.description.info, |_| self.settings.photos_abut());
        all.set_float("openslide.mpp-x", self.settings.mpp[0]);
        all.set_float("openslide.mpp-y", self.settings.mpp[1]);
        let power =
            ini.get("GENERAL.OBJECTIVE_MAGNIFICATION").map(|text| text.trim_end_matches('x'));
        if let Some(power @ 1..) = power.and_then(|text| text.parse::<u32>().ok()) {
            all.set("openslide.objective-power", power);
        }
        if let Ok(colour) =
            ini.require::<i64>(&format!("{}.IMAGE_FILL_COLOR_BGR", ini.level_section(0)?))
        {
            let [red, green, blue, ..] = colour.to_le_bytes();
            all.set("openslide.background-color", format!("{red:02X}{green:02X}{blue:02X}"));
        }
        self.description.details.scanned_area.iter().for_each(|area| all.add_bounds(area));
        self.quickhash(&text).into_iter().for_each(|hash| all.set_quickhash(hash));
        for &(name, record) in &self.associated {
            let summary =
                self.read_record(record).ok().and_then(|bytes| JpegSummary::parse(&bytes));
            summary.iter().for_each(|summary| all.add_associated(name, summary.size));
        }
        Ok(all.into_metadata())
    }

    fn associated(&self, _: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.associated.iter().find(|(other, _)| *other == name);
        self.read_record(found.ok_or_else(|| no_such_associated(name))?.1)
            .and_then(|bytes| streams::decode_jpeg(&bytes))
            .map_err(|error| error.at(format_args!("the {name} image")))
    }
}
