//! The loops over pixels. Each reads a [`Pixels`](crate::Pixels) and writes a contiguous image.
//!
//! A function with `#[simd]` is compiled for each SIMD level. A helper or a closure inside one must
//! be `#[inline(always)]`, or it is compiled for the baseline alone.

pub mod blur;
pub mod colour;
pub mod convert;
mod fixed_point;
pub mod gather;
pub mod pointwise;
pub mod reorder;
mod resize_planes;
mod resize_rgb;
mod resize_rgb_rows;
pub mod resizer;
pub mod transpose;
mod weighted_sum;
pub mod weights;

/// Evaluates an expression with `$simd` as the token of the best SIMD level that the CPU has.
macro_rules! with_simd {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!($crate::kernels::level(), $simd => $work)
    };
}
use with_simd;

#[cfg(test)]
thread_local! {
    /// Lets a test run the kernels at a lower SIMD level than the CPU's.
    pub static FORCED_LEVEL: std::cell::Cell<Option<fearless_simd::Level>> = const { std::cell::Cell::new(None) };
}

fn level() -> fearless_simd::Level {
    #[cfg(test)]
    if let Some(level) = FORCED_LEVEL.get() {
        return level;
    }
    fearless_simd::Level::new()
}

/// Runs `work`, compiled for the CPU's best SIMD level. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    with_simd!(_ => work())
}
