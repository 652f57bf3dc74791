//! Converts runs of samples to and from the `f32` in which the kernels compute.

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use tilecache_protocol::SampleType;

use crate::image::Pixels;
use crate::sample::{Sample, with_type};

#[simd]
pub fn load<S: Simd>(_: S, sample_type: SampleType, bytes: &[u8], out: &mut [f32]) {
    with_type!(sample_type, T => {
        for (value, sample) in out.iter_mut().zip(bytes.chunks_exact(size_of::<T>())) {
            *value = T::read(sample).to_f32();
        }
    })
}

#[simd]
pub fn store<S: Simd>(_: S, sample_type: SampleType, values: &[f32], out: &mut [u8]) {
    with_type!(sample_type, T => {
        for (&value, sample) in values.iter().zip(out.chunks_exact_mut(size_of::<T>())) {
            T::from_f32(value).write(sample);
        }
    })
}

/// Converts labels to another type. An `f32` could not hold the large labels of instance masks.
pub fn cast_labels(source: Pixels, to: SampleType, out: &mut [u8]) {
    let source = source.with_rows_joined();
    let layout = source.layout;
    let rows = out.chunks_exact_mut(layout.size[0] * layout.pixel_samples() * to.bytes());
    for (at, out) in rows.enumerate() {
        let row = source.row(at / layout.size[1], at % layout.size[1]);
        with_type!(layout.sample_type, From => with_type!(to, To => {
            let labels = row.chunks_exact(size_of::<From>());
            for (label, out) in labels.zip(out.chunks_exact_mut(size_of::<To>())) {
                To::from_f64(From::read(label).to_f64()).write(out);
            }
        }))
    }
}
