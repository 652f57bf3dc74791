//! The `tilecache` command.

mod caption;
mod container;
mod detach;
mod doctor;
mod files;
#[cfg(feature = "turbojpeg")]
mod generate;
#[cfg(target_env = "gnu")]
mod heap;
mod image;
mod info;
mod json;
mod preview;
mod read;
mod save;
mod serve;
mod stats;
mod threads;
mod verify;
mod warm;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{Args, CommandFactory, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use tilecache_client::{Address, Client, ConnectOptions, Error, ErrorKind, Location, Result};
use tilecache_protocol::allocation::ReservingAllocator;

#[global_allocator]
static ALLOCATOR: ReservingAllocator = ReservingAllocator;

const EXAMPLES: &str = "\
Examples:
  tilecache serve --memory 8G              run a daemon with a budget of 8 GiB
  tilecache stats --watch                  see why the GPU is idle
  tilecache doctor                         check the installation and the machine
  tilecache info --verify cohort/          check files for damage before training
  tilecache preview cohort/ -o seen.png    draw each slide's tissue and patches
  tilecache read a.svs --at 1000,2000 --size 512,512 -o patch.png

Exit codes: 0 success, 1 a file cannot be read or written, 2 bad usage or settings,
            3 no daemon can be reached or started";

static VERSION: LazyLock<String> = LazyLock::new(|| {
    tilecache_formats::find_openslide();
    format!(
        "{}\nprotocol version {}\ncodecs: {}\nOpenSlide: {}",
        env!("CARGO_PKG_VERSION"),
        tilecache_protocol::VERSION,
        tilecache_formats::codecs().join(", "),
        tilecache_formats::openslide_version().unwrap_or_else(|| "not found".into())
    )
});

/// A shared-memory tile cache for training on whole-slide images and 3D scans
#[derive(Parser)]
#[command(name = "tilecache", after_help = EXAMPLES, arg_required_else_help = true)]
struct Arguments {
    /// Print the version, the protocol version, the codecs and the OpenSlide version
    #[arg(short = 'V', long)]
    version: bool,
    #[command(flatten)]
    socket: SocketArg,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Stats(stats::Stats),
    Doctor(doctor::Doctor),
    /// Ask the daemon to exit
    Stop,
    Info(info::Info),
    Preview(preview::Preview),
    Read(read::Read),
    Warm(warm::Warm),
    #[cfg(feature = "turbojpeg")]
    Generate(generate::Generate),
    /// Print a tab completion script for a shell
    #[command(after_help = "Example:\n  source <(tilecache completions bash)")]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct SocketArg {
    /// The daemon's Unix socket: a path, or @NAME for an abstract socket [default:
    /// $TILECACHE_SOCKET, else one per user and batch job]
    #[arg(long, global = true, value_name = "PATH", display_order = 100)]
    socket: Option<OsString>,
}

impl SocketArg {
    fn address(&self) -> Address {
        self.socket.as_ref().map_or_else(Address::from_env, Address::new)
    }

    fn connect(&self, autostart: bool) -> Result<Client> {
        let mut options = ConnectOptions::from_env()?;
        options.address = self.address();
        options.autostart &= autostart;
        // Only a command that could have started the daemon warns that its settings differ.
        options.quiet = !autostart;
        Client::connect(options)
    }
}

/// Prints a line to standard output. Exits quietly if a reader such as `head` has closed the pipe.
fn print_line(text: impl std::fmt::Display) {
    if let Err(error) = writeln!(std::io::stdout(), "{text}") {
        let closed = error.kind() == std::io::ErrorKind::BrokenPipe;
        if !closed {
            eprintln!("error: cannot write the output: {error}");
        }
        std::process::exit(i32::from(!closed));
    }
}

/// A progress bar on standard error, shown only if that is a terminal.
fn progress_bar(total: u64, unit: &str) -> ProgressBar {
    let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left");
    let style = ProgressStyle::with_template(&template);
    ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

fn run(Arguments { version, socket, command }: Arguments) -> Result<ExitCode> {
    match command.filter(|_| !version) {
        None if version => print_line(format_args!("tilecache {}", *VERSION)),
        None => return Err(Error::invalid("name a command: see `tilecache --help`")),
        Some(Command::Serve(serve)) => serve.run(socket.address())?,
        Some(Command::Stats(stats)) => stats.run(&socket.connect(false)?)?,
        Some(Command::Doctor(doctor)) => return Ok(doctor.run(socket.address())),
        Some(Command::Stop) => socket.connect(false)?.stop_daemon()?,
        Some(Command::Info(info)) => return Ok(info.run()),
        Some(Command::Preview(preview)) => return preview.run(&socket),
        Some(Command::Read(read)) => read.run(&socket)?,
        Some(Command::Warm(warm)) => return warm.run(&socket.connect(true)?),
        #[cfg(feature = "turbojpeg")]
        Some(Command::Generate(generate)) => generate.run()?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tilecache", &mut script);
            print_line(String::from_utf8_lossy(&script));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Parses the command line. A usage error may quote an argument, so it is made from redacted ones.
fn parse_arguments() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|error| {
        let redacted = std::env::args_os().map(|word| Location::new(word).to_string());
        Arguments::try_parse_from(redacted).err().unwrap_or(error).exit()
    })
}

fn main() -> ExitCode {
    run(parse_arguments()).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        ExitCode::from(match error.kind() {
            ErrorKind::InvalidArgument => 2,
            ErrorKind::Daemon | ErrorKind::Timeout => 3,
            _ => 1,
        })
    })
}
