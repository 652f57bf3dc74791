//! The layout of slides that are read through libopenslide.

mod heap_usage;
mod library;
mod positioning;
mod search;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use tilecache_protocol::rgba::unpremultiplied;

pub use self::library::openslide_version;
use self::library::{Handle, Library};
use self::positioning::Positioning;
pub use self::search::find_openslide;
use super::files::ImageFiles;
use super::interface::{Layout, no_such_associated};
use super::tiff::resolution;
use crate::description::{Access, Description, ReadCost};
use crate::error::{damaged, unsupported};
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{
    AssociatedImage, Blob, Colouring, Error, ErrorKind, ImageInfo, ImageKind, Level, Metadata,
    OpenSlideSearch, Region, Result, SampleType, ScannedArea, from_io, limits,
};

/// Working memory is OpenSlide's ARGB buffer for the region, and the tiles decoded to fill it.
const COST: ReadCost = ReadCost {
    access: Access::OpenSlideChunks,
    stored_ratio: 0.0,
    working_ratio: 3.0,
    halving: None,
};
/// The side assumed for stored tiles, in level pixels, when OpenSlide reports none or a larger one.
const ASSUMED_TILE_SIDE: u32 = 1024;
/// OpenSlide's errors have no kinds, so these phrases tell an unsupported file from a damaged one.
const UNSUPPORTED_PHRASES: [&str; 11] = [
    "unsupported",
    "not supported",
    "cannot handle",
    "unrecognized image format",
    "unrecognized subblock dimension",
    "nonzero subblock channel",
    "can't find main image",
    "found multiple macro images",
    "slide contains unexpected",
    "bad direction attribute",
    // OpenSlide's wording for a DICOM file whose samples are not 8-bit RGB.
    ": attribute ",
];

struct OpenSlideLayout {
    description: Description,
    positioning: Positioning,
    reader: Arc<SharedReader>,
}

/// A slide's OpenSlide handle and what is needed to reopen it, shared with the slide's read plans.
struct SharedReader {
    files: ImageFiles,
    /// The file that OpenSlide is given, and from which it finds the others.
    file: Blob,
    format: String,
    library: &'static Library,
    handle: Mutex<Option<Arc<Handle>>>,
}

/// OpenSlide's vendor name for a local file, if OpenSlide is installed and recognises the file.
pub fn detect(file: &Blob, search: &OpenSlideSearch) -> Option<String> {
    if !file.profile().is_file_system {
        return None;
    }
    Library::get(search)?.detect(file.path())
}

/// Runs an OpenSlide call, and fails if `errno` then shows a storage outage. OpenSlide's errors
/// have no kinds, and it may ignore a failed read, so `errno` is the only evidence.
fn check_for_outage<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    Errno::clear();
    let result = call();
    match Errno::last() {
        // Locks and allocators set these codes in normal operation.
        Errno::UnknownErrno | Errno::EAGAIN | Errno::ENOMEM | Errno::ETIMEDOUT => result,
        code => match from_io(code.into()) {
            outage if outage.kind() == ErrorKind::Unavailable => Err(outage),
            _ => result,
        },
    }
}

fn open_handle(
    library: &'static Library,
    files: &ImageFiles,
    file: &Blob,
    format: &str,
) -> Result<Arc<Handle>> {
    let opened = check_for_outage(|| library.open(file.path()));
    // OpenSlide opens by path, so a failure may only mean that the path leads to another file.
    files.check_paths()?;
    let handle = opened.map_err(|error| classify_open_error(error, file))?;
    handle.map(Arc::new).ok_or_else(|| {
        unsupported!(
            "it looks like {format}, but OpenSlide {} does not read it: it is damaged, incomplete, not a slide, or needs a newer OpenSlide",
            openslide_version().unwrap_or_default()
        )
    })
}

fn classify_open_error(error: Error, file: &Blob) -> Error {
    // Remove the path from the message first, since a path may contain any phrase.
    let folder = file.path().with_file_name("");
    let message = error.to_string().replace(&*file.path().with_extension("").to_string_lossy(), "");
    let message = message.replace(&*folder.to_string_lossy(), "").to_lowercase();
    match UNSUPPORTED_PHRASES.iter().any(|phrase| message.contains(phrase)) {
        true => error.with_kind(ErrorKind::Unsupported),
        false => error,
    }
}

