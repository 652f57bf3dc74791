//! Finding tissue, and showing it.

use std::mem::MaybeUninit;

use tilecache_client::{Result, Tissue, TissueOptions};

use crate::arguments::{array, give, required};
use crate::batch::{convert, tilecache_patch, tilecache_read_options};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image};
use crate::option::{self, Setting, tilecache_option};

/// Where a slide has tissue: a picture of one bit a pixel that spans it.
#[repr(C)]
pub struct tilecache_tissue {
    /// Each row is whole bytes, and starts at the lowest bit of its first.
    pub bits: *const u8,
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
}

impl tilecache_tissue {
    /// # Safety
    /// `bits` has all the rows.
    pub(crate) unsafe fn borrow(&self) -> Result<Tissue<'_>> {
        let bytes = self.width.div_ceil(8) as usize * self.height as usize;
        // SAFETY: the caller's promise.
        Tissue::new(unsafe { array(self.bits, bytes, "tissue mask") }?, [self.width, self.height])
    }
}

/// A picture that a call made.
#[repr(C)]
pub struct tilecache_picture {
    /// Its rows. Free them when done.
    pub pixels: tilecache_bytes,
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
}

/// Finds a slide's tissue by its colour, on a thumbnail that fits `width` x `height`. `out`
/// gets the bits and the size of a tilecache_tissue. A part that cannot be read counts as glass:
/// `damage` gets why, or else no text. Free both.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_tissue_find(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    width: u32,
    height: u32,
    damage: Option<&mut MaybeUninit<tilecache_bytes>>,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    // SAFETY: there are no options.
    unsafe {
        tilecache_tissue_find_with(cache, slide, width, height, std::ptr::null(), 0, damage, out)
    }
}

fn picture_of(tissue: &Tissue) -> tilecache_picture {
    let [width, height] = tissue.size();
    tilecache_picture { pixels: tilecache_bytes::new(tissue.bits()), width, height }
}

/// Like tilecache_tissue_find(), with `count` options. Those that are left out are automatic.
///
/// - "keep_ink": "true" counts pen ink as tissue.
/// - "min_area": smaller pieces are dropped, in square micrometres.
/// - "max_hole": holes up to this many square micrometres are filled.
/// - "threshold": tissue has more grey levels of colour than this, from 0 to 255.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_tissue_find_with(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    width: u32,
    height: u32,
    options: *const tilecache_option,
    count: usize,
    damage: Option<&mut MaybeUninit<tilecache_bytes>>,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    call(|| {
        let mut chosen = TissueOptions::default();
        let set = |setting: Setting| {
            match setting.name {
                "keep_ink" => chosen.keep_ink = setting.parse("true or false")?,
                "min_area" => chosen.min_area = Some(setting.parse("an area in µm²")?),
                "max_hole" => chosen.max_hole = Some(setting.parse("an area in µm²")?),
                "threshold" => {
                    chosen.threshold = Some(setting.parse("a grey level from 0 to 255")?)
                }
                _ => return Err(setting.unknown()),
            }
            Ok(())
        };
        // SAFETY: the header's rules.
        unsafe { option::for_each(options, count, set) }?;
        let damage = required(damage, "pointer for the damage")?;
        let found = client(cache)?.find_tissue_with(inner(slide)?, [width, height], &chosen)?;
        give(out, picture_of(&found.tissue))?;
        let cause = found.damage.map(|error| error.to_string());
        give(Some(damage), tilecache_bytes::new(cause.unwrap_or_default()))
    })
}

/// Gives the bits and the size of a tilecache_tissue that is set where a label mask is not zero. A
/// mask of a picture keeps its resolution, and any other is shrunk to fit `width` x `height`. Free
/// the bits.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_tissue_from_mask(
    cache: Option<&tilecache_cache>,
    mask: Option<&tilecache_image>,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    call(|| give(out, picture_of(&client(cache)?.tissue_from_mask(inner(mask)?, [width, height])?)))
}

/// Draws a slide's thumbnail with the outlines of its `tissue` and of `count` patches, and beside it
/// some of those, as 8-bit RGB. A label `mask` tints both. `tissue` and `mask` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_preview_draw(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    tissue: Option<&tilecache_tissue>,
    mask: Option<&tilecache_image>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options, more, more_count) }?;
        // SAFETY: the header's rules.
        let tissue = tissue.map(|tissue| unsafe { tissue.borrow() }).transpose()?;
        let mask = mask.map(|mask| &mask.0);
        let picture = client(cache)?
            .preview(inner(slide)?, tissue.as_ref(), mask, &patches, &options)?
            .picture;
        let [width, height] = picture.size().map(|side| side as u32);
        give(
            out,
            tilecache_picture { pixels: tilecache_bytes::new(picture.pixels()), width, height },
        )
    })
}
