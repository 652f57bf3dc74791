//! Reads one client's socket: its greeting, then wake-ups and calls.

use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::sync::Arc;

use tilecache_protocol::VERSION;
use tilecache_protocol::handshake::{FULL, GREETING_BYTES, Greeting, WELCOME, WRONG_VERSION};
use tilecache_protocol::mailbox::Mailbox;
use tilecache_protocol::message::{self, Call, MAX_CALL_BYTES, Reply};

use super::Link;
use crate::scheduler::{FileCall, Shared};

/// What the server must do after a session has been read.
pub enum Next {
    Serve,
    Close,
    Stop,
}

pub struct Session {
    pub link: Arc<Link>,
    inbox: Vec<u8>,
    greeted: bool,
}

impl Session {
    pub fn new(link: Link) -> Self {
        Self { link: Arc::new(link), inbox: Vec::new(), greeted: false }
    }

    /// Takes one helping from the socket, so that a flood cannot keep other clients waiting.
    pub fn read(&mut self, shared: &Arc<Shared>, log: Option<&str>) -> Next {
        let mut bytes = [0; 4096];
        match (&*self.link.socket).read(&mut bytes) {
            Ok(count @ 1..) => self.inbox.extend_from_slice(&bytes[..count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return Next::Close,
        }
        if !self.greeted {
            if self.inbox.len() < GREETING_BYTES {
                return Next::Serve;
            }
            if let Err(verdict) = self.greet(shared) {
                let _ = Greeting::new(verdict).send(&self.link.socket, &[]);
                return Next::Close;
            }
        }
        loop {
            match message::decode(&mut self.inbox, MAX_CALL_BYTES) {
                Ok(None) => return Next::Serve,
                Ok(Some(Call::Stop)) => return Next::Stop,
                Ok(Some(Call::Stats)) => {
                    let mut stats = shared.lock().stats();
                    stats.log = log.map(Into::into);
                    self.link.send(&Reply::Stats(Box::new(stats)));
                }
                Ok(Some(Call::File(query))) => {
                    shared.lock().call(FileCall { peer: self.link.id, query: *query });
                }
                Err(_) => {
                    self.link.cut_off("it sent bytes that are no message");
                    return Next::Close;
                }
            }
        }
    }

    fn greet(&mut self, shared: &Arc<Shared>) -> Result<(), u64> {
        let greeting = Greeting::parse(&self.inbox)
            .filter(|greeting| greeting.version == VERSION)
            .ok_or(WRONG_VERSION)?;
        self.inbox.drain(..GREETING_BYTES);
        let (mailbox, descriptor) = Mailbox::create().map_err(|_| FULL)?;
        let mut scheduler = shared.lock();
        let descriptors = [scheduler.store.arena.descriptor(), descriptor.as_fd()];
        Greeting::new(WELCOME).send(&self.link.socket, &descriptors).map_err(|_| FULL)?;
        scheduler.add_peer(self.link.clone(), mailbox, greeting.detail);
        self.greeted = true;
        Ok(())
    }
}
