//! `tilecache serve`

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use tilecache_client::{Address, Error, ErrorKind, Result};
use tilecache_protocol::size::parse_size;
use tilecache_server::{Config, Server};

use crate::container::Container;
use crate::detach;

/// How long a daemon that a client started keeps running after its last client disconnects.
const IDLE_EXIT: Duration = Duration::from_secs(30);

/// Run a daemon in the foreground, until SIGTERM or Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache serve --memory 4GiB --socket /tmp/job.sock")]
pub struct Serve {
    /// Shared memory for decoded tiles (the arena), such as 4G or 512MiB [default:
    /// $TILECACHE_MEMORY, else 64MiB for each CPU (or --threads) but at least 1GiB, within a
    /// quarter of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// The maximum number of concurrent decodes [default: $TILECACHE_THREADS, else the number of
    /// CPUs that clients may use]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Memory for keeping slow-to-open slides open, such as those that OpenSlide reads [default:
    /// $TILECACHE_FILE_MEMORY, else 4GiB or a quarter of the memory limit left after the arena,
    /// whichever is less]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_memory: Option<u64>,
    /// A local folder in which to cache remote files, for jobs that do not set their own [default:
    /// $TILECACHE_DISK, else no disk cache]
    #[arg(long, value_name = "FOLDER")]
    disk: Option<PathBuf>,
    /// The maximum size of the disk cache [default: $TILECACHE_DISK_SIZE, else a tenth of the disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_size: Option<u64>,
    /// Run in the background, and exit when idle. Clients use this to start a daemon
    #[arg(long, hide = true)]
    detach: bool,
}

impl Serve {
    pub fn run(self, address: Address) -> Result<()> {
        let mut config = Config::new(address);
        config.memory = self.memory;
        config.threads = self.threads;
        config.file_memory = self.file_memory;
        config.disk = self.disk;
        config.disk_size = self.disk_size;
        let mut background = None;
        if self.detach {
            let detached = detach::detach().map_err(|error| Error::io("detach", error))?;
            config.idle_exit = Some(IDLE_EXIT);
            config.log = Some(detached.log_path.clone());
            background = Some(detached);
        }
        let is_capped = background.as_ref().is_some_and(|detached| detached.log_is_in_memory);
        tracing_subscriber::fmt()
            .with_target(false)
            .with_writer(move || detach::log_writer(is_capped))
            .log_internal_errors(false)
            .init();
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }
        // Block signals before any thread starts, so that only the thread below receives them.
        let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        // With SIGXFSZ blocked, a write past `ulimit -f` fails instead of killing the daemon.
        let blocked = signals | Signal::SIGXFSZ;
        blocked.thread_block().map_err(|error| Error::io("block signals", error))?;
        #[cfg(target_env = "gnu")]
        crate::heap::tune();

        let start = || {
            let server = Server::bind(config)?;
            stop_after(&server, move || _ = signals.wait())?;
            if let Some(container) = self.detach.then(Container::find).flatten() {
                stop_after(&server, || container.wait_for_end())?;
            }
            Result::Ok(server)
        };
        let bound = start();
        if let Some(detached) = background {
            // If another daemon bound the address first, report success: the client can use it.
            detached.report(bound.as_ref().err().filter(|error| error.kind() != ErrorKind::Daemon));
        }
        bound?.run()
    }
}

/// Stops the daemon once `wait`, which runs on a new thread, returns.
fn stop_after(server: &Server, wait: impl FnOnce() + Send + 'static) -> Result<()> {
    let stopper = server.stopper();
    let thread = std::thread::Builder::new().spawn(move || {
        wait();
        stopper.stop();
    });
    thread.map(drop).map_err(|error| Error::io("start a thread", error))
}
