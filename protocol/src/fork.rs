//! Fork safety: keeps a forked child from using its parent's sockets, locks and pins.
//!
//! A child that kept a socket open would hide its parent's death from the other end. A lock that
//! another thread held during the fork stays locked in the child for ever.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::libc;

use crate::view_snapshot::Snapshot;

type Descriptors = MutexGuard<'static, Vec<RawFd>>;

/// The number of forks between the original process and this one. It changes only while a new child
/// has a single thread, so `Relaxed` is enough.
static FORK_COUNT: AtomicU64 = AtomicU64::new(0);
/// The file descriptors to close in a forked child.
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// Lock guards that the forking thread holds across `fork`, so that no other thread can.
    static HELD_ACROSS_FORK: RefCell<Option<(Descriptors, Snapshot)>> = const { RefCell::new(None) };
}

/// Identifies a process among its forked descendants, without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The calling process. The first call installs the `pthread_atfork` handlers.
    #[inline]
    pub fn current() -> Self {
        // A fork could leave a `Once` half done. A race here installs the handlers twice,
        // harmlessly. `Acquire` and `Release` order the installation before any use of the count.
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.load(Acquire) {
            // SAFETY: the handlers only take locks, copy viewed tiles and close descriptors.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
            INSTALLED.store(true, Release);
        }
        Self(FORK_COUNT.load(Relaxed))
    }

    /// Whether the caller is this process, rather than a child forked from it.
    #[inline]
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

fn descriptors() -> Descriptors {
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = HELD_ACROSS_FORK.try_with(|held| {
        held.borrow_mut().get_or_insert_with(|| (descriptors(), Snapshot::take()));
    });
}

extern "C" fn in_parent() {
    let _ = HELD_ACROSS_FORK.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORK_COUNT.fetch_add(1, Relaxed);
    if let Ok(Some((mut descriptors, snapshot))) = HELD_ACROSS_FORK.try_with(RefCell::take) {
        // SAFETY: this handler runs in the child.
        unsafe { snapshot.install() };
        for descriptor in descriptors.drain(..) {
            // SAFETY: in a child, the owning `CloseOnFork` neither uses nor closes the descriptor.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// A file descriptor that is closed in forked children. Using it in a child is a bug, and panics.
pub struct CloseOnFork<T: AsFd> {
    inner: ManuallyDrop<T>,
    owner: Process,
}

impl<T: AsFd> CloseOnFork<T> {
    /// Registers the descriptor that `open` returns. Forks wait for `open`, so it must not block.
    pub fn create(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let ((), mut one) = Self::create_all(|| Ok(((), vec![open()?])))?;
        Ok(one.remove(0))
    }

    /// Like [`Self::create`], for an `open` that returns several descriptors and one other value.
    pub fn create_all<R>(
        open: impl FnOnce() -> io::Result<(R, Vec<T>)>,
    ) -> io::Result<(R, Vec<Self>)> {
        let owner = Process::current();
        let mut descriptors = descriptors();
        let (rest, all) = open()?;
        descriptors.extend(all.iter().map(|inner| inner.as_fd().as_raw_fd()));
        let wrap = |inner| Self { inner: ManuallyDrop::new(inner), owner };
        Ok((rest, all.into_iter().map(wrap).collect()))
    }

    /// Whether the caller is a forked child, in which the descriptor has been closed.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.owner.is_current()
    }
}

impl<T: AsFd> std::ops::Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        assert!(!self.is_inherited(), "a parent's descriptor was used after a fork");
        &self.inner
    }
}

impl<T: AsFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            let mut descriptors = descriptors();
            descriptors.retain(|&raw| raw != self.inner.as_fd().as_raw_fd());
            // SAFETY: `inner` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) }
        }
    }
}

/// A lazily created value, one per process. A forked child leaks its parent's value without
/// touching it, since the value's locks may be held by threads that the child does not have.
pub struct PerProcess<T> {
    current: AtomicPtr<(Process, T)>,
    owns: PhantomData<T>,
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> PerProcess<T> {
    /// Creates an empty cell. Each process creates its own value in its first call to `get`.
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }
}

impl<T: Default + Send> PerProcess<T> {
    /// The calling process's value, created on first use.
    #[inline]
    pub fn get(&self) -> &T {
        loop {
            // `Acquire` pairs with the exchange below, so the value is seen fully initialised.
            let current = self.current.load(Acquire);
            // SAFETY: a value that was ever stored is freed only when `self` is dropped.
            if let Some((owner, value)) = unsafe { current.as_ref() }
                && owner.is_current()
            {
                return value;
            }
            let new = Box::into_raw(Box::new((Process::current(), T::default())));
            if self.current.compare_exchange(current, new, AcqRel, Acquire).is_err() {
                // SAFETY: another thread won the race, so `new` was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: `current` is null or from `Box::into_raw`, and no borrow of it outlives `self`.
        unsafe {
            if current.as_ref().is_some_and(|(owner, _)| owner.is_current()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
