//! Formats that OpenSlide reads for us.

mod heap;
mod library;
mod placing;
mod search;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

pub use self::library::openslide_version;
use self::library::{Handle, Library};
use self::placing::Placing;
pub use self::search::find_openslide;
use super::foreign;
use super::interface::{Layout, no_associated};
use super::tiff::resolution;
use crate::description::{Access, Cost, Description};
use crate::error::{damaged, from_io, unsupported};
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Details, Error, ErrorKind, ImageInfo, ImageKind, Level,
    Metadata, OpenSlideSearch, Region, Result, SampleType, ScannedArea, limits,
};

/// OpenSlide's picture of the region, and the tiles that it decodes for it.
const COST: Cost = Cost { access: Access::Opaque, stored: 0.0, working: 3.0, halved: None };
/// The side that stored tiles are taken to have, where OpenSlide does not tell.
const LARGE_TILE: u32 = 1024;
/// See [`Details::regular`].
const REGULAR_VENDORS: [&str; 5] = ["aperio", "dicom", "generic-tiff", "hamamatsu", "philips"];
/// OpenSlide has one kind of error. These words in it, at opening, blame OpenSlide and not the file.
const LIMITATIONS: [&str; 11] = [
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
    // A DICOM file has other samples than 8-bit RGB.
    ": attribute ",
];

struct Slide {
    description: Description,
    placing: Placing,
    reader: Arc<Reader>,
}

/// What a recipe takes along.
struct Reader {
    file: Blob,
    format: String,
    library: &'static Library,
    handle: Mutex<Option<Arc<Handle>>>,
}

/// OpenSlide's name for the file's format, if it is installed and knows it.
pub fn detect(file: &Blob, search: &OpenSlideSearch) -> Option<String> {
    if file.is_remote() {
        return None;
    }
    Library::get(search)?.detect(file.path())
}

/// OpenSlide has one kind of error, and may pass over a failed read. Only `errno` tells an outage.
fn noting_outages<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    Errno::clear();
    let result = call();
    match Errno::last() {
        // Locks and allocators leave these behind.
        Errno::UnknownErrno | Errno::EAGAIN | Errno::ENOMEM | Errno::ETIMEDOUT => result,
        code => match from_io(code.into()) {
            outage if outage.kind() == ErrorKind::Unavailable => Err(outage),
            _ => result,
        },
    }
}

fn open_handle(library: &'static Library, file: &Blob, format: &str) -> Result<Arc<Handle>> {
    let opened = noting_outages(|| library.open(file.path()));
    // OpenSlide goes by the path, so a failure may only mean that the file has left it.
    file.check_path()?;
    let handle = opened.map_err(|error| with_kind_of_cause(error, file))?;
    handle.map(Arc::new).ok_or_else(|| match foreign::data_folder(file.path()) {
        Some(folder) if !folder.join("Slidedat.ini").exists() => unsupported!(
            "it is only the preview of a MIRAX MRXS slide: the folder {} is missing or incomplete",
            folder.display()
        ),
        _ => unsupported!(
            "it looks like {format}, but OpenSlide {} does not read it: it is damaged, incomplete, no slide, or needs a newer OpenSlide",
            openslide_version().unwrap_or_default()
        ),
    })
}

fn with_kind_of_cause(error: Error, file: &Blob) -> Error {
    // The message repeats the path, which may have any words in it.
    let folder = file.path().with_file_name("");
    let message = error.to_string().replace(&*file.path().with_extension("").to_string_lossy(), "");
    let message = message.replace(&*folder.to_string_lossy(), "").to_lowercase();
    match LIMITATIONS.iter().any(|words| message.contains(words)) {
        true => error.with_kind(ErrorKind::Unsupported),
        false => error,
    }
}

fn placing_of(handle: &Handle, format: &str) -> Placing {
    if format != "leica" {
        return Placing::Interpolated;
    }
    let start = |name: &str| handle.property(&format!("openslide.region{name}"))?.parse().ok();
    let only = start("[0].x").zip(start("[0].y")).filter(|_| start("[1].x").is_none());
    Placing::Truncated(only.map(Into::into))
}

fn scanned_area(handle: &Handle) -> Option<ScannedArea> {
    let bound = |name| handle.property(&format!("openslide.bounds-{name}"))?.parse::<i64>().ok();
    let side = |name| u32::try_from(bound(name)?).ok().filter(|&side| side > 0);
    Some(ScannedArea {
        origin: [bound("x")?, bound("y")?],
        size: [side("width")?, side("height")?],
    })
}

