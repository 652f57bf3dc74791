//! Iterating over batches
//!
//! An iterator reads a list of patches batch by batch, while background threads prepare the next
//! batches. Get the batches in one of two ways, which cannot be mixed:
//!
//! - tilecache_batches_next() copies each batch into your buffer.
//! - To avoid that copy, call tilecache_batches_lend() until tilecache_batches_get_wanted() gives
//!   zero, then call tilecache_batches_take_back(), and repeat.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{null, slice_from_raw_parts_mut};

use tilecache_client::{Batches, Failures, Result};

use crate::arguments::{self, required, set_output};
use crate::batch::{check_statuses, parse_batch, tilecache_patch, tilecache_read_options};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status, write_statuses};
use crate::option::tilecache_option;

/// An iterator over batches, for one thread at a time. Release it with tilecache_batches_close().
pub struct tilecache_batches {
    batches: Batches,
    fill_errors: bool,
}

/// Creates an iterator over `count` patches in batches of `batch_size`. The last batch may be
/// smaller. The patches and options are copied, so you can free them and close their images. A
/// cache from tilecache_cache_start() must stay open while the iterator is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_start(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    batch_size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_batches>>>,
) -> tilecache_status {
    // SAFETY: the `_with` function has the same contract, and accepts zero named options.
    unsafe {
        tilecache_batches_start_with(cache, patches, count, options, null(), 0, batch_size, out)
    }
}

/// Like tilecache_batches_start(), with the named options of tilecache_batch_read_with().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_start_with(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    batch_size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_batches>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        let fill_errors = options.fill_errors;
        let batches = client(cache)?.batches(patches, options, batch_size)?;
        set_output(out, Box::new(tilecache_batches { batches, fill_errors }))
    })
}

/// Like tilecache_batches_start_with(), for batches of different sizes. `sizes` holds the number of
/// patches in each of the `batch_count` batches, and must add up to `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_start_sized(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    sizes: *const usize,
    batch_count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_batches>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let sizes = unsafe { arguments::array(sizes, batch_count, "array of sizes") }?;
        let fill_errors = options.fill_errors;
        let batches = client(cache)?.batches_of_sizes(patches, options, sizes)?;
        set_output(out, Box::new(tilecache_batches { batches, fill_errors }))
    })
}

/// Waits for the next batch and copies it into `buffer`. `count` receives the number of patches in
/// the batch, or zero at the end. `statuses` is NULL, or receives a status for each patch of the
/// batch. After a failure, the next call tries the same batch again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_next(
    batches: Option<&mut tilecache_batches>,
    buffer: *mut c_void,
    buffer_size: usize,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array or buffer to have its stated length.
    catch_errors(|| unsafe {
        wait_for_batch(batches, statuses, count, |batches| {
            batches.next_into(arguments::buffer(buffer.cast(), buffer_size)?)
        })
    })
}

/// # Safety
/// `statuses` is null, or has room for the patches of the next batch.
unsafe fn wait_for_batch(
    batches: Option<&mut tilecache_batches>,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
    wait: impl FnOnce(&mut Batches) -> Result<Option<Failures>>,
) -> Result<()> {
    let tilecache_batches { batches, fill_errors } = required(batches, "iterator")?;
    // SAFETY: the caller guarantees that `statuses` has room for every patch.
    unsafe { report_batch(batches.next_len(), *fill_errors, statuses, count, || wait(batches)) }
}

/// Waits for a batch of `len` patches, and gives the caller its length and statuses.
///
/// # Safety
/// `statuses` is null, or has room for `len` statuses.
pub(crate) unsafe fn report_batch(
    len: usize,
    fill_errors: bool,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
    wait: impl FnOnce() -> Result<Option<Failures>>,
) -> Result<()> {
    let count = required(count, "count pointer")?;
    check_statuses(fill_errors, statuses)?;
    let failures = wait()?.unwrap_or_default();
    // SAFETY: the caller guarantees that `statuses` has room for every patch.
    unsafe { write_statuses(&failures, statuses, len) };
    set_output(Some(count), len)
}

/// Gets the number of patches that the next lent buffer must hold. The number is zero if the
/// iterator has enough buffers for now, or if every remaining batch has one.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_batches_get_wanted(
    batches: Option<&tilecache_batches>,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| set_output(count, required(batches, "iterator")?.batches.wanted_len()))
}

/// Lends the iterator a buffer for the first batch that has none, and returns without waiting.
/// Background threads write to the buffer, so do not use or free it until
/// tilecache_batches_take_back() has succeeded for its batch or the iterator is closed. A forked
/// child can continue the iteration only if the lent buffers are private memory, not shared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_lend(
    batches: Option<&mut tilecache_batches>,
    buffer: *mut c_void,
    buffer_size: usize,
) -> tilecache_status {
    catch_errors(|| {
        let buffer = required((!buffer.is_null()).then_some(buffer), "buffer")?;
        let batches = &mut required(batches, "iterator")?.batches;
        // SAFETY: tilecache.h forbids using or freeing the buffer while it is lent.
        unsafe { batches.lend(slice_from_raw_parts_mut(buffer.cast(), buffer_size)) }
    })
}

/// Waits until the oldest lent buffer holds its batch, and ends the loan of that buffer. `statuses`
/// and `count` are as in tilecache_batches_next(). After a failure, the buffer stays lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_take_back(
    batches: Option<&mut tilecache_batches>,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires `statuses` to be NULL or to have room for the batch.
    catch_errors(|| unsafe { wait_for_batch(batches, statuses, count, Batches::take_back) })
}

/// Closes an iterator. Cancels its prefetching, and waits until no thread writes to a lent buffer.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_batches_close(batches: Option<Box<tilecache_batches>>) {
    drop(batches);
}
