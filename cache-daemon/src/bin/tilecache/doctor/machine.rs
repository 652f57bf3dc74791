//! The kernel, the CPUs, and the limits on this process.

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::utsname::uname;
use nix::unistd::{SysconfVar, sysconf};
use tilecache_protocol::limits::Limits;
use tilecache_protocol::size::format_size;
use tilecache_protocol::{MemfdFeatures, cpus};

use super::finding::Finding;

/// Below these limits, the daemon has too few threads or open files to hide slow storage.
const MIN_TASKS_PER_CPU: u64 = 32;
const MIN_DESCRIPTORS: u64 = 4096;

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn c_library() -> String {
    // SAFETY: the function returns a static C string.
    let version = unsafe { std::ffi::CStr::from_ptr(nix::libc::gnu_get_libc_version()) };
    format!("glibc {}", version.to_string_lossy())
}

#[cfg(not(target_env = "gnu"))]
fn c_library() -> String {
    "not glibc".into()
}

fn system() -> Finding {
    let release = uname().map_or(String::new(), |names| names.release().display().to_string());
    let architecture = std::env::consts::ARCH;
    Finding::new("system", format!("Linux {release}, {architecture}, {}", c_library()))
}

fn kernel() -> Finding {
    let MemfdFeatures { has_write_seal, can_populate } = match MemfdFeatures::probe() {
        Ok(features) => features,
        Err(error) => {
            return Finding::new("kernel features", format!("no sealed memfd: {error}"))
                .fail("the arena needs Linux 3.17, and a sandbox that allows memfd_create");
        }
    };
    let features = [has_write_seal, can_populate, tilecache_server::counts_sleeps()];
    let [seal, populate, sleeps] = features.map(|has| if has { "yes" } else { "no" });
    let features =
        format!("memfd yes, write seal {seal}, prefaulting {populate}, counts sleeps {sleeps}");
    let has_proc = std::path::Path::new("/proc/self/fd").exists();
    Finding::new("kernel features", features).fail_if(!has_proc, "the daemon needs /proc: mount it")
}

fn simd() -> Finding {
    let level = tilecache_formats::simd_level();
    let is_slow = !["AVX2", "AVX-512", "NEON"].contains(&level);
    let advice =
        "decoding is slower without AVX2: in a virtual machine, pass the host's CPU through";
    Finding::new("SIMD", level).warn_if(is_slow, advice)
}

fn processors() -> Finding {
    let (usable, allowed) = (cpus::count(), cpus::count_in_cgroup());
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0);
    let mut counts = format!("{usable} for this process, {allowed} in its cgroup, {online} online");
    counts.extend(cpus::binding_variable().map(|name| format!("; {name} is set")));
    let advice = "one CPU must decode and train in turn: ask for more, as with --cpus-per-task";
    Finding::new("CPUs", counts).warn_if(usable == 1, advice)
}

fn limits() -> [Finding; 3] {
    let limits = Limits::find();
    let size = |limit: Option<u64>| limit.map_or("none".into(), format_size);
    let [ram, cgroup, space] =
        [Some(limits.ram), limits.cgroup_memory, limits.address_space].map(size);
    let memory =
        format!("{} (RAM {ram}, cgroup {cgroup}, ulimit -v {space})", format_size(limits.memory()));
    let wanted_tasks = MIN_TASKS_PER_CPU * cpus::count() as u64;
    // The daemon raises its soft limit to the hard one.
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let tasks = limits.tasks.map_or("none".into(), |tasks| tasks.to_string());
    let more_tasks =
        format!("few reads can wait at once: raise `ulimit -u` or pids.max to {wanted_tasks}");
    let files = format!("{} soft, {descriptors} hard", limits.descriptors);
    let more_files = format!("few slides can stay open: raise `ulimit -Hn` to {MIN_DESCRIPTORS}");
    [
        Finding::new("memory limit", memory),
        Finding::new("thread limit", tasks)
            .warn_if(limits.tasks.is_some_and(|tasks| tasks < wanted_tasks), more_tasks),
        Finding::new("open files limit", files).warn_if(descriptors < MIN_DESCRIPTORS, more_files),
    ]
}

pub fn check() -> Vec<Finding> {
    [system(), kernel(), simd(), processors()].into_iter().chain(limits()).collect()
}
