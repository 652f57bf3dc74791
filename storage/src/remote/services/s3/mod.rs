//! Amazon S3 and compatible object stores. Requests go where the AWS CLI would send them.

mod config;
mod credentials;

use object_store::aws::AmazonS3Builder;
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::settings::is_truthy;

pub use self::config::Profile;
use self::credentials::CredentialChain;
use super::credential_cache::CredentialCache;
use super::{Bucket, is_anonymous, no_retries, validate_endpoint};
use crate::remote::failure::{Failure, Result, is_identifier};
use crate::remote::transport::Transport;

/// Amazon's own endpoint for a region.
fn amazon_endpoint(profile: &Profile, env: &JobEnvironment, region: &str) -> String {
    let is_dual = (profile.s3("use_dualstack_endpoint").map(is_truthy))
        .unwrap_or_else(|| profile.is_enabled(env, "use_dualstack_endpoint"));
    let dual = if is_dual { ".dualstack" } else { "" };
    let fips = if profile.is_enabled(env, "use_fips_endpoint") { "-fips" } else { "" };
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    match profile.s3("use_accelerate_endpoint").is_some_and(is_truthy) {
        true => format!("https://s3-accelerate{dual}.{domain}"),
        false => format!("https://s3{fips}{dual}.{region}.{domain}"),
    }
}

/// Whether `BUCKET.HOST` is a valid host name that the endpoint's TLS certificate can cover.
fn supports_virtual_hosting(bucket: &str, endpoint: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty() && label.bytes().all(is_allowed) && label.trim_matches('-') == label
    };
    reqwest::Url::parse(endpoint).is_ok_and(|url| {
        url.domain().is_some()
            && (3..=63).contains(&bucket.len())
            && bucket.split('.').all(is_label)
            && (url.scheme() == "http" || !bucket.contains('.'))
    })
}

/// The base URL to which object keys are appended. It always names the bucket, in its host or path.
fn bucket_url(
    bucket: &str,
    endpoint: &str,
    is_amazon: bool,
    profile: &Profile,
    env: &JobEnvironment,
) -> Result<String> {
    let (scheme, host) = endpoint.split_once("://").unwrap_or_default();
    let is_virtual = match env.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST").map(is_truthy) {
        // The variable is `object_store`'s, whose users put the bucket in the endpoint themselves.
        Some(true) if !is_amazon && host.starts_with(&format!("{bucket}.")) => {
            return Ok(endpoint.into());
        }
        Some(is_virtual) => is_virtual,
        None => match profile.s3("addressing_style").unwrap_or("auto") {
            "auto" => is_amazon,
            "virtual" => true,
            "path" => false,
            other => {
                let message =
                    format!("the AWS addressing_style is {other:?}, not auto, virtual or path");
                return Err(Failure::other(message));
            }
        },
    };
    Ok(match is_virtual && supports_virtual_hosting(bucket, endpoint) {
        true => format!("{scheme}://{bucket}.{host}"),
        false => format!("{endpoint}/{bucket}"),
    })
}

pub fn bucket(
    name: &str,
    env: &JobEnvironment,
    profile: &Profile,
    region: Option<&str>,
    transport: Transport,
) -> Result<Bucket> {
    let region = region.or(env.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let region = region.or(profile.get("region")).filter(|&region| region != "aws-global");
    let region = region.unwrap_or("us-east-1");
    if !is_identifier(region) {
        return Err(Failure::other(format!("{region:?} is not the name of a region")));
    }
    let configured = profile.endpoint(env)?;
    let is_express = env.get("AWS_S3_EXPRESS").is_some_and(is_truthy);
    let mut builder = AmazonS3Builder::new().with_region(region).with_s3_express(is_express);
    // `object_store` derives the endpoint of an S3 Express bucket itself.
    if configured.is_some() || !is_express {
        let default_endpoint = amazon_endpoint(profile, env, region);
        let endpoint = configured.map_or(Ok(&*default_endpoint), validate_endpoint)?;
        let url = bucket_url(name, endpoint, configured.is_none(), profile, env)?;
        // In virtual-hosted style, `object_store` uses the URL as it is, without adding the bucket.
        builder = builder.with_endpoint(url).with_virtual_hosted_style_request(true);
    }
    if let Some(value) = env.get("AWS_REQUEST_PAYER") {
        builder = builder.with_config("aws_request_payer".parse()?, value);
    }
    let switches = ["AWS_SKIP_SIGNATURE", "AWS_NO_SIGN_REQUEST"];
    let credentials = CredentialChain::new(env, profile, transport.clone());
    let client = builder
        .with_bucket_name(name)
        .with_skip_signature(is_anonymous(env, &switches))
        .with_credentials(CredentialCache::new(credentials))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket::new(client, configured.unwrap_or_default().into()))
}
