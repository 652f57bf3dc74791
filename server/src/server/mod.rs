//! The thread that owns the sockets. It never waits for a client or for storage.

mod desk;
mod listener;
mod session;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, geteuid};
use tilecache_protocol::address::Address;
use tilecache_protocol::arena::Arena;
use tilecache_protocol::fork::{Process, ProcessLocal};
use tilecache_protocol::handshake::{FULL, Greeting, WRONG_USER};
use tilecache_protocol::size::format_size;
use tilecache_protocol::{Error, Result};
use tilecache_remote::Network;

use self::desk::Desk;
use self::listener::Listener;
use crate::config::Config;
use crate::machine::{self, Descriptors};
use crate::peers::{Link, Poller};
use crate::work::{Shared, TICK};

const LISTENER: u64 = 0;
const STOP: u64 = 1;

/// A pipe that nothing is written to. It closes with the daemon, however that ends, and so tells
/// clients to let go of the arena.
struct Lifeline {
    for_clients: ProcessLocal<PipeReader>,
    _own: ProcessLocal<PipeWriter>,
}

impl Lifeline {
    fn new() -> io::Result<Self> {
        let mut reader = None;
        let own = ProcessLocal::create(|| {
            let ends = io::pipe()?;
            reader = Some(ends.0);
            Ok(ends.1)
        })?;
        let for_clients = ProcessLocal::create(|| reader.ok_or(io::ErrorKind::Other.into()))?;
        Ok(Self { for_clients, _own: own })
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
    poller: Arc<ProcessLocal<Poller>>,
    stopper: Stopper,
    lifeline: Lifeline,
    shared: Arc<Shared>,
    desk: Desk,
    last_id: u64,
    most_sessions: usize,
}

impl Server {
    /// Makes the arena and starts to listen. Clients are served once [`Self::run`] is called.
    pub fn bind(config: Config) -> Result<Self> {
        tilecache_formats::find_openslide();
        let settings = config.settings()?;
        let descriptors = Descriptors::share_out();
        let shared = Shared::new(settings, descriptors, Network::new(&config.disk_defaults())?)
            .map_err(|error| Error::io("make the arena", error))?;
        let listener = Listener::bind(&config.address)?;
        let watch = || {
            let poller =
                ProcessLocal::create(|| Ok(Poller(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)))?;
            let stop = ProcessLocal::create(|| Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))?;
            poller.0.add(&*listener.socket, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
            poller.0.add(&*stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
            io::Result::Ok((Arc::new(poller), Stopper(Arc::new(stop)), Lifeline::new()?))
        };
        let (poller, stopper, lifeline) =
            watch().map_err(|error| Error::io("watch the socket", error))?;
        let slots = shared.store.arena.slots();
        tracing::info!(
            "listening on {:?} with {slots} slots in {}, and {} threads",
            config.address.as_os_str(),
            format_size(Arena::bytes_for(slots) as u64),
            settings.threads
        );
        Ok(Self {
            desk: Desk::new(shared.clone(), config.log.clone()),
            config,
            listener,
            poller,
            stopper,
            lifeline,
            shared,
            last_id: STOP,
            most_sessions: descriptors.clients,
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
        self.desk.close();
        tracing::info!("stopped");
        result
    }

    /// Runs the server on a thread of this process.
    pub fn spawn(self) -> Result<Background> {
        let address = self.config.address.clone();
        let stopper = self.stopper();
        let thread = std::thread::Builder::new().name("tilecache".into()).spawn(|| self.run());
        let thread = thread.map_err(|error| Error::io("start a thread", error))?;
        Ok(Background { address, stopper, thread: Some(thread), owner: Process::current() })
    }

    fn serve(&mut self) -> Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        let mut last_client = Instant::now();
        while !self.desk.must_stop {
            let milliseconds = self.desk.work().as_micros().div_ceil(1000) as u16;
            let count = match self.poller.0.wait(&mut events, milliseconds) {
                Err(Errno::EINTR) => 0,
                other => other.map_err(|error| Error::io("wait for clients", error))?,
            };
            if self.desk.sessions() > 0 {
                last_client = Instant::now();
            }
            for event in &events[..count] {
                match event.data() {
                    LISTENER => self.accept(),
                    STOP => return Ok(()),
                    id => {
                        if event.events().contains(EpollFlags::EPOLLOUT) {
                            self.desk.flush(id);
                        }
                        self.desk.read(id, self.lifeline.for_clients.as_fd());
                    }
                }
            }
            if self.desk.sessions() == 0
                && self.config.idle_exit.is_some_and(|idle| last_client.elapsed() >= idle)
            {
                break;
            }
        }
        Ok(())
    }

    fn accept(&mut self) {
        let socket = match self.listener.accept() {
            Ok(socket) => socket,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            Err(error) => {
                // The client is still waiting, so without a pause this would spin.
                tracing::warn!("cannot accept a client: {error}");
                return std::thread::sleep(TICK);
            }
        };
        let refuse = |verdict| drop(Greeting::new(verdict).send(&socket, &[]));
        let Some(client) = getsockopt(&*socket, PeerCredentials)
            .ok()
            .filter(|client| client.uid() == geteuid().as_raw())
        else {
            return refuse(WRONG_USER);
        };
        if self.desk.sessions() >= self.most_sessions {
            return refuse(FULL);
        }
        if machine::widen_to(Pid::from_raw(client.pid())) {
            self.shared.follow_cpus();
        }
        self.last_id += 1;
        if let Ok(link) = Link::new(self.last_id, client.pid(), socket, self.poller.clone()) {
            self.desk.add(link);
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
