//! The first step of a read: validates a patch, and chooses its source region and resize method.

use tilecache_protocol::allocation::try_collect;
use tilecache_protocol::{Colouring, Halving, ImageKind, Level, Result, SampleType};
use tilecache_transforms::{Content, Filter, Kernel, Layout, Rect, Resizer};

use super::image::Image;
use super::mask;
use super::patch::{Patch, ReadOptions, Scale};
use super::region::{Extent, MAX_COORD, Resize, Sampling, SourceRegion};
use super::scale::{Stored, check_tolerance};

/// The size limit of one patch, in bytes. The limit also applies to the stored pixels that are
/// resized into a patch, unless they span at most twice their level's width and height.
pub const MAX_REGION_BYTES: u64 = 16 << 30;
/// A thicker box of a volume is read from bricks, which it shares with cubes.
const MAX_STACKED_SLICES: usize = 8;

#[derive(Clone, Copy)]
pub struct PatchPlan<'a> {
    /// The source region in the first tile plane of a slide's plane, or in a volume's channel.
    pub region: SourceRegion<'a>,
    /// The number of tile planes to read. Zero for an in-memory mask, which has no tiles.
    pub planes: u32,
    /// The number of a slide's channel groups that precede those to read.
    skipped_groups: usize,
    pub resize: Resize,
    /// The width and height of a slide's whole patch.
    size: [usize; 2],
    /// The part of a slide's patch that is written. `region` has only what this part needs.
    pub window: Rect,
}

