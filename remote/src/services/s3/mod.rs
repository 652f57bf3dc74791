//! S3. Requests go where the AWS CLI would send them.

mod config;
mod credentials;

use object_store::aws::AmazonS3Builder;
use tilecache_protocol::environment::Environment;
use tilecache_protocol::settings::is_on;

pub use self::config::Profile;
use self::credentials::Chain;
use super::renewing::Renewing;
use super::{Bucket, checked_endpoint, is_anonymous, no_retries};
use crate::failure::{Cause, Failure, Outcome, is_word};
use crate::transport::Transport;

/// Amazon's own endpoint for a region.
fn amazon(profile: &Profile, environment: &Environment, region: &str) -> String {
    let is_dual = (profile.s3("use_dualstack_endpoint").map(is_on))
        .unwrap_or_else(|| profile.is_on(environment, "use_dualstack_endpoint"));
    let dual = if is_dual { ".dualstack" } else { "" };
    let fips = if profile.is_on(environment, "use_fips_endpoint") { "-fips" } else { "" };
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    match profile.s3("use_accelerate_endpoint").is_some_and(is_on) {
        true => format!("https://s3-accelerate{dual}.{domain}"),
        false => format!("https://s3{fips}{dual}.{region}.{domain}"),
    }
}

/// Whether `BUCKET.HOST` is a host's name that the endpoint's certificate can cover.
fn may_be_virtual(bucket: &str, endpoint: &str) -> bool {
    let is_label = |label: &str| {
        let is_letter = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty() && label.bytes().all(is_letter) && label.trim_matches('-') == label
    };
    reqwest::Url::parse(endpoint).is_ok_and(|url| {
        url.domain().is_some()
            && (3..=63).contains(&bucket.len())
            && bucket.split('.').all(is_label)
            && (url.scheme() == "http" || !bucket.contains('.'))
    })
}

/// The URL that keys are appended to. It always names the bucket, in its host or in its path.
fn bucket_url(
    bucket: &str,
    endpoint: &str,
    is_amazon: bool,
    profile: &Profile,
    environment: &Environment,
) -> Outcome<String> {
    let (scheme, host) = endpoint.split_once("://").unwrap_or_default();
    let is_virtual = match environment.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST").map(is_on) {
        // This variable is `object_store`'s, whose users put the bucket into the endpoint.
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
                return Err(Failure::new(Cause::Other, message));
            }
        },
    };
    Ok(match is_virtual && may_be_virtual(bucket, endpoint) {
        true => format!("{scheme}://{bucket}.{host}"),
        false => format!("{endpoint}/{bucket}"),
    })
}

pub fn bucket(
    name: &str,
    environment: &Environment,
    profile: &Profile,
    region: Option<&str>,
    transport: Transport,
) -> Outcome<Bucket> {
    let region = region.or(environment.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let region = region.or(profile.get("region")).filter(|&region| region != "aws-global");
    let region = region.unwrap_or("us-east-1");
    if !is_word(region) {
        return Err(Failure::new(Cause::Other, format!("{region:?} is no name of a region")));
    }
    let configured = profile.endpoint(environment)?;
    let is_express = environment.get("AWS_S3_EXPRESS").is_some_and(is_on);
    let mut builder = AmazonS3Builder::new().with_region(region).with_s3_express(is_express);
    // `object_store` works out the address of an Express bucket.
    if configured.is_some() || !is_express {
        let own = amazon(profile, environment, region);
        let endpoint = configured.map_or(Ok(&*own), checked_endpoint)?;
        let url = bucket_url(name, endpoint, configured.is_none(), profile, environment)?;
        // With this setting, `object_store` adds nothing to the URL.
        builder = builder.with_endpoint(url).with_virtual_hosted_style_request(true);
    }
    if let Some(value) = environment.get("AWS_REQUEST_PAYER") {
        builder = builder.with_config("aws_request_payer".parse()?, value);
    }
    let client = builder
        .with_bucket_name(name)
        .with_skip_signature(is_anonymous(
            environment,
            &["AWS_SKIP_SIGNATURE", "AWS_NO_SIGN_REQUEST"],
        ))
        .with_credentials(Renewing::new(Chain::new(environment, profile, transport.clone())))
        .with_retry(no_retries())
        .with_http_connector(transport)
        .build()?;
    Ok(Bucket::new(client, configured.unwrap_or_default().into()))
}
