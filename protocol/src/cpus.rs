//! The CPUs that a job may use.
//!
//! With `OMP_PROC_BIND`, loading PyTorch binds the main thread to one CPU, and every thread and
//! process that it starts inherits that. tilecache's own run on all the CPUs that the job had.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::install::mapped_files;
use crate::settings::is_truthy;

const BINDING_VARIABLES: [&str; 4] =
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// A set of CPUs, by their numbers.
pub type Cpus = BTreeSet<u16>;

fn affinity_of(thread: i32) -> Cpus {
    let set = sched_getaffinity(Pid::from_raw(thread)).unwrap_or_default();
    (0..CpuSet::count() as u16).filter(|&cpu| set.is_set(cpu.into()) == Ok(true)).collect()
}

/// The CPUs that the calling thread may run on.
pub fn affinity() -> Cpus {
    affinity_of(0)
}

/// Moves the calling thread to `cpus`. The kernel leaves out those that its cpuset forbids.
pub fn set_affinity(cpus: &Cpus) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| _ = set.set(cpu.into()));
    let _ = sched_setaffinity(Pid::from_raw(0), &set);
}

/// The variable that makes OpenMP bind threads to CPUs, if one is set.
pub fn binding_variable() -> Option<&'static str> {
    BINDING_VARIABLES.into_iter().find(|name| std::env::var(name).is_ok_and(|it| is_truthy(&it)))
}

/// The CPUs of this process, as they were before OpenMP bound any thread.
pub fn of_job() -> Cpus {
    let mut cpus = affinity();
    cpus.extend(affinity_of(std::process::id() as i32));
    if binding_variable().is_some() {
        // Intel's and LLVM's runtimes bind only once they have started their other threads.
        let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let ids = threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok());
        cpus.extend(ids.flat_map(affinity_of));
        let is_libgomp = |path: &Path| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libgomp"))
        };
        let files = BTreeSet::from_iter(mapped_files().into_iter().map(|(_, path)| path));
        cpus.extend(files.iter().filter(|path| is_libgomp(path)).flat_map(|path| places(path)));
    }
    cpus
}

/// The CPUs in the place list of a loaded copy of GCC's runtime, which binds as it is loaded.
fn places(libgomp: &Path) -> Vec<u16> {
    let Ok(path) = CString::new(libgomp.as_os_str().as_bytes()) else { return Vec::new() };
    let mut cpus = Vec::new();
    // SAFETY: `RTLD_NOLOAD` runs no initialiser. The functions have the types that OpenMP 4.5 gives
    // them, and each buffer has room for its place's CPUs.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return Vec::new();
        }
        type Functions = (
            Option<unsafe extern "C" fn() -> c_int>,
            Option<unsafe extern "C" fn(c_int) -> c_int>,
            Option<unsafe extern "C" fn(c_int, *mut c_int)>,
        );
        let find = |name: &std::ffi::CStr| libc::dlsym(library, name.as_ptr());
        let functions: Functions = (
            std::mem::transmute_copy(&find(c"omp_get_num_places")),
            std::mem::transmute_copy(&find(c"omp_get_place_num_procs")),
            std::mem::transmute_copy(&find(c"omp_get_place_proc_ids")),
        );
        if let (Some(count_places), Some(count_cpus), Some(list_cpus)) = functions {
            for place in 0..count_places() {
                let mut ids = vec![0; count_cpus(place) as usize];
                list_cpus(place, ids.as_mut_ptr());
                cpus.extend(ids.into_iter().map(|id| id as u16));
            }
        }
        libc::dlclose(library);
    }
    cpus
}

fn run_on<T>(cpus: &Cpus, work: impl FnOnce() -> T) -> T {
    let own = affinity();
    if own == *cpus {
        return work();
    }
    set_affinity(cpus);
    let result = work();
    set_affinity(&own);
    result
}

/// Runs `work` on all the job's CPUs, so that the threads and processes that it starts get them.
pub fn unbound<T>(work: impl FnOnce() -> T) -> T {
    run_on(&of_job(), work)
}

/// The number of CPUs that the calling thread may use, capped by the cgroup's quota.
pub fn count_own() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// Like [`count_own`], for the CPUs of [`of_job`].
pub fn count() -> usize {
    unbound(count_own)
}

/// The number of CPUs that the cgroup allows. Unlike [`count`], this includes those of a job's
/// other ranks, when each is pinned to its own.
pub fn count_in_cgroup() -> usize {
    run_on(&(0..CpuSet::count() as u16).collect(), count_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_counts_its_cgroups_cpus_and_stays_pinned() {
        let (cpus, one) = (count_own(), affinity().into_iter().take(1).collect());
        set_affinity(&one);
        assert!(count_in_cgroup() >= cpus);
        assert_eq!(affinity(), one);
    }
}
