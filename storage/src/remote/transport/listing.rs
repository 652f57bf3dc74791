//! Validates and filters one page of a bucket listing before `object_store` parses it.

use bytes::Bytes;
use object_store::path::Path as Key;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;

use crate::remote::failure::{Failure, Result};

/// The names that object stores use for the root XML element of a listing page.
const ROOT_ELEMENTS: [&str; 4] =
    ["ListBucketResult", "ListBucketV2Result", "ListObjectsV2Output", "EnumerationResults"];

/// A page's pagination fields. `object_store` assumes that a page without a token is the last.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Continuation {
    is_truncated: Option<String>,
    next_continuation_token: Option<String>,
}

/// A listing entry, in the XML of S3, Google or Azure.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "Key", alias = "Prefix", alias = "Name")]
    key: String,
}

pub fn is_listing(uri: &http::Uri) -> bool {
    let mut pairs = uri.query().unwrap_or_default().split('&');
    pairs.any(|pair| ["list-type=2", "comp=list"].contains(&pair))
}

/// Returns the page without its unreadable keys. Fails if the page is not a listing, or is
/// truncated but has no continuation token, which would make it look complete.
pub fn validate(page: &[u8]) -> Result<Bytes> {
    let invalid = || Failure::transient("the reply contains no listing, or is cut short");
    let filtered = without_unreadable_keys(page).ok_or_else(invalid)?;
    let next: Continuation = quick_xml::de::from_reader(&*filtered).map_err(|_| invalid())?;
    let is_truncated = next.is_truncated.is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    if is_truncated && next.next_continuation_token.is_none_or(|token| token.is_empty()) {
        let message = "the listing is truncated, and the server gives no token to continue it, as it lacks ListObjectsV2: name longer prefixes, or each file";
        return Err(Failure::other(message));
    }
    Ok(filtered)
}

/// Removes entries that are not readable files: folder markers, and keys with `//` or a control
/// character. A single invalid key would make `object_store` reject the whole page. Returns `None`
/// if the page is not a listing.
fn without_unreadable_keys(page: &[u8]) -> Option<Bytes> {
    let mut reader = Reader::from_reader(page);
    let mut filtered = Vec::with_capacity(page.len());
    let mut is_listing = false;
    loop {
        let start = reader.buffer_position() as usize;
        let mut is_folder = None;
        match reader.read_event().ok()? {
            Event::Eof => return is_listing.then(|| filtered.into()),
            Event::Empty(tag) => is_listing |= ROOT_ELEMENTS.contains(&tag.local_name().as_ref()),
            Event::Start(tag) => {
                is_listing |= ROOT_ELEMENTS.contains(&tag.local_name().as_ref());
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
            filtered.extend_from_slice(text);
        }
    }
}

fn is_readable(entry: &[u8], is_folder: bool) -> bool {
    quick_xml::de::from_reader(entry).is_ok_and(|Entry { key }| {
        !key.starts_with('/') && (is_folder || !key.ends_with('/')) && Key::parse(key).is_ok()
    })
}
