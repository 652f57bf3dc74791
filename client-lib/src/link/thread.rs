//! Threads of the library's own, in somebody else's program.

use std::io;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};

/// The thread starts with all signals blocked, so that they reach the program's own.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    // It fails only for an unknown `how`.
    let _ = signals.thread_set_mask();
    thread
}
