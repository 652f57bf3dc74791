//! Copies tiles out of the arena, and makes patches of them.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod bands;
pub mod batch;
mod bilinear;
pub mod buffer;
pub mod fill;
pub mod report;
pub mod resample;
pub mod stitch;
mod triangle;

/// Runs `work`, compiled for the CPU's widest vectors if it is inlined.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    avx2::vectorised(work);
    #[cfg(not(target_arch = "x86_64"))]
    work();
}
