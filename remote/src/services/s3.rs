//! S3. Credentials come from `reqsign`, since `object_store` reads no profile.

use std::io::Error as IoError;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Request, Response};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use reqsign_aws_core::{DefaultCredentialProvider, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, HttpSend, ProvideCredential, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use tilecache_protocol::environment::Environment;

use super::renewing::{Issuer, Renewing};
use super::{Bucket, checked_endpoint, is_anonymous, no_retries};
use crate::failure::{Cause, Failure, Outcome, is_word};
use crate::lock;
use crate::transport::{Pool, Transport};

/// What `reqsign` reaches the world through.
#[derive(Clone, Debug)]
struct Outside {
    pool: Arc<Pool>,
    environment: Environment,
    /// How `credential_process` last failed. `reqsign` would not tell, and its output may be secret.
    process_fault: Arc<Mutex<Option<String>>>,
}

impl HttpSend for Outside {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let outcome = match request.uri().path().starts_with("/latest/") {
            true => self.pool.ask_instance(&request).await,
            false => self.pool.ask(&request, self.pool.timeout / 4).await,
        };
        outcome.map_err(|failure| reqsign_core::Error::unexpected(failure.message))
    }
}

/// Runs a profile's `credential_process`.
impl CommandExecute for Outside {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        // The daemon's variables may be another job's, and make it sign as that.
        command.args(arguments).env_clear().envs(&self.environment.variables);
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let ended = tokio::time::timeout(self.pool.timeout / 2, running).await;
        let ended = ended.map_err(IoError::from).and_then(|output| output);
        *lock(&self.process_fault) = match &ended {
            Ok(output) => (!output.status.success()).then(|| output.status.to_string()),
            Err(error) => Some(error.to_string()),
        };
        let output = ended?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

fn context(outside: Outside) -> Context {
    let environment = &outside.environment;
    let home_dir = environment.get("HOME").map(Into::into);
    let envs = environment.variables.clone().into_iter().collect();
    Context::new()
        .with_env(StaticEnv { home_dir, envs })
        .with_file_read(TokioFileRead)
        .with_http_send(outside.clone())
        .with_command_execute(outside)
        .with_crypto(RustCryptoProvider::new())
}

struct Chain {
    context: Context,
    provider: DefaultCredentialProvider,
    process_fault: Arc<Mutex<Option<String>>>,
}

impl Chain {
    fn new(outside: Outside) -> Self {
        let process_fault = outside.process_fault.clone();
        let context = context(outside);
        let mut builder = DefaultCredentialProvider::builder();
        // Who names a profile or a key does not mean the instance's role, should those not work.
        if ["AWS_PROFILE", "AWS_ACCESS_KEY_ID"].iter().any(|name| context.env_var(name).is_some()) {
            builder = builder.no_imds();
        }
        Self { context, provider: builder.build(), process_fault }
    }
}

impl Issuer for Chain {
    type Credential = AwsCredential;

    async fn issue(&self) -> Outcome<(AwsCredential, Option<Duration>)> {
        let whose =
            self.context.env_var("AWS_PROFILE").map(|name| format!(" for the profile {name:?}"));
        let whose = whose.unwrap_or_default();
        let refused = |message| Failure::new(Cause::Refused, message);
        let found = (self.provider.provide_credential(&self.context).await)
            .map_err(|error| refused(format!("cannot get credentials{whose}: {error}")))?
            .ok_or_else(|| match &*lock(&self.process_fault) {
                Some(fault) => refused(format!("the credential_process{whose} failed ({fault})")),
                None => refused(format!("no credentials were found{whose}")),
            })?;
        let token = found.session_token.as_deref().unwrap_or_default();
        // The signer would panic.
        if ![&found.access_key_id, token]
            .iter()
            .all(|text| http::HeaderValue::from_str(text).is_ok())
        {
            return Err(refused(format!("the credentials{whose} hold a control character")));
        }
        let expiry = found.expires_in.map(|end| end.as_system_time());
        let left = expiry.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let credential = AwsCredential {
            key_id: found.access_key_id,
            secret_key: found.secret_access_key,
            token: found.session_token,
        };
        Ok((credential, left))
    }
}

pub async fn bucket(
    name: &str,
    environment: &Environment,
    region: Option<&str>,
    transport: Transport,
) -> Outcome<Bucket> {
    let outside = Outside {
        pool: transport.pool.clone(),
        environment: environment.clone(),
        process_fault: Arc::default(),
    };
    // The parser's message may quote the file.
    let unreadable =
        |_| Failure::new(Cause::Other, "the AWS config or credentials file is malformed");
    let profile = SharedConfig::new().load(&context(outside.clone())).await.map_err(unreadable)?;
    let endpoint = environment.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
    let endpoint = endpoint.or(profile.endpoint_url());

    let mut builder = AmazonS3Builder::new();
    for name in ["AWS_REQUEST_PAYER", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "AWS_S3_EXPRESS"] {
        if let Some(value) = environment.get(name) {
            builder = builder.with_config(name.to_lowercase().parse()?, value);
        }
    }
    if let Some(region) = region.or(profile.region()) {
        if !is_word(region) {
            return Err(Failure::new(Cause::Other, format!("{region:?} is no name of a region")));
        }
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(checked_endpoint(endpoint)?);
    }
    let client = builder
        .with_bucket_name(name)
        .with_skip_signature(is_anonymous(
            environment,
            &["AWS_SKIP_SIGNATURE", "AWS_NO_SIGN_REQUEST"],
        ))
        .with_credentials(Renewing::new(Chain::new(outside)))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket::new(client, endpoint.unwrap_or_default().into()))
}
