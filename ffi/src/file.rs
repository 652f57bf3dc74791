//! Streams a file that is no image, such as annotations, from a disk or a server.

use std::cell::Cell;
use std::ffi::c_char;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::rc::Rc;

use tilecache_client::{Error, ErrorKind, Result, check_interrupt};
use tilecache_formats::read_file;
use tilecache_protocol::url::{is_url, without_query};

use crate::find::asking_about;

/// The interrupt check runs once for each buffer of this size.
const BUFFER_BYTES: usize = 1 << 20;

pub(crate) trait Stream: Read + Seek {}

impl<T: Read + Seek> Stream for T {}

/// The path as errors give it, and the file. One on a server is downloaded whole.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn open(path: *const c_char) -> Result<(PathBuf, Box<dyn Stream>)> {
    // SAFETY: as above.
    let (caller, path) = unsafe { asking_about(path) }?;
    if is_url(&path) {
        let bytes = read_file(&caller, without_query(&path))?;
        return Ok((path, Box::new(Cursor::new(bytes))));
    }
    let file = File::open(&path).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "no such file"),
        _ => Error::io("open it", cause),
    });
    let file = file.map_err(|error| error.at(path.display()))?;
    Ok((path, Box::new(file)))
}

/// A stream that fails once the thread's interrupt check does.
pub(crate) struct Watched {
    stream: Box<dyn Stream>,
    interruption: Rc<Cell<Option<Error>>>,
}

impl Read for Watched {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Err(error) = check_interrupt() {
            self.interruption.set(Some(error.clone()));
            return Err(io::Error::other(error));
        }
        self.stream.read(out)
    }
}

impl Seek for Watched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }
}

/// Runs a parser that Ctrl-C can stop. The error is then the interruption, whatever the parser made of it.
pub(crate) fn interruptibly<T>(
    stream: Box<dyn Stream>,
    parse: impl FnOnce(BufReader<Watched>) -> Result<T>,
) -> Result<T> {
    let interruption = Rc::new(Cell::new(None));
    let watched = Watched { stream, interruption: interruption.clone() };
    let parsed = parse(BufReader::with_capacity(BUFFER_BYTES, watched));
    interruption.take().map_or(parsed, Err)
}
