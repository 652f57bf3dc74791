//! A connection to a daemon, or a cache inside this process.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use tilecache_client::{Address, Client, ConnectOptions, Error, Result};
use tilecache_server::{Background, Config, Server};

use crate::arguments::{give, required, text};
use crate::bytes::tilecache_bytes;
use crate::error::{call, tilecache_status};

/// A client of a daemon, or of a cache inside this process.
pub struct tilecache_cache {
    client: Client,
    _server: Option<Background>,
}

pub(crate) fn client(cache: Option<&tilecache_cache>) -> Result<&Client> {
    Ok(&required(cache, "cache")?.client)
}

/// A flag of tilecache_cache_connect(): fail if no daemon listens, rather than start one.
pub const TILECACHE_NO_AUTOSTART: u32 = 1;
/// A flag of tilecache_cache_connect(): keep tilecache_cache_get_warning() off standard error.
pub const TILECACHE_QUIET: u32 = 2;

/// The daemon's main counters. tilecache_stats_get_json() has all of them.
#[repr(C)]
pub struct tilecache_stats {
    /// Tile lookups that the arena answered.
    pub hits: u64,
    /// Tile lookups that waited for the daemon.
    pub misses: u64,
    /// Patches read.
    pub patches: u64,
    /// Tiles written to the arena.
    pub tiles_decoded: u64,
    /// Tiles dropped to make room.
    pub evictions: u64,
    /// Decodes and opens that failed.
    pub errors: u64,
    /// Pins held now.
    pub pinned: u64,
    /// Clients connected now.
    pub clients: u64,
}

/// The library's version. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_version_get() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Reads a size such as "4GiB", "4G" or "512 mb", in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_size_parse(
    size: *const c_char,
    out: Option<&mut MaybeUninit<u64>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    let size = unsafe { text(size) };
    call(|| {
        give(out, tilecache_protocol::size::parse_size(&required(size, "size")?.to_string_lossy())?)
    })
}

/// Connects to the daemon on `socket`, and starts it if nobody listens. NULL means TILECACHE_SOCKET
/// or the default. `timeout` is how many seconds a call may wait without progress; zero means
/// TILECACHE_TIMEOUT or 60. `flags` is any of TILECACHE_NO_AUTOSTART and TILECACHE_QUIET. Close the
/// cache when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_cache_connect(
    socket: *const c_char,
    timeout: f64,
    flags: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_cache>>>,
) -> tilecache_status {
    call(|| {
        let mut options = ConnectOptions::from_env()?;
        // SAFETY: the header's rules.
        options.address = unsafe { text(socket) }.map_or(options.address, Address::new);
        options.autostart &= flags & TILECACHE_NO_AUTOSTART == 0;
        options.quiet = flags & TILECACHE_QUIET != 0;
        if timeout != 0.0 {
            options.timeout = Duration::try_from_secs_f64(timeout).map_err(|_| {
                Error::invalid(format!(
                    "the timeout must be a positive number of seconds, not {timeout}"
                ))
            })?;
        }
        give(out, Box::new(tilecache_cache { client: Client::connect(options)?, _server: None }))
    })
}

/// Starts a cache of `memory` bytes on threads of this process. Zero means the default, for
/// `threads` too. Forked children can use it, and so can others through its socket, until this
/// process closes it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_start(
    memory: u64,
    threads: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_cache>>>,
) -> tilecache_status {
    call(|| {
        let mut options = ConnectOptions::from_env()?;
        let mut config = Config::private();
        config.memory = (memory > 0).then_some(memory);
        config.threads = (threads > 0).then_some(threads as usize);
        let server = Server::bind(config)?.spawn()?;
        options.address = server.address().clone();
        options.autostart = false;
        give(
            out,
            Box::new(tilecache_cache { client: Client::connect(options)?, _server: Some(server) }),
        )
    })
}

/// The cache's socket, as tilecache_cache_connect() takes it. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_get_socket(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        give(out, tilecache_bytes::new(client(cache)?.options().address.as_os_str().as_bytes()))
    })
}

/// Empty, unless the daemon that was found has another budget or number of threads than
/// TILECACHE_MEMORY, TILECACHE_FILE_MEMORY and TILECACHE_THREADS ask for. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_get_warning(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| give(out, tilecache_bytes::new(client(cache)?.warning().unwrap_or_default())))
}

/// Disconnects, and stops a cache that this process started; a forked child leaves it running.
/// Images and views stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_close(cache: Option<Box<tilecache_cache>>) {
    drop(cache);
}

/// Fills in the daemon's main counters.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stats_get(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_stats>>,
) -> tilecache_status {
    call(|| {
        let tilecache_client::Stats {
            hits,
            misses,
            patches,
            tiles_decoded,
            evictions,
            errors,
            pinned,
            clients,
            ..
        } = client(cache)?.stats()?;
        give(
            out,
            tilecache_stats {
                hits,
                misses,
                patches,
                tiles_decoded,
                evictions,
                errors,
                pinned,
                clients,
            },
        )
    })
}

/// All of the daemon's counters, as a JSON object. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stats_get_json(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| give(out, tilecache_bytes::new(serde_json::json!(client(cache)?.stats()?).to_string())))
}
