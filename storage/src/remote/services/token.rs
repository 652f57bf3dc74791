//! OAuth access tokens, as Google's and Azure's servers issue them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::request::Builder;
use serde::Deserialize;
use serde_json::Value;

use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::transport::{MetadataServer, Transport};

#[derive(Deserialize)]
pub struct Token {
    pub access_token: String,
    /// The token's lifetime in seconds. Azure sends this and `expires_on` as strings.
    #[serde(default)]
    expires_in: Value,
    /// The token's expiry, in seconds since the Unix epoch.
    #[serde(default)]
    expires_on: Value,
}

fn seconds(value: &Value) -> Option<Duration> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs)
}

impl Token {
    pub fn parse(body: &[u8]) -> Result<Self> {
        // `object_store` would panic on a token that is not a valid header value.
        let is_usable = |token: &Self| http::HeaderValue::from_str(&token.access_token).is_ok();
        let token = serde_json::from_slice(body).ok().filter(is_usable);
        token.ok_or_else(|| Failure::new(Cause::Unauthenticated, "the reply holds no token"))
    }

    /// Fetches the token for the instance's own identity from the metadata server.
    pub async fn from_metadata_server(
        transport: &Transport,
        request: Builder,
        server: MetadataServer,
    ) -> Result<Self> {
        let fetch = async {
            let request = (request.body(Bytes::new()))
                .map_err(|_| Failure::other("its address or secret is malformed"))?;
            let reply = transport.query_metadata_server(&request, server).await?;
            match reply.status().is_success() {
                true => Self::parse(reply.body()),
                false => Err(Failure::from_response(reply.status(), reply.headers(), reply.body())),
            }
        };
        fetch.await.map_err(|failure| {
            let message =
                format!("no credentials were found (from the metadata server: {failure})");
            Failure::new(Cause::Unauthenticated, message)
        })
    }

    pub fn time_left(&self) -> Option<Duration> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // Prefer `expires_on`: for a cached token, `expires_in` is still the full lifetime.
        seconds(&self.expires_on).map(|end| end.saturating_sub(now)).or(seconds(&self.expires_in))
    }
}
