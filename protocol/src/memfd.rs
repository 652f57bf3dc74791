//! Shared memory in a sealed `memfd`, which has no name and is freed when its last user exits.
//!
//! The memfd seals fix the size and, for read-only sharing, forbid new writable mappings.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::fork::Process;

/// A mapping of a memfd that is sealed against shrinking, so that no access can raise `SIGBUS`.
pub struct Mapping {
    raw: ManuallyDrop<MmapRaw>,
    owner: Process,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A forked child that did not inherit the mapping may have something else at its address.
        if self.owner.is_current() {
            // SAFETY: `raw` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) }
        }
    }
}

/// The access that a memfd's file descriptor or mapping grants.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Mapping {
    fn new(raw: MmapRaw) -> Self {
        Self { raw: ManuallyDrop::new(raw), owner: Process::current() }
    }

    /// Creates zeroed, writable memory, and a descriptor that gives others `shared_access` to it.
    pub fn create(name: &str, bytes: usize, shared_access: Access) -> io::Result<(Self, OwnedFd)> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let mut file = File::from(memfd_create(name, flags)?);
        file.set_len(bytes as u64)?;
        let mapping = Self::new(MmapRaw::map_raw(&file)?);
        let seal = |file: &File, seals| fcntl(file, FcntlArg::F_ADD_SEALS(seals));
        let lacks_write_seal = shared_access == Access::Read
            && match seal(&file, SealFlag::F_SEAL_FUTURE_WRITE) {
                Err(Errno::EINVAL) => true,
                other => other.map(|_| false)?,
            };
        seal(&file, SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL)?;
        if shared_access == Access::Read {
            // Reopen the memfd read-only. Before Linux 5.1, which added the write seal, that is the
            // only protection. On some later kernels it is still needed to make `mprotect` fail.
            match File::open(format!("/proc/self/fd/{}", file.as_raw_fd())) {
                Ok(read_only) => file = read_only,
                Err(error) if lacks_write_seal => return Err(error),
                Err(_) => {}
            }
            // A child forked from an in-process daemon must not inherit the writable mapping.
            mapping.set_inherited(false)?;
        }
        Ok((mapping, file.into()))
    }

    /// Maps a memfd that another process created, after checking that it cannot shrink.
    /// The mapping covers `max_bytes`, or the whole memfd if that is shorter.
    pub fn open(file: &File, access: Access, max_bytes: usize) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(io::Error::other("the memory is not sealed"));
        }
        let mut options = MmapOptions::new();
        options.len(max_bytes.min(file.metadata()?.len() as usize));
        Ok(Self::new(match access {
            Access::Read => options.map_raw_read_only(file)?,
            Access::Write => options.map_raw(file)?,
        }))
    }

    /// Sets whether forked children inherit the mapping. If not, they must never access it.
    pub fn set_inherited(&self, is_inherited: bool) -> io::Result<()> {
        self.raw.advise(if is_inherited { Advice::DoFork } else { Advice::DontFork })
    }

    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// The mapping's first `count` words. On a read-only mapping, only `Relaxed` loads are allowed.
    #[inline]
    pub fn words(&self, count: usize) -> &[AtomicU64] {
        assert!(count <= self.len() / 8);
        // SAFETY: the range is mapped, page-aligned and alive as long as `self`; every bit pattern
        // is a valid atomic, and atomics may change under a shared reference.
        unsafe { std::slice::from_raw_parts(self.raw.as_ptr().cast(), count) }
    }

    /// A pointer to the byte at `offset`. Panics unless `bytes` bytes are mapped from there.
    #[inline]
    pub fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.len() && bytes <= self.len() - offset);
        self.raw.as_mut_ptr().wrapping_add(offset)
    }

    /// Faults in a range's pages with one system call. False on failure, as before Linux 5.14.
    pub fn populate(&self, offset: usize, bytes: usize) -> bool {
        self.raw.advise_range(Advice::PopulateWrite, offset, bytes).is_ok()
    }
}

/// The optional features of shared memory that this kernel has.
#[derive(Clone, Copy, Debug)]
pub struct MemfdFeatures {
    /// Whether memory can be sealed against writes, as from Linux 5.1.
    pub has_write_seal: bool,
    /// Whether many pages can be faulted in at once, as from Linux 5.14.
    pub can_populate: bool,
}

impl MemfdFeatures {
    /// Tries each feature. Fails if no arena could be created.
    pub fn probe() -> io::Result<Self> {
        let (mapping, descriptor) = Mapping::create("tilecache-probe", 1, Access::Read)?;
        let seals = SealFlag::from_bits_truncate(fcntl(descriptor, FcntlArg::F_GET_SEALS)?);
        let has_write_seal = seals.contains(SealFlag::F_SEAL_FUTURE_WRITE);
        Ok(Self { has_write_seal, can_populate: mapping.populate(0, 1) })
    }
}
