//! A connection pool that sends single requests, without retries.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};

use super::client::ClientSettings;
use crate::remote::failure::{Failure, Result};

const MAX_CREDENTIAL_BYTES: usize = 1 << 20;

pub struct Pool {
    client: reqwest::Client,
    /// The job's timeout (`TILECACHE_TIMEOUT`).
    pub timeout: Duration,
}

impl Pool {
    pub fn new(settings: &ClientSettings, connections: usize) -> Result<Self> {
        Ok(Self { client: settings.client(connections)?, timeout: settings.timeout })
    }

    /// Sends a request and waits for the response headers. `timeout` also covers reading the body.
    pub async fn start(
        &self,
        request: &Request<Bytes>,
        timeout: Duration,
    ) -> Result<reqwest::Response> {
        let mut builder = self.client.request(request.method().clone(), request.uri().to_string());
        if !request.body().is_empty() {
            builder = builder.body(request.body().clone());
        }
        let sent = builder.headers(request.headers().clone()).timeout(timeout).send();
        sent.await.map_err(Failure::from_request_error)
    }

    pub async fn read_body(response: &mut reqwest::Response, max_bytes: usize) -> Result<Bytes> {
        let expected = response.content_length().unwrap_or(0).min(max_bytes as u64);
        let mut body = Vec::with_capacity(expected as usize);
        while let Some(part) = response.chunk().await.map_err(Failure::from_request_error)? {
            if body.len() + part.len() > max_bytes {
                let message = format!("the reply is too long: it has more than {max_bytes} bytes");
                return Err(Failure::other(message));
            }
            body.extend_from_slice(&part);
        }
        Ok(body.into())
    }

    /// Sends a request for credentials once, and reads the response. The caller checks the status.
    pub async fn send_once(
        &self,
        request: &Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>> {
        let mut head = self.start(request, timeout).await?;
        let mut response = Response::new(Self::read_body(&mut head, MAX_CREDENTIAL_BYTES).await?);
        *response.status_mut() = head.status();
        *response.headers_mut() = std::mem::take(head.headers_mut());
        Ok(response)
    }
}