impl<'a> PatchPlan<'a> {
    pub fn new(patch: &'a Patch, options: &ReadOptions) -> Result<Self> {
        let image = &patch.image;
        let info = image.info();
        let [a, b, c] = options.size.map(|side| side as usize);
        image.output_bytes(options)?;
        check_tolerance(options.mpp_tolerance)?;
        let whole = |region: SourceRegion<'a>, planes, resize| Self {
            region,
            planes,
            skipped_groups: 0,
            resize,
            size: [a, b],
            window: Rect::whole([a, b]),
        };
        if info.kind == ImageKind::Volume {
            if patch.scale != Scale::Level(0) || (patch.plane != 0 && !options.one_channel) {
                return Err(image.invalid("a volume has no levels, planes or mpp"));
            }
            image.check_plane(patch.plane)?;
            let [i, j, k] = patch.location.map(|at| at.clamp(-MAX_COORD as i64, MAX_COORD as i64));
            let extent = Extent { origin: [k, j, i], shape: [c, b, a] };
            let region =
                SourceRegion::new(image, volume_level(&info.levels, &extent), patch.plane, extent);
            return Ok(whole(region, image.plane_count(options), Resize::None));
        }
        image.check_plane(patch.plane)?;
        let stored = match patch.scale {
            Scale::Level(level) => {
                Stored::at_level(image, check_level(image, image.levels(), level)? as usize, [a, b])
            }
            Scale::Mpp(mpp) => image.stored_at_mpp(mpp, options)?,
        };
        let [x, y] = [0, 1].map(|axis| stored.nearest(patch.location[axis]));
        let source = stored.size;
        let extent = Extent { origin: [x, y, 0], shape: [source[0], source[1], 1] };
        let region =
            SourceRegion::new(image, stored.level, image.stored().tile_plane(patch.plane), extent);
        let region = SourceRegion { in_blocks: options.in_blocks, ..region };
        let step = [source[0] as f64 / a as f64, source[1] as f64 / b as f64];
        let sampling = Sampling { start: [0.0; 2], step };
        let (region, resize) = match image.frame() {
            _ if image.has_polygons() => (region, Resize::Nearest(sampling)),
            Some(frame) => mask::locate(region, frame, step, [a, b]),
            None if stored.is_halved => half_resolution(region, step, stored.is_tolerated),
            None if source == [a, b] => (region, Resize::None),
            None if info.colouring.is_categorical() => (region, Resize::Nearest(sampling)),
            None => (region, Resize::Bilinear(sampling)),
        };
        if image.labels().is_some() {
            return Ok(whole(region, 0, resize));
        }
        let shape = region.extent.shape.map(|side| side as u128);
        // A region up to twice its level's sides is resized in bands, so only one row must fit.
        let is_banded = (0..2).all(|axis| shape[axis] <= 2 * u128::from(region.level().size[axis]));
        let in_memory = if is_banded { [shape[0], 1, 1] } else { shape };
        check_bytes(image, in_memory, 1, "at this scale, the stored region")?;
        Ok(whole(region, image.group_count(), resize))
    }

    /// Plans the stored pixels of a slide's region, in the first tile plane of a plane.
    pub fn unscaled(region: SourceRegion<'a>) -> Self {
        let (planes, size) = (region.image.group_count(), region.extent.size());
        let (resize, window) = (Resize::None, Rect::whole(size));
        Self { region, planes, skipped_groups: 0, resize, size, window }
    }

    /// Plans only the patch's channel group number `nth`.
    pub fn only_group(self, nth: usize) -> Self {
        Self { planes: 1, skipped_groups: nth, ..self }
    }

    /// The number of bytes in the source regions.
    pub fn stitched_bytes(&self) -> usize {
        self.region.bytes() * self.planes as usize
    }

    /// Plans only `window` of a slide's patch. Its pixels are those of cropping the whole patch.
    pub fn cropped(self, window: Rect) -> Self {
        let mut plan = Self { window, region: self.region.whole(), ..self };
        plan.region.uncropped = Some(plan.region.extent);
        let source = match self.resize {
            Resize::None => window,
            Resize::Bilinear(sampling) => plan.bilinear(sampling).source(),
            Resize::Nearest(sampling) => Rect::from_ranges([0, 1].map(|axis| {
                let nearest = |n| sampling.nearest(axis, n, self.region.whole().extent.shape[axis]);
                nearest(window.origin[axis])..nearest(window.range(axis).end - 1) + 1
            })),
        };
        for axis in 0..2 {
            plan.region.extent.origin[axis] += source.origin[axis] as i64;
            plan.region.extent.shape[axis] = source.size[axis];
        }
        plan
    }

    /// The number of bytes that the plan writes.
    pub fn output_bytes(&self) -> usize {
        match self.region.image.info().kind {
            ImageKind::Volume => self.stitched_bytes(),
            _ => self.region.image.layout(self.window.size).bytes(),
        }
    }

    /// The resize of [`Resize::Bilinear`], whose source is `region`.
    pub fn bilinear(&self, Sampling { start, step }: Sampling) -> tilecache_transforms::Resize {
        let filters = [0, 1].map(|axis| {
            let (from, to) = (self.region.whole().extent.shape[axis], self.size[axis]);
            Filter { kernel: Kernel::Bilinear, from, to, start: start[axis], step: step[axis] }
        });
        tilecache_transforms::Resize { filters, window: self.window, flips: [false; 2] }
    }

    /// Whether the resize needs and gives pixels with their channels first.
    pub fn resizes_planes(&self) -> bool {
        matches!(self.resize, Resize::Bilinear(_))
            && Resizer::needs_planes(self.region.image.layout(self.size))
    }

    /// For [`Resize::Nearest`], the columns and the rows of `region` that the window shows.
    pub fn nearest(&self, sampling: Sampling) -> [Vec<usize>; 2] {
        [0, 1].map(|axis| {
            let whole = self.region.whole().extent;
            let skipped = (self.region.extent.origin[axis] - whole.origin[axis]) as usize;
            let nearest = |n| sampling.nearest(axis, n, whole.shape[axis]) - skipped;
            self.window.range(axis).map(nearest).collect()
        })
    }

    pub fn for_batch(patches: &'a [Patch], options: &ReadOptions) -> Result<Vec<Self>> {
        try_collect(patches.iter().map(|patch| Self::new(patch, options)))
    }

    pub fn tile_count(&self) -> usize {
        self.region.pieces().len() * self.planes as usize
    }

    /// The source region of each tile plane, with its number among all that the patch needs.
    pub fn regions(&self) -> impl Iterator<Item = (usize, SourceRegion<'a>)> + use<'a> {
        let (region, map) = (self.region, self.region.image.channel_map());
        (self.skipped_groups..).take(self.planes as usize).map(move |nth| {
            let plane = region.plane + map.map_or(nth as u32, |map| map.groups[nth]);
            (nth, SourceRegion { plane, ..region })
        })
    }
}

/// Chooses between a volume's bricks and its slices, by the number of tiles that `extent` needs.
fn volume_level(levels: &[Level], extent: &Extent) -> u32 {
    let tiles = |level: usize| extent.pieces(&levels[level]).len();
    // Slices across x would have to be copied voxel by voxel into anything thicker.
    let is_thin = |&level: &usize| match levels[level].tile {
        [1, ..] => extent.shape[0] == 1,
        tile => (1..3).any(|axis| tile[axis] == 1 && extent.shape[axis] <= MAX_STACKED_SLICES),
    };
    let best = (1..levels.len()).filter(is_thin).min_by_key(|&level| tiles(level));
    best.filter(|&level| tiles(level) < tiles(0)).unwrap_or(0) as u32
}

