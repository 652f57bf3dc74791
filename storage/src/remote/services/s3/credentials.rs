//! Finds S3 credentials with `reqsign`, because `object_store` does not read AWS profiles.

use std::collections::HashMap;
use std::io::Error as IoError;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use object_store::aws::AwsCredential;
use reqsign_aws_core::{DefaultCredentialProvider, IMDSv2CredentialProvider};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, FileRead, HttpSend, ProvideCredential, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use tilecache_protocol::environment::JobEnvironment;

use super::config::{AwsFile, FileKind, Profile};
use crate::lock;
use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::services::credential_cache::CredentialSource;
use crate::remote::transport::{MetadataServer, Transport};

/// Performs `reqsign`'s HTTP requests, file reads and commands with the job's environment.
#[derive(Clone, Debug)]
struct ReqsignIo {
    transport: Transport,
    env: JobEnvironment,
    /// The error of a credential source that failed. `reqsign` would hide it and fall back to the
    /// instance's role, which is a different identity.
    last_error: Arc<Mutex<Option<String>>>,
}

fn to_reqsign(failure: Failure) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(failure.message)
}

impl HttpSend for ReqsignIo {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        // Only requests to the instance metadata service (IMDS) have paths under `/latest/`.
        if !request.uri().path().starts_with("/latest/") {
            let record = |failure: &Failure| {
                *lock(&self.last_error) =
                    Some(format!("the request for credentials failed ({failure})"));
            };
            return self.transport.send(&request).await.inspect_err(record).map_err(to_reqsign);
        }
        if lock(&self.last_error).is_some() {
            return Err(reqsign_core::Error::unexpected("an earlier source has failed"));
        }
        match self.transport.query_metadata_server(&request, MetadataServer::AbsentIfSilent).await {
            // In a container, the IMDSv2 token response may be dropped by its hop limit. `reqsign`
            // falls back to IMDSv1 only on a refusal, so report one.
            Err(_) if request.method() == Method::PUT => {
                let mut refusal = Response::new(Bytes::new());
                *refusal.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
                Ok(refusal)
            }
            outcome => outcome.map_err(to_reqsign),
        }
    }
}

/// Gives `reqsign` the AWS files in canonical form, so that it reads them as the AWS CLI would.
impl FileRead for ReqsignIo {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let is_named = |kind: &FileKind| kind.path(&self.env).as_deref() == Some(path);
        let Some(kind) = FileKind::ALL.into_iter().find(is_named) else {
            return Ok(tokio::fs::read(path).await?);
        };
        let file = AwsFile::read(kind, &self.env).await.map_err(to_reqsign)?;
        Ok(file.to_canonical_text().into())
    }
}

/// Runs a profile's `credential_process`.
impl CommandExecute for ReqsignIo {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        // The daemon's own variables may come from another job, and select that job's identity.
        command.args(arguments).env_clear().envs(&self.env.variables);
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let result = tokio::time::timeout(self.transport.pool.timeout / 2, running).await;
        let result = result.map_err(IoError::from).and_then(|output| output);
        let cause = match &result {
            Ok(output) => (!output.status.success()).then(|| output.status.to_string()),
            Err(error) => Some(error.to_string()),
        };
        // The error omits the command's output, which may be secret.
        *lock(&self.last_error) =
            cause.map(|cause| format!("the credential_process failed ({cause})"));
        let output = result?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

pub struct CredentialChain {
    context: Context,
    provider: DefaultCredentialProvider,
    last_error: Arc<Mutex<Option<String>>>,
}

impl CredentialChain {
    pub fn new(env: &JobEnvironment, profile: &Profile, transport: Transport) -> Self {
        let mut envs: HashMap<_, _> = env.variables.clone().into_iter().collect();
        envs.extend(profile.name.clone().map(|name| ("AWS_PROFILE".into(), name)));
        for kind in FileKind::ALL {
            envs.extend(kind.path(env).map(|path| (kind.variable().into(), path)));
        }
        let last_error = Arc::<Mutex<_>>::default();
        let io = ReqsignIo { transport, env: env.clone(), last_error: last_error.clone() };
        let context = Context::new()
            .with_env(StaticEnv { home_dir: env.get("HOME").map(Into::into), envs })
            .with_file_read(io.clone())
            .with_http_send(io.clone())
            .with_command_execute(io)
            .with_crypto(RustCryptoProvider::new());
        let builder = DefaultCredentialProvider::builder();
        // A job that sets a profile or an access key must never fall back to the instance's role.
        let builder = if profile.name.is_some() || env.get("AWS_ACCESS_KEY_ID").is_some() {
            builder.no_imds()
        } else if profile.is_enabled(env, "ec2_metadata_v1_disabled") {
            builder
        } else {
            builder.imds(IMDSv2CredentialProvider::new().with_imdsv1_fallback())
        };
        Self { context, provider: builder.build(), last_error }
    }
}

impl CredentialSource for CredentialChain {
    type Credential = AwsCredential;

    async fn fetch(&self) -> Result<(AwsCredential, Option<Duration>)> {
        let profile = self.context.env_var("AWS_PROFILE");
        let for_profile =
            profile.map(|name| format!(" for the profile {name:?}")).unwrap_or_default();
        let refused = |message| Failure::new(Cause::Unauthenticated, message);
        *lock(&self.last_error) = None;
        let found = (self.provider.provide_credential(&self.context).await)
            .map_err(|error| refused(format!("cannot get credentials{for_profile}: {error}")))?
            .ok_or_else(|| match &*lock(&self.last_error) {
                Some(error) => refused(format!("cannot get credentials{for_profile}: {error}")),
                None => refused(format!("no credentials were found{for_profile}")),
            })?;
        let token = found.session_token.as_deref().unwrap_or_default();
        // `object_store`'s signer would panic on text that is not a valid header value.
        let is_valid = |text: &str| http::HeaderValue::from_str(text).is_ok();
        if !is_valid(&found.access_key_id) || !is_valid(token) {
            return Err(refused(format!("the credentials{for_profile} hold a control character")));
        }
        let expiry = found.expires_in.map(|end| end.as_system_time());
        let time_left = expiry.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let credential = AwsCredential {
            key_id: found.access_key_id,
            secret_key: found.secret_access_key,
            token: found.session_token,
        };
        Ok((credential, time_left))
    }
}
