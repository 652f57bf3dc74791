//! Reads one client's socket and rings: first the handshake, then control messages and requests.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use tilecache_protocol::VERSION;
use tilecache_protocol::handshake::{
    ACCEPTED, GREETING_BYTES, Greeting, OUT_OF_RESOURCES, WRONG_VERSION,
};
use tilecache_protocol::mailbox::{MAX_OUTSTANDING_REQUESTS, Mailbox, TileRequest};
use tilecache_protocol::message::{self, ClientMessage, MAX_CLIENT_MESSAGE_BYTES};
use tilecache_protocol::ring::CorruptRing;

use crate::peers::{Connection, Peer};
use crate::store::Store;
use crate::work::Shared;

/// The number of requests that are read from one client before the next client is served.
const MAX_REQUESTS_PER_ROUND: usize = MAX_OUTSTANDING_REQUESTS;

/// The connection has ended, and its session must be removed.
pub struct Closed;

pub struct Session {
    pub connection: Arc<Connection>,
    /// `None` until the handshake is complete.
    pub peer: Option<Arc<Peer>>,
    inbox: Vec<u8>,
    request_cursor: u64,
    hit_cursor: u64,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        let connection = Arc::new(connection);
        Self { connection, peer: None, inbox: Vec::new(), request_cursor: 0, hit_cursor: 0 }
    }

    /// Reads the socket only once, so that a client that floods it cannot delay other clients.
    pub fn read(
        &mut self,
        shared: &Shared,
        liveness_pipe: BorrowedFd,
    ) -> Result<Vec<ClientMessage>, Closed> {
        let mut bytes = [0; 4096];
        match (&*self.connection.socket).read(&mut bytes) {
            Ok(count @ 1..) => self.inbox.extend_from_slice(&bytes[..count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return Err(Closed),
        }
        let mut messages = Vec::new();
        if self.peer.is_none() {
            if self.inbox.len() < GREETING_BYTES {
                return Ok(messages);
            }
            if let Err(status) = self.handshake(shared, liveness_pipe) {
                let _ = Greeting::new(status).send(&self.connection.socket, &[]);
                return Err(Closed);
            }
        }
        loop {
            match message::decode(&mut self.inbox, MAX_CLIENT_MESSAGE_BYTES) {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => return Ok(messages),
                Err(_) => return Err(self.disconnect("it sent a malformed message")),
            }
        }
    }

    pub fn disconnect(&self, reason: &str) -> Closed {
        self.connection.disconnect(reason);
        Closed
    }

    fn handshake(&mut self, shared: &Shared, liveness_pipe: BorrowedFd) -> Result<(), u64> {
        let greeting = Greeting::parse(&self.inbox)
            .filter(|greeting| greeting.version == VERSION)
            .ok_or(WRONG_VERSION)?;
        self.inbox.drain(..GREETING_BYTES);
        let (mailbox, descriptor) = Mailbox::create().map_err(|_| OUT_OF_RESOURCES)?;
        let descriptors = [
            shared.store.arena.descriptor(),
            descriptor.as_fd(),
            self.connection.doorbell.as_fd(),
            liveness_pipe,
        ];
        Greeting::new(ACCEPTED)
            .send(&self.connection.socket, &descriptors)
            .map_err(|_| OUT_OF_RESOURCES)?;
        let peer = Arc::new(Peer::new(self.connection.clone(), mailbox, greeting.detail));
        shared.add_peer(peer.clone());
        self.peer = Some(peer);
        Ok(())
    }

    /// Reads one round of requests. Returns true if more may be waiting, with no wake-up to come.
    /// Only a session that `is_polled` at each tick may let requests gather without a wake-up.
    pub fn take_requests(
        &mut self,
        requests: &mut Vec<TileRequest>,
        is_polled: bool,
    ) -> Result<bool, Closed> {
        let Some(peer) = &self.peer else { return Ok(false) };
        let ring = peer.mailbox.requests();
        while requests.len() < MAX_REQUESTS_PER_ROUND {
            match ring.peek(self.request_cursor).map(|entry| entry.map(TileRequest::unpack)) {
                Ok(None) => {
                    let count = if is_polled { peer.requests_per_wake() } else { 1 };
                    return Ok(!ring.prepare_to_sleep(self.request_cursor + count as u64));
                }
                Ok(Some(Some(request))) => requests.push(request),
                Ok(Some(None)) | Err(CorruptRing) => {
                    return Err(self.disconnect("its request ring is corrupt"));
                }
            }
            ring.consume(&mut self.request_cursor);
        }
        Ok(true)
    }

    /// Tells the eviction policy which slots the client has copied from. False if there are none.
    pub fn record_hits(&mut self, store: &Store) -> bool {
        let Some(peer) = &self.peer else { return false };
        let hits = peer.mailbox.logged_hits(&mut self.hit_cursor);
        hits.map(|(slot, pixels)| store.usage.record_hit(slot, pixels)).count() > 0
    }
}