fn positioning_of(handle: &Handle, format: &str) -> Positioning {
    if format != "leica" {
        return Positioning::Interpolated;
    }
    let start = |name: &str| handle.property(&format!("openslide.region{name}"))?.parse().ok();
    let only_region = start("[0].x").zip(start("[0].y")).filter(|_| start("[1].x").is_none());
    Positioning::Truncated(only_region.map(Into::into))
}

fn scanned_area(handle: &Handle) -> Option<ScannedArea> {
    let bound = |name| handle.property(&format!("openslide.bounds-{name}"))?.parse::<i64>().ok();
    let side = |name| u32::try_from(bound(name)?).ok().filter(|&side| side > 0);
    let origin = [bound("x")?, bound("y")?];
    Some(ScannedArea { origin, size: [side("width")?, side("height")?] })
}

/// Opens `file`, which is one of `files`. `reason` says why no native parser reads it.
pub fn open(
    files: &ImageFiles,
    file: &Blob,
    format: &str,
    reason: &str,
    search: &OpenSlideSearch,
) -> Result<Arc<dyn Layout>> {
    if !file.profile().is_file_system {
        return Err(unsupported!(
            "this {format} file is read through OpenSlide, which takes only local files: copy it, or mount its bucket"
        ));
    }
    let library = Library::get(search).ok_or_else(|| {
        unsupported!("{format} files are read through OpenSlide, which is not installed: run `pip install 'libtilecache[openslide]'` (it brings openslide-bin), or install your system's libopenslide")
    })?;
    let handle = open_handle(library, files, file, format)?;
    let number = |name: &str| {
        let text = handle.property(&format!("openslide.{name}"))?;
        text.parse::<f64>().ok().filter(|n| n.is_normal() && *n > 0.0)
    };
    let format = handle.property("openslide.vendor").unwrap_or_else(|| format.into());
    let positioning = positioning_of(&handle, &format);
    let mut levels = Vec::new();
    for (index, ([width, height], downsample)) in handle.levels()?.into_iter().enumerate() {
        if width <= 0 || height <= 0 || !(downsample.is_normal() && downsample > 0.0) {
            return Err(damaged!("level {index} has dimensions of {width} x {height}"));
        }
        limits::check("a dimension", width.max(height) as u64, limits::MAX_SIDE)?;
        let seams = ["width", "height"].map(|side| {
            number(&format!("level[{index}].tile-{side}"))
                .map_or(u32::MAX, |side| side.ceil() as u32)
        });
        let [across, down] = positioning::chunk_shape(seams, positioning.is_exact(downsample));
        let size = [width as u32, height as u32, 1];
        levels.push(Level { size, chunk: [across, down, 1], tile: [0; 3], seams, downsample });
    }
    if levels.is_empty() {
        return Err(damaged!("OpenSlide finds no level in it"));
    }
    let cost = |level: &Level| match positioning.is_exact(level.downsample) {
        true => ReadCost { access: Access::OpenSlideRegion, ..COST },
        false => COST,
    };
    let mpp = number("mpp-x").zip(number("mpp-y")).map(Into::into);
    let costs = levels.iter().map(cost).collect();
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: format.clone(),
        sample_type: SampleType::U8,
        channels: 3,
        channel_group: None,
        opacity: true,
        colouring: Colouring::Rgb,
        planes: 1,
        levels,
        mpp: mpp.filter(resolution::is_plausible),
        affine: None,
    };
    let mut description = Description::new(info, "OpenSlide's", costs);
    description.details.openslide_reason = Some(reason.into());
    // Tiles are painted at integer level-0 positions, which may fall between a level's pixels.
    let levels = description.info.levels.iter().rev();
    description.details.painted_levels =
        levels.fold(0, |bits, level| bits << 1 | u64::from(level.downsample.fract() != 0.0));
    description.details.scanned_area = scanned_area(&handle);
    let reader = SharedReader {
        files: files.clone(),
        file: file.clone(),
        format,
        library,
        handle: Mutex::new(Some(handle)),
    };
    Ok(Arc::new(OpenSlideLayout { description, positioning, reader: Arc::new(reader) }))
}

impl SharedReader {
    fn handle(&self) -> MutexGuard<'_, Option<Arc<Handle>>> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Like [`Handle::read`]. `seams` is the stored tile size, since OpenSlide decodes whole tiles.
    fn read(
        &self,
        at: [i64; 2],
        level: usize,
        size: [usize; 2],
        seams: [u32; 2],
    ) -> Result<Vec<u32>> {
        let [width, height] =
            [0, 1].map(|axis| size[axis] + seams[axis].min(ASSUMED_TILE_SIDE) as usize);
        self.with_handle(|handle| {
            handle.note_decoded(width * height);
            handle.read(at, level, size)
        })
    }

