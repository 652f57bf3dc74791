//! Objects on web servers. The target of an object's redirects is cached for later requests.
//!
//! Hugging Face rate-limits its redirects, and if a request has a `Range` header, it signs the
//! target for that range only. So its URLs are first *resolved* with no `Range`, and are resolved
//! again when the target is refused.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, Response};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
};
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore};
use reqwest::Url;
use tilecache_protocol::environment::{HUB_VARIABLES, JobEnvironment};
use tokio::sync::OnceCell;

use super::no_retries;
use crate::lock;
use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::transport::{Transport, to_object_store};

const MAX_REDIRECTS: usize = 10;

/// A Hugging Face hub.
#[derive(Clone)]
pub struct Hub {
    /// The prefix of every URL on the hub.
    address: Url,
    authorization: Option<HeaderValue>,
}

impl Hub {
    /// The hub that the job's URL is on, if any.
    pub fn of(env: &JobEnvironment) -> Result<Option<Self>> {
        let [address, token] = HUB_VARIABLES.map(|name| env.get(name));
        let Some(address) = address else { return Ok(None) };
        let authorization = token.map(|token| format!("Bearer {token}").parse()).transpose();
        let authorization = authorization.map_err(|_| {
            Failure::new(Cause::Unauthenticated, "the Hugging Face token holds a control character")
        })?;
        Ok(Some(Self { address: parse(address)?, authorization }))
    }

    fn hosts(&self, url: &Url) -> bool {
        url.as_str().starts_with(self.address.as_str())
    }
}

/// The URL at the end of an object's redirects. One request resolves it for all (single-flight).
type TargetCell = Arc<OnceCell<Result<Url>>>;

#[derive(Clone)]
struct WebObject {
    url: Url,
    hub: Option<Hub>,
    transport: Transport,
    target_cell: Arc<Mutex<TargetCell>>,
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|_| invalid_url())
}

fn invalid_url() -> Failure {
    Failure::new(Cause::BadObject, "no valid URL was given")
}

fn too_many_redirects() -> Failure {
    Failure::other("there are too many redirects")
}

fn redirect_url(from: &Url, target: &str) -> Result<Url> {
    let refused = |message| Err(Failure::other(message));
    match from.join(target) {
        Ok(to) if from.scheme() == "https" && to.scheme() == "http" => {
            refused("a redirect leads from https to plain http")
        }
        Ok(to) if matches!(to.scheme(), "http" | "https") => Ok(to),
        _ => refused("a redirect's target is not an http or https URL"),
    }
}

fn is_resolve_url(url: &Url) -> bool {
    url.path().contains("/resolve/")
}

/// Builds a client whose base URL is the object itself, so that the URL is sent exactly as signed.
pub fn object(url: &str, hub: Option<Hub>, transport: Transport) -> Result<Arc<dyn ObjectStore>> {
    let parsed = parse(url)?;
    // Only a hub's URLs are resolved first. Most other servers do not redirect, so their first
    // request already has a `Range`.
    let is_direct = hub.is_none() || !is_resolve_url(&parsed);
    let target_cell = Arc::new(OnceCell::new_with(is_direct.then(|| Ok(parsed.clone()))));
    let object =
        WebObject { url: parsed, hub, transport, target_cell: Arc::new(Mutex::new(target_cell)) };
    let builder = HttpBuilder::new().with_url(url).with_retry(no_retries());
    Ok(Arc::new(builder.with_http_connector(object).build().map_err(|_| invalid_url())?))
}

impl WebObject {
    fn request(&self, url: &Url, headers: &HeaderMap) -> Result<Request<Bytes>> {
        let mut request =
            Request::get(url.as_str()).body(Bytes::new()).map_err(|_| invalid_url())?;
        *request.headers_mut() = headers.clone();
        let hub = self.hub.as_ref().filter(|hub| hub.hosts(url));
        if let Some(value) = hub.and_then(|hub| hub.authorization.clone()) {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        Ok(request)
    }

    /// Finds the object's URL with requests that have no `Range`. A renamed repository first
    /// redirects to another `/resolve/` URL on the hub.
    async fn resolve(&self) -> Result<Url> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(&url, &HeaderMap::new())?;
            let Some(target) = self.transport.redirect_target(&request).await? else {
                return Ok(url);
            };
            url = redirect_url(&url, &target)?;
            if url.origin() != self.url.origin() || !is_resolve_url(&url) {
                return Ok(url);
            }
        }
        Err(too_many_redirects())
    }

    /// Follows redirects from `start`. Returns the final response and its URL.
    async fn follow(&self, start: &Url, headers: &HeaderMap) -> Result<(Response<Bytes>, Url)> {
        let mut url = start.clone();
        for _ in 0..=MAX_REDIRECTS {
            match self.transport.send(&self.request(&url, headers)?).await {
                Err(Failure { cause: Cause::Redirect(target), .. }) => {
                    url = redirect_url(&url, &target)?
                }
                outcome => return Ok((outcome?, url)),
            }
        }
        Err(too_many_redirects())
    }

    /// Replaces the cached URL `old` with `new`, unless another request has already replaced it.
    fn replace_target(&self, old: &TargetCell, new: Option<Url>) {
        let mut target_cell = lock(&self.target_cell);
        if Arc::ptr_eq(&target_cell, old) {
            *target_cell = Arc::new(OnceCell::new_with(new.map(Ok)));
        }
    }

    async fn get(&self, headers: &HeaderMap) -> Result<Response<Bytes>> {
        // Try the cached URL, and then a newly resolved one.
        for _ in 0..2 {
            let target_cell = lock(&self.target_cell).clone();
            let resolved = target_cell.get_or_init(|| self.resolve()).await.clone();
            let start = resolved.inspect_err(|_| self.replace_target(&target_cell, None))?;
            let failure = match self.follow(&start, headers).await {
                Ok((response, end)) => {
                    if start == self.url && end != start {
                        self.replace_target(&target_cell, Some(end));
                    }
                    return Ok(response);
                }
                Err(failure) if start == self.url => return Err(failure),
                Err(failure) => failure,
            };
            self.replace_target(&target_cell, None);
            if failure.is_transient() || failure.cause == Cause::RangeNotSatisfiable {
                return Err(failure);
            }
        }
        // Both were refused. Each target may allow only one request, so start at the original URL.
        Ok(self.follow(&self.url, headers).await?.0)
    }
}

#[async_trait::async_trait]
impl HttpService for WebObject {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        to_object_store(self.get(request.headers()).await)
    }
}

impl HttpConnector for WebObject {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// `Debug` is not derived, because the URLs may be signed.
impl fmt::Debug for WebObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WebObject")
    }
}
