//! Keeps glibc's allocator frugal.
#![allow(unsafe_code)]

use std::time::Duration;

use nix::libc;

const TRIM_EVERY: Duration = Duration::from_secs(2);

/// Left alone, glibc gives each of many reading threads a heap, and after one large chunk keeps
/// up to 64 MiB in each. Codecs' working buffers should stay in the heap, and no more.
pub fn tune() {
    let heaps = std::thread::available_parallelism().map_or(2, |cpus| cpus.get() as i32 + 1);
    // SAFETY: `mallopt` takes plain numbers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, heaps);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
    // Before version 2.76, GLib keeps what OpenSlide frees, and the next handle seems to take nothing.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("G_SLICE", "always-malloc") };
    // Cached tables and open files move to the heaps of whichever threads are at work. glibc would
    // keep the holes that they leave in the others.
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TRIM_EVERY);
            // SAFETY: it gives back only free memory, under the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
