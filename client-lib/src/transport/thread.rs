//! Spawns the library's background threads inside the host program.

use std::io;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};

/// Spawns a thread with all signals blocked, so that they go to the host program's threads.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    // `pthread_sigmask` fails only if its `how` argument is invalid.
    let _ = signals.thread_set_mask();
    thread
}
