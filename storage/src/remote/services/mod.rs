//! Builds a client for a bucket from a job's environment, never from the daemon's own.

mod azure;
mod credential_cache;
mod google;
mod s3;
mod token;
pub mod web;

use std::sync::Arc;

use object_store::list::PaginatedListStore;
use object_store::{ObjectStore, RetryConfig};
use tilecache_protocol::environment::{HUB_VARIABLES, JobEnvironment};
use tilecache_protocol::settings::is_truthy;
use tilecache_protocol::url::Service;

use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::transport::Transport;

pub struct Bucket {
    pub client: Arc<dyn ObjectStore>,
    pub lister: Arc<dyn PaginatedListStore>,
    /// The endpoint or account, which distinguishes buckets of the same name on different services.
    pub endpoint: String,
}

impl Bucket {
    fn new(client: impl ObjectStore + PaginatedListStore, endpoint: String) -> Self {
        let client = Arc::new(client);
        Self { client: client.clone(), lister: client, endpoint }
    }
}

/// Turns off `object_store`'s retries, because `Transport` does the retrying.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// Whether requests go unsigned. `TILECACHE_ANONYMOUS` overrides the service's own `switches`.
fn is_anonymous(env: &JobEnvironment, switches: &[&str]) -> bool {
    let value = env.get("TILECACHE_ANONYMOUS").or(env.first(switches));
    value.is_some_and(is_truthy)
}

/// A storage service, with any settings that the job's configuration files have for it.
#[derive(Hash)]
pub enum Provider {
    S3(s3::Profile),
    Google,
    Azure,
    Web,
}

impl Provider {
    /// Reads the configuration files every time, since a user may edit them while the daemon runs.
    pub async fn load(service: Service, env: &JobEnvironment) -> Result<Self> {
        Ok(match service {
            Service::S3 => Self::S3(s3::Profile::load(env).await?),
            Service::Google => Self::Google,
            Service::Azure => Self::Azure,
            Service::Web => Self::Web,
        })
    }

    /// Builds the client for a bucket, or returns `None` for a web server. `region`, which comes
    /// from a server's response, overrides the job's configured region.
    pub async fn bucket(
        &self,
        name: &str,
        env: &JobEnvironment,
        region: Option<&str>,
        transport: Transport,
    ) -> Result<Option<Bucket>> {
        let is_valid_name =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$".contains(&byte));
        match self {
            Self::Web => Ok(None),
            _ if !is_valid_name => {
                Err(Failure::new(Cause::BadObject, "the bucket's name is not valid"))
            }
            Self::S3(profile) => s3::bucket(name, env, profile, region, transport).map(Some),
            Self::Google => google::bucket(name, env, transport).await.map(Some),
            Self::Azure => azure::bucket(name, env, transport).map(Some),
        }
    }
}

/// The advice for an error message when `service` denies access.
pub fn advice(service: Service, env: &JobEnvironment) -> &'static str {
    match service {
        Service::S3 => {
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to credentials that may read it; for a public bucket, go anonymous with TILECACHE_ANONYMOUS=1 or AWS_SKIP_SIGNATURE=true"
        }
        Service::Google => {
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`; for a public bucket, go anonymous with TILECACHE_ANONYMOUS=1"
        }
        Service::Azure => {
            "set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN; for a public container, go anonymous with TILECACHE_ANONYMOUS=1"
        }
        Service::Web if env.get(HUB_VARIABLES[0]).is_some() => {
            "set HF_TOKEN to a token that may read the repository, or run `hf auth login`; for a gated one, accept its terms first"
        }
        Service::Web => "if the URL is signed, it may have expired",
    }
}

/// Requires an HTTP URL, or `object_store` would panic when signing. Trims trailing slashes.
fn validate_endpoint(endpoint: &str) -> Result<&str> {
    let is_http = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    if !endpoint.parse().is_ok_and(is_http) || reqwest::Url::parse(endpoint).is_err() {
        return Err(Failure::other("the endpoint is not a URL: write it like https://host:9000"));
    }
    Ok(endpoint.trim_end_matches('/'))
}
