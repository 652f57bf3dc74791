//! The sample pipeline
//!
//! A pipeline is like an iterator over batches, for a stream of any length and for samples with
//! several outputs, such as a patch and its mask. Its threads also run the outputs' transforms.
//! Repeat these steps:
//!
//! 1. While tilecache_pipeline_has_room() gives true, call tilecache_pipeline_push(). After the
//!    last batch, call tilecache_pipeline_finish().
//! 2. Call tilecache_pipeline_lend() until tilecache_pipeline_get_wanted() gives zero.
//! 3. Call tilecache_pipeline_take_back().

use std::mem::MaybeUninit;

use tilecache_client::{Pipeline, Result, SampleSpec};

use crate::arguments::{array, required, set_output};
use crate::batch::{parse_patch, tilecache_patch};
use crate::batches::report_batch;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::output::{parse_keys, parse_output, tilecache_output};
use crate::transform::{parse_buffers, tilecache_buffer};

/// A pipeline, for one thread at a time. Release it with tilecache_pipeline_close().
pub struct tilecache_pipeline {
    pipeline: Pipeline,
    outputs: usize,
    fill_errors: bool,
}

/// Creates an empty pipeline whose samples have `output_count` outputs. It uses a thread for each
/// CPU, from 2 to 16. If `max_threads` is not zero, it lowers that number. A cache from
/// tilecache_cache_start() must stay open while the pipeline is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_pipeline_start(
    cache: Option<&tilecache_cache>,
    outputs: *const tilecache_output,
    output_count: usize,
    max_threads: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_pipeline>>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array to have its stated length.
    catch_errors(|| unsafe {
        let outputs =
            array(outputs, output_count, "array of outputs")?.iter().map(|raw| parse_output(raw));
        let spec = SampleSpec::new(outputs.collect::<Result<_>>()?);
        let fill_errors = spec.outputs.iter().any(|output| output.options.fill_errors);
        let pipeline = client(cache)?.pipeline(spec, Some(max_threads).filter(|&it| it > 0))?;
        set_output(
            out,
            Box::new(tilecache_pipeline { pipeline, outputs: output_count, fill_errors }),
        )
    })
}

/// Sets `out` to whether another batch would let the pipeline read further ahead.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_pipeline_has_room(
    pipeline: Option<&tilecache_pipeline>,
    out: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, required(pipeline, "pipeline")?.pipeline.has_room()))
}

/// Queues a batch of `count` samples, and returns without waiting. `patches` holds a patch for each
/// output of the first sample, then those of the second, and so on. `keys` has a key for each
/// sample, which all its outputs use, and may be NULL if none has a transform. Both are copied.
/// `in_blocks` sets the option "in_blocks" for this batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_pipeline_push(
    pipeline: Option<&mut tilecache_pipeline>,
    patches: *const tilecache_patch,
    keys: *const u64,
    count: usize,
    in_blocks: bool,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
    catch_errors(|| unsafe {
        let tilecache_pipeline { pipeline, outputs, .. } = required(pipeline, "pipeline")?;
        let patches = array(patches, count.saturating_mul(*outputs), "array of patches")?;
        let column = |output| {
            patches.iter().skip(output).step_by(*outputs).map(|raw| parse_patch(raw)).collect()
        };
        pipeline.push(
            (0..*outputs).map(column).collect::<Result<_>>()?,
            parse_keys(keys, count)?.to_vec(),
            in_blocks,
        )
    })
}

/// Ends the stream. The pipeline's threads exit when they have written the queued batches.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_pipeline_finish(
    pipeline: Option<&mut tilecache_pipeline>,
) -> tilecache_status {
    catch_errors(|| required(pipeline, "pipeline").map(|own| own.pipeline.finish()))
}

/// Gets the number of samples that the next lent buffers must hold. The number is zero if the
/// pipeline has enough buffers for now, or if every queued batch has them.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_pipeline_get_wanted(
    pipeline: Option<&tilecache_pipeline>,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| set_output(count, required(pipeline, "pipeline")?.pipeline.wanted_len()))
}

/// Lends the pipeline buffers for the first batch that has none: one for each view of the first
/// output, then for each of the second, and so on. The buffers must not overlap, and the rules of
/// tilecache_batches_lend() apply to them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_pipeline_lend(
    pipeline: Option<&mut tilecache_pipeline>,
    buffers: *const tilecache_buffer,
    buffer_count: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the stated lengths, and forbids using a buffer while it is lent.
    catch_errors(|| unsafe {
        required(pipeline, "pipeline")?.pipeline.lend(&parse_buffers(buffers, buffer_count)?)
    })
}

/// Waits until the oldest batch is written, and ends the loan of its buffers. `count` receives its
/// number of samples, or zero if no batch is queued. `statuses` is NULL, or receives a status for
/// each sample: that of its first output to fail. After a failure, the buffers stay lent, and the
/// next call tries the same batch again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_pipeline_take_back(
    pipeline: Option<&mut tilecache_pipeline>,
    statuses: *mut tilecache_status,
    count: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| {
        let tilecache_pipeline { pipeline, fill_errors, .. } = required(pipeline, "pipeline")?;
        let len = pipeline.next_len();
        // SAFETY: tilecache.h requires `statuses` to be NULL or to have room for the batch.
        unsafe { report_batch(len, *fill_errors, statuses, count, || pipeline.take_back()) }
    })
}

/// Closes a pipeline. Cancels its prefetching, and waits until no thread writes to a lent buffer.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_pipeline_close(pipeline: Option<Box<tilecache_pipeline>>) {
    drop(pipeline);
}
