//! Splits URLs, which are accepted wherever a path is.
//!
//! The `url` crate is not used here because it normalises: it resolves `..`, escapes spaces and
//! splits at `#`. Object keys and signed queries must keep their exact bytes.

use std::path::Path;

/// A kind of remote storage service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// Amazon S3, or an S3-compatible object store.
    S3,
    /// Google Cloud Storage.
    Google,
    /// Azure Blob Storage.
    Azure,
    /// Any web server that supports range requests.
    Web,
}

const SCHEMES: [(&str, Service); 5] = [
    ("s3", Service::S3),
    ("gs", Service::Google),
    ("az", Service::Azure),
    ("http", Service::Web),
    ("https", Service::Web),
];

/// The parts of a URL that [`Location::parse`](crate::Location::parse) has normalised.
#[derive(Clone, Copy)]
pub struct Url<'a> {
    /// The service that the URL's scheme selects.
    pub service: Service,
    /// The scheme and the host, as in `s3://bucket`.
    pub origin: &'a str,
    /// The host, or the bucket.
    pub host: &'a str,
    /// The text after the host and its slash. A bucket's key is literal: `%` is not an escape.
    pub key: &'a str,
    /// The whole URL without its query string.
    pub name: &'a str,
    /// The query string, which only web URLs have. It may contain a signature, so never display it.
    pub query: &'a str,
}

impl<'a> Url<'a> {
    /// Splits a URL into its parts. Returns `None` for a local path or an unknown scheme.
    #[inline]
    pub fn from_path(path: &'a Path) -> Option<Self> {
        if path.is_absolute() {
            return None;
        }
        let text = path.to_str()?;
        let (scheme, _) = text.split_once("://")?;
        let &(_, service) = SCHEMES.iter().find(|(known, _)| *known == scheme)?;
        let parts = text.split_once('?').filter(|_| service == Service::Web);
        let (name, query) = parts.unwrap_or((text, ""));
        let rest = &name[scheme.len() + 3..];
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let origin = &name[..scheme.len() + 3 + host.len()];
        Some(Self { service, origin, host, key, name, query })
    }
}

/// Whether `path` is the URL of a remote object rather than a local path.
pub fn is_url(path: &Path) -> bool {
    Url::from_path(path).is_some()
}
