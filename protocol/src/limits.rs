//! The limits that the machine, the job's cgroups and `ulimit` put on this process.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// This process's limits. `None` means that there is none.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The machine's memory, in bytes.
    pub ram: u64,
    /// The lowest `memory.max` or `memory.high` of the enclosing cgroups, in bytes.
    pub cgroup_memory: Option<u64>,
    /// The limit of `ulimit -v`, in bytes.
    pub address_space: Option<u64>,
    /// The number of processes and threads: the lowest of `pids.max` and `ulimit -u`.
    pub tasks: Option<u64>,
    /// The soft limit on open files.
    pub descriptors: u64,
}

fn soft_limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

fn lowest(limits: [Option<u64>; 2]) -> Option<u64> {
    limits.into_iter().flatten().min()
}

impl Limits {
    /// Reads the limits.
    pub fn find() -> Self {
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroups = Cgroups { groups: &groups, root: Path::new("/sys/fs/cgroup") };
        Self {
            ram: nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total()),
            cgroup_memory: cgroups.lowest("memory", &["max", "high", "limit_in_bytes"]),
            address_space: soft_limit(Resource::RLIMIT_AS),
            tasks: lowest([cgroups.lowest("pids", &["max"]), soft_limit(Resource::RLIMIT_NPROC)]),
            descriptors: soft_limit(Resource::RLIMIT_NOFILE).unwrap_or(u64::MAX),
        }
    }

    /// The memory limit in bytes: the lowest of all that apply.
    pub fn memory(&self) -> u64 {
        lowest([self.cgroup_memory, self.address_space]).map_or(self.ram, |it| it.min(self.ram))
    }
}

/// A process's cgroups, as `/proc/PID/cgroup` lists them, in version 1 or 2.
struct Cgroups<'a> {
    groups: &'a str,
    root: &'a Path,
}

impl Cgroups<'_> {
    /// The folders of the process's groups for `controller`, and of the groups around those.
    fn folders(&self, controller: &str) -> Vec<PathBuf> {
        let folders_of = |line: &str| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let root = match controllers {
                "" => self.root.into(),
                _ if controllers.split(',').any(|name| name == controller) => {
                    self.root.join(controller)
                }
                _ => return None,
            };
            Some(Vec::from_iter(Path::new(group).ancestors().map(|group| root.join(group))))
        };
        self.groups.lines().filter_map(folders_of).flatten().collect()
    }

    fn lowest(&self, controller: &str, settings: &[&str]) -> Option<u64> {
        let folders = self.folders(controller);
        let files = folders.iter().flat_map(|folder| {
            settings.iter().map(move |setting| folder.join(format!("{controller}.{setting}")))
        });
        // Version 1 writes "no limit" as a number near 2^63.
        let limits = files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
        limits.filter(|&limit| limit < 1 << 62).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_enclosing_cgroup_limit_applies() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("job/memory.max", "5000\n"),
            ("job/pids.max", "1024\n"),
            ("job/step/memory.max", "max\n"),
            ("job/throttled/memory.high", "4000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/docker/memory.limit_in_bytes", "700\n"),
        ];
        for (name, value) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, value).unwrap();
        }
        let of = |groups| Cgroups { groups, root: root.path() };
        let memory = |groups| of(groups).lowest("memory", &["max", "high", "limit_in_bytes"]);
        assert_eq!(memory("0::/job/step\n"), Some(5000));
        assert_eq!(memory("0::/job/throttled\n"), Some(4000));
        assert_eq!(memory("4:memory:/docker/abc\n1:cpu:/job\n"), Some(700));
        assert_eq!([memory("0::/\n"), memory("4:memory:/\n")], [None; 2]);
        assert_eq!(of("0::/job/step\n").lowest("pids", &["max"]), Some(1024));
    }
}
