//! Copies tiles out of the arena, and stitches and resizes them into patches.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod bands;
pub mod batch;
mod bilinear;
pub mod buffer;
pub mod fill;
pub mod resample;
pub mod status;
pub mod stitch;
mod weights;

/// Runs `work`, compiled for AVX2 if the CPU supports it. `work` must be inlined to benefit.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    avx2::vectorised(work);
    #[cfg(not(target_arch = "x86_64"))]
    work();
}
