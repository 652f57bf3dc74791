//! A connection to the daemon, used by one thread at a time.
//!
//! Tile requests and completions travel through rings in the mailbox, which is shared memory. The
//! socket carries queries, replies, tile errors, and single bytes that wake the client. The client
//! wakes the daemon through an eventfd, its doorbell.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags};
use tilecache_protocol::Error;
use tilecache_protocol::activity::Activity;
use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::arena::ArenaReader;
use tilecache_protocol::fork::CloseOnFork;
use tilecache_protocol::mailbox::{Completion, Counter, Mailbox, TileRequest};
use tilecache_protocol::message::{
    self, ClientMessage, DaemonMessage, MAX_CLIENT_MESSAGE_BYTES, MAX_DAEMON_MESSAGE_BYTES,
};
use tilecache_transforms::Resizer;

use super::attachment::ArenaAttachment;
use super::handshake::Handshake;
use super::pending::PieceQueues;
use super::wait::{Deadline, TransportError, TransportResult, sleep};
use crate::geometry::scan::ScanDetector;

/// The longest that a read waits for a daemon that was idle to check its files. A busy daemon
/// takes as long to notice a change.
const MAX_PAUSE_WAIT: Duration = Duration::from_secs(2);
/// A call survives this many orderly exits of its daemon. Any more count as crashes.
const MAX_ORDERLY_EXITS: u8 = 32;

/// A connection in use. An idle one keeps only `state`, and so does not keep the arena mapped.
pub struct Connection {
    pub arena: Arc<ArenaReader>,
    pub state: Box<ConnectionState>,
}

impl Connection {
    /// Has an idle daemon check its files for changes, before a read uses its tiles. A stopped
    /// daemon or stalled storage delays each connection only once.
    #[inline]
    pub fn end_pause(&mut self) -> TransportResult<()> {
        let pause = self.arena.pause();
        if pause != 0 && std::mem::replace(&mut self.state.last_pause, pause) != pause {
            self.state.ring_doorbell()?;
            let began = Instant::now();
            while self.arena.pause() == pause && began.elapsed() < MAX_PAUSE_WAIT {
                sleep(Duration::from_micros(200))?;
            }
        }
        Ok(())
    }
}

/// The part of a connection that views keep alive.
pub struct Channel {
    pub socket: CloseOnFork<UnixStream>,
    pub mailbox: Mailbox,
    /// The write cursor of the unpin ring. Locked because any thread may drop a view.
    pub unpins: Mutex<u64>,
}

/// The outcome of a tile request, with its ticket. `Stale` means that the image id is out of date.
pub enum TileResult {
    Ready(Completion),
    Failed(u32, Error),
    Stale(u32),
}

/// Buffers and scan history that a connection carries from one read to the next.
#[derive(Default)]
pub struct Scratch {
    pub scan: ScanDetector,
    pub queues: PieceQueues,
    pub buffer: Vec<u8>,
    pub staging: Vec<u8>,
    /// A source region with its channels in the order that its resize needs.
    pub assembled: Vec<u8>,
    /// The parts of patches that their transforms need.
    pub windows: Vec<u8>,
    pub resizer: Resizer,
}

pub struct ConnectionState {
    pub channel: Arc<Channel>,
    pub scratch: Scratch,
    /// The number of demand requests and queries in flight. Must be zero for reuse.
    pub outstanding: usize,
    /// Whether the connection is to this container's own daemon, in place of a shared one.
    pub is_to_own_daemon: bool,
    /// A path at which the daemon found another file than this process does. That ends the
    /// connection.
    pub other_file: Option<OsString>,
    /// The daemon's last pause that a read has waited for.
    last_pause: u64,
    attachment: Arc<ArenaAttachment>,
    doorbell: CloseOnFork<File>,
    request_cursor: u64,
    published_cursor: u64,
    completion_cursor: u64,
    inbox: Vec<u8>,
    failures: Vec<TileResult>,
    replies: VecDeque<DaemonMessage>,
    /// Image ids that the daemon no longer knows, and whose prefetch requests it has dropped.
    stale_ids: Vec<u64>,
    /// Set when the daemon reports that it is retrying a remote request. Restarts the timeout.
    is_retrying: bool,
}

/// Prints a daemon's warning once, although every connection and forked worker receives it.
pub fn warn_once(text: String) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // Never block on this lock: a forked child may have inherited it in the locked state.
    if SHOWN.try_lock().is_ok_and(|mut shown| shown.insert(text.clone())) {
        let _ = writeln!(io::stderr(), "tilecache: warning: {text}");
    }
}

