//! Streams a file that is no image, such as annotations, from a disk or a server.

use std::cell::Cell;
use std::ffi::c_char;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::rc::Rc;

use tilecache_client::{Error, Location, Result, check_interrupt};
use tilecache_formats::{from_io, read_file};

use crate::find::asking_about;

/// The interrupt check runs once for each buffer of this size.
const BUFFER_BYTES: usize = 1 << 20;

pub(crate) trait Stream: Read + Seek {}

impl<T: Read + Seek> Stream for T {}

/// The file's location, and its bytes. One on a server is downloaded whole.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn open(path: *const c_char) -> Result<(Location, Box<dyn Stream>)> {
    // SAFETY: as above.
    let (caller, path) = unsafe { asking_about(path) }?;
    if path.is_url() {
        let bytes = read_file(&caller, path.name())?;
        return Ok((path, Box::new(Cursor::new(bytes))));
    }
    let file = File::open(path.name()).map_err(|cause| from_io(cause).at(&path))?;
    Ok((path, Box::new(file)))
}

/// A stream that fails once the thread's interrupt check does, and notes why a read failed.
pub(crate) struct Watched {
    stream: Box<dyn Stream>,
    failure: Rc<Cell<Option<Error>>>,
}

impl Read for Watched {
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

impl Seek for Watched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }
}

/// Runs a parser that Ctrl-C can stop. An interruption or a failed read is the error, whatever the
/// parser made of it.
pub(crate) fn interruptibly<T>(
    location: &Location,
    stream: Box<dyn Stream>,
    parse: impl FnOnce(BufReader<Watched>) -> Result<T>,
) -> Result<T> {
    let failure = Rc::new(Cell::new(None));
    let watched = Watched { stream, failure: failure.clone() };
    let parsed = parse(BufReader::with_capacity(BUFFER_BYTES, watched));
    failure.take().map_or(parsed, |error| Err(error.at(location)))
}
