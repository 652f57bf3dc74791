//! Connects to a daemon's socket, checks its user and protocol version, and maps its shared memory.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, sockopt::PeerCredentials};
use tilecache_protocol::address::Address;
use tilecache_protocol::fork::CloseOnFork;
use tilecache_protocol::handshake::{self, Greeting};
use tilecache_protocol::mailbox::Mailbox;
use tilecache_protocol::{Error, ErrorKind, VERSION};

use super::attachment::ArenaAttachment;
use super::wait::{Deadline, TransportError, TransportResult};

pub struct Handshake {
    pub socket: CloseOnFork<UnixStream>,
    pub mailbox: Mailbox,
    pub doorbell: CloseOnFork<File>,
    pub attachment: Arc<ArenaAttachment>,
}

fn refused(address: &Address, reason: impl Display) -> TransportError {
    Error::new(ErrorKind::Daemon, format!("cannot use the daemon on {address}: {reason}")).into()
}

/// Connects, or returns `None` if no daemon listens. `client_id` groups one client's connections.
pub fn connect(
    address: &Address,
    client_id: u64,
    deadline: &mut Deadline,
) -> TransportResult<Option<Handshake>> {
    let Some(socket) = connect_socket(address, deadline)? else { return Ok(None) };
    let [arena, mailbox, doorbell, liveness_pipe] =
        exchange_greetings(address, &socket, client_id, deadline)?;
    let map = || {
        let attachment = ArenaAttachment::attach(arena, liveness_pipe)?;
        io::Result::Ok(Some(Handshake {
            socket,
            mailbox: Mailbox::open(&mailbox)?,
            doorbell,
            attachment,
        }))
    };
    map().map_err(|error| refused(address, format_args!("cannot attach to its memory: {error}")))
}

fn connect_socket(
    address: &Address,
    deadline: &mut Deadline,
) -> TransportResult<Option<CloseOnFork<UnixStream>>> {
    let target = address.to_socket()?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = CloseOnFork::create(|| {
        Ok(UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?))
    });
    let stream = stream.map_err(|error| Error::io("make a socket", error))?;
    loop {
        match socket::connect(stream.as_raw_fd(), &target) {
            Ok(()) => return Ok(Some(stream)),
            Err(Errno::ECONNREFUSED | Errno::ENOENT) => return Ok(None),
            Err(Errno::EAGAIN | Errno::EINTR) => deadline.sleep(Duration::from_millis(1))?,
            Err(Errno::EACCES) => {
                let reason = "permission denied: the socket belongs to another user (uid)";
                return Err(refused(address, reason));
            }
            Err(error) => return Err(refused(address, io::Error::from(error))),
        }
    }
}

fn exchange_greetings(
    address: &Address,
    socket: &UnixStream,
    client_id: u64,
    deadline: &mut Deadline,
) -> TransportResult<[CloseOnFork<File>; 4]> {
    let credentials = socket::getsockopt(socket, PeerCredentials);
    let owner = credentials.map_err(|error| refused(address, error))?.uid();
    let user = nix::unistd::geteuid().as_raw();
    if owner != user {
        let reason = format!("it runs as another user: uid {owner}, and this is uid {user}");
        return Err(refused(address, reason));
    }
    // Ignore send errors: a daemon that rejects us may have closed already, and its reply says why.
    let _ = Greeting::new(client_id).send(socket, &[]);
    while !deadline.poll_readable(socket)? {}
    let received = CloseOnFork::create_all(|| Greeting::receive(socket));
    let (greeting, files) = received.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => TransportError::Lost,
        _ => refused(address, error),
    })?;
    let reason = match (greeting, files.try_into()) {
        (Some(Greeting { version, .. }), _) if version != VERSION => &format!(
            "it speaks protocol version {version}, and this client version {VERSION}: restart it from the same installation"
        ),
        (Some(Greeting { detail: handshake::ACCEPTED, .. }), Ok(files)) => return Ok(files),
        (Some(Greeting { detail: handshake::WRONG_USER, .. }), _) => "it serves another user (uid)",
        (Some(Greeting { detail: handshake::OUT_OF_RESOURCES, .. }), _) => {
            "it has too many clients: raise its limit on open files"
        }
        _ => "what listens there does not speak tilecache's protocol",
    };
    Err(refused(address, reason))
}
