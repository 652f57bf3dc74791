//! One socket and its mailbox. One thread uses a connection at a time.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags};
use tilecache_protocol::Error;
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::ProcessLocal;
use tilecache_protocol::mailbox::{Completion, Mailbox, Request};
use tilecache_protocol::message::{self, Call, MAX_CALL_BYTES, MAX_REPLY_BYTES, Reply, WAKE};

use super::attachment::Attachment;
use super::dial::Welcome;
use super::needs::Needs;
use super::wait::{Deadline, LinkError, LinkResult};
use crate::geometry::scan::ScanDetector;

/// A connection during a call. Between calls only its wire is kept, which does not hold the arena.
pub struct Connection {
    pub arena: Arc<ArenaReader>,
    pub wire: Box<Wire>,
}

/// The part of a connection that views keep alive.
pub struct Channel {
    pub socket: ProcessLocal<UnixStream>,
    pub mailbox: Mailbox,
    /// The cursor of the ring of unpins, which any thread may write.
    pub unpins: Mutex<u64>,
}

/// The daemon's answer to a request.
pub enum TileAnswer {
    Ready(Completion),
    Failed(u32, Error),
    Stale(u32),
}

/// What one read leaves for the next.
#[derive(Default)]
pub struct Kept {
    pub scan: ScanDetector,
    pub needs: Needs,
    pub scratch: Vec<u8>,
    pub staging: Vec<u8>,
}

pub struct Wire {
    pub channel: Arc<Channel>,
    pub kept: Kept,
    /// Requests and calls that await an answer. With any left, the wire is not used again.
    pub unanswered: usize,
    attachment: Arc<Attachment>,
    /// The cursors of the rings.
    requests: u64,
    published: u64,
    completions: u64,
    inbox: Vec<u8>,
    refusals: Vec<TileAnswer>,
    replies: VecDeque<Reply>,
    /// The image ids for which look-ahead was dropped.
    forgotten: Vec<u64>,
    /// Whether the daemon has said since the last nap that it is waiting for a server.
    is_retrying: bool,
}

/// The daemon warns each connection. A process has several, and its forked workers inherit this record.
fn warn_once(text: String) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // Nobody waits for the lock, since a forked child may inherit it locked.
    if SHOWN.try_lock().is_ok_and(|mut shown| shown.insert(text.clone())) {
        let _ = writeln!(io::stderr(), "tilecache: warning: {text}");
    }
}

impl Wire {
    pub fn new(Welcome { socket, mailbox, attachment }: Welcome) -> Box<Self> {
        Box::new(Self {
            channel: Arc::new(Channel { socket, mailbox, unpins: Mutex::new(0) }),
            kept: Kept::default(),
            unanswered: 0,
            attachment,
            requests: 0,
            published: 0,
            completions: 0,
            inbox: Vec::new(),
            refusals: Vec::new(),
            replies: VecDeque::new(),
            forgotten: Vec::new(),
            is_retrying: false,
        })
    }

    pub fn is_reusable(&self) -> bool {
        self.unanswered == 0 && !self.channel.socket.is_inherited()
    }

