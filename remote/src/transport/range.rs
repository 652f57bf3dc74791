//! Checks the reply to a request for a range, and rebuilds its headers.
//!
//! `object_store` refuses a whole reply for one header that is not ASCII, or for an unusual date. So
//! it gets only the range, the length, the ETag and the date, each in its standard form.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderMap, Response, StatusCode};

use super::pool::Pool;
use crate::failure::{Cause, Failure, Outcome, parse_date};

#[derive(Clone, Copy)]
pub struct Span {
    first: u64,
    pub length: usize,
}

impl Span {
    /// The range that a request asks for.
    pub fn asked(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(RANGE)?.to_str().ok()?)
    }

    /// `bytes=0-99`, `bytes 0-99` or, as the GDC writes it, `0-99`.
    fn parse(text: &str) -> Option<Self> {
        let (first, last) =
            text.trim_start_matches(|c: char| !c.is_ascii_digit()).split_once('-')?;
        let (first, last): (u64, u64) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        Some(Self { first, length: last.checked_sub(first)?.checked_add(1)? as usize })
    }
}

/// The span that the body must have, and the size of the object.
fn check_head(asked: Span, head: &reqwest::Response) -> Outcome<(Span, u64)> {
    let other = |message| Err(Failure::new(Cause::Other, message));
    if head.status() != StatusCode::PARTIAL_CONTENT {
        let is_versioned =
            [ETAG, LAST_MODIFIED].iter().any(|name| head.headers().contains_key(name));
        return match head.content_length() {
            Some(0) if asked.first == 0 && is_versioned => {
                Err(Failure::new(Cause::PastTheEnd, "the object is empty"))
            }
            Some(0) => Err(Failure::transient("the server sent an empty reply")),
            // A server may leave it at that if the range has all of the file.
            Some(size) if asked.first == 0 && size <= asked.length as u64 => {
                Ok((Span { first: 0, length: size as usize }, size))
            }
            _ => other(
                "the server ignores ranges, and sent all of the object or a page: copy the file, or serve it with support for Range",
            ),
        };
    }
    let text = head.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let (span, size) = text.and_then(|text| text.split_once('/')).unwrap_or_default();
    let is_asked = |span: &Span| span.first == asked.first && span.length <= asked.length;
    let span = (Span::parse(span).filter(is_asked))
        .ok_or_else(|| Failure::transient("the server sent another range than was asked for"))?;
    match size.trim().parse::<u64>() {
        // Some servers repeat the range that was asked for, though the object ends before it does.
        Ok(size) if size > span.first => Ok((
            Span { length: (size - span.first).min(span.length as u64) as usize, ..span },
            size,
        )),
        _ => other("the server does not tell the object's size"),
    }
}

fn is_web_page(body: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]).to_ascii_lowercase();
    start.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).starts_with('<')
        && (start.contains("<!doctype html") || start.contains("<html"))
}

/// Reads the body of a successful reply.
pub async fn read(asked: Span, mut head: reqwest::Response) -> Outcome<Response<Bytes>> {
    let (Span { first, length }, size) = check_head(asked, &head)?;
    let body = Pool::body(&mut head, length).await?;
    let headers = head.headers();
    if body.len() != length && headers.contains_key(CONTENT_ENCODING) {
        let message = "the server compresses ranges: serve the file with no Content-Encoding";
        return Err(Failure::new(Cause::Other, message));
    }
    if body.len() != length {
        let found = body.len();
        return Err(Failure::transient(format!("the reply is short: {found} bytes of {length}")));
    }
    if first == 0 && is_web_page(&body) {
        let message = "the server sent a web page, such as a login or a notice of maintenance, in place of the file";
        return Err(Failure::new(Cause::Other, message));
    }
    let date = headers.get(LAST_MODIFIED);
    let modified = date.and_then(|date| parse_date(date.to_str().ok()?));
    let mut response = Response::builder()
        .status(StatusCode::PARTIAL_CONTENT)
        .header(CONTENT_RANGE, format!("bytes {first}-{}/{size}", first + length as u64 - 1))
        .header(CONTENT_LENGTH, length)
        .header(LAST_MODIFIED, httpdate::fmt_http_date(modified.unwrap_or(UNIX_EPOCH)));
    // A date that cannot be parsed still tells versions apart.
    if let Some(tag) = headers.get(ETAG).or(date.filter(|_| modified.is_none())) {
        let escaped = |_| tag.as_bytes().escape_ascii().to_string();
        response = response.header(ETAG, tag.to_str().map_or_else(escaped, String::from));
    }
    response.body(body).map_err(|error| Failure::new(Cause::Other, error.to_string()))
}
