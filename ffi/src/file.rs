//! Reads annotation and PNG files from a disk or a server, in a way that can be interrupted.

use std::cell::Cell;
use std::ffi::c_char;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::rc::Rc;

use tilecache_client::{Error, Location, Result, check_interrupt};
use tilecache_formats::{from_io, read_file};

use crate::find::parse_location;

/// The size of the read buffer. The interrupt check runs each time the buffer is refilled.
const BUFFER_BYTES: usize = 1 << 20;

pub(crate) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// Opens a local file for streaming, or downloads a remote file whole.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn open(path: *const c_char) -> Result<(Location, Box<dyn ReadSeek>)> {
    // SAFETY: the caller guarantees that `path` is null or a C string.
    let (context, path) = unsafe { parse_location(path) }?;
    if path.is_url() {
        let bytes = read_file(&context, path.name())?;
        return Ok((path, Box::new(Cursor::new(bytes))));
    }
    let file = File::open(path.name()).map_err(|cause| from_io(cause).at(&path))?;
    Ok((path, Box::new(file)))
}

/// A reader that runs the thread's interrupt check before each read, and records why a read failed.
pub(crate) struct InterruptibleReader {
    stream: Box<dyn ReadSeek>,
    failure: Rc<Cell<Option<Error>>>,
}

impl Read for InterruptibleReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let error = match check_interrupt().map(|()| self.stream.read(out)) {
            Ok(Err(cause)) if cause.kind() != io::ErrorKind::Interrupted => from_io(cause),
            Ok(read) => return read,
            Err(interruption) => interruption,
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

/// Runs `parse` on the stream. If a read fails or is interrupted, that error replaces the parser's
/// result, since a parser may swallow it or report it as damage.
pub(crate) fn parse_interruptibly<T>(
    location: &Location,
    stream: Box<dyn ReadSeek>,
    parse: impl FnOnce(BufReader<InterruptibleReader>) -> Result<T>,
) -> Result<T> {
    let failure = Rc::new(Cell::new(None));
    let reader = InterruptibleReader { stream, failure: failure.clone() };
    let parsed = parse(BufReader::with_capacity(BUFFER_BYTES, reader));
    failure.take().map_or(parsed, |error| Err(error.at(location)))
}
