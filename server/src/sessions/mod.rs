//! The session loop: one thread that accepts clients, and reads their sockets and rings under
//! epoll. It never blocks on a client or on storage.

mod listener;
mod session;
mod session_loop;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use tilecache_protocol::address::Address;
use tilecache_protocol::arena::Arena;
use tilecache_protocol::fork::{CloseOnFork, Process};
use tilecache_protocol::handshake::{Greeting, OUT_OF_RESOURCES, WRONG_USER};
use tilecache_protocol::limits::Limits;
use tilecache_protocol::size::format_size;
use tilecache_protocol::{Error, Result};
use tilecache_storage::Backends;

use self::listener::Listener;
use self::session_loop::SessionLoop;
use crate::config::Config;
use crate::machine::Allowance;
use crate::peers::{Connection, DOORBELL, Poller};
use crate::work::{Shared, TICK, start_first_worker};

const LISTENER_TOKEN: u64 = 0;
const STOP_TOKEN: u64 = 1;

/// A pipe that is never written. It closes however the daemon exits; clients then unmap the arena.
struct LivenessPipe {
    read_end: CloseOnFork<PipeReader>,
    _write_end: CloseOnFork<PipeWriter>,
}

impl LivenessPipe {
    fn new() -> io::Result<Self> {
        let mut reader = None;
        let write_end = CloseOnFork::create(|| {
            let ends = io::pipe()?;
            reader = Some(ends.0);
            Ok(ends.1)
        })?;
        let read_end = CloseOnFork::create(|| reader.ok_or(io::ErrorKind::Other.into()))?;
        Ok(Self { read_end, _write_end: write_end })
    }
}

fn create_eventfd() -> io::Result<CloseOnFork<EventFd>> {
    CloseOnFork::create(|| Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
}

/// Ends [`Server::run`] from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<CloseOnFork<EventFd>>);

impl Stopper {
    /// Asks the daemon to stop.
    pub fn stop(&self) {
        let _ = self.0.write(1);
    }
}

/// A daemon that is listening.
pub struct Server {
    config: Config,
    listener: Listener,
    poller: Arc<CloseOnFork<Poller>>,
    stopper: Stopper,
    liveness_pipe: LivenessPipe,
    shared: Arc<Shared>,
    session_loop: SessionLoop,
    last_id: u64,
    max_sessions: usize,
}

impl Server {
    /// Creates the arena and starts to listen. Clients are served once [`Self::run`] is called.
    pub fn bind(config: Config) -> Result<Self> {
        tilecache_formats::find_openslide();
        let settings = config.settings()?;
        let allowance = Allowance::within(&Limits::find());
        let shared = Shared::new(settings, allowance, Backends::new(&config.disk_defaults())?)
            .map_err(|error| Error::io("create the arena", error))?;
        let listener = Listener::bind(&config.address)?;
        let create_poller = || {
            let poller =
                CloseOnFork::create(|| Ok(Poller(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)))?;
            let stop = create_eventfd()?;
            let readable = |token| EpollEvent::new(EpollFlags::EPOLLIN, token);
            poller.0.add(&*listener.socket, readable(LISTENER_TOKEN))?;
            poller.0.add(&*stop, readable(STOP_TOKEN))?;
            io::Result::Ok((Arc::new(poller), Stopper(Arc::new(stop)), LivenessPipe::new()?))
        };
        let (poller, stopper, liveness_pipe) =
            create_poller().map_err(|error| Error::io("watch the socket", error))?;
        start_first_worker(&shared).map_err(|error| Error::io("start a thread", error))?;
        let slots = shared.store.arena.slots();
        tracing::info!(
            "listening on {:?} with {slots} slots in {}, and {} threads",
            config.address.as_os_str(),
            format_size(Arena::bytes_for(slots) as u64),
            settings.threads
        );
        Ok(Self {
            session_loop: SessionLoop::new(shared.clone(), config.log.clone()),
            config,
            listener,
            poller,
            stopper,
            liveness_pipe,
            shared,
            last_id: STOP_TOKEN,
            max_sessions: allowance.clients,
        })
    }

    /// A handle that stops the daemon.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves clients until the daemon is stopped, or has been idle for [`Config::idle_exit`].
    pub fn run(mut self) -> Result<()> {
        let result = self.serve();
        // Free the address before any client learns of the shutdown and starts a new daemon.
        drop(self.listener);
        self.shared.shut_down();
        self.session_loop.close();
        tracing::info!("stopped");
        result
    }

    /// Runs the daemon on a background thread of this process.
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
        while !self.session_loop.must_stop {
            let timeout_ms = self.session_loop.run_once().as_micros().div_ceil(1000) as u16;
            let count = match self.poller.0.wait(&mut events, timeout_ms) {
                Err(Errno::EINTR) => 0,
                other => other.map_err(|error| Error::io("wait for clients", error))?,
            };
            if self.session_loop.session_count() > 0 {
                last_client = Instant::now();
            }
            for event in &events[..count] {
                match event.data() {
                    LISTENER_TOKEN => self.accept(),
                    STOP_TOKEN => return Ok(()),
                    token @ DOORBELL.. => self.session_loop.handle_doorbell(token - DOORBELL),
                    id => {
                        let is_writable = event.events().contains(EpollFlags::EPOLLOUT);
                        let liveness_pipe = self.liveness_pipe.read_end.as_fd();
                        self.session_loop.handle_socket_event(id, is_writable, liveness_pipe);
                    }
                }
            }
            if self.session_loop.session_count() == 0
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
                // The connection stays in the backlog, so the loop would spin without this sleep.
                tracing::warn!("cannot accept a client: {error}");
                return std::thread::sleep(TICK);
            }
        };
        let refuse = |status| drop(Greeting::new(status).send(&socket, &[]));
        let client = getsockopt(&*socket, PeerCredentials).ok();
        let Some(client) = client.filter(|client| client.uid() == geteuid().as_raw()) else {
            return refuse(WRONG_USER);
        };
        if self.session_loop.session_count() >= self.max_sessions {
            return refuse(OUT_OF_RESOURCES);
        }
        let Ok(doorbell) = create_eventfd() else { return refuse(OUT_OF_RESOURCES) };
        self.last_id += 1;
        let poller = self.poller.clone();
        if let Ok(connection) =
            Connection::new(self.last_id, client.pid(), socket, doorbell, poller)
        {
            self.session_loop.add(connection);
        }
    }
}

/// A daemon that runs on threads of this process. Dropping it stops the daemon.
pub struct Background {
    address: Address,
    stopper: Stopper,
    thread: Option<JoinHandle<Result<()>>>,
    owner: Process,
}

impl Background {
    /// The address that the daemon listens on. Other processes can connect to it too.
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
            // In a forked child the thread does not exist, and the daemon belongs to the parent.
            thread => std::mem::forget(thread),
        }
    }
}
