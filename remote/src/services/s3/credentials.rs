//! S3's credentials. They come from `reqsign`, since `object_store` reads no profile.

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
use tilecache_protocol::environment::Environment;

use super::config::{File, FileKind, Profile};
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;
use crate::services::renewing::Issuer;
use crate::transport::{Silence, Transport};

/// What `reqsign` reaches the world through.
#[derive(Clone, Debug)]
struct Outside {
    transport: Transport,
    environment: Environment,
    /// How a source of credentials has failed. `reqsign` would not tell, and would go on to the
    /// instance's role, which is another identity.
    fault: Arc<Mutex<Option<String>>>,
}

fn for_reqsign(failure: Failure) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(failure.message)
}

impl HttpSend for Outside {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        if !request.uri().path().starts_with("/latest/") {
            let note = |failure: &Failure| {
                *lock(&self.fault) =
                    Some(format!("the request for credentials failed ({failure})"));
            };
            return self.transport.send(&request).await.inspect_err(note).map_err(for_reqsign);
        }
        if lock(&self.fault).is_some() {
            return Err(reqsign_core::Error::unexpected("an earlier source has failed"));
        }
        match self.transport.ask_metadata(&request, Silence::NotInTheCloud).await {
            // In a container, the token's reply may be dropped for its hop limit. `reqsign` falls
            // back to IMDSv1 only on a refusal.
            Err(_) if request.method() == Method::PUT => {
                let mut refusal = Response::new(Bytes::new());
                *refusal.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
                Ok(refusal)
            }
            outcome => outcome.map_err(for_reqsign),
        }
    }
}

/// Gives `reqsign` the AWS files as the CLI understands them.
impl FileRead for Outside {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let is_named = |kind: &FileKind| kind.path(&self.environment).as_deref() == Some(path);
        let Some(kind) = FileKind::ALL.into_iter().find(is_named) else {
            return Ok(tokio::fs::read(path).await?);
        };
        Ok(File::read(kind, &self.environment).await.map_err(for_reqsign)?.to_plain_text().into())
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
        let ended = tokio::time::timeout(self.transport.pool.timeout / 2, running).await;
        let ended = ended.map_err(IoError::from).and_then(|output| output);
        let cause = match &ended {
            Ok(output) => (!output.status.success()).then(|| output.status.to_string()),
            Err(error) => Some(error.to_string()),
        };
        // Its output may be secret.
        *lock(&self.fault) = cause.map(|cause| format!("the credential_process failed ({cause})"));
        let output = ended?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

pub struct Chain {
    context: Context,
    provider: DefaultCredentialProvider,
    fault: Arc<Mutex<Option<String>>>,
}

impl Chain {
    pub fn new(environment: &Environment, profile: &Profile, transport: Transport) -> Self {
        let mut envs: HashMap<_, _> = environment.variables.clone().into_iter().collect();
        envs.extend(profile.name.clone().map(|name| ("AWS_PROFILE".into(), name)));
        for kind in FileKind::ALL {
            envs.extend(kind.path(environment).map(|path| (kind.variable().into(), path)));
        }
        let fault = Arc::<Mutex<_>>::default();
        let outside = Outside { transport, environment: environment.clone(), fault: fault.clone() };
        let context = Context::new()
            .with_env(StaticEnv { home_dir: environment.get("HOME").map(Into::into), envs })
            .with_file_read(outside.clone())
            .with_http_send(outside.clone())
            .with_command_execute(outside)
            .with_crypto(RustCryptoProvider::new());
        let builder = DefaultCredentialProvider::builder();
        // Who names a profile or a key does not mean the instance's role, should those not work.
        let builder = if profile.name.is_some() || environment.get("AWS_ACCESS_KEY_ID").is_some() {
            builder.no_imds()
        } else if profile.is_on(environment, "ec2_metadata_v1_disabled") {
            builder
        } else {
            builder.imds(IMDSv2CredentialProvider::new().with_imdsv1_fallback())
        };
        Self { context, provider: builder.build(), fault }
    }
}

impl Issuer for Chain {
    type Credential = AwsCredential;

    async fn issue(&self) -> Outcome<(AwsCredential, Option<Duration>)> {
        let whose =
            self.context.env_var("AWS_PROFILE").map(|name| format!(" for the profile {name:?}"));
        let whose = whose.unwrap_or_default();
        let refused = |message| Failure::new(Cause::Unauthenticated, message);
        *lock(&self.fault) = None;
        let found = (self.provider.provide_credential(&self.context).await)
            .map_err(|error| refused(format!("cannot get credentials{whose}: {error}")))?
            .ok_or_else(|| match &*lock(&self.fault) {
                Some(fault) => refused(format!("cannot get credentials{whose}: {fault}")),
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
