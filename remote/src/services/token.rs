//! OAuth access tokens, as Google's and Azure's servers hand them out.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::request::Builder;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Cause, Failure, Outcome};
use crate::transport::{Silence, Transport};

#[derive(Deserialize)]
pub struct Token {
    pub access_token: String,
    /// Seconds from now, and since 1970. Azure writes both as text.
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    expires_on: Value,
}

fn seconds(value: &Value) -> Option<Duration> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs)
}

impl Token {
    pub fn parse(body: &[u8]) -> Outcome<Self> {
        // `object_store` would panic on a token that is no header's value.
        let is_usable = |token: &Self| http::HeaderValue::from_str(&token.access_token).is_ok();
        let token = serde_json::from_slice(body).ok().filter(is_usable);
        token.ok_or_else(|| Failure::new(Cause::Unauthenticated, "the reply holds no token"))
    }

    /// The token of the instance's own identity.
    pub async fn of_instance(
        transport: &Transport,
        request: Builder,
        silence: Silence,
    ) -> Outcome<Self> {
        let ask = async {
            let request = (request.body(Bytes::new()))
                .map_err(|_| Failure::new(Cause::Other, "its address or secret is malformed"))?;
            let reply = transport.ask_metadata(&request, silence).await?;
            match reply.status().is_success() {
                true => Self::parse(reply.body()),
                false => Err(Failure::of_status(reply.status(), reply.headers(), reply.body())),
            }
        };
        ask.await.map_err(|failure| {
            let message =
                format!("no credentials were found (from the metadata server: {failure})");
            Failure::new(Cause::Unauthenticated, message)
        })
    }

    pub fn time_left(&self) -> Option<Duration> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // A server that has cached the token still gives its whole lifetime as `expires_in`.
        seconds(&self.expires_on).map(|end| end.saturating_sub(now)).or(seconds(&self.expires_in))
    }
}
