//! Google Cloud Storage.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use serde::Deserialize;
use tilecache_protocol::environment::Environment;

use super::renewing::{Issuer, Renewing};
use super::{Bucket, checked_endpoint, is_anonymous, no_retries};
use crate::failure::{Cause, Failure, Outcome};
use crate::transport::{Pool, Transport};

/// The variables that give credentials, as `object_store` knows them.
const CREDENTIALS: [&str; 5] = [
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

/// The instance's service account. Left to find it, `object_store` would first take the login in
/// the daemon's home.
struct Instance {
    host: String,
    pool: Arc<Pool>,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u64,
}

impl Issuer for Instance {
    type Credential = GcpCredential;

    async fn issue(&self) -> Outcome<(GcpCredential, Option<Duration>)> {
        let none = || Failure::new(Cause::Refused, "no credentials were found");
        let url = format!(
            "http://{}/computeMetadata/v1/instance/service-accounts/default/token",
            self.host
        );
        let request =
            http::Request::get(url).header("Metadata-Flavor", "Google").body(Bytes::new());
        let response = self.pool.ask_instance(&request.map_err(|_| none())?).await?;
        let token: Token = serde_json::from_slice(response.body()).map_err(|_| none())?;
        Ok((
            GcpCredential { bearer: token.access_token },
            Some(Duration::from_secs(token.expires_in)),
        ))
    }
}

/// What `gcloud auth application-default login` has left.
fn login(environment: &Environment) -> Option<String> {
    let in_home = || Some(format!("{}/.config/gcloud", environment.get("HOME")?));
    let folder = environment.get("CLOUDSDK_CONFIG").map(String::from).or_else(in_home)?;
    Some(format!("{folder}/application_default_credentials.json"))
        .filter(|file| Path::new(file).exists())
}

pub fn bucket(name: &str, environment: &Environment, transport: Transport) -> Outcome<Bucket> {
    let is_anonymous =
        is_anonymous(environment, &["GOOGLE_SKIP_SIGNATURE", "STORAGE_EMULATOR_HOST"]);
    let given = CREDENTIALS.iter().find_map(|&name| Some((name, environment.get(name)?.into())));
    let found = given.or_else(|| Some((CREDENTIALS[4], login(environment)?)));
    let mut builder = GoogleCloudStorageBuilder::new();
    let variable = found.as_ref().map(|(name, _)| *name);
    builder = match found.filter(|_| !is_anonymous) {
        Some((name, value)) => builder.with_config(name.to_lowercase().parse()?, value),
        None => {
            let host = environment.get("GCE_METADATA_HOST").unwrap_or("169.254.169.254").into();
            builder.with_credentials(Renewing::new(Instance { host, pool: transport.pool.clone() }))
        }
    };
    let endpoint = environment.first(&["GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"]);
    if let Some(endpoint) = endpoint {
        // Google's own tools take an emulator's host with no scheme.
        let scheme = if endpoint.contains("://") { "" } else { "http://" };
        builder = builder.with_base_url(checked_endpoint(&format!("{scheme}{endpoint}"))?);
    }
    let built = builder
        .with_bucket_name(name)
        .with_skip_signature(is_anonymous)
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build();
    // The message may quote the key, as when that was given in place of its path.
    let client = built.map_err(|error| match variable {
        Some(variable) => Failure::new(
            Cause::Refused,
            format!("the credentials of {variable} are missing, or no service account's key or user's login"),
        ),
        None => error.into(),
    })?;
    Ok(Bucket::new(client, endpoint.unwrap_or_default().into()))
}
