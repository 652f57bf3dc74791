//! Keeps the pixels of the views that a forked child inherits.
//!
//! A view's pin is the parent's, and ends when the parent drops the view. So before a fork each viewed
//! tile is copied, and the child moves the copy to the tile's address. The parent keeps the copy while
//! the view lives, so all its children share one.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Mmap, MmapMut};
use nix::libc;

#[derive(Default)]
struct Viewed {
    views: usize,
    bytes: usize,
    copy: Option<Mmap>,
}

/// By the address of the tile.
static VIEWED: Mutex<BTreeMap<usize, Viewed>> = Mutex::new(BTreeMap::new());

fn viewed() -> MutexGuard<'static, BTreeMap<usize, Viewed>> {
    VIEWED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers a view.
///
/// # Safety
/// `address` starts a slot, whose first `bytes` stay mapped and unchanged until [`remove`].
pub unsafe fn add(address: *const u8, bytes: usize) {
    let mut all = viewed();
    let tile = all.entry(address.expose_provenance()).or_default();
    tile.views += 1;
    if bytes > tile.bytes {
        (tile.bytes, tile.copy) = (bytes, None);
    }
}

pub fn remove(address: *const u8) {
    let mut all = viewed();
    let Some(tile) = all.get_mut(&address.addr()) else { return };
    tile.views -= 1;
    if tile.views == 0 {
        all.remove(&address.addr());
    }
}

/// A copy of every viewed tile. No view begins or ends while this lives.
pub struct Snapshot(MutexGuard<'static, BTreeMap<usize, Viewed>>);

impl Snapshot {
    pub fn take() -> Self {
        let mut all = viewed();
        for (&address, tile) in all.iter_mut().filter(|(_, tile)| tile.copy.is_none()) {
            let start = std::ptr::with_exposed_provenance(address);
            // SAFETY: the promise to `add`.
            let pixels: &[u8] = unsafe { std::slice::from_raw_parts(start, tile.bytes) };
            tile.copy = MmapMut::map_anon(tile.bytes).ok().and_then(|mut copy| {
                copy.copy_from_slice(pixels);
                copy.make_read_only().ok()
            });
        }
        Self(all)
    }

    /// Puts the copies in place of the tiles. A tile that got none faults when it is read.
    ///
    /// # Safety
    /// This process is a child that was forked since [`Self::take`].
    pub unsafe fn install(mut self) {
        for (address, Viewed { bytes, copy, .. }) in std::mem::take(&mut *self.0) {
            let target = std::ptr::with_exposed_provenance_mut::<libc::c_void>(address);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the target is whole pages of one slot, which a child reads only through its
            // views, and the copy has the same bytes. A copy that has moved is not unmapped.
            unsafe {
                let is_moved = copy.map(std::mem::ManuallyDrop::new).is_some_and(|copy| {
                    libc::mremap(copy.as_ptr().cast_mut().cast(), bytes, bytes, flags, target)
                        == target
                });
                if !is_moved && libc::mprotect(target, bytes, libc::PROT_NONE) != 0 {
                    let message = b"tilecache: too many views of tiles are open to fork\n";
                    libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                    libc::abort();
                }
            }
        }
    }
}