    /// Runs `call` on the shared handle, and retries a failure on a fresh one. OpenSlide's errors
    /// are sticky, so the first failure may be another thread's.
    fn with_handle<T>(&self, call: impl Fn(&Handle) -> Result<T>) -> Result<T> {
        let call = |handle: &Handle| check_for_outage(|| call(handle));
        let shared = self.handle().clone();
        if let Some(Ok(value)) = shared.map(|handle| call(&handle)) {
            // OpenSlide may reopen the path during any call.
            return self.files.check_paths().map(|()| value);
        }
        *self.handle() = None;
        let fresh = open_handle(self.library, &self.files, &self.file, &self.format)?;
        let value = call(&fresh);
        self.files.check_paths()?;
        let value = value?;
        *self.handle() = Some(fresh);
        Ok(value)
    }
}

/// Converts premultiplied ARGB to straight RGBA.
fn to_rgba(pixel: u32) -> [u8; 4] {
    let [alpha, red, green, blue] = pixel.to_be_bytes();
    unpremultiplied([red, green, blue, alpha])
}

/// Applies [`to_rgba`] to every pixel. Opaque runs take a loop that vectorises.
fn write_rgba(pixels: &[u32], out: &mut [u8]) {
    for (run, out) in pixels.chunks(256).zip(out.as_chunks_mut().0.chunks_mut(256)) {
        let pairs = out.iter_mut().zip(run);
        if run.iter().fold(u32::MAX, |all, pixel| all & pixel) >> 24 == 255 {
            let swapped = |pixel: u32| pixel & 0xFF00_FF00 | (pixel & 0x00FF_00FF).rotate_left(16);
            pairs.for_each(|(to, &from)| *to = swapped(from).to_le_bytes());
        } else {
            pairs.for_each(|(to, &from)| *to = to_rgba(from));
        }
    }
}

impl Layout for OpenSlideLayout {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        _: &Blob,
        region: &Region,
        _: Range<u32>,
        _: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let number = region.level;
        let level = &self.description.info.levels[number];
        let [width, height, _] = region.shape();
        let [(x, left), (y, top)] = [0, 1]
            .map(|axis| self.positioning.read_origin(axis, region.start[axis], level.downsample));
        let size = [left + width, top + height];
        let seams = level.seams;
        let [column, row] = [0, 1].map(|axis| region.start[axis] / level.chunk[axis]);
        let reader = self.reader.clone();
        Ok(ReadPlan(PlanKind::External(Box::new(move |out| {
            let pixels = reader.read([x, y], number, size, seams).map_err(|error| {
                error.at(format_args!("level {number}, tile ({column}, {row})"))
            })?;
            for (row, out) in pixels.chunks(size[0]).skip(top).zip(out.chunks_mut(4 * width)) {
                write_rgba(&row[left..], out);
            }
            Ok(())
        }))))
    }

    fn paint(&self, location: [i64; 2], level: usize, size: [usize; 2]) -> Result<Vec<u8>> {
        let seams = self.description.info.levels.get(level).map_or([1; 2], |level| level.seams);
        let pixels = (self.reader.read(location, level, size, seams))
            .map_err(|error| error.at(format_args!("level {level}, at {location:?}")))?;
        let mut out = vec![0; 4 * pixels.len()];
        write_rgba(&pixels, &mut out);
        Ok(out)
    }

    fn memory_bytes(&self) -> usize {
        self.reader.handle().as_ref().map_or(0, |handle| handle.memory_bytes())
    }

    fn is_slow_to_open(&self) -> bool {
        true
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        self.reader.with_handle(|handle| {
            let (names, associated) = handle.names()?;
            let property = |name: String| handle.property(&name).map(|value| (name, value));
            let properties = names.into_iter().filter_map(property).collect();
            Ok(Metadata { properties, associated })
        })
    }

    fn icc_profile(&self, _: &Blob) -> Result<Option<Vec<u8>>> {
        self.reader.with_handle(Handle::icc_profile)
    }

    fn associated(&self, _: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.reader.with_handle(|handle| handle.associated(name))?;
        let ([width, height], pixels) = found.ok_or_else(|| no_such_associated(name))?;
        let pixels =
            pixels.into_iter().flat_map(|pixel| to_rgba(pixel).into_iter().take(3)).collect();
        Ok(AssociatedImage { width, height, channels: 3, sample_type: SampleType::U8, pixels })
    }
}
