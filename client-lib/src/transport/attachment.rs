//! A process's mapping of a daemon's arena, shared by all its connections to that daemon.
//!
//! An arena stays in memory while any process maps it. An idle process, such as a trainer whose
//! workers do the reading, would keep a dead daemon's arena alive beside its replacement's. So a
//! watcher thread polls a pipe from the daemon (the liveness pipe), and drops the arena when it closes.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::{CloseOnFork, PerProcess};

use super::thread;

static ATTACHMENTS: PerProcess<Mutex<Vec<Weak<ArenaAttachment>>>> = PerProcess::new();

pub struct ArenaAttachment {
    /// The daemon's first image id, which is random and so identifies the daemon.
    daemon_id: u64,
    /// The watcher thread owns the arena. Calls and views hold it only while they last.
    arena: Weak<ArenaReader>,
    stop: Arc<CloseOnFork<EventFd>>,
    watcher: Option<JoinHandle<()>>,
}

impl ArenaAttachment {
    /// Returns this process's attachment to the arena's daemon, or maps the arena to make one.
    pub fn attach(
        arena: CloseOnFork<File>,
        liveness_pipe: CloseOnFork<File>,
    ) -> io::Result<Arc<Self>> {
        let daemon_id = ArenaReader::peek_first_image_id(&arena)?;
        let mut attachments = ATTACHMENTS.get().lock().unwrap_or_else(PoisonError::into_inner);
        attachments.retain(|attachment| attachment.strong_count() > 0);
        let mut alive = attachments.iter().filter_map(Weak::upgrade);
        if let Some(known) = alive.find(|known| known.daemon_id == daemon_id) {
            return Ok(known);
        }
        let attachment = Arc::new(Self::new(Arc::new(ArenaReader::open(arena)?), liveness_pipe)?);
        attachments.push(Arc::downgrade(&attachment));
        Ok(attachment)
    }

    fn new(arena: Arc<ArenaReader>, liveness_pipe: CloseOnFork<File>) -> io::Result<Self> {
        let stop = CloseOnFork::create(|| Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))?;
        let stop = Arc::new(stop);
        let (daemon_id, weak_arena) = (arena.first_image_id(), Arc::downgrade(&arena));
        let stopped = stop.clone();
        let watch = move || {
            let mut fds = [liveness_pipe.as_fd(), stopped.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            while matches!(poll(&mut fds, PollTimeout::NONE), Err(Errno::EINTR | Errno::ENOMEM)) {}
            drop(arena);
        };
        let watcher = Some(thread::spawn("tilecache-watch", watch)?);
        Ok(Self { daemon_id, arena: weak_arena, stop, watcher })
    }

    /// Returns the arena, or `None` once the daemon has exited.
    #[inline]
    pub fn arena(&self) -> Option<Arc<ArenaReader>> {
        self.arena.upgrade().filter(|_| self.watcher.as_ref().is_some_and(|it| !it.is_finished()))
    }
}

impl Drop for ArenaAttachment {
    fn drop(&mut self) {
        match self.watcher.take() {
            Some(watcher) if !self.stop.is_inherited() => {
                let _ = self.stop.write(1);
                let _ = watcher.join();
            }
            // A forked child has no watcher thread to join.
            watcher => std::mem::forget(watcher),
        }
    }
}
