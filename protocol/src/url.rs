//! URLs, which stand wherever a path does.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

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

/// The parts of a URL, as [`resolve`] spells it.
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

/// A path as it is, or a URL without its query.
pub fn without_query(path: &Path) -> &Path {
    Url::of(path).map_or(path, |url| Path::new(url.name))
}

/// Checks a URL, and gives it one spelling. `file://` becomes a path, and a path stays as it is.
pub fn resolve(given: &Path) -> Result<PathBuf> {
    let text = given.to_string_lossy();
    let is_scheme = |(scheme, _): &(&str, &str)| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let Some((scheme, rest)) = text.split_once(":/").filter(is_scheme) else {
        return Ok(given.into());
    };
    // Python's pathlib leaves only one of the slashes.
    let rest = match rest.strip_prefix('/') {
        Some(rest) => rest,
        None if Path::new(&format!("{scheme}:")).is_dir() => return Ok(given.into()),
        None if scheme.eq_ignore_ascii_case("file") => &text[scheme.len() + 1..],
        None => rest,
    };
    let scheme = scheme.to_ascii_lowercase();
    if scheme == "file" {
        return local_path(rest).map_err(|error| error.at(&text));
    }
    if rest.split('/').next().is_some_and(|host| host.contains('@')) {
        return Err(Error::invalid(format!(
            "a URL must not hold a user or a key, as this {scheme}:// one does before its `@`: give keys in the environment, or use a signed URL"
        )));
    }
    let spelled = PathBuf::from(format!("{scheme}://{rest}"));
    let invalid = |cause: &str| Err(Error::invalid(cause).at(spelled.display()));
    match Url::of(&spelled) {
        None => invalid("tilecache reads paths, and s3, gs, az, http, https and file URLs"),
        Some(_) if given.to_str().is_none() => invalid("a URL must be UTF-8"),
        Some(url) if url.host.is_empty() => invalid("it names no host or bucket"),
        Some(url)
            if rest
                .split_once('?')
                .is_some_and(|(_, after)| is_query(url.service == Service::Web, after)) =>
        {
            match url.service {
                Service::Web => {
                    Ok(format!("{}?{}", url.name, url.query.replace(' ', "%20")).into())
                }
                _ => invalid("a bucket's URL takes no query: use the signed https:// URL"),
            }
        }
        Some(_) => Ok(spelled),
    }
}

fn local_path(rest: &str) -> Result<PathBuf> {
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    if !path.starts_with('/') {
        return Err(Error::invalid("a file URL has three slashes, as in file:///data/a.svs"));
    }
    Ok(OsString::from_vec(percent_encoding::percent_decode_str(path).collect()).into())
}

/// In a bucket's URL, a question mark may be part of a glob.
fn is_query(is_web: bool, after: &str) -> bool {
    is_web || after.contains('=')
}

/// Takes the queries out of the URLs in a text.
pub(crate) fn hide_queries(text: &str) -> Cow<'_, str> {
    let Some(first_url) = text.find("://") else { return text.into() };
    let first_web = ["http://", "https://"].iter().filter_map(|start| text.find(start)).min();
    let mut shown = String::new();
    let mut at = 0;
    for word in text.split_inclusive(' ') {
        let query = word.split_once('?').filter(|(before, after)| {
            let mark = at + before.len();
            first_url < mark && is_query(first_web.is_some_and(|start| start < mark), after)
        });
        match query {
            Some((before, after)) => {
                let hidden = after.trim_end_matches([' ', ':', ',', '"', '\'', ')']);
                shown.extend([before, &after[hidden.len()..]]);
            }
            None => shown += word,
        }
        at += word.len();
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_get_one_spelling() {
        let cases = [
            ("S3://bucket/a b%20.svs", "s3://bucket/a b%20.svs"),
            ("s3:/bucket/a?.svs", "s3://bucket/a?.svs"),
            ("https://host/a.svs?name=a b", "https://host/a.svs?name=a%20b"),
            ("file:///data/a%20b.svs", "/data/a b.svs"),
            ("file:/data/a.svs", "/data/a.svs"),
            ("file://localhost/data/a.svs", "/data/a.svs"),
            ("data/s3://a.svs", "data/s3://a.svs"),
        ];
        for (given, spelled) in cases {
            assert_eq!(resolve(Path::new(given)).unwrap().as_os_str(), spelled);
        }
    }

    #[test]
    fn a_refusal_repeats_no_secret() {
        let cases = [
            "https://me:secret@host/a.svs",
            "ftp://me:secret@host/a.svs",
            "az://box/a.svs?sig=secret",
            "ftp://host/a.svs?sig=secret",
            "https:///a.svs?secret",
            "file://data/a.svs",
        ];
        for given in cases {
            assert!(!resolve(Path::new(given)).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn queries_are_hidden_and_globs_are_not() {
        let cases = [
            ("https://h/a b.svs?sig=1?2&x: not found", "https://h/a b.svs: not found"),
            ("\"http://h/a?1\" and http://h/b?2", "\"http://h/a\" and http://h/b"),
            ("s3://b/a?.svs: is it a glob?", "s3://b/a?.svs: is it a glob?"),
            ("/data/a?b=c", "/data/a?b=c"),
        ];
        for (text, shown) in cases {
            assert_eq!(hide_queries(text), shown);
        }
    }
}