impl ConnectionState {
    pub fn new(Handshake { socket, mailbox, doorbell, attachment }: Handshake) -> Box<Self> {
        Box::new(Self {
            channel: Arc::new(Channel { socket, mailbox, unpins: Mutex::new(0) }),
            scratch: Scratch::default(),
            outstanding: 0,
            is_to_own_daemon: false,
            other_file: None,
            last_pause: 0,
            attachment,
            doorbell,
            request_cursor: 0,
            published_cursor: 0,
            completion_cursor: 0,
            inbox: Vec::new(),
            failures: Vec::new(),
            replies: VecDeque::new(),
            stale_ids: Vec::new(),
            is_retrying: false,
        })
    }

    pub fn is_reusable(&self) -> bool {
        self.outstanding == 0 && self.other_file.is_none() && !self.channel.socket.is_inherited()
    }

    /// Whether the lost connection's daemon died, possibly of what it was working on. `losses`
    /// counts the connections that the call has lost.
    pub fn has_crashed(&self, losses: &mut u8) -> bool {
        *losses = losses.saturating_add(1);
        let is_orderly = self.other_file.is_some() || self.mailbox().get(Counter::Exit) != 0;
        !is_orderly || *losses > MAX_ORDERLY_EXITS
    }

    pub fn activity(&self) -> Activity {
        Activity::unpack(self.mailbox().get(Counter::Activity))
    }

    pub fn set_activity(&self, activity: Activity) {
        // The interrupt check may have forked, and the mailbox is then the parent's.
        if !self.channel.socket.is_inherited() {
            self.mailbox().set(Counter::Activity, activity.pack());
        }
    }

    /// Waits up to one poll interval for the socket to become readable, and returns whether it did.
    fn poll_socket(&self, deadline: &mut Deadline) -> TransportResult<bool> {
        let activity = self.activity();
        self.mailbox().add(Counter::Heartbeat, 1);
        self.set_activity(activity.waiting());
        let is_readable = deadline.poll_readable(&*self.channel.socket);
        self.set_activity(activity);
        is_readable
    }