/// Converts a source region to half resolution, with a sampling that keeps the patch's position.
fn half_resolution(
    region: SourceRegion,
    step: [f64; 2],
    is_tolerated: bool,
) -> (SourceRegion, Resize) {
    let is_cosited = region.image.halving(region.level as usize) == Some(Halving::Cosited);
    let mut half = SourceRegion { is_halved: true, ..region };
    let mut sampling = Sampling { start: [0.0; 2], step: step.map(|step| step / 2.0) };
    for axis in 0..2 {
        let origin = region.extent.origin[axis];
        let odd = origin.rem_euclid(2) as usize;
        half.extent.origin[axis] = origin.div_euclid(2);
        half.extent.shape[axis] = (odd + region.extent.shape[axis]).div_ceil(2);
        sampling.start[axis] = odd as f64 / 2.0 + if is_cosited { 0.25 } else { 0.0 };
    }
    let is_exact = sampling == Sampling { start: [0.0; 2], step: [1.0; 2] };
    (half, if is_tolerated || is_exact { Resize::None } else { Resize::Bilinear(sampling) })
}

impl Image {
    /// The size in bytes of one patch, for a `size` in the form of [`ReadOptions::size`].
    pub fn patch_bytes(&self, size: [u32; 3]) -> Result<usize> {
        self.output_bytes(&ReadOptions::new(size))
    }

    /// Validates the patch size in `options`, and returns the size of one patch in bytes.
    pub fn output_bytes(&self, options: &ReadOptions) -> Result<usize> {
        let size = options.size;
        let is_slide = self.info().kind == ImageKind::Slide;
        if size.contains(&0) || (is_slide && size[2] != 1) {
            let size = &size[..if is_slide && size[2] == 1 { 2 } else { 3 }];
            let expected =
                if is_slide { "a positive width and height" } else { "three positive sides" };
            return Err(self.invalid(format_args!("the size must be {expected}, not {size:?}")));
        }
        check_bytes(self, size.map(u128::from), self.plane_count(options), "a region of this size")
    }

    /// The layout of `size` pixels of a slide, with the channels last.
    pub(crate) fn layout(&self, size: [usize; 2]) -> Layout {
        let info = self.info();
        // Colour steps accept any three 8-bit channels, as they do in an array.
        let is_rgb = info.channels == 3
            && (info.sample_type == SampleType::U8 || info.colouring == Colouring::Rgb);
        let content = match (self.is_mask(), is_rgb) {
            (true, _) => Content::Mask,
            (false, true) => Content::Rgb,
            (false, false) => Content::Intensities,
        };
        Layout::new(size, info.channels as usize, info.sample_type, content)
    }

    /// The number of [groups of channels](crate::ImageInfo::channel_group) that a read needs.
    pub fn group_count(&self) -> u32 {
        self.channel_map().map_or(1, |map| map.groups.len() as u32)
    }

    /// The number of planes in a patch: all of a volume's channels, unless one is selected.
    pub(crate) fn plane_count(&self, options: &ReadOptions) -> u32 {
        let info = self.info();
        if info.kind == ImageKind::Volume && !options.one_channel { info.planes } else { 1 }
    }

    pub(crate) fn check_plane(&self, plane: u32) -> Result<()> {
        let last = self.info().planes - 1;
        (plane <= last).then_some(()).ok_or_else(|| {
            let plane = plane as i32;
            self.invalid(format_args!("there is no plane {plane}: the planes are 0 to {last}"))
        })
    }
}

fn check_bytes(image: &Image, shape: [u128; 3], planes: u32, what: &str) -> Result<usize> {
    let pixel_bytes = u128::from(planes) * image.info().pixel_bytes() as u128;
    match shape.into_iter().fold(pixel_bytes, u128::saturating_mul) {
        bytes if bytes <= MAX_REGION_BYTES.into() => Ok(bytes as usize),
        bytes => Err(image.invalid(format_args!(
            "{what} is too large: it takes {bytes} bytes, and the limit is {MAX_REGION_BYTES}"
        ))),
    }
}

pub fn check_level(image: &Image, levels: &[Level], level: u32) -> Result<u32> {
    let last = levels.len() - 1;
    // Print the level as signed, so that a C caller's negative level appears as it was passed.
    (level as usize <= last).then_some(level).ok_or_else(|| {
        image.invalid(format!("there is no level {}: the levels are 0 to {last}", level as i32))
    })
}
