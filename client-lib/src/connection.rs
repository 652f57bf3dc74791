//! One socket and its mailbox. One thread uses a connection at a time.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockType, sockopt::PeerCredentials,
};
use tilecache_protocol::address::Address;
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::ProcessLocal;
use tilecache_protocol::handshake::{self, Greeting};
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::mailbox::{Completion, Mailbox, Request};
use tilecache_protocol::message::{self, Call, MAX_REPLY_BYTES, Reply, WAKE};
use tilecache_protocol::{Error, ErrorKind, VERSION};

use crate::scan::ScanDetector;
use crate::transfer::Lists;
use crate::wait::{Outcome, Patience, Trouble};

/// The part of a connection that views keep alive.
pub struct Channel {
    pub socket: ProcessLocal<UnixStream>,
    pub mailbox: Mailbox,
    pub arena: Arc<ArenaReader>,
    /// The cursor of the ring of unpins, which any thread may write.
    pub unpins: Mutex<u64>,
}

/// The daemon's answer to a request.
pub enum Answer {
    Ready(Completion),
    Failed(u32, Error),
    Stale(u32),
}

pub struct Connection {
    pub channel: Arc<Channel>,
    /// Goes with each question about a file.
    pub search: Arc<OpenSlideSearch>,
    pub scan: ScanDetector,
    /// Buffers that reads reuse.
    pub lists: Lists,
    pub scratch: Vec<u8>,
    pub staging: Vec<u8>,
    /// Requests and calls that await an answer. With any left, the connection is not used again.
    pub unanswered: usize,
    requests: u64,
    published: u64,
    completions: u64,
    inbox: Vec<u8>,
    refusals: Vec<Answer>,
}

fn refused(address: &Address, reason: impl std::fmt::Display) -> Trouble {
    Error::new(ErrorKind::Daemon, format!("cannot use the daemon on {address}: {reason}")).into()
}

/// `None` if nobody listens.
fn dial(address: &Address, patience: &mut Patience) -> Outcome<Option<ProcessLocal<UnixStream>>> {
    let (target, flags) = (address.to_socket()?, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK);
    let stream = ProcessLocal::create(|| {
        Ok(UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?))
    });
    let stream = stream.map_err(|error| Error::io("make a socket", error))?;
    loop {
        match socket::connect(stream.as_raw_fd(), &target) {
            Ok(()) => return Ok(Some(stream)),
            Err(Errno::ECONNREFUSED | Errno::ENOENT) => return Ok(None),
            Err(Errno::EAGAIN | Errno::EINTR) => patience.sleep(Duration::from_millis(1))?,
            Err(Errno::EACCES) => {
                return Err(refused(
                    address,
                    "permission denied: the socket belongs to another user (uid)",
                ));
            }
            Err(error) => return Err(refused(address, io::Error::from(error))),
        }
    }
}

