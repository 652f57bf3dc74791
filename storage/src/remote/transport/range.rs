//! Validates the response to a range request, and rebuilds its headers.
//!
//! `object_store` rejects a whole response if one header is not ASCII, or has an unusual date. So
//! it is given only the range, length, ETag and date, each in its standard form.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderMap, Response, StatusCode};

use super::pool::Pool;
use crate::remote::failure::{Cause, Failure, Result, parse_date};

#[derive(Clone, Copy)]
pub struct ByteSpan {
    first: u64,
    pub length: usize,
}

impl ByteSpan {
    pub fn requested(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(RANGE)?.to_str().ok()?)
    }

    /// Parses `bytes=0-99`, `bytes 0-99`, or the bare `0-99` that the Genomic Data Commons sends.
    fn parse(text: &str) -> Option<Self> {
        let (first, last) =
            text.trim_start_matches(|c: char| !c.is_ascii_digit()).split_once('-')?;
        let (first, last): (u64, u64) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        Some(Self { first, length: last.checked_sub(first)?.checked_add(1)? as usize })
    }
}

/// Validates a response's headers. Returns the span that its body must have, and the object's size.
fn check_headers(requested: ByteSpan, head: &reqwest::Response) -> Result<(ByteSpan, u64)> {
    let fatal = |message| Err(Failure::other(message));
    if head.status() != StatusCode::PARTIAL_CONTENT {
        let is_versioned =
            [ETAG, LAST_MODIFIED].iter().any(|name| head.headers().contains_key(name));
        return match head.content_length() {
            Some(0) if requested.first == 0 && is_versioned => {
                Err(Failure::new(Cause::RangeNotSatisfiable, "the object is empty"))
            }
            Some(0) => Err(Failure::transient("the server sent an empty reply")),
            // A server may reply 200 instead of 206 if the range covers the whole object.
            Some(size) if requested.first == 0 && size <= requested.length as u64 => {
                Ok((ByteSpan { first: 0, length: size as usize }, size))
            }
            _ => fatal(
                "the server ignores ranges, and sent all of the object or a page: copy the file, or serve it with support for Range",
            ),
        };
    }
    let text = head.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let (span, size) = text.and_then(|text| text.split_once('/')).unwrap_or_default();
    let is_requested =
        |span: &ByteSpan| span.first == requested.first && span.length <= requested.length;
    let span = (ByteSpan::parse(span).filter(is_requested))
        .ok_or_else(|| Failure::transient("the server sent another range than was asked for"))?;
    match size.trim().parse::<u64>() {
        // Some servers echo the requested range even if the object ends sooner, so clip the span.
        Ok(size) if size > span.first => Ok((
            ByteSpan { length: (size - span.first).min(span.length as u64) as usize, ..span },
            size,
        )),
        _ => fatal("the server does not report the object's size"),
    }
}

fn is_web_page(body: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]).to_ascii_lowercase();
    start.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).starts_with('<')
        && (start.contains("<!doctype html") || start.contains("<html"))
}

/// Reads and validates the body of a successful response to a range request.
pub async fn read(requested: ByteSpan, mut head: reqwest::Response) -> Result<Response<Bytes>> {
    let (ByteSpan { first, length }, size) = check_headers(requested, &head)?;
    let body = Pool::read_body(&mut head, length).await?;
    let headers = head.headers();
    if body.len() != length && headers.contains_key(CONTENT_ENCODING) {
        let message = "the server compresses ranges: serve the file with no Content-Encoding";
        return Err(Failure::other(message));
    }
    if body.len() != length {
        let found = body.len();
        return Err(Failure::transient(format!("the reply is short: {found} bytes of {length}")));
    }
    if first == 0 && is_web_page(&body) {
        let message = "the server sent a web page, such as a login or a notice of maintenance, in place of the file";
        return Err(Failure::other(message));
    }
    let date = headers.get(LAST_MODIFIED);
    let modified = date.and_then(|date| parse_date(date.to_str().ok()?));
    let mut response = Response::builder()
        .status(StatusCode::PARTIAL_CONTENT)
        .header(CONTENT_RANGE, format!("bytes {first}-{}/{size}", first + length as u64 - 1))
        .header(CONTENT_LENGTH, length)
        .header(LAST_MODIFIED, httpdate::fmt_http_date(modified.unwrap_or(UNIX_EPOCH)));
    // An unparsable date still distinguishes versions, so it stands in for a missing ETag.
    if let Some(tag) = headers.get(ETAG).or(date.filter(|_| modified.is_none())) {
        let escaped = |_| tag.as_bytes().escape_ascii().to_string();
        response = response.header(ETAG, tag.to_str().map_or_else(escaped, String::from));
    }
    response.body(body).map_err(|error| Failure::other(error.to_string()))
}
