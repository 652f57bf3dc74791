//! Azure Blob Storage.

use std::time::Duration;

use http::Request;
use object_store::azure::{AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::settings::is_truthy;

use super::credential_cache::{CredentialCache, CredentialSource};
use super::token::Token;
use super::{Bucket, is_anonymous, no_retries, validate_endpoint};
use crate::remote::failure::{Failure, Result};
use crate::remote::transport::{MetadataServer, Transport};

const METADATA_TOKEN_URL: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

/// The setting for a variable or field, as `az`, connection strings or `object_store` name it.
fn config_key(name: &str) -> Option<AzureConfigKey> {
    match name {
        "AZURE_STORAGE_ACCOUNT" | "AccountName" => Some(AzureConfigKey::AccountName),
        "AZURE_STORAGE_KEY" | "AccountKey" => Some(AzureConfigKey::AccessKey),
        "SharedAccessSignature" => Some(AzureConfigKey::SasKey),
        "BlobEndpoint" => Some(AzureConfigKey::Endpoint),
        _ if name.starts_with("AZURE_") => name.to_lowercase().parse().ok(),
        _ => None,
    }
}

/// The managed identity of a virtual machine, a container app or an Azure ML job. `object_store`'s
/// own support would read the daemon's environment instead of the job's, and lacks Azure ML.
struct ManagedIdentity {
    url: String,
    header: (&'static str, String),
    transport: Transport,
}

impl ManagedIdentity {
    fn new(builder: &MicrosoftAzureBuilder, env: &JobEnvironment, transport: Transport) -> Self {
        let setting = |key| builder.get_config_value(&key);
        let pair = |names: [&str; 2]| env.get(names[0]).zip(env.get(names[1]));
        let configured_endpoint =
            (env.first(&["IDENTITY_ENDPOINT", "MSI_ENDPOINT"]).map(String::from))
                .or(setting(AzureConfigKey::MsiEndpoint));
        let (endpoint, header, version, client_id) =
            if let Some((endpoint, secret)) = pair(["IDENTITY_ENDPOINT", "IDENTITY_HEADER"]) {
                (endpoint, ("X-IDENTITY-HEADER", secret), "2019-08-01", "client_id")
            } else if let Some((endpoint, secret)) = pair(["MSI_ENDPOINT", "MSI_SECRET"]) {
                (endpoint, ("secret", secret), "2017-09-01", "clientid")
            } else {
                let endpoint = configured_endpoint.as_deref().unwrap_or(METADATA_TOKEN_URL);
                (endpoint, ("Metadata", "true"), "2019-08-01", "client_id")
            };
        let job_client_id = env.get("DEFAULT_IDENTITY_CLIENT_ID").map(String::from);
        let identities = [
            ("msi_res_id", setting(AzureConfigKey::MsiResourceId)),
            ("object_id", setting(AzureConfigKey::ObjectId)),
            (client_id, setting(AzureConfigKey::ClientId).or(job_client_id)),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("api-version", version), ("resource", "https://storage.azure.com")])
            .extend_pairs(identities.into_iter().find_map(|(name, id)| Some((name, id?))))
            .finish();
        let separator = if endpoint.contains('?') { '&' } else { '?' };
        let url = format!("{endpoint}{separator}{query}");
        Self { url, header: (header.0, header.1.into()), transport }
    }
}

impl CredentialSource for ManagedIdentity {
    type Credential = AzureCredential;

    async fn fetch(&self) -> Result<(AzureCredential, Option<Duration>)> {
        let request = Request::get(&self.url).header(self.header.0, &self.header.1);
        let server = MetadataServer::AbsentIfSilent;
        let token = Token::from_metadata_server(&self.transport, request, server).await?;
        let time_left = token.time_left();
        Ok((AzureCredential::BearerToken(token.access_token), time_left))
    }
}

/// Whether the job has credentials that take precedence over a managed identity.
fn has_credentials(builder: &MicrosoftAzureBuilder) -> bool {
    use AzureConfigKey::*;
    let setting = |key| builder.get_config_value(&key);
    match setting(CredentialType).as_deref().unwrap_or("auto") {
        "auto" => {
            let has = |key| setting(key).is_some();
            let is_application = has(ClientId) && has(AuthorityId);
            [AccessKey, SasKey, Token, FabricSessionToken].into_iter().any(has)
                || (is_application && (has(ClientSecret) || has(FederatedTokenFile)))
                || setting(UseAzureCli).is_some_and(|value| is_truthy(&value))
        }
        chosen => chosen != "managed_identity",
    }
}

pub fn bucket(name: &str, env: &JobEnvironment, transport: Transport) -> Result<Bucket> {
    let connection = env.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let parts = connection.split(';').filter_map(|part| part.split_once('='));
    let variables = env.variables.iter().map(|(name, value)| (&**name, &**value));
    let mut builder = MicrosoftAzureBuilder::new();
    for (name, value) in parts.clone().chain(variables) {
        if let Some(key) = config_key(name) {
            builder = builder.with_config(key, value);
        }
    }
    let part = |name| parts.clone().find(|(key, _)| *key == name).map(|(_, value)| value);
    let account = builder.get_config_value(&AzureConfigKey::AccountName);
    let suffix_endpoint = account.as_ref().zip(part("EndpointSuffix")).map(|(account, suffix)| {
        format!("{}://{account}.blob.{suffix}", part("DefaultEndpointsProtocol").unwrap_or("https"))
    });
    let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint).or(suffix_endpoint);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_endpoint(validate_endpoint(endpoint)?.into());
    }
    // Only account-key signatures include the account name, so otherwise an endpoint is enough.
    let has_key = builder.get_config_value(&AzureConfigKey::AccessKey).is_some();
    let unknown = || Failure::other("the account is unknown: set AZURE_STORAGE_ACCOUNT_NAME");
    let account =
        account.or((endpoint.is_some() && !has_key).then(String::new)).ok_or_else(unknown)?;
    if !has_credentials(&builder) {
        let identity = ManagedIdentity::new(&builder, env, transport.clone());
        builder = builder.with_credentials(CredentialCache::new(identity));
    }
    let client = builder
        .with_account(&account)
        .with_container_name(name)
        .with_skip_signature(is_anonymous(env, &["AZURE_SKIP_SIGNATURE"]))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket::new(client, endpoint.unwrap_or(account)))
}
