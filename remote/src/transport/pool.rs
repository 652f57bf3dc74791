//! Single requests over a pool of connections.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};

use super::client::Settings;
use crate::failure::{Cause, Failure, Outcome};

const MOST_CREDENTIAL_BYTES: usize = 1 << 20;

pub struct Pool {
    client: reqwest::Client,
    /// How long the job waits.
    pub timeout: Duration,
}

impl Pool {
    pub fn new(settings: &Settings, connections: usize) -> Outcome<Self> {
        let client = settings.client(connections)?;
        Ok(Self { client, timeout: settings.timeout })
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

    /// One try, whose status is for the caller to judge.
    pub async fn ask(
        &self,
        request: &Request<Bytes>,
        timeout: Duration,
    ) -> Outcome<Response<Bytes>> {
        let mut head = self.start(request, timeout).await?;
        let mut response = Response::new(Self::body(&mut head, MOST_CREDENTIAL_BYTES).await?);
        *response.status_mut() = head.status();
        *response.headers_mut() = std::mem::take(head.headers_mut());
        Ok(response)
    }
}
