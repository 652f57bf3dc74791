//! The greeting: the first message in each direction on a connection. Its layout must never change,
//! so that any two protocol versions can detect a mismatch.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use crate::VERSION;

const MAGIC: &[u8; 8] = b"tilecach";
/// The size of an encoded greeting: the magic bytes, the version and the detail.
pub const GREETING_BYTES: usize = 20;

/// Status: the daemon accepts the client. The greeting carries four file descriptors: the arena, a
/// mailbox, a doorbell (an eventfd that wakes the daemon), and a pipe that closes when the daemon
/// exits.
pub const ACCEPTED: u64 = 0;
/// Status: refused, because the client has a different protocol version.
pub const WRONG_VERSION: u64 = 1;
/// Status: refused, because the client runs as a different user.
pub const WRONG_USER: u64 = 2;
/// Status: refused, because the daemon is out of file descriptors or memory.
pub const OUT_OF_RESOURCES: u64 = 3;

/// The handshake message that the client and the daemon each send once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The sender's protocol version.
    pub version: u32,
    /// From a client, an id shared by its connections. From the daemon, a status like [`ACCEPTED`].
    pub detail: u64,
}

impl Greeting {
    /// Creates a greeting with this build's protocol version.
    pub fn new(detail: u64) -> Self {
        Self { version: VERSION, detail }
    }

    /// Parses a greeting. Returns `None` if the bytes are too short or did not come from tilecache.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (version, detail) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let detail = u64::from_le_bytes(*detail.first_chunk()?);
        Some(Self { version: u32::from_le_bytes(*version), detail })
    }

    /// Sends the greeting without blocking, and passes `descriptors` with `SCM_RIGHTS`.
    pub fn send(&self, socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = [&MAGIC[..], &self.version.to_le_bytes(), &self.detail.to_le_bytes()].concat();
        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &[][..] } else { &rights };
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&bytes)], control, flags, None)?;
        Ok(())
    }

    /// Receives the daemon's greeting and file descriptors. The socket must already be readable.
    pub fn receive(socket: &UnixStream) -> io::Result<(Option<Self>, Vec<File>)> {
        let mut bytes = [0; GREETING_BYTES];
        let mut control = nix::cmsg_space!([RawFd; 4]);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
        let mut files = Vec::new();
        // The kernel truncates the control message if this process is out of file descriptors.
        for control in message.cmsgs().map_err(|_| nix::errno::Errno::EMFILE)? {
            if let ControlMessageOwned::ScmRights(descriptors) = control {
                // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
                files.extend(descriptors.into_iter().map(|raw| unsafe { File::from_raw_fd(raw) }));
            }
        }
        match message.bytes {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            received => Ok((Self::parse(&bytes[..received]), files)),
        }
    }
}
