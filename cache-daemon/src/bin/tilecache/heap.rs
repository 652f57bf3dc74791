//! Tunes glibc's allocator to limit the daemon's memory use.
#![allow(unsafe_code)]

use std::time::Duration;

use nix::libc;
use tilecache_protocol::cpus;
use tilecache_protocol::limits::Limits;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);
/// The address space that each heap takes, however little of it is used.
const HEAP_BYTES: u64 = 64 << 20;

/// Limits the number and size of malloc heaps. By default, glibc gives each of many worker threads
/// its own heap, and after one large chunk retains up to 64 MiB in each. These thresholds retain
/// only enough for the codecs' working buffers.
pub fn tune() {
    let affordable = Limits::find().address_space.map_or(u64::MAX, |it| it / 8 / HEAP_BYTES);
    let heaps = affordable.clamp(1, cpus::count() as u64 + 1) as i32;
    // SAFETY: `mallopt` takes plain numbers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, heaps);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
    // Before version 2.76, GLib's slice allocator retains what OpenSlide frees, so the memory of
    // the next OpenSlide handle would be measured as zero.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("G_SLICE", "always-malloc") };
    // Cached tables and open files are allocated in the heap of whichever thread needs them next.
    // Without trimming, glibc would retain the freed pages in the other heaps.
    let _ = std::thread::Builder::new().spawn(|| {
        loop {
            std::thread::sleep(TRIM_INTERVAL);
            // SAFETY: `malloc_trim` releases only free memory, under the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
