//! Connecting

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use tilecache_client::{Address, Client, ConnectOptions, Error, Result};
use tilecache_protocol::cpus;
use tilecache_protocol::size::parse_size;
use tilecache_server::{Background, Config, Server};

use crate::arguments::{c_string, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};

/// A connection to a daemon, which is either a separate process or runs inside this one.
pub struct tilecache_cache {
    client: Client,
    _daemon: Option<Background>,
}

pub(crate) fn client(cache: Option<&tilecache_cache>) -> Result<&Client> {
    Ok(&required(cache, "cache")?.client)
}

/// Flag for tilecache_cache_connect(): fail if no daemon is running, instead of starting one.
pub const TILECACHE_NO_AUTOSTART: u32 = 1;
/// Flag for tilecache_cache_connect(): do not print tilecache_cache_get_warning() to stderr.
pub const TILECACHE_QUIET: u32 = 2;

/// Connects to a daemon, and starts one if none is running. Release the result with
/// tilecache_cache_close().
///
/// - `socket`: the daemon's address. NULL means $TILECACHE_SOCKET, or else the default address.
/// - `timeout`: the seconds that a call may wait without progress. Zero means $TILECACHE_TIMEOUT,
///   or else 60.
/// - `flags`: zero, or a bitwise OR of TILECACHE_NO_AUTOSTART and TILECACHE_QUIET.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_cache_connect(
    socket: *const c_char,
    timeout: f64,
    flags: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_cache>>>,
) -> tilecache_status {
    catch_errors(|| {
        let mut options = ConnectOptions::from_env()?;
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        options.address = unsafe { c_string(socket) }.map_or(options.address, Address::new);
        options.autostart &= flags & TILECACHE_NO_AUTOSTART == 0;
        options.quiet = flags & TILECACHE_QUIET != 0;
        if timeout != 0.0 {
            options.timeout = Duration::try_from_secs_f64(timeout).map_err(|_| {
                Error::invalid(format!(
                    "the timeout must be a positive number of seconds, not {timeout}"
                ))
            })?;
        }
        let client = Client::connect(options)?;
        set_output(out, Box::new(tilecache_cache { client, _daemon: None }))
    })
}

/// Starts a daemon on threads of this process, and connects to it. `memory` is the budget in bytes
/// for cached tiles, and `threads` is the number of decodes that may run at once. Zero selects the
/// default for either. Forked children can use the cache, and other processes can connect to its
/// socket, until this process calls tilecache_cache_close().
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_start(
    memory: u64,
    threads: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_cache>>>,
) -> tilecache_status {
    catch_errors(|| {
        let mut options = ConnectOptions::from_env()?;
        let mut config = Config::private();
        config.memory = (memory > 0).then_some(memory);
        config.threads = (threads > 0).then_some(threads as usize);
        let daemon = cpus::unbound(|| Server::bind(config)?.spawn())?;
        options.address = daemon.address().clone();
        options.autostart = false;
        let client = Client::connect(options)?;
        set_output(out, Box::new(tilecache_cache { client, _daemon: Some(daemon) }))
    })
}

/// Gets the daemon's address, in the form that tilecache_cache_connect() takes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_get_socket(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let address = &client(cache)?.options().address;
        set_output(out, tilecache_bytes::new(address.as_os_str().as_bytes()))
    })
}

/// Gets a warning if the daemon was already running with other settings than $TILECACHE_MEMORY,
/// $TILECACHE_FILE_MEMORY or $TILECACHE_THREADS ask for. Otherwise the text is empty.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_get_warning(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        set_output(out, tilecache_bytes::new(client(cache)?.warning().unwrap_or_default()))
    })
}

/// Disconnects. If this process made the cache with tilecache_cache_start(), the daemon stops too;
/// closing it in a forked child leaves it running. Images and views stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_cache_close(cache: Option<Box<tilecache_cache>>) {
    drop(cache);
}

/// Converts a size such as "4GiB", "4G" or "512 mb" to bytes. Every unit is a power of 1024.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_size_parse(
    size: *const c_char,
    out: Option<&mut MaybeUninit<u64>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
    let size = unsafe { c_string(size) };
    catch_errors(|| set_output(out, parse_size(&required(size, "size")?.to_string_lossy())?))
}
