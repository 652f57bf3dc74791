//! Turns a patch into the stored pixels that it needs, and says how to resize them.

use tilecache_protocol::{Halving, ImageKind, Level, Result};

use super::cutout::{Cutout, Extent, FAR, Resize, Sampling};
use super::image::Image;
use super::mask;
use super::patch::{Patch, ReadOptions, Scale};
use super::scale::{Stored, check_tolerance};

/// The most that one patch may take. So may the stored pixels that are resized for it, unless they
/// are little more than their whole level.
pub const MAX_REGION_BYTES: u64 = 16 << 30;

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// For a volume, the cutout of its first channel.
    pub cutout: Cutout<'a>,
    /// How many planes follow each other in the patch: none if it is drawn, as it has no tiles.
    pub planes: u32,
    pub resize: Resize,
}

impl<'a> Plan<'a> {
    pub fn new(patch: &'a Patch, options: &ReadOptions) -> Result<Self> {
        let image = &patch.image;
        let info = image.info();
        let [a, b, c] = options.size.map(|side| side as usize);
        image.bytes_with(options)?;
        check_tolerance(options.mpp_tolerance)?;
        if info.kind == ImageKind::Volume {
            if patch.scale != Scale::Level(0) || (patch.plane != 0 && !options.one_channel) {
                return Err(image.invalid("a volume has no levels, planes or mpp"));
            }
            image.check_plane(patch.plane)?;
            let [i, j, k] = patch.location.map(|at| at.clamp(-FAR as i64, FAR as i64));
            let extent = Extent { origin: [k, j, i], shape: [c, b, a] };
            let cutout = Cutout::new(image, 0, patch.plane, extent);
            return Ok(Self { cutout, planes: image.planes_with(options), resize: Resize::None });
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
        let cutout = Cutout::new(image, stored.level, patch.plane, extent);
        let cutout = Cutout { in_blocks: options.in_blocks, ..cutout };
        let step = [source[0] as f64 / a as f64, source[1] as f64 / b as f64];
        let sampling = Sampling { start: [0.0; 2], step };
        let (cutout, resize) = match image.frame() {
            _ if image.has_shapes() => (cutout, Resize::Nearest(sampling)),
            Some(frame) => mask::locate(cutout, frame, step, [a, b]),
            None if stored.is_halved => halve(cutout, step, stored.is_tolerated),
            None if source == [a, b] => (cutout, Resize::None),
            None if info.is_rgb() => (cutout, Resize::Bilinear(sampling)),
            None => (cutout, Resize::Nearest(sampling)),
        };
        if image.labels().is_some() {
            return Ok(Self { cutout, planes: 0, resize });
        }
        let shape = cutout.extent.shape.map(|side| side as u128);
        // It is resized in bands, so its size costs only time.
        let is_about_a_level =
            (0..2).all(|axis| shape[axis] <= 2 * u128::from(cutout.level().size[axis]));
        let held = if is_about_a_level { [shape[0], 1, 1] } else { shape };
        check_bytes(image, held, 1, "at this scale, the stored region")?;
        Ok(Self { cutout, planes: 1, resize })
    }

    /// The number of tiles that it needs.
    pub fn tiles(&self) -> usize {
        self.cutouts().map(|cutout| cutout.pieces().len()).sum()
    }

    pub fn cutouts(&self) -> impl Iterator<Item = Cutout<'a>> + use<'a> {
        let cutout = self.cutout;
        (0..self.planes).map(move |plane| Cutout { plane: cutout.plane + plane, ..cutout })
    }
}

/// The halved pixels over a cutout, and how to get a patch that lies exactly where that does.
fn halve(cutout: Cutout<'_>, step: [f64; 2], as_stored: bool) -> (Cutout<'_>, Resize) {
    let is_cosited = cutout.image.halving(cutout.level as usize) == Some(Halving::Cosited);
    let mut half = Cutout { is_halved: true, ..cutout };
    let mut sampling = Sampling { start: [0.0; 2], step: step.map(|step| step / 2.0) };
    for axis in 0..2 {
        let origin = cutout.extent.origin[axis];
        let odd = origin.rem_euclid(2) as usize;
        half.extent.origin[axis] = origin.div_euclid(2);
        half.extent.shape[axis] = (odd + cutout.extent.shape[axis]).div_ceil(2);
        sampling.start[axis] = odd as f64 / 2.0 + if is_cosited { 0.25 } else { 0.0 };
    }
    let is_exact = sampling == Sampling { start: [0.0; 2], step: [1.0; 2] };
    (half, if as_stored || is_exact { Resize::None } else { Resize::Bilinear(sampling) })
}

impl Image {
    /// The size in bytes of one patch of `size`, as [`ReadOptions::size`] has it.
    pub fn patch_bytes(&self, size: [u32; 3]) -> Result<usize> {
        self.bytes_with(&ReadOptions::new(size))
    }

    /// The size in bytes of one patch that is read with these options.
    pub(crate) fn bytes_with(&self, options: &ReadOptions) -> Result<usize> {
        let size = options.size;
        let is_slide = self.info().kind == ImageKind::Slide;
        if size.contains(&0) || (is_slide && size[2] != 1) {
            let size = &size[..if is_slide && size[2] == 1 { 2 } else { 3 }];
            let wanted =
                if is_slide { "a positive width and height" } else { "three positive sides" };
            return Err(self.invalid(format_args!("the size must be {wanted}, not {size:?}")));
        }
        check_bytes(self, size.map(u128::from), self.planes_with(options), "a region of this size")
    }

    /// How many planes follow each other in such a patch.
    pub(crate) fn planes_with(&self, options: &ReadOptions) -> u32 {
        let info = self.info();
        if info.kind == ImageKind::Volume && !options.one_channel { info.planes } else { 1 }
    }

    pub(crate) fn check_plane(&self, plane: u32) -> Result<()> {
        let last = self.info().planes - 1;
        (plane <= last).then_some(()).ok_or_else(|| {
            self.invalid(format_args!(
                "there is no plane {}: the planes are 0 to {last}",
                plane as i32
            ))
        })
    }
}

fn check_bytes(image: &Image, shape: [u128; 3], planes: u32, what: &str) -> Result<usize> {
    let info = image.info();
    match shape
        .into_iter()
        .fold(u128::from(planes) * info.pixel_bytes() as u128, u128::saturating_mul)
    {
        bytes if bytes <= MAX_REGION_BYTES.into() => Ok(bytes as usize),
        bytes => Err(image.invalid(format_args!(
            "{what} is too large: it takes {bytes} bytes, and the limit is {MAX_REGION_BYTES}"
        ))),
    }
}

pub fn check_level(image: &Image, levels: &[Level], level: u32) -> Result<u32> {
    let last = levels.len() - 1;
    // A C caller's negative level is shown as it was written.
    (level as usize <= last).then_some(level).ok_or_else(|| {
        image
            .invalid(format_args!("there is no level {}: the levels are 0 to {last}", level as i32))
    })
}
