//! Sends what `object_store` has signed. Retries are here, where they can be counted, and where a
//! reply is whole and checked before anybody sees it.

mod client;
mod listing;
mod pool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderMap, Request, Response, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

pub use self::client::Settings;
pub use self::pool::Pool;
use crate::counters::Counters;
use crate::failure::{Cause, Failure, Outcome};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A server that has never answered is more likely misspelled than away.
const FIRST_CONTACT_TRIES: u32 = 3;
/// Of a reply to no range, such as a page of a listing, and of a refusal.
const MOST_BYTES: usize = 16 << 20;
const MOST_REFUSAL_BYTES: usize = 16 << 10;
const COMPRESSED: &str = "the server compresses ranges: serve the file with no Content-Encoding";

/// The way to one bucket or server.
#[derive(Clone, Debug)]
pub struct Transport {
    pub pool: Arc<Pool>,
    counters: Arc<Counters>,
    has_answered: Arc<AtomicBool>,
}

/// The first byte and the count in a `Range` or a `Content-Range`.
fn span(headers: &HeaderMap, name: http::HeaderName) -> Option<(u64, usize)> {
    let text = headers.get(name)?.to_str().ok()?.get("bytes ".len()..)?;
    let (first, last) = text.split('/').next()?.split_once('-')?;
    let first: u64 = first.parse().ok()?;
    Some((first, last.parse::<u64>().ok()?.checked_sub(first)?.checked_add(1)? as usize))
}

impl Transport {
    pub fn new(pool: Arc<Pool>, counters: Arc<Counters>) -> Self {
        Self { pool, counters, has_answered: Arc::default() }
    }

    /// It gives up early enough for the job to learn the cause before its own timeout.
    async fn send(&self, request: &Request<Bytes>) -> Outcome<Response<Bytes>> {
        let began = Instant::now();
        let mut longest = FIRST_PAUSE;
        let mut tries = 1;
        loop {
            let mut failure = match self.try_once(request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let least = match failure.cause {
                Cause::Passing(least) => least,
                Cause::Unreachable if self.has_answered.load(Relaxed) => Duration::ZERO,
                Cause::Unreachable if tries < FIRST_CONTACT_TRIES => Duration::ZERO,
                _ => return Err(failure),
            };
            // Requests that failed together come back apart.
            let share = 0.5 + (tilecache_protocol::random() % 512) as f64 / 1024.0;
            let pause = least + longest.mul_f64(share);
            // A server that names a time is likely to be back by then.
            let patience = self.pool.timeout / if least > self.pool.timeout / 8 { 2 } else { 4 };
            if began.elapsed() + pause > patience {
                failure.message += &format!(" (tries: {tries})");
                return Err(failure);
            }
            tokio::time::sleep(pause).await;
            longest = LONGEST_PAUSE.min(2 * longest);
            tries += 1;
            self.counters.retries.add(1);
        }
    }

    async fn try_once(&self, request: &Request<Bytes>) -> Outcome<Response<Bytes>> {
        self.counters.requests.add(1);
        let asked = span(request.headers(), RANGE);
        // A server that drips bytes is never silent.
        let mebibytes = asked.map_or(0, |(_, count)| count >> 20) as u64;
        let timeout = self.pool.timeout / 2 + Duration::from_secs(mebibytes);
        let mut response = self.pool.start(request, timeout).await?;
        self.has_answered.store(true, Relaxed);
        let status = response.status();
        if !status.is_success() {
            let body = Pool::body(&mut response, MOST_REFUSAL_BYTES).await.unwrap_or_default();
            return Err(Failure::of_status(status, response.headers(), &body));
        }
        let length = match asked {
            // A server may leave it at that if the range has all of the file.
            Some((0, count)) if is_whole(&response, count) => {
                let length = response.content_length().unwrap_or(0);
                let range = format!("bytes 0-{}/{length}", length - 1);
                response.headers_mut().insert(CONTENT_RANGE, range.parse().expect("it is ASCII"));
                Some(length as usize)
            }
            Some(asked) => Some(check_range(asked, &response)?),
            None => None,
        };
        let mut body = Pool::body(&mut response, length.unwrap_or(MOST_BYTES)).await?;
        self.counters.bytes.add(body.len());
        if let Some(length) = length.filter(|&length| length != body.len()) {
            if response.headers().contains_key(CONTENT_ENCODING) {
                return Err(Failure::new(Cause::Other, COMPRESSED));
            }
            let found = body.len();
            return Err(Failure::passing(format!("the reply is short: {found} bytes of {length}")));
        }
        if asked.is_none() && listing::is_listing(request.uri()) {
            body = listing::without_odd_keys(&body).unwrap_or(body);
        }
        // A reply in chunks has none, and `object_store` wants it.
        response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        let mut response = Pool::with_body(response, body);
        if asked.is_some() {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        Ok(response)
    }
}

fn is_whole(response: &reqwest::Response, count: usize) -> bool {
    response.status() == StatusCode::OK
        && response.content_length().is_some_and(|length| (1..=count as u64).contains(&length))
}

/// The length that the body must have.
fn check_range((first, count): (u64, usize), response: &reqwest::Response) -> Outcome<usize> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        let cause =
            if response.content_length() == Some(0) { Cause::PastTheEnd } else { Cause::Other };
        let message = "the server ignores ranges, and sent all of the object or a page: copy the file, or serve it with support for Range";
        return Err(Failure::new(cause, message));
    }
    match span(response.headers(), CONTENT_RANGE) {
        Some((start, length)) if start == first && length <= count => Ok(length),
        _ => Err(Failure::passing("the server sent another range than was asked for")),
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = request.map(|body| body.as_bytes().cloned().unwrap_or_default());
        // So Azure marks a question to the instance.
        let outcome = match request.headers().contains_key("metadata") {
            true => self.pool.ask_instance(&request).await,
            false => self.send(&request).await,
        };
        match outcome {
            Ok(response) => Ok(response.map(Into::into)),
            Err(failure) => Err(HttpError::new(HttpErrorKind::Unknown, failure)),
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
