//! What this process is allowed: memory, descriptors and CPUs.

use std::fs::read_to_string;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::unistd::Pid;

/// The least of the machine's memory and every enclosing cgroup's limit.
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

/// How the limit on open descriptors is shared out.
#[derive(Clone, Copy)]
pub struct Descriptors {
    /// Files kept open between reads.
    pub files: usize,
    /// Threads, each of which may hold one more file.
    pub threads: usize,
    pub clients: usize,
}

impl Descriptors {
    pub fn share_out() -> Self {
        let limit =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 20) as usize);
        let files = (limit / 8).max(1);
        let threads = (limit / 4).clamp(4, 8192);
        Self { files, threads, clients: limit.saturating_sub(files + threads + 16).max(1) }
    }
}

/// The CPUs that the calling thread may run on.
pub fn own_cpus() -> CpuSet {
    sched_getaffinity(Pid::from_raw(0)).unwrap_or_default()
}

pub fn run_on(cpus: &CpuSet) {
    // A cpuset may forbid it, and then the old CPUs still serve.
    let _ = sched_setaffinity(Pid::from_raw(0), cpus);
}

/// Lets the calling thread also run wherever `client` may. False if it already could.
pub fn widen_to(client: Pid) -> bool {
    let before = own_cpus();
    let theirs = sched_getaffinity(client).unwrap_or_default();
    let mut wider = before;
    for cpu in (0..CpuSet::count()).filter(|&cpu| theirs.is_set(cpu) == Ok(true)) {
        let _ = wider.set(cpu);
    }
    if wider != before {
        run_on(&wider);
    }
    wider != before
}

/// The calling thread's CPUs, or the cgroup's quota if that is less.
pub fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// How often the calling thread has gone to sleep. Unlike the clock, it tells blocking from
/// preemption.
pub fn sleeps() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches())
}

/// Whether a thread of this process waits for something other than a CPU.
pub fn is_asleep(thread: Pid) -> bool {
    let status = read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['S', 'D']))
}

/// Whether a process still has its address space. One that exits loses that before its sockets close.
pub fn has_memory(pid: i32) -> bool {
    read_to_string(format!("/proc/{pid}/statm")).is_ok_and(|sizes| !sizes.starts_with("0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_enclosing_cgroup_sets_the_limit() {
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