pub fn open(file: &Blob, format: &str, search: &OpenSlideSearch) -> Result<Box<dyn Layout>> {
    if file.is_remote() {
        return Err(unsupported!(
            "this {format} file is read through OpenSlide, which takes only local files: copy it, or mount its bucket"
        ));
    }
    let library = Library::get(search).ok_or_else(|| {
        unsupported!("{format} files are read through OpenSlide, which is not installed: run `pip install 'libtilecache[openslide]'` (it brings openslide-bin), or install your system's libopenslide")
    })?;
    let handle = open_handle(library, file, format)?;
    let number = |name: &str| {
        handle
            .property(&format!("openslide.{name}"))?
            .parse::<f64>()
            .ok()
            .filter(|n| n.is_normal() && *n > 0.0)
    };
    let format = handle.property("openslide.vendor").unwrap_or_else(|| format.into());
    let placing = placing_of(&handle, &format);
    let mut levels = Vec::new();
    for (index, ([width, height], downsample)) in handle.levels()?.into_iter().enumerate() {
        if width <= 0 || height <= 0 || !(downsample.is_normal() && downsample > 0.0) {
            return Err(damaged!("level {index} has dimensions of {width} x {height}"));
        }
        limits::check("a dimension", width.max(height) as u64, limits::SIDE)?;
        let seams = ["width", "height"].map(|side| {
            number(&format!("level[{index}].tile-{side}"))
                .map_or(u32::MAX, |side| side.ceil() as u32)
        });
        let [across, down] = placing::chunk(seams, placing.is_exact(downsample));
        levels.push(Level {
            size: [width as u32, height as u32, 1],
            chunk: [across, down, 1],
            tile: [0; 3],
            seams,
            downsample,
        });
    }
    if levels.is_empty() {
        return Err(damaged!("OpenSlide finds no level in it"));
    }
    let cost = |level: &Level| match placing.is_exact(level.downsample) {
        true => Cost { access: Access::Painted, ..COST },
        false => COST,
    };
    let description = Description {
        details: Details {
            regular: REGULAR_VENDORS.contains(&&*format),
            scanned_area: scanned_area(&handle),
            ..Details::default()
        },
        codec: "OpenSlide's",
        costs: levels.iter().map(cost).collect(),
        info: ImageInfo {
            kind: ImageKind::Slide,
            format: format.clone(),
            sample_type: SampleType::U8,
            channels: 3,
            opacity: true,
            colouring: Colouring::Rgb,
            planes: 1,
            levels,
            mpp: number("mpp-x").zip(number("mpp-y")).map(Into::into).filter(resolution::is_real),
            affine: None,
        },
    };
    let reader = Reader { file: file.clone(), format, library, handle: Mutex::new(Some(handle)) };
    Ok(Box::new(Slide { description, placing, reader: Arc::new(reader) }))
}

impl Reader {
    fn handle(&self) -> MutexGuard<'_, Option<Arc<Handle>>> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `seams` is the size of the stored tiles, which OpenSlide decodes whole.
    fn read(
        &self,
        at: [i64; 2],
        level: usize,
        size: [usize; 2],
        seams: [u32; 2],
    ) -> Result<Vec<u32>> {
        let [width, height] = [0, 1].map(|axis| size[axis] + seams[axis].min(LARGE_TILE) as usize);
        self.with_handle(|handle| {
            handle.note_decoded(width * height);
            handle.read(at, level, size)
        })
    }

    /// One error spoils a handle for all its users, so a failure counts only on a fresh one.
    fn with_handle<T>(&self, call: impl Fn(&Handle) -> Result<T>) -> Result<T> {
        let call = |handle: &Handle| noting_outages(|| call(handle));
        let shared = self.handle().clone();
        if let Some(Ok(value)) = shared.map(|handle| call(&handle)) {
            // OpenSlide opens the path again whenever it likes.
            return self.file.check_path().map(|()| value);
        }
        *self.handle() = None;
        let fresh = open_handle(self.library, &self.file, &self.format)?;
        let value = call(&fresh);
        self.file.check_path()?;
        let value = value?;
        *self.handle() = Some(fresh);
        Ok(value)
    }
}

/// From premultiplied ARGB to plain RGBA.
fn to_rgba(pixel: u32) -> [u8; 4] {
    let [alpha, red, green, blue] = pixel.to_be_bytes();
    if alpha == 0 || alpha == 255 {
        return [red, green, blue, alpha];
    }
    let plain = |value: u8| (255 * u32::from(value) / u32::from(alpha)) as u8;
    [plain(red), plain(green), plain(blue), alpha]
}

/// The same for many. Opaque runs take a loop that vectorises.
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

impl Layout for Slide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, _: &Blob, region: &Region, _: &mut Progress) -> Result<Recipe> {
        let number = region.level;
        let level = &self.description.info.levels[number];
        let [width, height, _] = region.shape();
        let [(x, left), (y, top)] =
            [0, 1].map(|axis| self.placing.start(axis, region.start[axis], level.downsample));
        let size = [left + width, top + height];
        let seams = level.seams;
        let [column, row] = [0, 1].map(|axis| region.start[axis] / level.chunk[axis]);
        let reader = self.reader.clone();
        Ok(Recipe(Method::Opaque(Box::new(move |out| {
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

    fn weight(&self) -> usize {
        self.reader.handle().as_ref().map_or(0, |handle| handle.weight())
    }

    fn is_slow_to_open(&self) -> bool {
        true
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        self.reader.with_handle(|handle| {
            let (names, associated) = handle.names()?;
            let properties = names
                .into_iter()
                .filter_map(|name| handle.property(&name).map(|value| (name, value)))
                .collect();
            Ok(Metadata { properties, associated })
        })
    }

    fn icc_profile(&self, _: &Blob) -> Result<Option<Vec<u8>>> {
        self.reader.with_handle(Handle::icc_profile)
    }

    fn associated(&self, _: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.reader.with_handle(|handle| handle.associated(name))?;
        let ([width, height], pixels) = found.ok_or_else(|| no_associated(name))?;
        let pixels =
            pixels.into_iter().flat_map(|pixel| to_rgba(pixel).into_iter().take(3)).collect();
        Ok(AssociatedImage { width, height, channels: 3, sample_type: SampleType::U8, pixels })
    }
}
