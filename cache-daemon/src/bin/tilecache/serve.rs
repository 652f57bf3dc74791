//! `tilecache serve`

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use tilecache_client::{Address, Error, ErrorKind, Result};
use tilecache_daemon::{Config, Server, parse_size};

use crate::detach;

/// How long a daemon that a client started outlives its last client.
const LINGER: Duration = Duration::from_secs(30);

/// Run a daemon in the foreground, until SIGTERM or Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache serve --memory 4GiB --socket /tmp/job.sock")]
pub struct Serve {
    /// The arena's size, such as 4G or 512MiB [default: $TILECACHE_MEMORY, else 1GiB or a quarter of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Decodes at once [default: $TILECACHE_THREADS, else the CPUs that clients may use]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The memory for keeping slides open that are slow to open, such as OpenSlide's [default: $TILECACHE_FILE_MEMORY, else 4GiB or a quarter of what the arena leaves]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_memory: Option<u64>,
    /// The disk cache's folder, for jobs that name none [default: $TILECACHE_DISK]
    #[arg(long, value_name = "FOLDER")]
    disk: Option<PathBuf>,
    /// The disk cache's budget [default: $TILECACHE_DISK_SIZE, else a tenth of the disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_size: Option<u64>,
    /// How a client starts a daemon: in the background, to exit when it is no longer used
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
        let mut starter = None;
        if self.detach {
            let detached = detach::detach().map_err(|error| Error::io("detach", error))?;
            config.idle_exit = Some(LINGER);
            config.log = Some(detached.log_path.clone());
            starter = Some(detached);
        }
        let capped = starter.as_ref().is_some_and(|starter| starter.log_is_in_memory);
        tracing_subscriber::fmt()
            .with_target(false)
            .with_writer(move || detach::log_writer(capped))
            .log_internal_errors(false)
            .init();
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }
        // Blocked before any thread starts, so that only the one below takes them.
        let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        // With this blocked, a write past `ulimit -f` only fails.
        (signals | Signal::SIGXFSZ)
            .thread_block()
            .map_err(|error| Error::io("block signals", error))?;
        #[cfg(target_env = "gnu")]
        crate::heap::tune();

        let bound = Server::bind(config);
        if let Some(starter) = starter {
            // Losing the election is success: the client has a daemon.
            starter.report(bound.as_ref().err().filter(|error| error.kind() != ErrorKind::Daemon));
        }
        let server = bound?;
        let stopper = server.stopper();
        std::thread::spawn(move || {
            let _ = signals.wait();
            stopper.stop();
        });
        server.run()
    }
}
