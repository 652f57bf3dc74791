//! Stitching a model's outputs
//!
//! A stitcher blends the outputs for overlapping patches, in any order, into a tiled, pyramidal
//! BigTIFF. tilecache_image_pair_mask() aligns that file exactly with its slide. One thread at a
//! time may use a stitcher.

use std::ffi::{c_char, c_void};
use std::fs::canonicalize;
use std::mem::MaybeUninit;

use ::tilecache_stitcher::{Options, Patches, Reduce, Stitcher, Values};
use tilecache_client::{Error, Placing, ReadOptions, Result, SampleType, Scale, check_interrupt};

use crate::arguments::{array, c_string, required, set_output};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::option::{self, NamedOption, tilecache_option};
use crate::transform::{parse_layout, tilecache_layout};

/// An output file that is being collected. Release it with tilecache_stitcher_close().
pub struct tilecache_stitcher(Option<Stitcher>);

fn set_option(options: &mut Options, option: NamedOption) -> Result<()> {
    match option.name {
        "fill" => options.fill = option.parse("a number")?,
        "reduce" => {
            options.reduce = match option.value {
                "mean" => Reduce::Mean,
                "max" => Reduce::Max,
                "argmax" => Reduce::Argmax,
                _ => return Err(option.invalid_value("'mean', 'max' or 'argmax'")),
            }
        }
        _ => return Err(option.unknown()),
    }
    Ok(())
}

/// Prepares to write the file `path` for `slide`, at `mpp` micrometres per pixel, or at the
/// resolution of `level` if `mpp` is zero. Until the file is finished, the patches are kept in its
/// folder, in a file without a name. There are `count` named options:
///
/// - "reduce": "mean" (the default) or "max" of each channel, or "argmax" for the 8-bit number of
///   the channel with the greatest mean.
/// - "fill": the value of pixels that no patch covers. The default is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_stitcher_create(
    slide: Option<&tilecache_image>,
    path: *const c_char,
    level: u32,
    mpp: f64,
    options: *const tilecache_option,
    count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_stitcher>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires a C string.
        let (slide, path) = (image_ref(slide)?, required(unsafe { c_string(path) }, "path")?);
        let scale = if mpp == 0.0 { Scale::Level(level) } else { Scale::Mpp(mpp) };
        let downsample = Placing::new(slide, scale, &ReadOptions::new([1, 1]))?.span();
        let [width, height, _] = slide.levels()[0].size;
        let mut parsed = Options::new([width, height], downsample);
        parsed.mpp = slide.mpp().map(|base| [0, 1].map(|axis| base[axis] * downsample[axis]));
        // SAFETY: tilecache.h requires named options to match their count and hold C strings.
        unsafe { option::for_each(options, count, |option| set_option(&mut parsed, option)) }?;
        if canonicalize(slide.path()).is_ok_and(|own| canonicalize(path).ok() == Some(own)) {
            return Err(Error::invalid("the output would replace its slide").at(slide.location()));
        }
        set_output(out, Box::new(tilecache_stitcher(Some(Stitcher::create(path, parsed)?))))
    })
}

/// Adds the outputs for `count` patches. `locations` has the level-0 (x, y) of each one's top left
/// corner. `values` has an array of `layout` for each, which must be TILECACHE_FLOAT32 without NaN
/// or TILECACHE_UINT8, with its channels first. All calls need the same channels and type.
///
/// If `extents` is NULL, each value is one pixel of the output. Otherwise it has each patch's width
/// and height in level-0 pixels, over which its values, or its one score, are stretched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_stitcher_add(
    stitcher: Option<&mut tilecache_stitcher>,
    locations: *const i64,
    extents: *const f64,
    count: usize,
    layout: Option<&tilecache_layout>,
    values: *const c_void,
    values_size: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array or buffer to have its stated length.
    catch_errors(|| unsafe {
        let stitcher = required(stitcher.and_then(|it| it.0.as_mut()), "stitcher")?;
        let layout = parse_layout(layout)?;
        if !layout.channels_first && layout.channels > 1 {
            return Err(Error::invalid("the values must have their channels first"));
        }
        let values = match layout.sample_type {
            SampleType::U8 => Values::U8(array(values.cast(), values_size, "values")?),
            SampleType::F32 => Values::F32(array(values.cast(), values_size / 4, "values")?),
            _ => return Err(Error::invalid("the values must be float32 or uint8")),
        };
        let extents = (!extents.is_null()).then(|| array(extents.cast(), count, "extents"));
        stitcher.add(&Patches {
            locations: array(locations.cast(), count, "array of locations")?,
            extents: extents.transpose()?,
            channels: layout.channels,
            size: layout.size,
            values,
        })
    })
}

/// Blends the patches on several threads, and writes the file. It appears only when it is whole,
/// and replaces any earlier one. Afterwards, even after a failure, the stitcher can only be closed.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stitcher_finish(
    stitcher: Option<&mut tilecache_stitcher>,
) -> tilecache_status {
    catch_errors(|| {
        required(stitcher.and_then(|it| it.0.take()), "stitcher")?.finish(check_interrupt)
    })
}

/// Releases a stitcher. If it was not finished, no file is written.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stitcher_close(stitcher: Option<Box<tilecache_stitcher>>) {
    drop(stitcher);
}
