//! CPUs
//!
//! With $OMP_PROC_BIND, OpenMP binds the main thread to one CPU, and each thread that it starts
//! inherits that. The library's own threads still use all the job's CPUs. These functions let your
//! reading threads do the same.

use tilecache_protocol::cpus;

/// Returns the number of CPUs that this process may use, within its cgroup's quota.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cpus_count() -> usize {
    cpus::count()
}

/// Lets the calling thread run on all of this process's CPUs.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_thread_unbind() {
    cpus::set_affinity(&cpus::of_job());
}
