//! A process's hold on a daemon's arena, which all its connections share.
//!
//! An arena stays in memory while anybody maps it. A process that has stopped reading, such as a
//! trainer whose workers do that for it, would keep a dead daemon's beside its successor's. So a
//! thread sleeps on the daemon's lifeline, and lets go of the arena when that closes.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::{PerProcess, ProcessLocal};

use super::thread;

static ATTACHMENTS: PerProcess<Mutex<Vec<Weak<Attachment>>>> = PerProcess::new();

pub struct Attachment {
    /// Tells daemons apart.
    first_image: u64,
    /// The watcher owns it. Calls and views share it only while they last.
    arena: Weak<ArenaReader>,
    stop: Arc<ProcessLocal<EventFd>>,
    watcher: Option<JoinHandle<()>>,
}

impl Attachment {
    /// Attaches to an arena, unless this process has done so already.
    pub fn share(arena: ArenaReader, lifeline: ProcessLocal<File>) -> io::Result<Arc<Self>> {
        let mut all = ATTACHMENTS.get().lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|attachment| attachment.strong_count() > 0);
        let mut alive = all.iter().filter_map(Weak::upgrade);
        if let Some(known) = alive.find(|known| known.first_image == arena.first_image()) {
            return Ok(known);
        }
        let attachment = Arc::new(Self::new(Arc::new(arena), lifeline)?);
        all.push(Arc::downgrade(&attachment));
        Ok(attachment)
    }

    fn new(arena: Arc<ArenaReader>, lifeline: ProcessLocal<File>) -> io::Result<Self> {
        let stop = ProcessLocal::create(|| Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))?;
        let stop = Arc::new(stop);
        let mut attachment = Self {
            first_image: arena.first_image(),
            arena: Arc::downgrade(&arena),
            stop: stop.clone(),
            watcher: None,
        };
        let watch = move || {
            let mut either =
                [lifeline.as_fd(), stop.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            while matches!(poll(&mut either, PollTimeout::NONE), Err(Errno::EINTR | Errno::ENOMEM))
            {
            }
            drop(arena);
        };
        attachment.watcher = Some(thread::spawn("tilecache-watch", watch)?);
        Ok(attachment)
    }

    /// `None` once the daemon is gone.
    #[inline]
    pub fn arena(&self) -> Option<Arc<ArenaReader>> {
        self.arena.upgrade().filter(|_| self.watcher.as_ref().is_some_and(|own| !own.is_finished()))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        match self.watcher.take() {
            Some(watcher) if !self.stop.is_inherited() => {
                let _ = self.stop.write(1);
                let _ = watcher.join();
            }
            // A forked child has no such thread.
            watcher => std::mem::forget(watcher),
        }
    }
}
