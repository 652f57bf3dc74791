//! URLs, which stand wherever a path does.

use std::path::Path;

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// Amazon S3, or one that speaks its protocol.
    S3,
    /// Google Cloud Storage.
    Google,
    /// Azure Blob Storage.
    Azure,
    /// Any web server that answers ranges.
    Web,
}

const SCHEMES: [(&str, Service); 5] = [
    ("s3", Service::S3),
    ("gs", Service::Google),
    ("az", Service::Azure),
    ("http", Service::Web),
    ("https", Service::Web),
];

/// The parts of a URL, as [`Location::parse`](crate::Location::parse) spells it.
#[derive(Clone, Copy)]
pub struct Url<'a> {
    /// What its scheme stands for.
    pub service: Service,
    /// The scheme and the host.
    pub origin: &'a str,
    /// The host, or the bucket.
    pub host: &'a str,
    /// What follows the host's slash. That of a bucket is taken as it is, with no `%` escapes.
    pub key: &'a str,
    /// All but the query.
    pub name: &'a str,
    /// It may be a signature, so it is never shown. Only a web URL has one.
    pub query: &'a str,
}

impl<'a> Url<'a> {
    /// `None` for a local path.
    #[inline]
    pub fn of(path: &'a Path) -> Option<Self> {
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

/// Whether it names something on a server.
pub fn is_url(path: &Path) -> bool {
    Url::of(path).is_some()
}
