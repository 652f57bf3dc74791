//! Sends what `object_store` has signed. Retries are here, where they can be counted, and where a
//! reply is whole and checked before anybody sees it.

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

pub use self::client::Settings;
pub use self::pool::Pool;
use self::range::Span;
pub use self::retry::Retrier;
use crate::counters::Counters;
use crate::failure::{Cause, Failure, Outcome};

/// Of a reply to no range, such as a page of a listing, and of a refusal.
const MOST_BYTES: usize = 16 << 20;
const MOST_REFUSAL_BYTES: usize = 16 << 10;
/// Outside a cloud, nothing answers at the address of the metadata server. So one try gets little time.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// A metadata server that is busy or starting is asked again after this pause, for this long.
const METADATA_PAUSE: Duration = Duration::from_millis(250);
const METADATA_PATIENCE: Duration = Duration::from_secs(6);

/// What it means if a cloud's metadata server does not answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Silence {
    NotInTheCloud,
    /// GKE's is absent in a pod's first seconds.
    MayBeStarting,
}

/// The way to one bucket or server.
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

    /// Sends a request, with retries. Any status but success is a failure, a redirect too.
    pub async fn send(&self, request: &Request<Bytes>) -> Outcome<Response<Bytes>> {
        let sent = self.retrier.run(request.uri(), self.pool.timeout, || self.try_once(request));
        sent.await.map_err(|failure| {
            match request.method() == Method::GET || failure.is_transient() {
                true => failure,
                // Only tokens are asked for by another method, and no object is to blame for those.
                false => Failure { cause: Cause::Unauthenticated, ..failure },
            }
        })
    }

    /// Like [`Self::send`], but it reads no body, and gives the target of a redirect if there is one.
    pub async fn redirect_of(&self, request: &Request<Bytes>) -> Outcome<Option<String>> {
        match self.retrier.run(request.uri(), self.pool.timeout, || self.head(request, 0)).await {
            Err(Failure { cause: Cause::Moved(target), .. }) => Ok(Some(target)),
            outcome => outcome.map(|_| None),
        }
    }

    /// Asks a cloud instance's metadata server. The status is for the caller to judge.
    pub async fn ask_metadata(
        &self,
        request: &Request<Bytes>,
        silence: Silence,
    ) -> Outcome<Response<Bytes>> {
        let began = Instant::now();
        let _waiting = self.retrier.begin_waiting();
        loop {
            let reply = self.pool.ask(request, METADATA_TIMEOUT).await;
            let may_pass = reply.as_ref().map_or(silence == Silence::MayBeStarting, |reply| {
                matches!(reply.status().as_u16(), 429 | 500..)
            });
            if !may_pass || began.elapsed() + METADATA_PAUSE > METADATA_PATIENCE {
                return reply;
            }
            tokio::time::sleep(METADATA_PAUSE).await;
        }
    }

    /// The head of a successful reply, whose body is expected to have so many `bytes`.
    async fn head(&self, request: &Request<Bytes>, bytes: usize) -> Outcome<reqwest::Response> {
        // A server that drips bytes is never silent.
        let timeout = self.pool.timeout / 2 + Duration::from_secs(bytes as u64 >> 20);
        let mut head = self.pool.start(request, timeout).await?;
        if head.status().is_success() {
            return Ok(head);
        }
        let body = Pool::body(&mut head, MOST_REFUSAL_BYTES).await.unwrap_or_default();
        Err(Failure::of_status(head.status(), head.headers(), &body))
    }

    async fn try_once(&self, request: &Request<Bytes>) -> Outcome<Response<Bytes>> {
        let asked = Span::asked(request.headers());
        let mut head = self.head(request, asked.map_or(0, |span| span.length)).await?;
        let mut response = match asked {
            Some(asked) => range::read(asked, head).await?,
            None => Response::new(Pool::body(&mut head, MOST_BYTES).await?),
        };
        self.counters.bytes.add(response.body().len());
        if asked.is_none() && listing::is_listing(request.uri()) {
            *response.body_mut() = listing::checked(response.body())?;
        }
        Ok(response)
    }
}

pub fn to_object_store(outcome: Outcome<Response<Bytes>>) -> Result<HttpResponse, HttpError> {
    match outcome {
        Ok(response) => Ok(response.map(Into::into)),
        Err(failure) => Err(HttpError::new(HttpErrorKind::Unknown, failure)),
    }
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
