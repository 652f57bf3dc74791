//! How the daemon divides its limits, and what the kernel says about its threads and clients.

use std::fs::read_to_string;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use tilecache_protocol::limits::Limits;

/// The address space of a thread's stack.
const STACK_BYTES: u64 = 2 << 20;
/// A shorter wait does not count as blocking: it is not worth a context switch.
const MIN_BLOCKED_TIME: Duration = Duration::from_micros(200);

/// How the limits on file descriptors and threads are divided.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The number of files that may stay open between reads.
    pub files: usize,
    /// The number of worker threads, each of which may hold one more file open.
    pub threads: usize,
    /// The number of connections, each of which has a socket and a doorbell.
    pub clients: usize,
}

impl Allowance {
    pub fn within(limits: &Limits) -> Self {
        let descriptors = limits.descriptors.min(1 << 20) as usize;
        // The job's own processes share the limit on tasks.
        let shares =
            [limits.tasks.map(|it| it / 4), limits.address_space.map(|it| it / 8 / STACK_BYTES)];
        let threads = shares.into_iter().flatten().fold(descriptors as u64 / 4, u64::min);
        let (files, threads) = ((descriptors / 8).max(1), threads.clamp(4, 8192) as usize);
        let clients = (descriptors.saturating_sub(files + threads + 16) / 2).max(1);
        Self { files, threads, clients }
    }
}

/// The calling thread's voluntary context switches, and its CPU time.
fn thread_usage() -> (i64, Duration) {
    getrusage(UsageWho::RUSAGE_THREAD).map_or((0, Duration::ZERO), |usage| {
        let micros = (usage.user_time() + usage.system_time()).num_microseconds();
        (usage.voluntary_context_switches(), Duration::from_micros(micros as u64))
    })
}

/// Whether the kernel counts a thread's sleeps as voluntary context switches. gVisor does not.
pub fn counts_sleeps() -> bool {
    static COUNTS_SLEEPS: LazyLock<bool> = LazyLock::new(|| {
        // A sleep may end before the thread has left its CPU.
        (0..3).any(|_| {
            let before = thread_usage().0;
            std::thread::sleep(Duration::from_micros(200));
            thread_usage().0 > before
        })
    });
    *COUNTS_SLEEPS
}

/// Runs `work`. Also returns how long it took, and whether the thread blocked in it.
pub fn time_blocking<T>(work: impl FnOnce() -> T) -> (T, Duration, bool) {
    let (started, (switches, cpu_time)) = (Instant::now(), thread_usage());
    let result = work();
    let elapsed = started.elapsed();
    let has_slept = |now: (i64, Duration)| match counts_sleeps() {
        true => now.0 > switches,
        // This mistakes preemption for sleep, and CPU time may be coarse, so it asks for more.
        false => elapsed > 2 * now.1.saturating_sub(cpu_time) + 4 * MIN_BLOCKED_TIME,
    };
    (result, elapsed, elapsed > MIN_BLOCKED_TIME && has_slept(thread_usage()))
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