impl Connection {
    /// Connects, or gives `None` if nobody listens. `share` may swap the arena for a mapping of the
    /// same one that this process has already.
    pub fn open(
        address: &Address,
        client: u64,
        search: &Arc<OpenSlideSearch>,
        patience: &mut Patience,
        share: impl FnOnce(ArenaReader) -> Arc<ArenaReader>,
    ) -> Outcome<Option<Self>> {
        let Some(socket) = dial(address, patience)? else { return Ok(None) };
        let owner = socket::getsockopt(&*socket, PeerCredentials)
            .map_err(|error| refused(address, error))?
            .uid();
        let user = nix::unistd::geteuid().as_raw();
        if owner != user {
            return Err(refused(
                address,
                format_args!("it runs as another user: uid {owner}, and this is uid {user}"),
            ));
        }
        // A daemon that refuses us may have closed already, and its answer says why.
        let _ = Greeting::new(client).send(&socket, &[]);
        while !patience.readable(&*socket)? {}
        let (greeting, files) = Greeting::receive(&socket).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Trouble::Lost,
            _ => refused(address, error),
        })?;
        let [arena, mailbox] = match (greeting, <[_; 2]>::try_from(files)) {
            (Some(Greeting { version, .. }), _) if version != VERSION => {
                let versions = format!(
                    "it speaks protocol version {version}, and this client version {VERSION}"
                );
                return Err(refused(
                    address,
                    format_args!("{versions}: restart it from the same installation"),
                ));
            }
            (Some(Greeting { detail: handshake::WELCOME, .. }), Ok(files)) => files,
            (Some(Greeting { detail: handshake::WRONG_USER, .. }), _) => {
                return Err(refused(address, "it serves another user (uid)"));
            }
            (Some(Greeting { detail: handshake::FULL, .. }), _) => {
                return Err(refused(
                    address,
                    "it has too many clients: raise its limit on open files",
                ));
            }
            _ => {
                return Err(refused(
                    address,
                    "what listens there does not speak tilecache's protocol",
                ));
            }
        };
        let map = || {
            io::Result::Ok((
                ArenaReader::open(ProcessLocal::create(|| Ok(arena))?)?,
                Mailbox::open(&mailbox)?,
            ))
        };
        let (arena, mailbox) = map()
            .map_err(|error| refused(address, format_args!("cannot map its memory: {error}")))?;
        let channel =
            Arc::new(Channel { socket, mailbox, arena: share(arena), unpins: Mutex::new(0) });
        let (scan, lists, scratch, staging, inbox, refusals) = Default::default();
        Ok(Some(Self {
            channel,
            search: search.clone(),
            scan,
            lists,
            scratch,
            staging,
            unanswered: 0,
            requests: 0,
            published: 0,
            completions: 0,
            inbox,
            refusals,
        }))
    }

    pub fn is_reusable(&self) -> bool {
        self.unanswered == 0 && !self.channel.socket.is_inherited()
    }

    fn write(&self, bytes: &[u8]) -> nix::Result<usize> {
        socket::send(
            self.channel.socket.as_raw_fd(),
            bytes,
            MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
        )
    }

    /// Queues a request, which the daemon sees after [`Self::flush`].
    pub fn request(&mut self, request: &Request, patience: &mut Patience) -> Outcome<()> {
        while !self.channel.mailbox.requests().push(&mut self.requests, request.pack()) {
            self.flush()?;
            patience.sleep(Duration::from_micros(200))?;
            self.read_socket()?;
        }
        self.unanswered += usize::from(request.purpose.is_demand());
        Ok(())
    }

    pub fn flush(&mut self) -> Outcome<()> {
        if std::mem::replace(&mut self.published, self.requests) == self.requests
            || !self.channel.mailbox.requests().publish(self.requests)
        {
            return Ok(());
        }
        match self.write(&[WAKE]) {
            Ok(_) | Err(Errno::EAGAIN) => Ok(()),
            Err(_) => Err(Trouble::Lost),
        }
    }

    /// The next answer, if one is here. A ready tile is held until [`Self::consume`].
    pub fn answer(&mut self) -> Outcome<Option<Answer>> {
        let entry =
            self.channel.mailbox.completions().peek(self.completions).map_err(|_| Trouble::Lost)?;
        let answer = entry
            .map(|entry| Answer::Ready(Completion::unpack(entry)))
            .or_else(|| self.refusals.pop());
        self.unanswered =
            self.unanswered.checked_sub(answer.is_some().into()).ok_or(Trouble::Lost)?;
        Ok(answer)
    }

    pub fn consume(&mut self) {
        self.channel.mailbox.completions().consume(&mut self.completions);
    }

    /// Naps until `count` more tiles are ready, or a request fails.
    pub fn wait(&mut self, count: usize, patience: &mut Patience) -> Outcome<()> {
        let channel = &self.channel;
        let asleep = self.refusals.is_empty()
            && channel.mailbox.completions().may_sleep(self.completions + count as u64);
        let readable = if asleep { patience.readable(&*channel.socket) } else { Ok(false) };
        channel.mailbox.completions().take_sleeper();
        if readable? {
            self.read_socket()?;
        }
        Ok(())
    }

    /// Reads what has come, and returns the reply to a call if that is among it.
    fn read_socket(&mut self) -> Outcome<Option<Reply>> {
        let start = self.inbox.len();
        // A message that has begun may be a large one.
        self.inbox.resize(start + if start == 0 { 1024 } else { 1 << 16 }, 0);
        let read = (&*self.channel.socket).read(&mut self.inbox[start..]);
        self.inbox.truncate(start + read.as_ref().map_or(0, |count| *count));
        match read {
            Ok(1..) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) => {}
            _ => return Err(Trouble::Lost),
        }
        let mut reply = None;
        while let Some(message) =
            message::decode(&mut self.inbox, MAX_REPLY_BYTES).map_err(|_| Trouble::Lost)?
        {
            match message {
                Reply::TileFailed(ticket, error) => {
                    self.refusals.push(Answer::Failed(ticket, error))
                }
                Reply::Stale(ticket) => self.refusals.push(Answer::Stale(ticket)),
                other => reply = Some(other),
            }
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(1024);
        }
        Ok(reply)
    }

    /// Makes a call. The inner error is the daemon's answer, and leaves the connection sound.
    pub fn call(&mut self, call: &Call, patience: &mut Patience) -> Outcome<Result<Reply, Error>> {
        let mut frame = Vec::new();
        message::encode(call, &mut frame);
        self.unanswered += 1;
        while !frame.is_empty() {
            match self.write(&frame) {
                Ok(count) => drop(frame.drain(..count)),
                Err(Errno::EAGAIN | Errno::EINTR) => patience.sleep(Duration::from_millis(1))?,
                Err(_) => return Err(Trouble::Lost),
            }
        }
        loop {
            if patience.readable(&*self.channel.socket)?
                && let Some(reply) = self.read_socket()?
            {
                self.unanswered -= 1;
                patience.note_progress();
                return Ok(if let Reply::Failed(error) = reply { Err(error) } else { Ok(reply) });
            }
        }
    }
}
