//! Turns a lack of memory into an error. Allocations fail under `ulimit -v` and strict overcommit,
//! and Rust then aborts.
//!
//! Code that is about to allocate in proportion to its input first calls [`ensure_room`]. All other
//! allocations are small, and [`ReservingAllocator`] serves one that fails by giving up a reserve
//! of address space. The next `ensure_room` then fails, unless it can restore the reserve.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use nix::libc;

use crate::size::format_size;
use crate::{Error, ErrorKind, Result};

const RESERVE_BYTES: usize = 32 << 20;
/// Smaller needs are left to the reserve, which saves two system calls.
const MIN_CHECKED_BYTES: usize = 2 << 20;

/// A mapping that is never touched, and so takes no physical memory. Null if it has been given up.
static RESERVE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

fn map(bytes: usize) -> Option<*mut c_void> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // Sizes are estimates, so only a real limit may refuse them, and not the overcommit heuristic.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping affects no other memory.
    let address = unsafe { libc::mmap(null_mut(), bytes, access, flags, -1, 0) };
    (address != libc::MAP_FAILED).then_some(address)
}

/// Whether this process could allocate `bytes` more.
pub fn has_room(bytes: usize) -> bool {
    // SAFETY: the mapping was just made, and nothing refers to it.
    map(bytes).map(|address| unsafe { libc::munmap(address, bytes) }).is_some()
}

fn restore_reserve() -> bool {
    let Some(address) = map(RESERVE_BYTES) else { return !RESERVE.load(Relaxed).is_null() };
    if RESERVE.compare_exchange(null_mut(), address, Relaxed, Relaxed).is_err() {
        // SAFETY: another thread restored the reserve first, so nothing refers to this mapping.
        unsafe { libc::munmap(address, RESERVE_BYTES) };
    }
    true
}

/// Fails unless this process has its reserve, and could allocate `bytes` more.
#[inline]
pub fn ensure_room(bytes: usize) -> Result<()> {
    let has_reserve = !RESERVE.load(Relaxed).is_null() || restore_reserve();
    if has_reserve && (bytes < MIN_CHECKED_BYTES || has_room(bytes)) {
        return Ok(());
    }
    Err(out_of_memory(if has_reserve { bytes } else { bytes.saturating_add(RESERVE_BYTES) }))
}

/// Like [`Vec::reserve`], but fails if there is no room.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if more <= list.capacity() - list.len() {
        return Ok(());
    }
    let bytes = more.max(list.capacity()).saturating_mul(size_of::<T>());
    ensure_room(bytes)?;
    list.try_reserve(more).map_err(|_| out_of_memory(bytes))
}

/// Collects `items` until the first error, which may be that there is no room.
pub fn try_collect<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, items.size_hint().0)?;
    for item in items {
        reserve(&mut list, 1)?;
        list.push(item?);
    }
    Ok(list)
}

/// The error for an allocation of `bytes` that cannot be made. Its kind keeps a dataset from
/// skipping the file as bad.
#[cold]
pub fn out_of_memory(bytes: usize) -> Error {
    let needed = format_size(bytes as u64);
    let message = format!("there is not enough memory: this needs {needed} more (see `ulimit -v`)");
    Error::new(ErrorKind::Unavailable, message)
}

/// The system's allocator, which gives up the reserve rather than fail a small allocation.
pub struct ReservingAllocator;

#[inline]
fn with_reserve(bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let address = allocate();
    if address.is_null() && bytes <= RESERVE_BYTES { retry(&allocate) } else { address }
}

#[cold]
fn retry(allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    match RESERVE.swap(null_mut(), Relaxed) {
        // Another thread may be giving it up just now.
        reserve if reserve.is_null() => std::thread::sleep(std::time::Duration::from_millis(10)),
        // SAFETY: the swap made this thread the only owner of the reserve, which is never accessed.
        reserve => _ = unsafe { libc::munmap(reserve, RESERVE_BYTES) },
    }
    allocate()
}

// SAFETY: every call goes to `System` with the caller's arguments. A call that failed changed
// nothing, so it may be repeated.
unsafe impl GlobalAlloc for ReservingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        with_reserve(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        with_reserve(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        with_reserve(bytes, || unsafe { System.realloc(address, layout, bytes) })
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.dealloc(address, layout) }
    }
}
