//! The daemon's end of a client's socket. Writing to it never blocks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{MsgFlags, send};
use tilecache_protocol::fork::ProcessLocal;
use tilecache_protocol::message::{self, Reply, WAKE};

use crate::machine;

/// A client that leaves this much unread, and causes more, is cut off.
const MOST_UNREAD_BYTES: usize = 2 << 20;

/// What the server thread waits on.
pub struct Poller(pub Epoll);

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    /// The poller also watches for room to write.
    blocked: bool,
}

pub struct Link {
    pub id: u64,
    pub socket: ProcessLocal<UnixStream>,
    /// The client's process id, or zero if it is in another pid namespace.
    pid: i32,
    is_cut_off: AtomicBool,
    poller: Arc<ProcessLocal<Poller>>,
    outbox: Mutex<Outbox>,
}

impl Link {
    pub fn new(
        id: u64,
        pid: i32,
        socket: ProcessLocal<UnixStream>,
        poller: Arc<ProcessLocal<Poller>>,
    ) -> nix::Result<Self> {
        poller.0.add(&*socket, EpollEvent::new(EpollFlags::EPOLLIN, id))?;
        Ok(Self { id, socket, pid, is_cut_off: false.into(), poller, outbox: Mutex::default() })
    }

    /// It is held across writes, which keeps their bytes apart, and only this client waits for it.
    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, bytes: &[u8]) -> nix::Result<usize> {
        send(self.socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
    }

    pub fn wake(&self) {
        // A waiting message wakes the client just as well, and so does a full socket.
        let outbox = self.outbox();
        if outbox.bytes.is_empty() {
            let _ = self.write(&[WAKE]);
        }
    }

    pub fn send(&self, reply: &Reply) {
        let mut outbox = self.outbox();
        if outbox.bytes.len() > MOST_UNREAD_BYTES {
            return self.cut_off("it does not read its replies");
        }
        message::encode(reply, &mut outbox.bytes);
        drop(outbox);
        self.flush();
    }

    pub fn flush(&self) {
        let mut outbox = self.outbox();
        while outbox.sent < outbox.bytes.len() {
            match self.write(&outbox.bytes[outbox.sent..]) {
                Ok(count) => outbox.sent += count,
                Err(Errno::EAGAIN) => break,
                Err(_) => outbox.sent = outbox.bytes.len(),
            }
        }
        let blocked = outbox.sent < outbox.bytes.len();
        if std::mem::replace(&mut outbox.blocked, blocked) != blocked {
            let room = if blocked { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            let _ = self
                .poller
                .0
                .modify(&*self.socket, &mut EpollEvent::new(EpollFlags::EPOLLIN | room, self.id));
        }
        if !blocked {
            *outbox = Outbox::default();
        }
    }

    /// Ends the connection. The server then sees it close, and cleans up as for any other.
    pub fn cut_off(&self, reason: &str) {
        tracing::warn!("connection {} is cut off: {reason}", self.id);
        self.is_cut_off.store(true, Relaxed);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Whether the client's process may outlive this connection. One that cannot be seen is taken to
    /// have died if it hung up.
    pub fn may_be_alive(&self) -> bool {
        if self.pid == 0 { self.is_cut_off.load(Relaxed) } else { machine::has_memory(self.pid) }
    }

    pub fn close(&self) {
        let _ = self.poller.0.delete(&*self.socket);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
