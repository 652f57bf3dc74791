//! libopenslide, loaded at run time if it is installed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::heap_usage;
use super::search::candidates;
use crate::error::damaged;
use crate::{OpenSlideSearch, Result, limits};

/// The size of OpenSlide's cache of decoded tiles. Before OpenSlide 4, each handle has its own.
const CACHE_BYTES: usize = 32 << 20;
/// OpenSlide 4's handles share one cache, with [`CACHE_BYTES`] for each of up to this many CPUs.
const MAX_CACHE_CPUS: usize = 8;

type RawPointer = *mut c_void;
type CText = *const c_char;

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
    get_version() -> CText;
    detect_vendor(CText) -> CText;
    open(CText) -> RawPointer;
    close(RawPointer);
    get_error(RawPointer) -> CText;
    get_level_count(RawPointer) -> i32;
    get_level_dimensions(RawPointer, i32, *mut i64, *mut i64);
    get_level_downsample(RawPointer, i32) -> f64;
    read_region(RawPointer, *mut u32, i64, i64, i32, i64, i64);
    get_property_names(RawPointer) -> *const CText;
    get_property_value(RawPointer, CText) -> CText;
    get_associated_image_names(RawPointer) -> *const CText;
    get_associated_image_dimensions(RawPointer, CText, *mut i64, *mut i64);
    read_associated_image(RawPointer, CText, *mut u32);
    [optional]
    cache_create(usize) -> RawPointer;
    set_cache(RawPointer, RawPointer);
    get_icc_profile_size(RawPointer) -> i64;
    read_icc_profile(RawPointer, *mut u8);
}

pub struct Library {
    functions: Functions,
    /// The address of the shared tile cache, which OpenSlide synchronises internally.
    cache: Option<usize>,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The version of libopenslide, or `None` if it is not installed.
pub fn openslide_version() -> Option<String> {
    // SAFETY: `get_version` has no arguments, and returns a static string.
    unsafe { string_at((Library::get(&OpenSlideSearch::default())?.functions.get_version)()) }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn string_at(pointer: CText) -> Option<String> {
    // SAFETY: the caller guarantees that a non-null `pointer` is a C string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// # Safety
/// `list` is an array of C strings that ends in null.
unsafe fn strings_at(list: *const CText) -> Vec<String> {
    // SAFETY: the caller guarantees a null-terminated list, and reading stops at the null.
    (0..).map_while(|index| unsafe { string_at(*list.add(index)) }).collect()
}

fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

impl Library {
    /// Loads libopenslide. A failure is not cached, so a daemon notices a later installation.
    pub fn get(search: &OpenSlideSearch) -> Option<&'static Self> {
        LIBRARY.get().or_else(|| {
            // SAFETY: loading runs only OpenSlide's initialisers, which may run on any thread.
            let library = candidates(search)
                .into_iter()
                .find_map(|path| unsafe { libloading::Library::new(path) }.ok())?;
            let functions = Functions::find(Box::leak(Box::new(library)))?;
            let bytes = CACHE_BYTES * tilecache_protocol::cpus::count().min(MAX_CACHE_CPUS);
            // SAFETY: `cache_create` accepts any size.
            let cache = functions.cache_create.map(|create| unsafe { create(bytes) } as usize);
            Some(LIBRARY.get_or_init(|| Self { functions, cache }))
        })
    }

    pub fn detect(&self, path: &Path) -> Option<String> {
        let path = c_string(path.as_os_str().as_bytes());
        // SAFETY: `detect_vendor` takes a C string, and returns null or a static C string.
        unsafe { string_at((self.functions.detect_vendor)(path.as_ptr())) }
    }

    /// Opens a slide. `None` if OpenSlide does not recognise the file.
    pub fn open(&'static self, path: &Path) -> Result<Option<Handle>> {
        let path = c_string(path.as_os_str().as_bytes());
        // SAFETY: `open` takes a C string, and `path` outlives the call.
        let (raw, bytes) =
            heap_usage::measure_open(|| unsafe { (self.functions.open)(path.as_ptr()) });
        if raw.is_null() {
            return Ok(None);
        }
        let cached_bytes = self.cache.is_none().then(AtomicUsize::default);
        let handle = Handle { raw, call: &self.functions, bytes, cached_bytes };
        handle.check(())?;
        if let Some((set_cache, cache)) = self.functions.set_cache.zip(self.cache) {
            // SAFETY: the handle is open, and the cache is never released.
            unsafe { set_cache(raw, cache as RawPointer) };
        }
        Ok(Some(handle))
    }
}

/// An `openslide_t`. Errors are sticky: after one, every call on the handle fails.
pub struct Handle {
    raw: RawPointer,
    call: &'static Functions,
    /// The estimated bytes that opening the slide left allocated.
    bytes: usize,
    /// For a handle with its own tile cache, the approximate bytes decoded into that cache.
    cached_bytes: Option<AtomicUsize>,
}

// SAFETY: OpenSlide documents every call but `close` as safe from any thread.
unsafe impl Send for Handle {}
// SAFETY: calls through `&Handle` are thread-safe, and only `drop` calls `close`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and nothing else uses it.
        heap_usage::track_close(|| unsafe { (self.call.close)(self.raw) });
    }
}