    pub fn shares_daemon_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.attachment, &other.attachment)
    }

    /// Pairs this state with the arena. Returns the state as the error if the daemon has exited.
    #[inline]
    pub fn into_connection(self: Box<Self>) -> Result<Connection, Box<Self>> {
        match self.attachment.arena() {
            Some(arena) => Ok(Connection { arena, state: self }),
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

    /// Queues a tile request, waiting if the ring is full. [`Self::flush`] publishes it.
    pub fn request(
        &mut self,
        request: &TileRequest,
        deadline: &mut Deadline,
    ) -> TransportResult<()> {
        while !self.channel.mailbox.requests().push(&mut self.request_cursor, request.pack()) {
            self.flush()?;
            deadline.sleep(Duration::from_micros(200))?;
            self.read_socket()?;
        }
        self.outstanding += usize::from(request.purpose.is_demand());
        Ok(())
    }

    pub fn flush(&mut self) -> TransportResult<()> {
        self.mailbox().add(Counter::Heartbeat, 1);
        if std::mem::replace(&mut self.published_cursor, self.request_cursor) == self.request_cursor
            || !self.mailbox().requests().publish(self.request_cursor)
        {
            return Ok(());
        }
        self.ring_doorbell()
    }

    fn ring_doorbell(&self) -> TransportResult<()> {
        (&*self.doorbell).write_all(&1u64.to_ne_bytes()).map_err(|_| TransportError::Lost)
    }

    /// Returns a tile result, if any. The daemon holds a ready tile until [`Self::consume`].
    pub fn next_result(&mut self) -> TransportResult<Option<TileResult>> {
        let result = match self.mailbox().completions().peek(self.completion_cursor) {
            Ok(Some(entry)) => Some(TileResult::Ready(Completion::unpack(entry))),
            Ok(None) => self.failures.pop(),
            Err(_) => return Err(TransportError::Lost),
        };
        if result.is_some() {
            self.finish_request()?;
        }
        Ok(result)
    }

    fn finish_request(&mut self) -> TransportResult<()> {
        self.outstanding = self.outstanding.checked_sub(1).ok_or(TransportError::Lost)?;
        Ok(())
    }

    pub fn consume(&mut self) {
        self.channel.mailbox.completions().consume(&mut self.completion_cursor);
    }

    /// Sleeps until `count` more tiles are ready, a message arrives or the poll interval ends.
    pub fn wait(&mut self, count: usize, deadline: &mut Deadline) -> TransportResult<()> {
        let ring = self.mailbox().completions();
        let sleeps = self.failures.is_empty()
            && ring.prepare_to_sleep(self.completion_cursor + count as u64);
        let readable = if sleeps { self.poll_socket(deadline) } else { Ok(false) };
        ring.clear_sleep_flag();
        if readable? { self.read_while_waiting(deadline) } else { Ok(()) }
    }

    fn read_while_waiting(&mut self, deadline: &mut Deadline) -> TransportResult<()> {
        self.read_socket()?;
        if std::mem::take(&mut self.is_retrying) {
            deadline.note_progress();
        }
        Ok(())
    }

    /// Reads from the socket without blocking, and queues the messages. False if there was no data.
    fn read_socket(&mut self) -> TransportResult<bool> {
        let start = self.inbox.len();
        // A partly received message may be a large one, so read more at a time.
        let step = if start == 0 { 1024 } else { 1 << 16 };
        if let Some(bytes) = message::frame_bytes(&self.inbox)
            && bytes + step > self.inbox.capacity()
        {
            // The message is decoded, and then copied for the caller.
            ensure_room(3 * bytes)?;
            self.inbox.reserve_exact(bytes + step - start);
        }
        self.inbox.resize(start + step, 0);
        let read = (&*self.channel.socket).read(&mut self.inbox[start..]);
        self.inbox.truncate(start + read.as_ref().map_or(0, |count| *count));
        match read.map_err(|error| error.kind()) {
            Ok(1..) => {}
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => return Ok(false),
            _ => return Err(TransportError::Lost),
        }
        while let Some(message) = message::decode(&mut self.inbox, MAX_DAEMON_MESSAGE_BYTES)
            .map_err(|_| TransportError::Lost)?
        {
            match message {
                DaemonMessage::TileFailed(ticket, error) => {
                    self.failures.push(TileResult::Failed(ticket, error))
                }
                DaemonMessage::StaleImage(ticket) => self.failures.push(TileResult::Stale(ticket)),
                DaemonMessage::StalePrefetch(image) => self.stale_ids.push(image),
                DaemonMessage::Warning(text) => warn_once(text),
                DaemonMessage::Retrying => self.is_retrying = true,
                DaemonMessage::Lookups(lookups) => {
                    if let Some(other) = lookups.into_iter().find(|it| !it.holds_here()) {
                        self.other_file = Some(other.path);
                        return Err(TransportError::Lost);
                    }
                }
                DaemonMessage::Reply(..) | DaemonMessage::Stats(_) | DaemonMessage::Sample(_) => {
                    self.replies.push_back(message)
                }
            }
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(1024);
        }
        Ok(true)
    }

    /// Takes the sorted ids of the images whose prefetch requests the daemon has dropped.
    pub fn take_stale_ids(&mut self) -> TransportResult<Vec<u64>> {
        while self.read_socket()? {}
        self.stale_ids.sort_unstable();
        Ok(std::mem::take(&mut self.stale_ids))
    }

    /// Sends a control message. [`Self::wait_reply`] receives its reply.
    pub fn send_call(
        &mut self,
        call: &ClientMessage,
        deadline: &mut Deadline,
    ) -> TransportResult<()> {
        self.outstanding += 1;
        self.send(call, deadline)
    }

    /// Sends a control message that has no reply.
    pub fn send(&self, call: &ClientMessage, deadline: &mut Deadline) -> TransportResult<()> {
        let mut frame = Vec::new();
        message::encode(call, &mut frame);
        if frame.len() > MAX_CLIENT_MESSAGE_BYTES {
            let message = format!(
                "the URL and its environment variables exceed {MAX_CLIENT_MESSAGE_BYTES} bytes"
            );
            return Err(Error::invalid(message).into());
        }
        while !frame.is_empty() {
            match self.write(&frame) {
                Ok(count) => drop(frame.drain(..count)),
                Err(Errno::EAGAIN | Errno::EINTR) => deadline.sleep(Duration::from_millis(1))?,
                Err(_) => return Err(TransportError::Lost),
            }
        }
        Ok(())
    }

    /// Waits for the next reply to a control message.
    pub fn wait_reply(&mut self, deadline: &mut Deadline) -> TransportResult<DaemonMessage> {
        loop {
            if let Some(reply) = self.replies.pop_front() {
                self.finish_request()?;
                deadline.note_progress();
                return Ok(reply);
            }
            if self.poll_socket(deadline)? {
                self.read_while_waiting(deadline)?;
            }
        }
    }

    pub fn call(
        &mut self,
        call: &ClientMessage,
        deadline: &mut Deadline,
    ) -> TransportResult<DaemonMessage> {
        self.send_call(call, deadline)?;
        self.wait_reply(deadline)
    }
}
