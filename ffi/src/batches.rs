//! An iterator of batches, which prefetches.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tilecache_client::Batches;

use crate::arguments::{self, give, required};
use crate::batch::{check_statuses, convert, tilecache_patch, tilecache_read_options};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, report_patches, tilecache_status};

/// Batches in order, with the next ones decoding meanwhile. One thread may use it at a time.
pub struct tilecache_batches {
    batches: Batches,
    fill_errors: bool,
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
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options) }?;
        let fill_errors = options.fill_errors;
        give(
            out,
            Box::new(tilecache_batches {
                batches: client(cache)?.batches(patches, options, batch_size)?,
                fill_errors,
            }),
        )
    })
}

/// Reads the next batch into your buffer. `count` gets its number of patches: zero at the end.
/// `statuses` is NULL, or has room for a batch. After an error the same batch is next again. Only
/// one thread may call this on an iterator at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batches_next(
    batches: Option<&mut tilecache_batches>,
    buffer: *mut c_void,
    buffer_size: usize,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    call(|| {
        let (tilecache_batches { batches, fill_errors }, count) =
            (required(batches, "iterator")?, required(count, "count pointer")?);
        check_statuses(*fill_errors, statuses)?;
        let next = batches.next_len();
        // SAFETY: the header's rules.
        unsafe {
            report_patches(
                &batches.next_into(arguments::buffer(buffer, buffer_size)?)?.unwrap_or_default(),
                statuses,
                next,
            )
        };
        give(Some(count), next)
    })
}

/// Closes an iterator, and cancels its look-ahead.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_batches_close(batches: Option<Box<tilecache_batches>>) {
    drop(batches);
}
