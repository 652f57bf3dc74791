//! [`Source`], the entry point for reading an image.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::Location;
use tilecache_storage::with_io_check;

use crate::error::unsupported;
use crate::layout::{self, Layout, ParsedImage};
use crate::srgb::{self, Converter};
use crate::{
    Access, AssociatedImage, Description, FetchedBytes, ImageDetails, ImageFiles, Metadata,
    OpenSlideSearch, ReadPlan, ReadProgress, Region, Result, Selection, Storage, Target, VoxelRows,
    Workspace, decode, labels, limits, tiling,
};

/// An opened slide or volume. Any number of threads can read it at once.
pub struct Source {
    files: ImageFiles,
    layout: Arc<dyn Layout>,
    description: Description,
    selection: Selection,
    to_srgb: Option<Arc<Converter>>,
}

impl Source {
    /// Opens a file's first image, recognising its format by content.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_image(path, Selection::FIRST)
    }

    /// Opens an image at a path or URL, taking any credentials from this process's environment.
    pub fn open_image(path: &Path, selection: Selection) -> Result<Self> {
        let location = Location::parse(path)?;
        let storage = Storage::for_this_process(&location)?;
        let files = layout::open_files(&storage, location.name(), selection)?;
        Self::parse(files, selection, &OpenSlideSearch::default())
    }

    /// Parses files that are already open.
    pub fn parse(
        files: ImageFiles,
        requested: Selection,
        search: &OpenSlideSearch,
    ) -> Result<Self> {
        let (Selection::Srgb(number) | Selection::Labels(number)) = requested else {
            return Self::parse_as_stored(files, requested, search);
        };
        let mut source = Self::parse_as_stored(files, Selection::Image(number), search)?;
        if requested == Selection::Labels(number) {
            checked(&source.files, labels::describe(&mut source.description))?;
            source.description.details.halvings.clear();
            source.selection = requested;
        } else if let Some(profile) = source.icc_profile()? {
            let converter = Converter::shared(&profile, &source.description.info);
            source.to_srgb = Some(checked(&source.files, converter)?);
            source.selection = requested;
        }
        Ok(source)
    }

    fn parse_as_stored(
        files: ImageFiles,
        requested: Selection,
        search: &OpenSlideSearch,
    ) -> Result<Self> {
        let open = || {
            let mut parsed = layout::open(&files, requested, search)?;
            tiling::group_channels(&mut parsed.description.info);
            requested.image_number(parsed.description.details.numbers.count as usize)?;
            check_limits(&parsed.description)?;
            Ok(parsed)
        };
        let ParsedImage { layout, mut description, selection } =
            checked(&files, with_io_check(open))?;
        tiling::assign_tile_shapes(&mut description.info);
        let levels = 0..description.info.levels.len();
        description.details.halvings = levels.map(|level| description.halving(level)).collect();
        for warning in &mut description.details.warnings {
            *warning = warning.clone().at(files.path().display());
        }
        Ok(Self { files, layout, description, selection, to_srgb: None })
    }

    /// The underlying files.
    pub fn files(&self) -> &ImageFiles {
        &self.files
    }

    /// [`Selection::FIRST`] if that selects the same image, or else the requested selection.
    pub fn selection(&self) -> Selection {
        self.selection
    }

    /// The image's geometry, codec and read costs.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The description's details plus the scanned area, which may take I/O to find.
    pub fn details(&self) -> Result<ImageDetails> {
        let scanned_area =
            self.check(with_io_check(|| self.layout.scanned_area(self.files.main())))?;
        Ok(ImageDetails { scanned_area, ..self.description.details.clone() })
    }

    /// The estimated bytes of memory that the open source takes. Reads may increase it.
    pub fn memory_bytes(&self) -> usize {
        let names = self.description.details.channel_names.iter();
        (3 << 10)
            + 2 * names.map(|name| size_of_val(name) + name.len()).sum::<usize>()
            + self.files.memory_bytes()
            + self.layout.memory_bytes()
            + self.to_srgb.as_ref().map_or(0, |_| srgb::CONVERTER_BYTES)
    }

    /// Whether reopening the source would cost far more than a read. A read may make this true.
    pub fn is_slow_to_open(&self) -> bool {
        self.to_srgb.is_some()
            || self.files.profile().is_slow_to_open
            || self.files.has_folders()
            || self.layout.is_slow_to_open()
    }

    /// The next read plan for `region`. Plan, fetch and decode until [`ReadProgress::is_done`].
    pub fn plan(&self, region: &Region, progress: &mut ReadProgress) -> Result<ReadPlan> {
        let plan = |(region, channels)| {
            with_io_check(|| self.layout.plan(self.files.main(), &region, channels, progress))
        };
        self.locate(region).and_then(plan).or_else(|error| self.check(Err(error)))
    }

    /// Replaces `result` with an error if the file has changed, and adds the path to any error.
    pub fn check<T>(&self, result: Result<T>) -> Result<T> {
        checked(&self.files, result)
    }

    /// Fetches the bytes that `plan` needs. Fails if the file has changed since it was opened.
    pub fn fetch(&self, plan: &ReadPlan) -> Result<FetchedBytes> {
        self.check(plan.fetch())
    }

    /// Decodes a read plan into `target`, which must be the same for all the plans of one region.
    pub fn decode(
        &self,
        plan: &ReadPlan,
        fetched: &FetchedBytes,
        progress: &mut ReadProgress,
        workspace: &mut Workspace,
        target: &mut Target,
    ) -> Result<()> {
        let mut decode =
            |target: &mut Target| decode::decode(plan, fetched, progress, workspace, target);
        let decoded = if matches!(self.selection, Selection::Labels(_)) {
            let info = &self.layout.description().info;
            let mut stored = vec![0; target.region.pixels() * info.pixel_bytes()];
            decode(&mut Target::new(&mut stored, target.region, info.pixel_bytes()))
                .and_then(|()| labels::extract(&stored, target.bytes(), info.sample_type.bytes()))
        } else {
            decode(target)
        };
        decoded.map_err(|error| error.at(self.files.path().display()))?;
        let is_alpha = target.region.plane >= self.description.info.tile_planes() as usize;
        if let Some(converter) = self.to_srgb.as_ref().filter(|_| progress.is_done && !is_alpha) {
            converter.convert(target.bytes());
        }
        Ok(())
    }

    /// An alternative to [`Self::decode`] for [`Access::Streamed`], which passes `sink` the rows of
    /// all [`ReadPlan::inflated_regions`]. The rows are unverified until the read is done.
    pub fn inflate(
        &self,
        plan: &ReadPlan,
        fetched: &FetchedBytes,
        progress: &mut ReadProgress,
        sink: &mut dyn FnMut(&VoxelRows),
    ) -> Result<()> {
        decode::inflate(plan, fetched, progress, sink)
            .map_err(|error| error.at(self.files.path().display()))
    }

    /// Plans, fetches and decodes a region on this thread, and returns its packed pixels.
    pub fn read(&self, region: &Region, workspace: &mut Workspace) -> Result<Vec<u8>> {
        let pixel_bytes = self.description.info.stored_pixel_bytes();
        let mut pixels = vec![0; region.pixels() * pixel_bytes];
        let mut target = Target::new(&mut pixels, *region, pixel_bytes);
        let mut progress = ReadProgress::default();
        while !progress.is_done {
            let plan = self.plan(region, &mut progress)?;
            let fetched = self.fetch(&plan)?;
            self.decode(&plan, &fetched, &mut progress, workspace, &mut target)?;
        }
        Ok(pixels)
    }

    /// Converts a region of a tile plane to that of its plane, and the stored channels that it needs.
    fn locate(&self, region: &Region) -> Result<(Region, Range<u32>)> {
        let info = &self.description.info;
        let Region { start, end, .. } = region;
        let inside = self.description.level_of(region).is_some_and(|level| {
            (0..3).all(|axis| start[axis] < end[axis] && end[axis] <= level.size[axis])
        });
        let plane_sets = if self.layout.has_alpha_planes() { 2 } else { 1 };
        if !inside || region.plane >= plane_sets * info.tile_planes() as usize {
            return Err(unsupported!("{region:?} is not inside the image"));
        }
        let (plane, channels) = match info.channel_group {
            Some(_) => info.tile_plane_contents(region.plane as u32),
            // Labels are one channel, made from all that are stored.
            None => (region.plane as u32, 0..self.layout.description().info.channels),
        };
        Ok((Region { plane: plane as usize, ..*region }, channels))
    }

    /// Fails if a chunk of `region` has an offset but a byte count of zero. Reads treat such a
    /// chunk as omitted, as other readers do, but a zeroed block of the file would look the same.
    pub fn check_missing(&self, region: &Region) -> Result<()> {
        let check =
            |(region, channels)| with_io_check(|| self.layout.check_missing(&region, channels));
        self.check(self.locate(region).and_then(check))
    }

    /// Paints a region as RGBA, as OpenSlide does. `location` is in level-0 pixels.
    pub fn paint(&self, location: [i64; 2], level: u32, size: [u32; 2]) -> Result<Vec<u8>> {
        let paint = || {
            limits::check("a side of the region", size[0].max(size[1]), limits::MAX_PAINTED_SIDE)?;
            self.layout.paint(location, level as usize, size.map(|side| side as usize))
        };
        let mut pixels = self.check(paint())?;
        self.to_srgb.iter().for_each(|converter| converter.convert(&mut pixels));
        Ok(pixels)
    }

    /// Reads the image's properties and the names of its associated images.
    pub fn metadata(&self) -> Result<Metadata> {
        self.check(with_io_check(|| self.layout.metadata(self.files.main())))
    }

    /// Reads the image's ICC profile, if it has one.
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        self.check(with_io_check(|| self.layout.icc_profile(self.files.main())))
    }

    /// Decodes a label, macro or thumbnail image.
    pub fn associated(&self, name: &str) -> Result<AssociatedImage> {
        self.check(with_io_check(|| self.layout.associated(self.files.main(), name)))
    }
}

/// Replaces `result`, even an error, if the file has changed: nothing read from it can be trusted.
fn checked<T>(files: &ImageFiles, result: Result<T>) -> Result<T> {
    files.check_unchanged().and(result).map_err(|error| error.at(files.path().display()))
}

fn check_limits(Description { info, costs, .. }: &Description) -> Result<()> {
    limits::check("the number of levels", info.levels.len() as u64, limits::MAX_LEVELS)?;
    limits::check("the number of channels", info.channels, limits::MAX_CHANNELS)?;
    limits::check("the number of planes", info.planes, limits::MAX_PLANES)?;
    for (level, cost) in info.levels.iter().zip(costs) {
        if cost.access != Access::Direct {
            let pixels: u128 = level.chunk.iter().map(|&side| u128::from(side)).product();
            let bytes = pixels * info.stored_pixel_bytes() as u128;
            limits::check("a chunk's size in bytes", bytes, limits::MAX_CHUNK_BYTES)?;
        }
    }
    Ok(())
}
