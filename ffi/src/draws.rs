//! Random locations for large cohorts
//!
//! A packed tissue mask takes about four bytes for each run of tissue pixels, and locations are
//! drawn in it without unpacking it. Later releases can read its bytes.

use std::mem::MaybeUninit;

use tilecache_client::{Error, PackedTissue, Result};

use crate::arguments::{array, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::locations::tilecache_placing;
use crate::tissue::{tilecache_picture, tilecache_tissue, to_picture};

/// Where and with which seed to draw one block of random locations.
#[repr(C)]
pub struct tilecache_draw {
    /// The slide.
    pub slide: *const tilecache_image,
    /// The slide's tissue from tilecache_tissue_pack().
    pub packed: *const u8,
    /// The number of bytes in `packed`, or zero to draw on the whole slide.
    pub packed_size: usize,
    /// Determines the locations.
    pub seed: u64,
}

/// Compresses a tissue bitmap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_tissue_pack(
    tissue: Option<&tilecache_tissue>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires the bitmap to be complete.
        let tissue = unsafe { required(tissue, "tissue")?.borrow() }?;
        set_output(out, tilecache_bytes::new(PackedTissue::new(&tissue)?.to_bytes()))
    })
}

/// Converts the bytes of tilecache_tissue_pack() to the bits, width and height of their bitmap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_tissue_unpack(
    packed: *const u8,
    size: usize,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let packed = PackedTissue::from_bytes(unsafe { array(packed, size, "packed tissue") }?)?;
        set_output(out, to_picture(&packed.unpack()?))
    })
}

/// Like tilecache_places_get_random(), with one block for each of `count` draws. The draws' tissue
/// replaces that of `placing`. Draws on one slide are fastest if they are next to each other. The
/// call fails if a slide has no patch with enough tissue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_draw(
    draws: *const tilecache_draw,
    count: usize,
    placing: Option<&tilecache_placing>,
    side: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the same of both functions, and `regions` may be null.
    unsafe { tilecache_places_draw_centred(draws, std::ptr::null(), count, placing, side, out) }
}

/// Like tilecache_places_draw(), with the centre of each patch in a region, such as one class of a
/// mask. `regions` is NULL, or has the bytes from tilecache_tissue_pack() for each draw. Empty
/// bytes stand for the whole slide. The call fails if a region has no room for a patch's centre.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_draw_centred(
    draws: *const tilecache_draw,
    regions: *const tilecache_bytes,
    count: usize,
    placing: Option<&tilecache_placing>,
    side: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
    catch_errors(|| unsafe {
        let (raw, draws) = (required(placing, "placing")?, array(draws, count, "array of draws")?);
        let regions = array(regions, if regions.is_null() { 0 } else { count }, "regions")?;
        let source = |at: usize| {
            let region = regions.get(at).map(|it| (it.data.cast_const(), it.size));
            (draws[at].slide, (draws[at].packed, draws[at].packed_size), region)
        };
        let mut locations = Vec::new();
        for own in Vec::from_iter(0..count).chunk_by(|&a, &b| source(a) == source(b)) {
            let (slide, tissue, region) = source(own[0]);
            let slide = image_ref(slide.as_ref())?;
            let (tissue, region) = (parse_packed(Some(tissue))?, parse_packed(region)?);
            let mut placing = raw.on_whole(slide)?;
            if let Some(tissue) = &tissue {
                placing = placing.within_packed(tissue, raw.min_tissue)?;
            }
            if let Some(region) = &region {
                placing = placing.centred_in(region);
            }
            let seeds: Vec<_> = own.iter().map(|&at| draws[at].seed).collect();
            let drawn = placing.random_from_seeds(&seeds, side)?;
            if drawn.is_empty() {
                return Err(Error::invalid("no patch has enough tissue").at(slide.location()));
            }
            locations.extend(drawn);
        }
        set_output(out, tilecache_bytes::copy_of(&locations)?)
    })
}

/// # Safety
/// `bytes` is `None`, or the start and the length of an array.
unsafe fn parse_packed(bytes: Option<(*const u8, usize)>) -> Result<Option<PackedTissue>> {
    let Some((start, size @ 1..)) = bytes else { return Ok(None) };
    // SAFETY: the caller guarantees the length.
    PackedTissue::from_bytes(unsafe { array(start, size, "packed tissue") }?).map(Some)
}
