//! Takes out of a page of a listing what is no file that could be read: the markers of folders, and
//! keys with `//` or a control character. For one of those, `object_store` would refuse the page.

use bytes::Bytes;
use object_store::path::Path as Key;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;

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

/// `None` if the page is no XML.
pub fn without_odd_keys(page: &[u8]) -> Option<Bytes> {
    let mut reader = Reader::from_reader(page);
    let mut kept = Vec::with_capacity(page.len());
    loop {
        let start = reader.buffer_position() as usize;
        let mut is_folder = None;
        match reader.read_event().ok()? {
            Event::Eof => return Some(kept.into()),
            Event::Start(tag) => {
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
