//! Formats that OpenSlide reads for us.

mod library;
mod search;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use self::library::openslide_version;
use self::library::{Handle, Library};
pub use self::search::find_openslide;
use super::foreign;
use super::interface::{Layout, no_associated};
use super::tiff::resolution;
use crate::description::{Access, Cost, Description};
use crate::error::{damaged, unsupported};
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Details, Error, ErrorKind, ImageInfo, ImageKind,
    ImageNumbers, Level, Metadata, OpenSlideSearch, Region, Result, SampleType, limits,
};

/// OpenSlide's picture of the region, and the tiles that it decodes for it.
const COST: Cost = Cost { access: Access::Opaque, stored: 0.0, working: 3.0, halved: None };
/// What a handle is taken to weigh, which bounds how many are kept open.
const HANDLE_WEIGHT: usize = 1 << 20;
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
    Library::get(search)?.detect(file.path())
}

fn open_handle(library: &'static Library, file: &Blob, format: &str) -> Result<Arc<Handle>> {
    let opened = library.open(file.path());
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

pub fn open(file: &Blob, format: &str, search: &OpenSlideSearch) -> Result<Box<dyn Layout>> {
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
        // Follow the stored tiles, as OpenSlide decodes those whole, but make each call worth its cost.
        let [across, down] =
            seams.map(|side| if side <= 4096 { 64u32.next_multiple_of(side) } else { 256 });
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
    let format = handle.property("openslide.vendor").unwrap_or_else(|| format.into());
    let description = Description {
        details: Details {
            halvings: Vec::new(),
            numbers: ImageNumbers::ONLY,
            regular: REGULAR_VENDORS.contains(&&*format),
        },
        codec: "OpenSlide's",
        costs: vec![COST; levels.len()],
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
    Ok(Box::new(Slide { description, reader: Arc::new(reader) }))
}

impl Reader {
    fn handle(&self) -> MutexGuard<'_, Option<Arc<Handle>>> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One error spoils a handle for all its users, so a failure counts only on a fresh one.
    fn with_handle<T>(&self, call: impl Fn(&Handle) -> Result<T>) -> Result<T> {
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

impl Layout for Slide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, _: &Blob, region: &Region, _: &mut Progress) -> Result<Recipe> {
        let number = region.level;
        let level = &self.description.info.levels[number];
        let [width, height, _] = region.shape();
        // Leica's positions are truncated, so one that falls short is off by a whole pixel.
        let whole = if self.reader.format == "leica" { f64::ceil } else { f64::round };
        let origin =
            [0, 1].map(|axis| whole(f64::from(region.start[axis]) * level.downsample) as i64);
        let [column, row] = [0, 1].map(|axis| region.start[axis] / level.chunk[axis]);
        let reader = self.reader.clone();
        Ok(Recipe(Method::Opaque(Box::new(move |out| {
            let pixels =
                reader.with_handle(|handle| handle.read(origin, number, [width, height])).map_err(
                    |error| error.at(format_args!("level {number}, tile ({column}, {row})")),
                )?;
            for (to, from) in out.as_chunks_mut().0.iter_mut().zip(pixels) {
                *to = to_rgba(from);
            }
            Ok(())
        }))))
    }

    fn paint(&self, location: [i64; 2], level: usize, size: [usize; 2]) -> Result<Vec<u8>> {
        let pixels = self
            .reader
            .with_handle(|handle| handle.read(location, level, size))
            .map_err(|error| error.at(format_args!("level {level}, at {location:?}")))?;
        Ok(pixels.into_iter().map(to_rgba).collect::<Vec<_>>().into_flattened())
    }

    fn weight(&self) -> usize {
        HANDLE_WEIGHT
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
