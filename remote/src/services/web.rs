//! Web servers, whose redirects are followed once and then remembered.
//!
//! Hugging Face limits how often its redirects are asked for, and signs a link that was asked for with
//! a Range for that range alone. So a link is *resolved* without one, and again when it is refused.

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
use tilecache_protocol::environment::{Environment, HUB};
use tokio::sync::OnceCell;

use super::no_retries;
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;
use crate::transport::{Transport, to_object_store};

const MAX_REDIRECTS: usize = 10;

/// A Hugging Face hub.
#[derive(Clone)]
pub struct Hub {
    /// How its URLs start.
    address: Url,
    authorization: Option<HeaderValue>,
}

impl Hub {
    /// The hub that the job's URL is on, if any.
    pub fn of(environment: &Environment) -> Outcome<Option<Self>> {
        let [address, token] = HUB.map(|name| environment.get(name));
        let Some(address) = address else { return Ok(None) };
        let authorization = token.map(|token| format!("Bearer {token}").parse()).transpose();
        let authorization = authorization.map_err(|_| {
            Failure::new(Cause::Unauthenticated, "the Hugging Face token holds a control character")
        })?;
        Ok(Some(Self { address: parse(address)?, authorization }))
    }

    fn has(&self, url: &Url) -> bool {
        url.as_str().starts_with(self.address.as_str())
    }
}

/// Where requests go. Those that find it empty share one request that resolves it.
type Link = Arc<OnceCell<Outcome<Url>>>;

#[derive(Clone)]
struct WebObject {
    url: Url,
    hub: Option<Hub>,
    transport: Transport,
    link: Arc<Mutex<Link>>,
}

fn parse(url: &str) -> Outcome<Url> {
    Url::parse(url).map_err(|_| invalid_url())
}

fn invalid_url() -> Failure {
    Failure::new(Cause::BadObject, "it is no valid URL")
}

fn too_many_redirects() -> Failure {
    Failure::new(Cause::Other, "there are too many redirects")
}

fn redirected(from: &Url, target: &str) -> Outcome<Url> {
    let refused = |message| Err(Failure::new(Cause::Other, message));
    match from.join(target) {
        Ok(to) if from.scheme() == "https" && to.scheme() == "http" => {
            refused("a redirect leads from https to plain http")
        }
        Ok(to) if matches!(to.scheme(), "http" | "https") => Ok(to),
        _ => refused("a redirect leads to no web address"),
    }
}

fn is_resolver(url: &Url) -> bool {
    url.path().contains("/resolve/")
}

/// A client whose root is one object, so that its URL goes out as it was signed.
pub fn object(url: &str, hub: Option<Hub>, transport: Transport) -> Outcome<Arc<dyn ObjectStore>> {
    let parsed = parse(url)?;
    // Other servers get a Range at once, since most do not redirect.
    let is_direct = hub.is_none() || !is_resolver(&parsed);
    let link = Arc::new(OnceCell::new_with(is_direct.then(|| Ok(parsed.clone()))));
    let object = WebObject { url: parsed, hub, transport, link: Arc::new(Mutex::new(link)) };
    let builder = HttpBuilder::new().with_url(url).with_retry(no_retries());
    Ok(Arc::new(builder.with_http_connector(object).build().map_err(|_| invalid_url())?))
}

impl WebObject {
    fn request(&self, url: &Url, headers: &HeaderMap) -> Outcome<Request<Bytes>> {
        let mut request =
            Request::get(url.as_str()).body(Bytes::new()).map_err(|_| invalid_url())?;
        *request.headers_mut() = headers.clone();
        let hub = self.hub.as_ref().filter(|hub| hub.has(url));
        if let Some(value) = hub.and_then(|hub| hub.authorization.clone()) {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        Ok(request)
    }

    /// Asks without a Range where the object is. A renamed repository leads to another resolver first.
    async fn resolve(&self) -> Outcome<Url> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(&url, &HeaderMap::new())?;
            let Some(target) = self.transport.redirect_of(&request).await? else { return Ok(url) };
            url = redirected(&url, &target)?;
            if url.origin() != self.url.origin() || !is_resolver(&url) {
                return Ok(url);
            }
        }
        Err(too_many_redirects())
    }

    /// The reply at the end of the redirects from `start`, and the URL that gave it.
    async fn follow(&self, start: &Url, headers: &HeaderMap) -> Outcome<(Response<Bytes>, Url)> {
        let mut url = start.clone();
        for _ in 0..=MAX_REDIRECTS {
            match self.transport.send(&self.request(&url, headers)?).await {
                Err(Failure { cause: Cause::Moved(target), .. }) => {
                    url = redirected(&url, &target)?
                }
                outcome => return Ok((outcome?, url)),
            }
        }
        Err(too_many_redirects())
    }

    /// Replaces a link, unless another request has done so.
    fn replace(&self, old: &Link, new: Option<Url>) {
        let mut link = lock(&self.link);
        if Arc::ptr_eq(&link, old) {
            *link = Arc::new(OnceCell::new_with(new.map(Ok)));
        }
    }

    async fn get(&self, headers: &HeaderMap) -> Outcome<Response<Bytes>> {
        // The remembered link, and then a fresh one.
        for _ in 0..2 {
            let link = lock(&self.link).clone();
            let resolved = link.get_or_init(|| self.resolve()).await.clone();
            let start = resolved.inspect_err(|_| self.replace(&link, None))?;
            let failure = match self.follow(&start, headers).await {
                Ok((response, end)) => {
                    if start == self.url && end != start {
                        self.replace(&link, Some(end));
                    }
                    return Ok(response);
                }
                Err(failure) if start == self.url => return Err(failure),
                Err(failure) => failure,
            };
            self.replace(&link, None);
            if failure.is_transient() || failure.cause == Cause::PastTheEnd {
                return Err(failure);
            }
        }
        // Each link may be good for only one request.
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

/// Not derived, since the URLs may be signed.
impl fmt::Debug for WebObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WebObject")
    }
}
