//! [`Source`], the entry point for reading an image.

use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::Location;
use tilecache_remote::{Download, MetadataPiece};

use crate::bytes::{self, with_io_check};
use crate::error::unsupported;
use crate::layout::{self, Layout};
use crate::srgb::{self, Converter};
use crate::{
    Access, AssociatedImage, Blob, Description, FetchedBytes, ImageDetails, Metadata,
    OpenSlideSearch, ReadPlan, ReadProgress, Region, RequestContext, Result, Selection, Target,
    VoxelRows, Workspace, decode, labels, limits, tiling,
};

/// An opened slide or volume. Any number of threads can read it at once.
pub struct Source {
    file: Blob,
    layout: Box<dyn Layout>,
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
        let context = RequestContext::for_this_process(&location)?;
        let file = layout::open_blob(&context, location.name(), selection)?;
        Self::parse(file, selection, &OpenSlideSearch::default())
    }

    /// Parses a file that is already open.
    pub fn parse(file: Blob, requested: Selection, search: &OpenSlideSearch) -> Result<Self> {
        let (Selection::Srgb(number) | Selection::Labels(number)) = requested else {
            return Self::parse_as_stored(file, requested, search);
        };
        let mut source = Self::parse_as_stored(file, Selection::Image(number), search)?;
        if requested == Selection::Labels(number) {
            checked(&source.file, labels::describe(&mut source.description))?;
            source.description.details.halvings.clear();
            source.selection = requested;
        } else if let Some(profile) = source.icc_profile()? {
            let converter = Converter::shared(&profile, &source.description.info);
            source.to_srgb = Some(checked(&source.file, converter)?);
            source.selection = requested;
        }
        Ok(source)
    }

    fn parse_as_stored(file: Blob, requested: Selection, search: &OpenSlideSearch) -> Result<Self> {
        let open = || {
            let (layout, canonical) = layout::open(&file, requested, search)?;
            requested.image_number(layout.description().details.numbers.count as usize)?;
            check_limits(layout.description())?;
            Ok((layout, canonical))
        };
        let (layout, selection) = checked(&file, with_io_check(open))?;
        let mut description = layout.description().clone();
        tiling::assign_tile_shapes(&mut description.info);
        let levels = 0..description.info.levels.len();
        description.details.halvings = levels.map(|level| description.halving(level)).collect();
        for warning in &mut description.details.warnings {
            *warning = warning.clone().at(file.path().display());
        }
        Ok(Self { file, layout, description, selection, to_srgb: None })
    }

    /// The underlying file.
    pub fn file(&self) -> &Blob {
        &self.file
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
        let scanned_area = self.check(with_io_check(|| self.layout.scanned_area(&self.file)))?;
        Ok(ImageDetails { scanned_area, ..self.description.details.clone() })
    }

    /// The estimated bytes of memory that the open source takes. Reads may increase it.
    pub fn memory_bytes(&self) -> usize {
        (4 << 10) * (1 + self.file.members_or_self().len())
            + self.layout.memory_bytes()
            + self.to_srgb.as_ref().map_or(0, |_| srgb::CONVERTER_BYTES)
    }

    /// Whether reopening the source would cost far more than a read. A read may make this true.
    pub fn is_slow_to_open(&self) -> bool {
        self.to_srgb.is_some() || self.file.is_remote() || self.layout.is_slow_to_open()
    }

    /// The next read plan for `region`. Plan, fetch and decode until [`ReadProgress::is_done`].
    pub fn plan(&self, region: &Region, progress: &mut ReadProgress) -> Result<ReadPlan> {
        self.check_inside(region)
            .and_then(|()| with_io_check(|| self.layout.plan(&self.file, region, progress)))
            .or_else(|error| self.check(Err(error)))
    }

    /// Makes the first read plan for `region` without blocking on a remote request.
    ///
    /// The outer `Err` lists the pieces of chunk tables to download before trying again. If the
    /// list is empty, the caller must use the blocking [`Self::plan`].
    pub fn try_plan(
        &self,
        region: &Region,
    ) -> std::result::Result<Result<(ReadPlan, ReadProgress)>, Vec<MetadataPiece>> {
        let mut progress = ReadProgress::default();
        let plan = bytes::without_blocking(|| self.plan(region, &mut progress))?;
        Ok(plan.map(|plan| (plan, progress)))
    }

    /// Prepares the requests for read plans of a remote file, coalescing neighbouring ranges.
    pub fn download<'a>(&self, plans: impl Iterator<Item = &'a ReadPlan>) -> Result<Download> {
        let ranges = plans.flat_map(ReadPlan::ranges).collect();
        self.check(bytes::download(self.file.pixel_file(), ranges))
    }

    /// Replaces `result` with an error if the file has changed, and adds the path to any error.
    pub fn check<T>(&self, result: Result<T>) -> Result<T> {
        checked(&self.file, result)
    }

    /// Fetches the bytes that `plan` needs. Fails if the file has changed since it was opened.
    pub fn fetch(&self, plan: &ReadPlan) -> Result<FetchedBytes> {
        if self.file.is_remote() {
            let download = self.download([plan].into_iter())?;
            return self.check(download.wait()).map(FetchedBytes::from_download);
        }
        self.check(FetchedBytes::read(self.file.pixel_file(), plan.ranges()))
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
        decoded.map_err(|error| error.at(self.file.path().display()))?;
        let is_alpha = target.region.plane >= self.description.info.planes as usize;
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
            .map_err(|error| error.at(self.file.path().display()))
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

    fn check_inside(&self, region: &Region) -> Result<()> {
        let info = &self.description.info;
        let Region { start, end, .. } = region;
        let inside = self.description.level_of(region).is_some_and(|level| {
            (0..3).all(|axis| start[axis] < end[axis] && end[axis] <= level.size[axis])
        });
        let plane_sets = if self.layout.has_alpha_planes() { 2 } else { 1 };
        if !inside || region.plane >= plane_sets * info.planes as usize {
            return Err(unsupported!("{region:?} is not inside the image"));
        }
        Ok(())
    }

    /// Fails if a chunk of `region` has an offset but a byte count of zero. Reads treat such a
    /// chunk as omitted, as other readers do, but a zeroed block of the file would look the same.
    pub fn check_missing(&self, region: &Region) -> Result<()> {
        let check = |()| with_io_check(|| self.layout.check_missing(&self.file, region));
        self.check(self.check_inside(region).and_then(check))
    }

    /// Paints a region as RGBA through OpenSlide. `location` is in level-0 pixels.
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
        self.check(with_io_check(|| self.layout.metadata(&self.file)))
    }

    /// Reads the image's ICC profile, if it has one.
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        self.check(with_io_check(|| self.layout.icc_profile(&self.file)))
    }

    /// Decodes a label, macro or thumbnail image.
    pub fn associated(&self, name: &str) -> Result<AssociatedImage> {
        self.check(with_io_check(|| self.layout.associated(&self.file, name)))
    }
}

/// Replaces `result`, even an error, if the file has changed: nothing read from it can be trusted.
fn checked<T>(file: &Blob, result: Result<T>) -> Result<T> {
    file.check_unchanged().and(result).map_err(|error| error.at(file.path().display()))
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
