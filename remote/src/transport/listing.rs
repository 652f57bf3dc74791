//! Checks a page of a listing before `object_store` parses it.

use bytes::Bytes;
use object_store::path::Path as Key;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;

use crate::failure::{Cause, Failure, Outcome};

/// The root element of a page.
const ROOTS: [&str; 4] =
    ["ListBucketResult", "ListBucketV2Result", "ListObjectsV2Output", "EnumerationResults"];

/// What a page says of the next. `object_store` takes one with no token for the last.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Continuation {
    is_truncated: Option<String>,
    next_continuation_token: Option<String>,
}

/// An entry, as S3, Google or Azure writes it.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "Key", alias = "Prefix", alias = "Name")]
    key: String,
}

pub fn is_listing(uri: &http::Uri) -> bool {
    uri.query()
        .unwrap_or_default()
        .split('&')
        .any(|pair| ["list-type=2", "comp=list"].contains(&pair))
}

/// The page without its odd keys, unless it would pass for a complete listing that it is not.
pub fn checked(page: &[u8]) -> Outcome<Bytes> {
    let no_listing = || Failure::transient("the reply is no listing, or is cut short");
    let kept = without_odd_keys(page).ok_or_else(no_listing)?;
    let next: Continuation = quick_xml::de::from_reader(&*kept).map_err(|_| no_listing())?;
    let is_truncated = next.is_truncated.is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    if is_truncated && next.next_continuation_token.is_none_or(|token| token.is_empty()) {
        let message = "the listing is truncated, and the server gives no token to continue it, as it lacks ListObjectsV2: name longer prefixes, or each file";
        return Err(Failure::new(Cause::Other, message));
    }
    Ok(kept)
}

/// Takes out what is no file that could be read: the markers of folders, and keys with `//` or a
/// control character. For one of those, `object_store` would refuse the page. `None` if the page is
/// no listing.
fn without_odd_keys(page: &[u8]) -> Option<Bytes> {
    let mut reader = Reader::from_reader(page);
    let mut kept = Vec::with_capacity(page.len());
    let mut is_listing = false;
    loop {
        let start = reader.buffer_position() as usize;
        let mut is_folder = None;
        match reader.read_event().ok()? {
            Event::Eof => return is_listing.then(|| kept.into()),
            Event::Empty(tag) => is_listing |= ROOTS.contains(&tag.local_name().as_ref()),
            Event::Start(tag) => {
                is_listing |= ROOTS.contains(&tag.local_name().as_ref());
                is_folder = match tag.local_name().as_ref() {
                    "Contents" | "Blob" => Some(false),
                    "CommonPrefixes" | "BlobPrefix" => Some(true),
                    _ => None,
                };
                if is_folder.is_some() {
                    reader.read_to_end(tag.name()).ok()?;
                }
            }
            _ => {}
        }
        let text = page.get(start..reader.buffer_position() as usize)?;
        if is_folder.is_none_or(|is_folder| is_readable(text, is_folder)) {
            kept.extend_from_slice(text);
        }
    }
}

fn is_readable(entry: &[u8], is_folder: bool) -> bool {
    quick_xml::de::from_reader(entry).is_ok_and(|Entry { key }| {
        !key.starts_with('/') && (is_folder || !key.ends_with('/')) && Key::parse(key).is_ok()
    })
}
