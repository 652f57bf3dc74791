//! Google Cloud Storage.

use std::path::Path;
use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use serde::Deserialize;
use tilecache_protocol::environment::Environment;

use super::renewing::{Issuer, Renewing};
use super::token::Token;
use super::{Bucket, checked_endpoint, is_anonymous, no_retries};
use crate::failure::{Cause, Failure, Outcome};
use crate::transport::{Silence, Transport};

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
    transport: Transport,
}

type Issued = Outcome<(GcpCredential, Option<Duration>)>;

fn issued(token: Token) -> Issued {
    let left = token.time_left();
    Ok((GcpCredential { bearer: token.access_token }, left))
}

impl Issuer for Instance {
    type Credential = GcpCredential;

    async fn issue(&self) -> Issued {
        let Self { host, transport } = self;
        let url =
            format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
        let request = Request::get(url).header("Metadata-Flavor", "Google");
        issued(Token::of_instance(transport, request, Silence::MayBeStarting).await?)
    }
}

/// A user's login. Its file is read for each token, since the user may have logged in again.
struct Login {
    path: String,
    transport: Transport,
}

#[derive(Deserialize)]
struct LoginFile {
    client_id: String,
    client_secret: String,
    refresh_token: String,
    token_uri: Option<String>,
}

impl LoginFile {
    /// `None` if it is something else, such as a service account's key.
    async fn read(path: &str) -> Option<Self> {
        serde_json::from_slice(&tokio::fs::read(path).await.ok()?).ok()
    }
}

impl Issuer for Login {
    type Credential = GcpCredential;

    async fn issue(&self) -> Issued {
        let unusable =
            || Failure::new(Cause::Unauthenticated, format!("{} holds no user's login", self.path));
        let file = LoginFile::read(&self.path).await.ok_or_else(unusable)?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .append_pair("client_id", &file.client_id)
            .append_pair("client_secret", &file.client_secret)
            .append_pair("refresh_token", &file.refresh_token)
            .finish();
        let url = file.token_uri.as_deref().unwrap_or("https://oauth2.googleapis.com/token");
        let request = Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let request = request.body(form.into()).map_err(|_| unusable())?;
        let reply = self.transport.send(&request).await.map_err(|failure| Failure {
            message: format!("cannot renew the gcloud login: {failure}"),
            ..failure
        })?;
        issued(Token::parse(reply.body())?)
    }
}

/// What `gcloud auth application-default login` has left.
fn login(environment: &Environment) -> Option<String> {
    let in_home = || Some(format!("{}/.config/gcloud", environment.get("HOME")?));
    let folder = environment.get("CLOUDSDK_CONFIG").map(String::from).or_else(in_home)?;
    Some(format!("{folder}/application_default_credentials.json"))
        .filter(|file| Path::new(file).exists())
}

pub async fn bucket(
    name: &str,
    environment: &Environment,
    transport: Transport,
) -> Outcome<Bucket> {
    let is_anonymous =
        is_anonymous(environment, &["GOOGLE_SKIP_SIGNATURE", "STORAGE_EMULATOR_HOST"]);
    let given: Option<(_, String)> =
        CREDENTIALS.iter().find_map(|&name| Some((name, environment.get(name)?.into())));
    let found = given.or_else(|| Some((CREDENTIALS[4], login(environment)?)));
    let mut builder = GoogleCloudStorageBuilder::new();
    let variable = found.as_ref().map(|(name, _)| *name);
    builder = match found.filter(|_| !is_anonymous) {
        Some((name, path)) if name == CREDENTIALS[4] && LoginFile::read(&path).await.is_some() => {
            builder.with_credentials(Renewing::new(Login { path, transport: transport.clone() }))
        }
        Some((name, value)) => builder.with_config(name.to_lowercase().parse()?, value),
        None => {
            let host = environment.get("GCE_METADATA_HOST").unwrap_or("169.254.169.254").into();
            builder.with_credentials(Renewing::new(Instance { host, transport: transport.clone() }))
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
            Cause::Unauthenticated,
            format!("the credentials of {variable} are missing, or no service account's key or user's login"),
        ),
        None => error.into(),
    })?;
    Ok(Bucket::new(client, endpoint.unwrap_or_default().into()))
}
