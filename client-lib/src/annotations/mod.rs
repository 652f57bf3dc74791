//! Parses annotation files into polygons. To add a format, write a module with a `detect` and a
//! `read` function, and add a row to [`FORMATS`].

mod aperio;
mod asap;
mod classes;
mod geojson;
mod halo;
mod histomicstk;
mod json;
mod layers;
mod model;
mod ndpa;
mod xml;

use std::io::{Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use roxmltree::Node;
use tilecache_protocol::{Error, ErrorKind, Result};

pub use self::classes::Classes;
use self::model::ParseResult;
pub use self::model::{Annotations, Contour, Coordinates};

/// Format detection sees this many bytes from the start of a file.
const HEAD_BYTES: u64 = 64 << 10;

/// JSON is parsed as a stream, because an export of cell outlines can take gigabytes.
enum Format {
    Json { detect: fn(&str) -> bool, read: fn(&mut dyn Read) -> ParseResult<Annotations> },
    Xml { detect: fn(Node) -> bool, read: fn(Node) -> ParseResult<Annotations> },
}

/// The supported formats. The first one that detects a file parses it.
const FORMATS: &[Format] = &[
    Format::Json { detect: histomicstk::detect, read: histomicstk::read },
    Format::Json { detect: geojson::detect, read: geojson::read },
    Format::Xml { detect: asap::detect, read: asap::read },
    Format::Xml { detect: halo::detect, read: halo::read },
    Format::Xml { detect: aperio::detect, read: aperio::read },
    Format::Xml { detect: ndpa::detect, read: ndpa::read },
];

fn unknown(found: impl std::fmt::Display) -> Error {
    let message = format!(
        "{found}, so it is none of the annotations that tilecache reads: QuPath, HistomicsTK, ASAP, Aperio, HALO and Hamamatsu"
    );
    Error::new(ErrorKind::Unsupported, message)
}

fn damaged(cause: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Damaged, cause)
}

/// Returns the first `HEAD_BYTES` of a stream, and a reader that still yields the whole stream.
fn peek<'a>(mut stream: impl Read + 'a) -> Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    let read = stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
    read.map_err(|cause| damaged(format!("it cannot be read: {cause}")))?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// Parses an annotation file in any supported format, gzipped or not.
pub fn read(file: impl Read) -> Result<Annotations> {
    let (mut head, mut bytes) = peek(file)?;
    if head.starts_with(b"\x1f\x8b") {
        (head, bytes) = peek(MultiGzDecoder::new(bytes))?;
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let encoding = xml::declared_encoding(&head);
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    let (head, mut text) = peek(decoder.build(bytes))?;
    let head = String::from_utf8_lossy(&head);
    match head.trim_start().chars().next() {
        None => Err(damaged("the file is empty")),
        Some('<') => xml::with_root(&mut text, |root| {
            let reader = FORMATS.iter().find_map(|format| match format {
                Format::Xml { detect, read } if detect(root) => Some(read),
                _ => None,
            });
            let name = root.tag_name().name();
            reader.ok_or_else(|| unknown(format_args!("its root is <{name:.60}>")))?(root)
                .map_err(damaged)
        })
        .map_err(damaged)?,
        Some(_) => {
            let reader = FORMATS.iter().find_map(|format| match format {
                Format::Json { detect, read } if detect(&head) => Some(read),
                _ => None,
            });
            reader.ok_or_else(|| unknown("it is neither JSON nor XML"))?(&mut text).map_err(damaged)
        }
    }
}
