//! Spawns the library's background threads inside the host program.

use std::io;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};
use tilecache_protocol::cpus;

/// Spawns a thread with all signals blocked, so that they go to the host program's threads.
/// The thread may use all the job's CPUs.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = cpus::unbound(|| std::thread::Builder::new().name(name.into()).spawn(work));
    // `pthread_sigmask` fails only if its `how` argument is invalid.
    let _ = signals.thread_set_mask();
    let limits = "the job may be at its limit on threads (`pids.max`, `ulimit -u`) or on memory";
    thread.map_err(|error| io::Error::other(format!("{error}: {limits}")))
}
