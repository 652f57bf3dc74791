//! Single requests over a pool of connections.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};

use super::client::Settings;
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;

/// Outside a cloud, nothing answers at the address where an instance gets its credentials. So it
/// gets little time, and then some rest, or each slide of a cohort would wait for it.
const INSTANCE_WAIT: Duration = Duration::from_secs(2);
const INSTANCE_REST: Duration = Duration::from_secs(5);
const MOST_CREDENTIAL_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Pool {
    client: reqwest::Client,
    /// How long the job waits.
    pub timeout: Duration,
    /// The instance's address that last gave no answer, and when.
    silent: Mutex<Option<(String, Instant)>>,
}

impl Pool {
    pub fn new(settings: &Settings, connections: usize) -> Outcome<Self> {
        let client = settings.client(connections)?;
        Ok(Self { client, timeout: settings.timeout, silent: Mutex::default() })
    }

    /// Waits for the head of the reply. The `timeout` is for its body too.
    pub async fn start(
        &self,
        request: &Request<Bytes>,
        timeout: Duration,
    ) -> Outcome<reqwest::Response> {
        let mut builder = self.client.request(request.method().clone(), request.uri().to_string());
        if !request.body().is_empty() {
            builder = builder.body(request.body().clone());
        }
        let sent = builder.headers(request.headers().clone()).timeout(timeout).send();
        sent.await.map_err(Failure::of_request)
    }

    pub async fn body(response: &mut reqwest::Response, most: usize) -> Outcome<Bytes> {
        let expected = response.content_length().unwrap_or(0).min(most as u64);
        let mut body = Vec::with_capacity(expected as usize);
        while let Some(part) = response.chunk().await.map_err(Failure::of_request)? {
            if body.len() + part.len() > most {
                let message = format!("the reply is too long: it has more than {most} bytes");
                return Err(Failure::new(Cause::Other, message));
            }
            body.extend_from_slice(&part);
        }
        Ok(body.into())
    }

    pub fn with_body(mut head: reqwest::Response, body: Bytes) -> Response<Bytes> {
        let mut response = Response::new(body);
        *response.status_mut() = head.status();
        *response.headers_mut() = std::mem::take(head.headers_mut());
        response
    }

    /// One try, whose status is for the caller to judge.
    pub async fn ask(
        &self,
        request: &Request<Bytes>,
        timeout: Duration,
    ) -> Outcome<Response<Bytes>> {
        let mut head = self.start(request, timeout).await?;
        let body = Self::body(&mut head, MOST_CREDENTIAL_BYTES).await?;
        Ok(Self::with_body(head, body))
    }

    /// Asks the cloud instance that this may be for credentials.
    pub async fn ask_instance(&self, request: &Request<Bytes>) -> Outcome<Response<Bytes>> {
        let address = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let none = || Failure::new(Cause::Refused, "no credentials were found");
        if let Some((silent, since)) = &*lock(&self.silent)
            && *silent == address
            && since.elapsed() < INSTANCE_REST
        {
            return Err(none());
        }
        self.ask(request, INSTANCE_WAIT).await.map_err(|_| {
            *lock(&self.silent) = Some((address, Instant::now()));
            none()
        })
    }
}