    pub fn shares_daemon_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.attachment, &other.attachment)
    }

    /// Gives the wire back if its daemon is gone.
    #[inline]
    pub fn into_connection(self: Box<Self>) -> Result<Connection, Box<Self>> {
        match self.attachment.arena() {
            Some(arena) => Ok(Connection { arena, wire: self }),
            None => Err(self),
        }
    }

    #[inline]
    pub fn mailbox(&self) -> &Mailbox {
        &self.channel.mailbox
    }

    fn write(&self, bytes: &[u8]) -> nix::Result<usize> {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        socket::send(self.channel.socket.as_raw_fd(), bytes, flags)
    }

    /// Queues a request, which the daemon sees after [`Self::flush`].
    pub fn request(&mut self, request: &Request, deadline: &mut Deadline) -> LinkResult<()> {
        while !self.channel.mailbox.requests().push(&mut self.requests, request.pack()) {
            self.flush()?;
            deadline.sleep(Duration::from_micros(200))?;
            self.read_socket()?;
        }
        self.unanswered += usize::from(request.purpose.is_demand());
        Ok(())
    }

    pub fn flush(&mut self) -> LinkResult<()> {
        if std::mem::replace(&mut self.published, self.requests) == self.requests
            || !self.mailbox().requests().publish(self.requests)
        {
            return Ok(());
        }
        match self.write(&[WAKE]) {
            Ok(_) | Err(Errno::EAGAIN) => Ok(()),
            Err(_) => Err(LinkError::Lost),
        }
    }

    /// The next answer, if one is here. A ready tile is held until [`Self::consume`].
    pub fn answer(&mut self) -> LinkResult<Option<TileAnswer>> {
        let answer = match self.mailbox().completions().peek(self.completions) {
            Ok(Some(entry)) => Some(TileAnswer::Ready(Completion::unpack(entry))),
            Ok(None) => self.refusals.pop(),
            Err(_) => return Err(LinkError::Lost),
        };
        if answer.is_some() {
            self.note_answer()?;
        }
        Ok(answer)
    }

    fn note_answer(&mut self) -> LinkResult<()> {
        self.unanswered = self.unanswered.checked_sub(1).ok_or(LinkError::Lost)?;
        Ok(())
    }

    pub fn consume(&mut self) {
        self.channel.mailbox.completions().consume(&mut self.completions);
    }

    /// Naps until `count` more tiles are ready, or a request fails.
    pub fn wait(&mut self, count: usize, deadline: &mut Deadline) -> LinkResult<()> {
        let ring = self.mailbox().completions();
        let asleep = self.refusals.is_empty() && ring.may_sleep(self.completions + count as u64);
        let readable = if asleep { deadline.readable(&*self.channel.socket) } else { Ok(false) };
        ring.take_sleeper();
        if readable? { self.read_while_waiting(deadline) } else { Ok(()) }
    }

    fn read_while_waiting(&mut self, deadline: &mut Deadline) -> LinkResult<()> {
        self.read_socket()?;
        if std::mem::take(&mut self.is_retrying) {
            deadline.note_progress();
        }
        Ok(())
    }

    /// Reads and sorts what has come. False if that is nothing.
    fn read_socket(&mut self) -> LinkResult<bool> {
        let start = self.inbox.len();
        // A message that has begun may be a large one.
        self.inbox.resize(start + if start == 0 { 1024 } else { 1 << 16 }, 0);
        let read = (&*self.channel.socket).read(&mut self.inbox[start..]);
        self.inbox.truncate(start + read.as_ref().map_or(0, |count| *count));
        match read.map_err(|error| error.kind()) {
            Ok(1..) => {}
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => return Ok(false),
            _ => return Err(LinkError::Lost),
        }
        while let Some(message) =
            message::decode(&mut self.inbox, MAX_REPLY_BYTES).map_err(|_| LinkError::Lost)?
        {
            match message {
                Reply::TileFailed(ticket, error) => {
                    self.refusals.push(TileAnswer::Failed(ticket, error))
                }
                Reply::Stale(ticket) => self.refusals.push(TileAnswer::Stale(ticket)),
                Reply::Forgotten(image) => self.forgotten.push(image),
                Reply::Warning(text) => warn_once(text),
                Reply::Retrying => self.is_retrying = true,
                Reply::File(..) | Reply::Stats(_) => self.replies.push_back(message),
            }
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(1024);
        }
        Ok(true)
    }

    /// The image ids for which the daemon has dropped look-ahead since the last call, in order.
    pub fn take_forgotten(&mut self) -> LinkResult<Vec<u64>> {
        while self.read_socket()? {}
        self.forgotten.sort_unstable();
        Ok(std::mem::take(&mut self.forgotten))
    }

    /// Makes a call, which [`Self::reply`] answers.
    pub fn call(&mut self, call: &Call, deadline: &mut Deadline) -> LinkResult<()> {
        let mut frame = Vec::new();
        message::encode(call, &mut frame);
        if frame.len() > MAX_CALL_BYTES {
            let message = format!(
                "the URL and the variables that bear on it take more than {MAX_CALL_BYTES} bytes"
            );
            return Err(Error::invalid(message).into());
        }
        self.unanswered += 1;
        while !frame.is_empty() {
            match self.write(&frame) {
                Ok(count) => drop(frame.drain(..count)),
                Err(Errno::EAGAIN | Errno::EINTR) => deadline.sleep(Duration::from_millis(1))?,
                Err(_) => return Err(LinkError::Lost),
            }
        }
        Ok(())
    }

    /// Waits for the reply to any call.
    pub fn reply(&mut self, deadline: &mut Deadline) -> LinkResult<Reply> {
        loop {
            if let Some(reply) = self.replies.pop_front() {
                self.note_answer()?;
                deadline.note_progress();
                return Ok(reply);
            }
            if deadline.readable(&*self.channel.socket)? {
                self.read_while_waiting(deadline)?;
            }
        }
    }

    /// Makes a call, and waits for its reply.
    pub fn ask(&mut self, call: &Call, deadline: &mut Deadline) -> LinkResult<Reply> {
        self.call(call, deadline)?;
        self.reply(deadline)
    }
}
