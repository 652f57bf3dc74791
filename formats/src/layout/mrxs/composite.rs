//! Finds and places the parts of images that make up a region.

use std::collections::HashMap;

use tilecache_storage::{Extent, read_monitored};

use super::geometry::CHUNK;
use super::index::Entry;
use super::parts::{Division, Part};
use super::photos;
use super::settings::Settings;
use super::slide::{MrxsSlide, data_file};
use crate::codec::{ColourHint, Encoding};
use crate::decode::composite;
use crate::layout::streams;
use crate::placement::Placement;
use crate::read_plan::{ChunkLocation, ChunkStream, CompositePlan, Framing, PlacedPart};
use crate::{Error, Region, Result, Target, Workspace, limits};

impl MrxsSlide {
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
    pub(super) fn composite(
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

    /// The RGBA pixels of a region at a level-0 `location`, which may lie between level pixels.
    pub(super) fn paint_as_openslide(
        &self,
        location: [i64; 2],
        level: usize,
        size: [usize; 2],
    ) -> Result<Vec<u8>> {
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
}
