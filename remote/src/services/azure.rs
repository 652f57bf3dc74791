//! Azure Blob Storage.

use std::sync::Arc;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use tilecache_protocol::environment::Environment;

use super::{Bucket, checked_endpoint, is_anonymous, no_retries};
use crate::failure::{Cause, Failure, Outcome};
use crate::transport::Transport;

/// The names that the `az` command and a connection string have, beside those of `object_store`.
fn key_of(name: &str) -> Option<AzureConfigKey> {
    match name {
        "AZURE_STORAGE_ACCOUNT" | "AccountName" => Some(AzureConfigKey::AccountName),
        "AZURE_STORAGE_KEY" | "AccountKey" => Some(AzureConfigKey::AccessKey),
        "SharedAccessSignature" => Some(AzureConfigKey::SasKey),
        "BlobEndpoint" => Some(AzureConfigKey::Endpoint),
        _ if name.starts_with("AZURE_") => name.to_lowercase().parse().ok(),
        _ => None,
    }
}

pub fn bucket(name: &str, environment: &Environment, transport: Transport) -> Outcome<Bucket> {
    let connection = environment.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let parts = connection.split(';').filter_map(|part| part.split_once('='));
    let variables = environment.variables.iter().map(|(name, value)| (&**name, &**value));
    let mut builder = MicrosoftAzureBuilder::new();
    for (name, value) in parts.chain(variables) {
        if let Some(key) = key_of(name) {
            builder = builder.with_config(key, value);
        }
    }
    let account = builder.get_config_value(&AzureConfigKey::AccountName).ok_or_else(|| {
        Failure::new(Cause::Other, "its account is unknown: set AZURE_STORAGE_ACCOUNT_NAME")
    })?;
    let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint);
    endpoint.as_deref().map(checked_endpoint).transpose()?;
    let client = builder
        .with_container_name(name)
        .with_skip_signature(is_anonymous(environment, &["AZURE_SKIP_SIGNATURE"]))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket { client: Arc::new(client), endpoint: endpoint.unwrap_or(account) })
}
