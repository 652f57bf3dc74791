//! Azure Blob Storage.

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
    for (name, value) in parts.clone().chain(variables) {
        if let Some(key) = key_of(name) {
            builder = builder.with_config(key, value);
        }
    }
    let part = |name| parts.clone().find(|(own, _)| *own == name).map(|(_, value)| value);
    let account = builder.get_config_value(&AzureConfigKey::AccountName);
    let in_other_cloud = account.as_ref().zip(part("EndpointSuffix")).map(|(account, suffix)| {
        format!("{}://{account}.blob.{suffix}", part("DefaultEndpointsProtocol").unwrap_or("https"))
    });
    let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint).or(in_other_cloud);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_endpoint(checked_endpoint(endpoint)?.into());
    }
    // Only a key's signatures have the account in them.
    let has_key = builder.get_config_value(&AzureConfigKey::AccessKey).is_some();
    let account =
        account.or((endpoint.is_some() && !has_key).then(String::new)).ok_or_else(|| {
            Failure::new(Cause::Other, "its account is unknown: set AZURE_STORAGE_ACCOUNT_NAME")
        })?;
    let client = builder
        .with_account(&account)
        .with_container_name(name)
        .with_skip_signature(is_anonymous(environment, &["AZURE_SKIP_SIGNATURE"]))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket::new(client, endpoint.unwrap_or(account)))
}
