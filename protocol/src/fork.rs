//! Keeps a forked child away from its parent's sockets, locks and pins.
//!
//! A child that kept a socket open would hide its parent's death from the peer, and a lock that
//! another thread held at the fork stays locked for ever.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::libc;

use crate::snapshot::Snapshot;

type Descriptors = MutexGuard<'static, Vec<RawFd>>;

static FORKS: AtomicU64 = AtomicU64::new(0);
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_ACROSS_FORK: RefCell<Option<(Descriptors, Snapshot)>> = const { RefCell::new(None) };
}

/// Tells a process from the children that it forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The process that is running.
    #[inline]
    pub fn current() -> Self {
        // Not a `Once`, which a fork could leave half done. Threads that race here install the
        // handlers twice, which does no harm.
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.load(Ordering::Acquire) {
            // SAFETY: the handlers only take locks, copy viewed tiles and close descriptors.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            INSTALLED.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// False in a child of this process.
    #[inline]
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

fn descriptors() -> Descriptors {
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    let _ = HELD_ACROSS_FORK.try_with(|held| {
        held.borrow_mut().get_or_insert_with(|| (descriptors(), Snapshot::take()));
    });
}

extern "C" fn in_parent() {
    let _ = HELD_ACROSS_FORK.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    if let Ok(Some((mut descriptors, snapshot))) = HELD_ACROSS_FORK.try_with(RefCell::take) {
        // SAFETY: this handler runs in the child.
        unsafe { snapshot.install() };
        for descriptor in descriptors.drain(..) {
            // SAFETY: its `ProcessLocal` neither uses nor closes it in a child.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// A descriptor that is closed in forked children. Using it there is a bug, and panics.
pub struct ProcessLocal<T: AsFd> {
    inner: ManuallyDrop<T>,
    owner: Process,
}

impl<T: AsFd> ProcessLocal<T> {
    /// Runs `open`, which must not block, while no thread can fork.
    pub fn create(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let ((), mut one) = Self::create_all(|| Ok(((), vec![open()?])))?;
        Ok(one.remove(0))
    }

    /// The same for several descriptors, and something else that comes with them.
    pub fn create_all<R>(
        open: impl FnOnce() -> io::Result<(R, Vec<T>)>,
    ) -> io::Result<(R, Vec<Self>)> {
        let owner = Process::current();
        let mut descriptors = descriptors();
        let (rest, all) = open()?;
        descriptors.extend(all.iter().map(|inner| inner.as_fd().as_raw_fd()));
        let own = |inner| Self { inner: ManuallyDrop::new(inner), owner };
        Ok((rest, all.into_iter().map(own).collect()))
    }

    /// Whether this is a forked child, where the descriptor is gone.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.owner.is_current()
    }
}

impl<T: AsFd> std::ops::Deref for ProcessLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        assert!(!self.is_inherited(), "a parent's descriptor was used after a fork");
        &self.inner
    }
}

impl<T: AsFd> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            let mut descriptors = descriptors();
            descriptors.retain(|&raw| raw != self.inner.as_fd().as_raw_fd());
            // SAFETY: `inner` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) }
        }
    }
}

/// A value of which each process has its own. A child abandons its parent's, untouched.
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
    /// Each process makes its value at its first use.
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }
}

impl<T: Default + Send> PerProcess<T> {
    /// This process's value.
    #[inline]
    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a value that was ever stored is freed only when `self` is dropped.
            if let Some((owner, value)) = unsafe { seen.as_ref() }
                && owner.is_current()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Process::current(), T::default())));
            if self
                .current
                .compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: another thread won, so `fresh` was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: it is null or came from `Box::into_raw`, and no borrow of it outlives `self`.
        unsafe {
            if current.as_ref().is_some_and(|(owner, _)| owner.is_current()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
