//! The first message in each direction. Its layout never changes, so that any two versions can
//! tell each other apart.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use crate::VERSION;

const MAGIC: &[u8; 8] = b"tilecach";
/// The size of a greeting.
pub const GREETING_BYTES: usize = 20;

/// The daemon accepts, and sends the arena, a mailbox, and a pipe that closes when it ends.
pub const WELCOME: u64 = 0;
/// The client speaks another protocol version.
pub const WRONG_VERSION: u64 = 1;
/// The client runs as another user.
pub const WRONG_USER: u64 = 2;
/// The daemon has no descriptor or memory to spare.
pub const FULL: u64 = 3;

/// A greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The sender's protocol version.
    pub version: u32,
    /// From a client, a number that its connections share. From the daemon, its verdict.
    pub detail: u64,
}

impl Greeting {
    /// A greeting of this version.
    pub fn new(detail: u64) -> Self {
        Self { version: VERSION, detail }
    }

    /// Reads a greeting. `None` if the peer is not tilecache.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (version, detail) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let detail = u64::from_le_bytes(*detail.first_chunk()?);
        Some(Self { version: u32::from_le_bytes(*version), detail })
    }

    /// Sends the greeting, with `descriptors`.
    pub fn send(&self, socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = [&MAGIC[..], &self.version.to_le_bytes(), &self.detail.to_le_bytes()].concat();
        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &[][..] } else { &rights };
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&bytes)], control, flags, None)?;
        Ok(())
    }

    /// Receives the daemon's greeting and descriptors, once the socket is readable.
    pub fn receive(socket: &UnixStream) -> io::Result<(Option<Self>, Vec<File>)> {
        let mut bytes = [0; GREETING_BYTES];
        let mut control = nix::cmsg_space!([RawFd; 3]);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
        let mut files = Vec::new();
        // The kernel cuts the descriptors off when this process may open no more.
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