impl Handle {
    /// The handle's estimated memory in bytes, including its own tile cache.
    pub fn memory_bytes(&self) -> usize {
        self.bytes
            + self.cached_bytes.as_ref().map_or(0, |bytes| bytes.load(Relaxed).min(CACHE_BYTES))
    }

    pub fn note_decoded(&self, pixels: usize) {
        self.cached_bytes.iter().for_each(|bytes| _ = bytes.fetch_add(4 * pixels, Relaxed));
    }

    fn check<T>(&self, value: T) -> Result<T> {
        // SAFETY: the handle is open; the result is null or a C string.
        match unsafe { string_at((self.call.get_error)(self.raw)) } {
            Some(cause) => Err(damaged!("OpenSlide cannot read it: {cause}")),
            None => Ok(value),
        }
    }

    /// Each level's size and downsample.
    pub fn levels(&self) -> Result<Vec<([i64; 2], f64)>> {
        // SAFETY: the handle is open, and the outputs are live.
        self.check(unsafe {
            let level = |level| {
                let (mut width, mut height) = (0, 0);
                (self.call.get_level_dimensions)(self.raw, level, &mut width, &mut height);
                ([width, height], (self.call.get_level_downsample)(self.raw, level))
            };
            (0..(self.call.get_level_count)(self.raw)).map(level).collect()
        })
    }

    pub fn property(&self, name: &str) -> Option<String> {
        let name = c_string(name.as_bytes());
        // SAFETY: the handle is open; the result is null or a C string.
        unsafe { string_at((self.call.get_property_value)(self.raw, name.as_ptr())) }
    }

    /// The names of the properties, and of the associated images.
    pub fn names(&self) -> Result<(Vec<String>, Vec<String>)> {
        // SAFETY: the handle is open, and both calls return lists that end in null.
        self.check(unsafe {
            let properties = strings_at((self.call.get_property_names)(self.raw));
            (properties, strings_at((self.call.get_associated_image_names)(self.raw)))
        })
    }

    /// Reads premultiplied ARGB. The position is in level-0 pixels, and the size in level pixels.
    pub fn read(&self, [x, y]: [i64; 2], level: usize, size: [usize; 2]) -> Result<Vec<u32>> {
        let mut pixels = vec![0; size[0] * size[1]];
        let (out, [width, height]) = (pixels.as_mut_ptr(), size.map(|side| side as i64));
        // SAFETY: the handle is open, and the buffer has width x height pixels.
        unsafe { (self.call.read_region)(self.raw, out, x, y, level as i32, width, height) };
        self.check(pixels)
    }

    /// The size and premultiplied ARGB of an associated image, if there is one of that name.
    pub fn associated(&self, name: &str) -> Result<Option<([u32; 2], Vec<u32>)>> {
        let name = c_string(name.as_bytes());
        let (mut width, mut height) = (-1, -1);
        let get_dimensions = self.call.get_associated_image_dimensions;
        // SAFETY: the handle is open, and the outputs are live.
        unsafe { get_dimensions(self.raw, name.as_ptr(), &mut width, &mut height) };
        if width <= 0 || height <= 0 {
            return self.check(None);
        }
        let bytes = width as u128 * height as u128 * 4;
        limits::check_associated(bytes)?;
        let mut pixels = vec![0; (width * height) as usize];
        // SAFETY: the handle is open, and the buffer has the size that OpenSlide reported.
        unsafe { (self.call.read_associated_image)(self.raw, name.as_ptr(), pixels.as_mut_ptr()) };
        self.check(Some(([width as u32, height as u32], pixels)))
    }

    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        let functions = self.call.get_icc_profile_size.zip(self.call.read_icc_profile);
        let Some((size, read)) = functions else { return Ok(None) };
        // SAFETY: the handle is open.
        let size @ 1.. = (unsafe { size(self.raw) }) else { return self.check(None) };
        limits::check("the ICC profile's size", size as u64, limits::MAX_TAG_BYTES)?;
        let mut bytes = vec![0; size as usize];
        // SAFETY: the handle is open, and the buffer has the size that OpenSlide reported.
        unsafe { read(self.raw, bytes.as_mut_ptr()) };
        self.check(Some(bytes))
    }
}
