//! This process's limits on memory, file descriptors and CPUs, and the state of its threads.

use std::fs::read_to_string;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::unistd::Pid;

/// The lowest of the machine's memory and the limits of all enclosing cgroups, in bytes.
pub fn memory_limit() -> u64 {
    let total = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total());
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(total, |limit| limit.min(total))
}

fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.into(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| {
            read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(limit_of).min()
}

/// How the limit on file descriptors is divided.
#[derive(Clone, Copy)]
pub struct FdBudget {
    /// The number of files that may stay open between reads.
    pub files: usize,
    /// The number of worker threads, each of which may hold one more file open.
    pub threads: usize,
    /// The number of connections, each of which has a socket and a doorbell.
    pub clients: usize,
}

impl FdBudget {
    pub fn from_rlimit() -> Self {
        let limit =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 20) as usize);
        let files = (limit / 8).max(1);
        let threads = (limit / 4).clamp(4, 8192);
        Self { files, threads, clients: (limit.saturating_sub(files + threads + 16) / 2).max(1) }
    }
}

pub fn affinity() -> CpuSet {
    sched_getaffinity(Pid::from_raw(0)).unwrap_or_default()
}

pub fn set_affinity(cpus: &CpuSet) {
    // A cpuset may forbid the change, in which case the thread keeps its old CPUs.
    let _ = sched_setaffinity(Pid::from_raw(0), cpus);
}

/// Adds `client`'s CPUs to the calling thread's affinity. Returns false if it had them all already.
pub fn widen_affinity(client: Pid) -> bool {
    let before = affinity();
    let theirs = sched_getaffinity(client).unwrap_or_default();
    let mut wider = before;
    for cpu in (0..CpuSet::count()).filter(|&cpu| theirs.is_set(cpu) == Ok(true)) {
        let _ = wider.set(cpu);
    }
    if wider != before {
        set_affinity(&wider);
    }
    wider != before
}

/// The number of CPUs that the calling thread may use, capped by the cgroup's quota.
pub fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// The number of CPUs that the cgroup allows. Unlike [`parallelism`], this includes those of a
/// job's other ranks, when each is pinned to its own.
pub fn cgroup_cpus() -> usize {
    let (own, mut all) = (affinity(), CpuSet::new());
    (0..CpuSet::count()).for_each(|cpu| _ = all.set(cpu));
    // The kernel leaves out the CPUs that the cpuset forbids.
    set_affinity(&all);
    let cpus = parallelism();
    set_affinity(&own);
    cpus
}

/// The calling thread's voluntary context switches. Blocking adds to them, and preemption does not.
pub fn voluntary_switches() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches())
}

/// Whether a thread of this process waits for something other than a CPU.
pub fn is_asleep(thread: Pid) -> bool {
    let status = read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['S', 'D']))
}

/// Whether a process still has its address space, which an exit frees before it closes sockets.
pub fn has_address_space(pid: i32) -> bool {
    read_to_string(format!("/proc/{pid}/statm")).is_ok_and(|sizes| !sizes.starts_with("0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_counts_its_cgroups_cpus_and_stays_pinned() {
        let (cpus, allowed, mut one) = (parallelism(), affinity(), CpuSet::new());
        one.set((0..).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap()).unwrap();
        set_affinity(&one);
        assert!(cgroup_cpus() >= cpus);
        assert_eq!(affinity(), one);
    }

    #[test]
    fn the_lowest_enclosing_cgroup_limit_applies() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("job/memory.max", "5000\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ];
        for (name, value) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, value).unwrap();
        }
        assert_eq!(cgroup_limit("0::/job/step\n", root.path()), Some(5000));
        assert_eq!(cgroup_limit("4:memory:/docker/abc\n1:cpu:/job\n", root.path()), Some(700));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }
}
