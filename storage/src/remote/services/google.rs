//! Google Cloud Storage.

use std::path::Path;
use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use serde::Deserialize;
use tilecache_protocol::environment::JobEnvironment;

use super::credential_cache::{CredentialCache, CredentialSource};
use super::token::Token;
use super::{Bucket, is_anonymous, no_retries, validate_endpoint};
use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::transport::{MetadataServer, Transport};

const LOGIN_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
/// The variables that supply credentials, in order of precedence, under `object_store`'s names.
const CREDENTIAL_VARIABLES: [&str; 5] = [
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
    LOGIN_VARIABLE,
];

/// The instance's service account. `object_store`'s own lookup would prefer the daemon's login.
struct InstanceAccount {
    host: String,
    transport: Transport,
}

type CredentialResult = Result<(GcpCredential, Option<Duration>)>;

fn to_credential(token: Token) -> CredentialResult {
    let time_left = token.time_left();
    Ok((GcpCredential { bearer: token.access_token }, time_left))
}

impl CredentialSource for InstanceAccount {
    type Credential = GcpCredential;

    async fn fetch(&self) -> CredentialResult {
        let Self { host, transport } = self;
        let url =
            format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
        let request = Request::get(url).header("Metadata-Flavor", "Google");
        let server = MetadataServer::MayBeStarting;
        to_credential(Token::from_metadata_server(transport, request, server).await?)
    }
}

/// A user's `gcloud` login. Its file is reread for each token, since the user may log in again.
struct UserLogin {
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
    /// Reads a login file. Returns `None` for any other file, such as a service account's key.
    async fn read(path: &str) -> Option<Self> {
        serde_json::from_slice(&tokio::fs::read(path).await.ok()?).ok()
    }
}

impl CredentialSource for UserLogin {
    type Credential = GcpCredential;

    async fn fetch(&self) -> CredentialResult {
        let message = format!("{} does not hold a user's login", self.path);
        let unusable = || Failure::new(Cause::Unauthenticated, &message);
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
        to_credential(Token::parse(reply.body())?)
    }
}

/// The path of the file that `gcloud auth application-default login` writes, if it exists.
fn login_file_path(env: &JobEnvironment) -> Option<String> {
    let in_home = || Some(format!("{}/.config/gcloud", env.get("HOME")?));
    let folder = env.get("CLOUDSDK_CONFIG").map(String::from).or_else(in_home)?;
    let file = format!("{folder}/application_default_credentials.json");
    Path::new(&file).exists().then_some(file)
}

pub async fn bucket(name: &str, env: &JobEnvironment, transport: Transport) -> Result<Bucket> {
    let is_anonymous = is_anonymous(env, &["GOOGLE_SKIP_SIGNATURE", "STORAGE_EMULATOR_HOST"]);
    let given: Option<(_, String)> =
        CREDENTIAL_VARIABLES.iter().find_map(|&name| Some((name, env.get(name)?.into())));
    let found = given.or_else(|| Some((LOGIN_VARIABLE, login_file_path(env)?)));
    let mut builder = GoogleCloudStorageBuilder::new();
    let variable = found.as_ref().map(|(name, _)| *name);
    builder = match found.filter(|_| !is_anonymous) {
        Some((name, path)) if name == LOGIN_VARIABLE && LoginFile::read(&path).await.is_some() => {
            let login = UserLogin { path, transport: transport.clone() };
            builder.with_credentials(CredentialCache::new(login))
        }
        Some((name, value)) => builder.with_config(name.to_lowercase().parse()?, value),
        None => {
            let host = env.get("GCE_METADATA_HOST").unwrap_or("169.254.169.254").into();
            let account = InstanceAccount { host, transport: transport.clone() };
            builder.with_credentials(CredentialCache::new(account))
        }
    };
    let endpoint = env.first(&["GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"]);
    if let Some(endpoint) = endpoint {
        // Google's own tools accept an emulator's host without a scheme.
        let scheme = if endpoint.contains("://") { "" } else { "http://" };
        builder = builder.with_base_url(validate_endpoint(&format!("{scheme}{endpoint}"))?);
    }
    let built = builder
        .with_bucket_name(name)
        .with_skip_signature(is_anonymous)
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build();
    // Drop `object_store`'s message: it may quote a private key that was given in place of a path.
    let client = built.map_err(|error| match variable {
        Some(variable) => Failure::new(
            Cause::Unauthenticated,
            format!("the credentials of {variable} are missing, or are neither a service account's key nor a user's login"),
        ),
        None => error.into(),
    })?;
    Ok(Bucket::new(client, endpoint.unwrap_or_default().into()))
}
