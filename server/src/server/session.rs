//! Reads one client's socket and rings: its greeting, then requests and calls.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use tilecache_protocol::VERSION;
use tilecache_protocol::handshake::{FULL, GREETING_BYTES, Greeting, WELCOME, WRONG_VERSION};
use tilecache_protocol::mailbox::{CREDITS, Mailbox, Request};
use tilecache_protocol::message::{self, Call, MAX_CALL_BYTES};
use tilecache_protocol::ring::Corrupt;

use crate::peers::{Link, Peer};
use crate::store::Store;
use crate::work::Shared;

/// Requests that one client gets read before the next has its turn.
const TURN: usize = CREDITS;

/// The connection is over.
pub struct Closed;

pub struct Session {
    pub link: Arc<Link>,
    /// `None` until it has greeted.
    pub peer: Option<Arc<Peer>>,
    inbox: Vec<u8>,
    /// The cursors of the ring of requests, and of the record of touched slots.
    requests: u64,
    touches: u64,
}

impl Session {
    pub fn new(link: Link) -> Self {
        Self { link: Arc::new(link), peer: None, inbox: Vec::new(), requests: 0, touches: 0 }
    }

    /// Takes one helping from the socket, so that a flood cannot keep other clients waiting.
    pub fn read(&mut self, shared: &Shared, lifeline: BorrowedFd) -> Result<Vec<Call>, Closed> {
        let mut bytes = [0; 4096];
        match (&*self.link.socket).read(&mut bytes) {
            Ok(count @ 1..) => self.inbox.extend_from_slice(&bytes[..count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return Err(Closed),
        }
        let mut calls = Vec::new();
        if self.peer.is_none() {
            if self.inbox.len() < GREETING_BYTES {
                return Ok(calls);
            }
            if let Err(verdict) = self.greet(shared, lifeline) {
                let _ = Greeting::new(verdict).send(&self.link.socket, &[]);
                return Err(Closed);
            }
        }
        loop {
            match message::decode(&mut self.inbox, MAX_CALL_BYTES) {
                Ok(Some(call)) => calls.push(call),
                Ok(None) => return Ok(calls),
                Err(_) => return Err(self.cut_off("it sent bytes that are no message")),
            }
        }
    }

    pub fn cut_off(&self, reason: &str) -> Closed {
        self.link.cut_off(reason);
        Closed
    }

    fn greet(&mut self, shared: &Shared, lifeline: BorrowedFd) -> Result<(), u64> {
        let greeting = Greeting::parse(&self.inbox)
            .filter(|greeting| greeting.version == VERSION)
            .ok_or(WRONG_VERSION)?;
        self.inbox.drain(..GREETING_BYTES);
        let (mailbox, descriptor) = Mailbox::create().map_err(|_| FULL)?;
        let descriptors = [shared.store.arena.descriptor(), descriptor.as_fd(), lifeline];
        Greeting::new(WELCOME).send(&self.link.socket, &descriptors).map_err(|_| FULL)?;
        let peer = Arc::new(Peer::new(self.link.clone(), mailbox, greeting.detail));
        shared.add_peer(peer.clone());
        self.peer = Some(peer);
        Ok(())
    }

    /// Adds a turn's worth of requests. True if the client will not ring for the next.
    pub fn take_requests(&mut self, requests: &mut Vec<Request>) -> Result<bool, Closed> {
        let Some(peer) = &self.peer else { return Ok(false) };
        let ring = peer.mailbox.requests();
        while requests.len() < TURN {
            match ring.peek(self.requests).map(|entry| entry.map(Request::unpack)) {
                Ok(None) => return Ok(!ring.may_sleep(self.requests + 1)),
                Ok(Some(Some(request))) => requests.push(request),
                Ok(Some(None)) | Err(Corrupt) => {
                    return Err(self.cut_off("its mailbox holds garbage"));
                }
            }
            ring.consume(&mut self.requests);
        }
        Ok(true)
    }

    /// Tells the eviction policy which slots the client has copied from.
    pub fn pass_on_touches(&mut self, store: &Store) {
        if let Some(peer) = &self.peer {
            for (slot, pixels) in peer.mailbox.touches(&mut self.touches) {
                store.usage.touch(slot, pixels);
            }
        }
    }
}
