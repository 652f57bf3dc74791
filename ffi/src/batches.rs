//! An iterator of batches, which reads ahead.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{null, slice_from_raw_parts_mut};

use tilecache_client::{Batches, Failures, ReadOptions, Result};

use crate::arguments::{self, give, required};
use crate::batch::{check_statuses, convert, tilecache_patch, tilecache_read_options};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, report_patches, tilecache_status};
use crate::option::tilecache_option;

/// Batches in order, while threads of its own read the next ones. One thread may use it at a time.
pub struct tilecache_batches {
    batches: Batches,
    fill_errors: bool,
}

fn start(
    options: ReadOptions,
    out: Option<&mut MaybeUninit<Box<tilecache_batches>>>,
    begin: impl FnOnce(ReadOptions) -> Result<Batches>,
) -> Result<()> {
    let fill_errors = options.fill_errors;
    give(out, Box::new(tilecache_batches { batches: begin(options)?, fill_errors }))
}

/// Starts to read `count` patches in batches of `batch_size`. It copies what it needs of its
/// arguments. Close it when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_start(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    batch_size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_batches>>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    unsafe {
        tilecache_batches_start_with(cache, patches, count, options, null(), 0, batch_size, out)
    }
}

/// The same, with the further options of tilecache_batch_read_with().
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
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options, more, more_count) }?;
        start(options, out, |options| client(cache)?.batches(patches, options, batch_size))
    })
}

/// The same, in `batch_count` batches of these `sizes`, which add up to `count`.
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
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options, more, more_count) }?;
        // SAFETY: the header's rules.
        let sizes = unsafe { arguments::array(sizes, batch_count, "array of sizes") }?;
        start(options, out, |options| client(cache)?.batches_of_sizes(patches, options, sizes))
    })
}

/// Copies the next batch into your buffer. `count` gets its number of patches: zero at the end.
/// `statuses` is NULL, or has room for a batch. After an error the same batch is next again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_next(
    batches: Option<&mut tilecache_batches>,
    buffer: *mut c_void,
    buffer_size: usize,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        deliver(batches, statuses, count, |batches| {
            batches.next_into(arguments::buffer(buffer.cast(), buffer_size)?)
        })
    })
}

/// # Safety
/// `statuses` is null, or has room for a batch.
unsafe fn deliver(
    batches: Option<&mut tilecache_batches>,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
    wait: impl FnOnce(&mut Batches) -> Result<Option<Failures>>,
) -> Result<()> {
    let tilecache_batches { batches, fill_errors } = required(batches, "iterator")?;
    let count = required(count, "count pointer")?;
    check_statuses(*fill_errors, statuses)?;
    let next = batches.next_len();
    let failures = wait(batches)?.unwrap_or_default();
    // SAFETY: the caller's promise.
    unsafe { report_patches(&failures, statuses, next) };
    give(Some(count), next)
}

/// Gives the number of patches that the next buffer to be lent takes: zero if the iterator has
/// enough for now, or if all batches have one.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_batches_get_wanted(
    batches: Option<&tilecache_batches>,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    call(|| give(count, required(batches, "iterator")?.batches.wanted_len()))
}

/// Has the first batch that lacks a buffer written straight into yours, and returns at once. Do not
/// touch or free the buffer until tilecache_batches_take_back() has given it back, or the iterator
/// is closed. These calls take the place of tilecache_batches_next(), and save its copy.
/// A forked child may go on only if the buffers are private memory, of which it has its own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_lend(
    batches: Option<&mut tilecache_batches>,
    buffer: *mut c_void,
    buffer_size: usize,
) -> tilecache_status {
    call(|| {
        let buffer = required((!buffer.is_null()).then_some(buffer), "buffer")?;
        let batches = &mut required(batches, "iterator")?.batches;
        // SAFETY: the rule above.
        unsafe { batches.lend(slice_from_raw_parts_mut(buffer.cast(), buffer_size)) }
    })
}

/// Waits until the oldest lent buffer has its batch. It is then yours, and never written again.
/// `statuses` and `count` are those of tilecache_batches_next(). After an error it stays lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_take_back(
    batches: Option<&mut tilecache_batches>,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| unsafe { deliver(batches, statuses, count, Batches::take_back) })
}

/// Closes an iterator: cancels its look-ahead, and waits for its threads to let go of lent buffers.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_batches_close(batches: Option<Box<tilecache_batches>>) {
    drop(batches);
}
