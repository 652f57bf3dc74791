//! Reads annotation and PNG files from a disk or a server, in a way that can be interrupted.

use std::cell::Cell;
use std::ffi::c_char;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::rc::Rc;

use tilecache_client::{Error, Result, check_interrupt};
use tilecache_formats::{from_io, read_file};
use tilecache_protocol::allocation::ensure_room;

use crate::find::parse_location;

/// The size of the read buffer. The interrupt check runs each time the buffer is refilled.
const BUFFER_BYTES: usize = 1 << 20;
/// The memory that a parser may need for each byte of its file.
const PARSED_BYTES: usize = 8;

trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// A reader that runs the thread's interrupt check and checks for memory before each read, and
/// records why a read failed.
pub(crate) struct InterruptibleReader {
    stream: Box<dyn ReadSeek>,
    bytes_read: usize,
    failure: Rc<Cell<Option<Error>>>,
}

impl Read for InterruptibleReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let checked = check_interrupt().and_then(|()| ensure_room(PARSED_BYTES * self.bytes_read));
        let error = match checked.map(|()| self.stream.read(out)) {
            Ok(Err(cause)) if cause.kind() != io::ErrorKind::Interrupted => from_io(cause),
            Ok(read) => return read.inspect(|count| self.bytes_read += count),
            Err(error) => error,
        };
        self.failure.set(Some(error.clone()));
        Err(io::Error::other(error))
    }
}

impl Seek for InterruptibleReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }
}

/// Runs `parse` on a local file, or on a remote file that is downloaded whole. A failed or
/// interrupted read overrides the result, since a parser may swallow it or report it as damage.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn parse_file<T>(
    path: *const c_char,
    parse: impl FnOnce(&Path, BufReader<InterruptibleReader>) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller guarantees that `path` is null or a C string.
    let (storage, path) = unsafe { parse_location(path) }?;
    let stream: Box<dyn ReadSeek> = if path.is_url() {
        Box::new(Cursor::new(read_file(&storage, path.name())?))
    } else {
        Box::new(File::open(path.name()).map_err(|cause| from_io(cause).at(&path))?)
    };
    let failure = Rc::new(Cell::new(None));
    let reader = InterruptibleReader { stream, bytes_read: 0, failure: failure.clone() };
    let parsed = parse(path.name(), BufReader::with_capacity(BUFFER_BYTES, reader));
    failure.take().map_or(parsed, |error| Err(error.at(&path)))
}
