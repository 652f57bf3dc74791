//! The daemon's end of a client's socket and doorbell. Writes are buffered, so they never block.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{MsgFlags, send};
use tilecache_protocol::fork::CloseOnFork;
use tilecache_protocol::message::{self, DaemonMessage, WAKE};

use crate::machine::has_address_space;

/// A client is disconnected if a reply is due while more than this many bytes are still buffered.
const MAX_UNREAD_BYTES: usize = 2 << 20;

/// Added to a connection's id, this is the epoll token of its doorbell.
pub const DOORBELL: u64 = 1 << 63;

/// The epoll instance that the session loop waits on.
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
    /// Whether the socket is full, so that the poller also waits for it to become writable.
    blocked: bool,
}

pub struct Connection {
    pub id: u64,
    pub socket: CloseOnFork<UnixStream>,
    /// The client writes to this when it has requests. It is edge-triggered and never read, which
    /// saves the session loop the system call that a byte on the socket would cost.
    pub doorbell: CloseOnFork<EventFd>,
    /// The client's process id, or zero if it is in another pid namespace.
    pub pid: i32,
    was_dropped: AtomicBool,
    poller: Arc<CloseOnFork<Poller>>,
    outbox: Mutex<Outbox>,
}

impl Connection {
    pub fn new(
        id: u64,
        pid: i32,
        socket: CloseOnFork<UnixStream>,
        doorbell: CloseOnFork<EventFd>,
        poller: Arc<CloseOnFork<Poller>>,
    ) -> nix::Result<Self> {
        let rung = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, id | DOORBELL);
        poller.0.add(&*doorbell, rung)?;
        poller.0.add(&*socket, EpollEvent::new(EpollFlags::EPOLLIN, id))?;
        let (was_dropped, outbox) = Default::default();
        Ok(Self { id, socket, doorbell, pid, was_dropped, poller, outbox })
    }

    /// The outbox stays locked during a write, so that this client's messages do not interleave.
    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, bytes: &[u8]) -> nix::Result<usize> {
        send(self.socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
    }

    pub fn wake(&self) {
        // A buffered reply or a full socket wakes the client just as well as this byte does.
        let outbox = self.outbox();
        if outbox.bytes.is_empty() {
            let _ = self.write(&[WAKE]);
        }
    }

    pub fn send(&self, reply: &DaemonMessage) {
        let mut outbox = self.outbox();
        if outbox.bytes.len() > MAX_UNREAD_BYTES {
            return self.disconnect("it does not read its replies");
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
            let writable = if blocked { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            let mut event = EpollEvent::new(EpollFlags::EPOLLIN | writable, self.id);
            let _ = self.poller.0.modify(&*self.socket, &mut event);
        }
        if !blocked {
            *outbox = Outbox::default();
        }
    }

    /// Drops a misbehaving client. The session loop sees the socket close, and cleans up as usual.
    pub fn disconnect(&self, reason: &str) {
        tracing::warn!("disconnecting client {}: {reason}", self.id);
        self.was_dropped.store(true, Relaxed);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Whether the client's process may still be running after this connection has closed. A client
    /// in another pid namespace is presumed dead if it closed the connection itself.
    pub fn may_be_alive(&self) -> bool {
        if self.pid == 0 { self.was_dropped.load(Relaxed) } else { has_address_space(self.pid) }
    }

    pub fn close(&self) {
        let _ = self.poller.0.delete(&*self.socket);
        let _ = self.poller.0.delete(&*self.doorbell);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
