//! Sends the requests that `object_store` has signed. Retries happen here, so that they are
//! counted, and so that a response is complete and validated before `object_store` sees it.

mod client;
mod listing;
mod pool;
mod range;
mod retry;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Request, Response};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

pub use self::client::ClientSettings;
pub use self::pool::Pool;
use self::range::ByteSpan;
pub use self::retry::Retrier;
use crate::counters::Counters;
use crate::remote::failure::{Cause, Failure, Result};

/// The maximum body size of a response to a request without a range, such as a listing page.
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_ERROR_BODY_BYTES: usize = 16 << 10;
/// The timeout of one request to the metadata server: short, as outside a cloud nothing answers.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// The delay between retries of a metadata server that is busy or starting, and their total limit.
const METADATA_RETRY_DELAY: Duration = Duration::from_millis(250);
const METADATA_RETRY_LIMIT: Duration = Duration::from_secs(6);

/// How to interpret silence from a cloud's instance metadata server.
#[derive(Clone, Copy, PartialEq)]
pub enum MetadataServer {
    /// Silence means that this machine is not in that cloud, so the request is not retried.
    AbsentIfSilent,
    /// Silence is retried: GKE's metadata server is absent during a pod's first seconds.
    MayBeStarting,
}

/// Sends HTTP requests to one bucket or web server, with retries.
#[derive(Clone)]
pub struct Transport {
    pub pool: Arc<Pool>,
    retrier: Arc<Retrier>,
    counters: Arc<Counters>,
}

impl Transport {
    pub fn new(pool: Arc<Pool>, retrier: Arc<Retrier>, counters: Arc<Counters>) -> Self {
        Self { pool, retrier, counters }
    }

    /// Sends a request, with retries. Any status but 2xx is a failure, including a redirect.
    pub async fn send(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let sent = self.retrier.run(request.uri(), self.pool.timeout, || self.try_once(request));
        sent.await.map_err(|failure| {
            match request.method() == Method::GET || failure.is_transient() {
                true => failure,
                // Only token requests use a method other than GET, so blame the credentials.
                false => Failure { cause: Cause::Unauthenticated, ..failure },
            }
        })
    }

    /// Like [`Self::send`], but ignores the body, and returns the target of any redirect.
    pub async fn redirect_target(&self, request: &Request<Bytes>) -> Result<Option<String>> {
        match self.retrier.run(request.uri(), self.pool.timeout, || self.start(request, 0)).await {
            Err(Failure { cause: Cause::Redirect(target), .. }) => Ok(Some(target)),
            outcome => outcome.map(|_| None),
        }
    }

    /// Sends a request to the instance metadata server, with retries. The caller checks the status.
    pub async fn query_metadata_server(
        &self,
        request: &Request<Bytes>,
        server: MetadataServer,
    ) -> Result<Response<Bytes>> {
        let began = Instant::now();
        let _retrying = self.retrier.begin_retrying();
        loop {
            let reply = self.pool.send_once(request, METADATA_TIMEOUT).await;
            let is_transient =
                reply.as_ref().map_or(server == MetadataServer::MayBeStarting, |reply| {
                    matches!(reply.status().as_u16(), 429 | 500..)
                });
            if !is_transient || began.elapsed() + METADATA_RETRY_DELAY > METADATA_RETRY_LIMIT {
                return reply;
            }
            tokio::time::sleep(METADATA_RETRY_DELAY).await;
        }
    }

    /// Makes one attempt, and returns a successful response with its body unread. `bytes` is the
    /// expected size of the body, which extends the timeout by 1 s per MiB.
    async fn start(&self, request: &Request<Bytes>, bytes: usize) -> Result<reqwest::Response> {
        // The read timeout alone would never catch a server that trickles bytes.
        let timeout = self.pool.timeout / 2 + Duration::from_secs(bytes as u64 >> 20);
        let mut head = self.pool.start(request, timeout).await?;
        if head.status().is_success() {
            return Ok(head);
        }
        let body = Pool::read_body(&mut head, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        Err(Failure::from_response(head.status(), head.headers(), &body))
    }

    async fn try_once(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let requested = ByteSpan::requested(request.headers());
        let mut head = self.start(request, requested.map_or(0, |span| span.length)).await?;
        let mut response = match requested {
            Some(requested) => range::read(requested, head).await?,
            None => Response::new(Pool::read_body(&mut head, MAX_BODY_BYTES).await?),
        };
        self.counters.bytes.add(response.body().len());
        if requested.is_none() && listing::is_listing(request.uri()) {
            *response.body_mut() = listing::validate(response.body())?;
        }
        Ok(response)
    }
}

pub fn to_object_store(outcome: Result<Response<Bytes>>) -> Result<HttpResponse, HttpError> {
    let to_error = |failure| HttpError::new(HttpErrorKind::Unknown, failure);
    outcome.map(|response| response.map(Into::into)).map_err(to_error)
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = request.map(|body| body.as_bytes().cloned().unwrap_or_default());
        to_object_store(self.send(&request).await)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}
