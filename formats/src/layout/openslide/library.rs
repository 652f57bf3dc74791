//! libopenslide, loaded at run time if it is installed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::heap;
use super::search::candidates;
use crate::error::damaged;
use crate::{OpenSlideSearch, Result};

/// OpenSlide's own cache of decoded tiles, which each handle has before version 4.
const CACHE_BYTES: usize = 32 << 20;
/// From then on they share one, which has that much for each CPU, up to so many.
const MOST_CACHES: usize = 8;

type Raw = *mut c_void;
type Text = *const c_char;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)* [optional] $($newer:ident($($newer_argument:ty),*) $(-> $newer_result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($newer: Option<unsafe extern "C" fn($($newer_argument),*) $(-> $newer_result)?>,)*
        }

        impl Functions {
            fn find(library: &'static libloading::Library) -> Option<Self> {
                // SAFETY: the types are those of openslide.h, and the library is never unloaded.
                unsafe {
                    Some(Self {
                        $($name: *library.get(concat!("openslide_", stringify!($name))).ok()?,)*
                        $($newer: library.get(concat!("openslide_", stringify!($newer))).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

functions! {
    get_version() -> Text;
    detect_vendor(Text) -> Text;
    open(Text) -> Raw;
    close(Raw);
    get_error(Raw) -> Text;
    get_level_count(Raw) -> i32;
    get_level_dimensions(Raw, i32, *mut i64, *mut i64);
    get_level_downsample(Raw, i32) -> f64;
    read_region(Raw, *mut u32, i64, i64, i32, i64, i64);
    get_property_names(Raw) -> *const Text;
    get_property_value(Raw, Text) -> Text;
    get_associated_image_names(Raw) -> *const Text;
    get_associated_image_dimensions(Raw, Text, *mut i64, *mut i64);
    read_associated_image(Raw, Text, *mut u32);
    [optional]
    cache_create(usize) -> Raw;
    set_cache(Raw, Raw);
    get_icc_profile_size(Raw) -> i64;
    read_icc_profile(Raw, *mut u8);
}

pub struct Library {
    functions: Functions,
    /// The address of the shared cache, which OpenSlide locks by itself.
    cache: Option<usize>,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The version of the OpenSlide that was found.
pub fn openslide_version() -> Option<String> {
    // SAFETY: the function takes nothing, and returns a static string.
    unsafe { text((Library::get(&OpenSlideSearch::default())?.functions.get_version)()) }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: Text) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// # Safety
/// `list` is an array of C strings that ends in null.
unsafe fn texts(list: *const Text) -> Vec<String> {
    // SAFETY: the caller's promise; reading stops at the null.
    (0..).map_while(|index| unsafe { text(*list.add(index)) }).collect()
}

fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

impl Library {
    /// Looks again each time until it is found, so that a running daemon sees it being installed.
    pub fn get(search: &OpenSlideSearch) -> Option<&'static Self> {
        LIBRARY.get().or_else(|| {
            // SAFETY: loading runs only OpenSlide's initialisers, which may run on any thread.
            let library = candidates(search)
                .into_iter()
                .find_map(|path| unsafe { libloading::Library::new(path) }.ok())?;
            let functions = Functions::find(Box::leak(Box::new(library)))?;
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            let bytes = CACHE_BYTES * cpus.min(MOST_CACHES);
            // SAFETY: the function takes a plain number.
            let cache = functions.cache_create.map(|create| unsafe { create(bytes) } as usize);
            Some(LIBRARY.get_or_init(|| Self { functions, cache }))
        })
    }

    pub fn detect(&self, path: &Path) -> Option<String> {
        // SAFETY: it takes a C string, and returns null or a static one.
        unsafe {
            text((self.functions.detect_vendor)(c_string(path.as_os_str().as_bytes()).as_ptr()))
        }
    }

    /// `None` if OpenSlide does not recognise the file.
    pub fn open(&'static self, path: &Path) -> Result<Option<Handle>> {
        let path = c_string(path.as_os_str().as_bytes());
        // SAFETY: it takes a C string.
        let (raw, bytes) = heap::weigh(|| unsafe { (self.functions.open)(path.as_ptr()) });
        if raw.is_null() {
            return Ok(None);
        }
        let cached = self.cache.is_none().then(AtomicUsize::default);
        let handle = Handle { raw, call: &self.functions, bytes, cached };
        handle.check(())?;
        if let Some((set_cache, cache)) = self.functions.set_cache.zip(self.cache) {
            // SAFETY: the handle is open, and the cache is never released.
            unsafe { set_cache(raw, cache as Raw) };
        }
        Ok(Some(handle))
    }
}

/// An open slide. After one error, every call on it fails.
pub struct Handle {
    raw: Raw,
    call: &'static Functions,
    /// What opening it took.
    bytes: usize,
    /// If it has a cache of its own: about the bytes that went into that.
    cached: Option<AtomicUsize>,
}

// SAFETY: OpenSlide documents every call but `close` as safe from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and nothing else uses it.
        heap::disturb(|| unsafe { (self.call.close)(self.raw) });
    }
}

impl Handle {
    /// The memory that it keeps.
    pub fn weight(&self) -> usize {
        self.bytes + self.cached.as_ref().map_or(0, |bytes| bytes.load(Relaxed).min(CACHE_BYTES))
    }

    pub fn note_decoded(&self, pixels: usize) {
        self.cached.iter().for_each(|bytes| _ = bytes.fetch_add(4 * pixels, Relaxed));
    }

    fn check<T>(&self, value: T) -> Result<T> {
        // SAFETY: the handle is open; the result is null or a C string.
        match unsafe { text((self.call.get_error)(self.raw)) } {
            Some(cause) => Err(damaged!("OpenSlide cannot read it: {cause}")),
            None => Ok(value),
        }
    }

    /// Each level's size and downsample.
    pub fn levels(&self) -> Result<Vec<([i64; 2], f64)>> {
        // SAFETY: the handle is open, and the outputs are live.
        self.check(unsafe {
            let level = |level| {
                let mut width = 0;
                let mut height = 0;
                (self.call.get_level_dimensions)(self.raw, level, &mut width, &mut height);
                ([width, height], (self.call.get_level_downsample)(self.raw, level))
            };
            (0..(self.call.get_level_count)(self.raw)).map(level).collect()
        })
    }

    pub fn property(&self, name: &str) -> Option<String> {
        // SAFETY: the handle is open; the result is null or a C string.
        unsafe {
            text((self.call.get_property_value)(self.raw, c_string(name.as_bytes()).as_ptr()))
        }
    }

    /// The names of the properties, and of the associated images.
    pub fn names(&self) -> Result<(Vec<String>, Vec<String>)> {
        // SAFETY: the handle is open, and both calls return lists that end in null.
        self.check(unsafe {
            (
                texts((self.call.get_property_names)(self.raw)),
                texts((self.call.get_associated_image_names)(self.raw)),
            )
        })
    }

    /// Premultiplied ARGB, from a level-0 position.
    pub fn read(
        &self,
        [x, y]: [i64; 2],
        level: usize,
        [width, height]: [usize; 2],
    ) -> Result<Vec<u32>> {
        let mut pixels = vec![0; width * height];
        // SAFETY: the handle is open, and the buffer has width x height pixels.
        unsafe {
            (self.call.read_region)(
                self.raw,
                pixels.as_mut_ptr(),
                x,
                y,
                level as i32,
                width as i64,
                height as i64,
            )
        };
        self.check(pixels)
    }

    /// The size and premultiplied ARGB of an associated image, if there is one of that name.
    pub fn associated(&self, name: &str) -> Result<Option<([u32; 2], Vec<u32>)>> {
        let name = c_string(name.as_bytes());
        let mut width = -1;
        let mut height = -1;
        // SAFETY: the handle is open, and the outputs are live.
        unsafe {
            (self.call.get_associated_image_dimensions)(
                self.raw,
                name.as_ptr(),
                &mut width,
                &mut height,
            )
        };
        if width <= 0 || height <= 0 {
            return self.check(None);
        }
        crate::limits::check(
            "its size in bytes",
            width as u128 * height as u128 * 4,
            crate::limits::ASSOCIATED_BYTES,
        )?;
        let mut pixels = vec![0; (width * height) as usize];
        // SAFETY: the handle is open, and the buffer has the size that it gave.
        unsafe { (self.call.read_associated_image)(self.raw, name.as_ptr(), pixels.as_mut_ptr()) };
        self.check(Some(([width as u32, height as u32], pixels)))
    }

    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        let Some((size, read)) = self.call.get_icc_profile_size.zip(self.call.read_icc_profile)
        else {
            return Ok(None);
        };
        // SAFETY: the handle is open.
        let size @ 1.. = (unsafe { size(self.raw) }) else { return self.check(None) };
        crate::limits::check("the ICC profile's size", size as u64, crate::limits::TAG_BYTES)?;
        let mut bytes = vec![0; size as usize];
        // SAFETY: the handle is open, and the buffer has the size that it gave.
        unsafe { read(self.raw, bytes.as_mut_ptr()) };
        self.check(Some(bytes))
    }
}
