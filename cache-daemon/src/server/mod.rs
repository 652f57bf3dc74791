//! The thread that owns the sockets. It never waits for a client or for storage.

mod link;
mod listener;
mod session;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, geteuid};
use tilecache_protocol::address::Address;
use tilecache_protocol::fork::{Process, ProcessLocal};
use tilecache_protocol::handshake::{FULL, Greeting, WRONG_USER};
use tilecache_protocol::{Error, Result};

pub(crate) use self::link::Link;
use self::listener::Listener;
use self::session::{Next, Session};
use crate::machine::{self, Descriptors};
use crate::scheduler::Shared;
use crate::{Config, format_size};

const LISTENER: u64 = 0;
const STOP: u64 = 1;
/// How often stalled jobs are looked for, in milliseconds, while there are jobs.
const BUSY_TICK: u16 = 20;
const IDLE_TICK: u16 = 1000;

pub(crate) struct OwnedEpoll(Epoll);
type Poller = ProcessLocal<OwnedEpoll>;

impl AsFd for OwnedEpoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// Ends [`Server::run`] from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<ProcessLocal<EventFd>>);

impl Stopper {
    /// Asks the server to stop.
    pub fn stop(&self) {
        let _ = self.0.write(1);
    }
}

/// A daemon that is listening.
pub struct Server {
    config: Config,
    listener: Listener,
    poller: Arc<Poller>,
    stopper: Stopper,
    shared: Arc<Shared>,
    sessions: HashMap<u64, Session>,
    last_id: u64,
    most_sessions: usize,
    fixed_threads: Option<usize>,
}

impl Server {
    /// Makes the arena and starts to listen. Clients are served once [`Self::run`] is called.
    pub fn bind(config: Config) -> Result<Self> {
        crate::find_openslide();
        let (slots, fixed_threads, descriptors) =
            (config.slots()?, config.fixed_threads()?, Descriptors::share_out());
        let threads = fixed_threads.unwrap_or_else(machine::parallelism);
        let shared = Shared::new(slots, threads, descriptors)
            .map_err(|error| Error::io("make the arena", error))?;
        let listener = Listener::bind(&config.address)?;
        let watch = || {
            let poller = ProcessLocal::create(|| {
                Ok(OwnedEpoll(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
            })?;
            let stop = ProcessLocal::create(|| Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))?;
            poller.0.add(&*listener.socket, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
            poller.0.add(&*stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
            io::Result::Ok((Arc::new(poller), Stopper(Arc::new(stop))))
        };
        let (poller, stopper) = watch().map_err(|error| Error::io("watch the socket", error))?;
        let size = format_size(shared.lock().stats().arena_bytes);
        tracing::info!(
            "listening on {:?} with {slots} slots in {size}, and {threads} threads",
            config.address.as_os_str()
        );
        let most_sessions = descriptors.clients;
        Ok(Self {
            config,
            listener,
            poller,
            stopper,
            shared,
            sessions: HashMap::new(),
            last_id: STOP,
            most_sessions,
            fixed_threads,
        })
    }

    /// A handle that stops the server.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves clients until it is stopped, or has been idle for [`Config::idle_exit`].
    pub fn run(mut self) -> Result<()> {
        let result = self.serve();
        // The address is free before any client learns of the end.
        drop(self.listener);
        self.shared.shut_down();
        self.sessions.values().for_each(|session| session.link.close());
        tracing::info!("stopped");
        result
    }

    /// Runs the server on a thread of this process.
    pub fn spawn(self) -> Result<Background> {
        let (address, stopper) = (self.config.address.clone(), self.stopper());
        let thread = std::thread::Builder::new().name("tilecache".into()).spawn(|| self.run());
        let thread = thread.map_err(|error| Error::io("start a thread", error))?;
        Ok(Background { address, stopper, thread: Some(thread), owner: Process::current() })
    }

    fn serve(&mut self) -> Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        // Clients whose rings have more than one turn's worth.
        let mut ready = BTreeSet::new();
        let (mut tick, mut last_client) = (IDLE_TICK, Instant::now());
        loop {
            let count =
                match self.poller.0.wait(&mut events, if ready.is_empty() { tick } else { 0 }) {
                    Err(Errno::EINTR) => 0,
                    other => other.map_err(|error| Error::io("wait for clients", error))?,
                };
            if !self.sessions.is_empty() {
                last_client = Instant::now();
            }
            for event in &events[..count] {
                match (event.data(), self.sessions.get_mut(&event.data())) {
                    (LISTENER, _) => self.accept(),
                    (STOP, _) => return Ok(()),
                    (id, Some(session)) => {
                        if event.events().contains(EpollFlags::EPOLLOUT) {
                            session.link.flush();
                        }
                        match session.read(&self.shared, self.config.log.as_deref()) {
                            Next::Serve => drop(ready.insert(id)),
                            Next::Close => self.close(id),
                            Next::Stop => return Ok(()),
                        }
                    }
                    _ => {}
                }
            }
            let mut scheduler = self.shared.lock();
            ready.retain(|&id| scheduler.take_requests(id));
            tick = if scheduler.tick() { BUSY_TICK } else { IDLE_TICK };
            if self.sessions.is_empty()
                && self.config.idle_exit.is_some_and(|idle| last_client.elapsed() >= idle)
            {
                return Ok(());
            }
        }
    }

    fn accept(&mut self) {
        let socket = match self.listener.accept() {
            Ok(socket) => socket,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            Err(error) => {
                // The client is still waiting, so without a pause this would spin.
                tracing::warn!("cannot accept a client: {error}");
                return std::thread::sleep(Duration::from_millis(BUSY_TICK.into()));
            }
        };
        let refuse = |verdict| drop(Greeting::new(verdict).send(&socket, &[]));
        let Some(client) = getsockopt(&*socket, PeerCredentials)
            .ok()
            .filter(|client| client.uid() == geteuid().as_raw())
        else {
            return refuse(WRONG_USER);
        };
        if self.sessions.len() >= self.most_sessions {
            return refuse(FULL);
        }
        if machine::widen_to(Pid::from_raw(client.pid())) {
            let threads = self.fixed_threads.unwrap_or_else(machine::parallelism);
            self.shared.lock().pool.resize(threads, machine::own_cpus());
        }
        self.last_id += 1;
        if let Ok(link) = Link::new(self.last_id, socket, self.poller.clone()) {
            self.sessions.insert(self.last_id, Session::new(link));
        }
    }

    fn close(&mut self, id: u64) {
        if let Some(session) = self.sessions.remove(&id) {
            session.link.close();
            self.shared.lock().remove_peer(id);
        }
    }
}

/// A server on threads of this process. Dropping it stops them.
pub struct Background {
    address: Address,
    stopper: Stopper,
    thread: Option<JoinHandle<Result<()>>>,
    owner: Process,
}

impl Background {
    /// Where it listens. Other processes can connect too.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if self.owner.is_current() => {
                self.stopper.stop();
                let _ = thread.join();
            }
            // A forked child has no such thread, and the server is its parent's.
            thread => std::mem::forget(thread),
        }
    }
}
