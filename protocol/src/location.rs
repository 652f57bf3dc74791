//! The location of a file: a path or a URL.

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::url::{Service, Url, is_url};
use crate::{Error, Result, printable};

/// A path or URL. A URL's query string may contain a signature, so `Display` and `Debug` omit it.
/// Only [`Self::expose`] returns it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Location(OsString);

impl Location {
    /// Wraps a path or URL without validating or normalising it.
    pub fn new(given: impl AsRef<Path>) -> Self {
        Self(given.as_ref().into())
    }

    /// Validates and normalises a URL. A `file://` URL becomes a path; a path is left unchanged.
    pub fn parse(given: &Path) -> Result<Self> {
        let text = given.to_string_lossy();
        let invalid = |cause: &str| Err(Error::invalid(cause).at(Self::new(given)));
        let is_scheme = |(scheme, _): &(&str, &str)| {
            !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let Some((scheme, rest)) = text.split_once(":/").filter(is_scheme) else {
            if has_query(&text) && !given.exists() {
                return invalid("a URL must start with its scheme, and not with a folder or space");
            }
            return Ok(Self::new(given));
        };
        // Python's `pathlib` collapses `://` to `:/`, so accept a single slash too.
        let rest = match rest.strip_prefix('/') {
            Some(rest) => rest,
            None if Path::new(&format!("{scheme}:")).is_dir() => return Ok(Self::new(given)),
            None if scheme.eq_ignore_ascii_case("file") => &text[scheme.len() + 1..],
            None => rest,
        };
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            let advice = "a file URL has three slashes, as in file:///data/a.svs";
            return local_path(rest).map_or_else(|| invalid(advice), |path| Ok(Self(path)));
        }
        if !user_info(text.as_bytes()).is_empty() {
            return Err(Error::invalid(format!(
                "a URL must not hold a user or a key, but this {scheme}:// URL has one before its `@`: set credentials in the environment, or use a signed URL"
            )));
        }
        let normalised = PathBuf::from(format!("{scheme}://{rest}"));
        match Url::from_path(&normalised) {
            None => invalid("tilecache reads paths, and s3, gs, az, http, https and file URLs"),
            Some(_) if given.to_str().is_none() => invalid("a URL must be UTF-8"),
            Some(url) if url.host.is_empty() => invalid("the URL names no host or bucket"),
            Some(_) if !has_query(&text) => Ok(Self::new(&normalised)),
            Some(url) if url.service == Service::Web => {
                Ok(Self::new(format!("{}?{}", url.name, url.query.replace(' ', "%20"))))
            }
            Some(_) => invalid("a bucket's URL takes no query: use the signed https:// URL"),
        }
    }

    /// The path, or the URL without its query string.
    pub fn name(&self) -> &Path {
        Url::from_path(self.expose()).map_or(self.expose(), |url| Path::new(url.name))
    }

    /// The text without a URL's query string and user information, even if the URL is malformed.
    pub fn redacted(&self) -> OsString {
        let mut text = self.0.as_bytes().to_vec();
        text.drain(user_info(&text));
        if has_query(&String::from_utf8_lossy(&text)) {
            text.truncate(text.iter().position(|&byte| byte == b'?').unwrap_or(text.len()));
        }
        OsString::from_vec(text)
    }

    /// The path, or the URL with its query string. Never put the result in a message.
    #[inline]
    pub fn expose(&self) -> &Path {
        Path::new(&self.0)
    }

    /// Whether the location is the URL of a remote object rather than a local path.
    #[inline]
    pub fn is_url(&self) -> bool {
        is_url(self.expose())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.redacted().to_string_lossy()))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.redacted().to_string_lossy().fmt(f)
    }
}

/// The position of `user:password@` in a URL, or an empty range.
fn user_info(text: &[u8]) -> Range<usize> {
    let Some(colon) = text.windows(2).position(|pair| pair == b":/") else { return 0..0 };
    let start = colon + if text[colon..].starts_with(b"://") { 3 } else { 2 };
    let rest = &text[start..];
    let host = rest.split(|byte| b"/?".contains(byte)).next().unwrap_or_default();
    // A colon that starts no port starts a password, which may itself contain `/` or `?`.
    let port = host.rsplit(|&byte| byte == b':').next().unwrap_or_default();
    let is_port = |byte: &u8| byte.is_ascii_digit() || host.starts_with(b"[");
    let has_password = port.len() < host.len() && !port.iter().all(is_port);
    let is_at = |&byte: &u8| byte == b'@';
    let in_host = host.iter().rposition(is_at);
    let at = in_host.or_else(|| rest.iter().position(is_at).filter(|_| has_password));
    start..start + at.map_or(0, |at| at + 1)
}

/// Whether `text` has a URL's query string, even if the URL is malformed or was joined to a folder.
fn has_query(text: &str) -> bool {
    let Some((name, query)) = text.split_once('?') else { return false };
    let name = name.to_ascii_lowercase();
    // In a bucket's URL, a question mark may be part of a glob.
    name.contains("http:/")
        || name.contains("https:/")
        || name.contains(":/") && query.contains('=')
}

fn local_path(rest: &str) -> Option<OsString> {
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    let decoded = || OsString::from_vec(percent_encoding::percent_decode_str(path).collect());
    path.starts_with('/').then(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalised() {
        let cases = [
            ("S3://bucket/a b%20.svs", "s3://bucket/a b%20.svs"),
            ("s3:/bucket/a?.svs", "s3://bucket/a?.svs"),
            ("https://host/a.svs?name=a b", "https://host/a.svs?name=a%20b"),
            ("file:///data/a%20b.svs", "/data/a b.svs"),
            ("file:/data/a.svs", "/data/a.svs"),
            ("file://localhost/data/a.svs", "/data/a.svs"),
            ("data/s3://a.svs", "data/s3://a.svs"),
        ];
        for (given, normalised) in cases {
            assert_eq!(Location::parse(Path::new(given)).unwrap().expose().as_os_str(), normalised);
        }
    }

    #[test]
    fn errors_reveal_no_secret() {
        let cases = [
            "https://me:secret@host/a.svs",
            "ftp://me:secret@host/a.svs",
            "s3://me:secret/secret@bucket/a.svs",
            "az://box/a.svs?sig=secret",
            "ftp://host/a.svs?sig=secret",
            "https:///a.svs?secret",
            "file://data/a.svs",
            " https://host/a.svs?secret",
            "/data/https:/host/a.svs?secret",
        ];
        for given in cases {
            assert!(!Location::parse(Path::new(given)).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn queries_are_not_printed_and_globs_are() {
        let cases = [
            ("https://h/a b.svs?sig=1?2& x", "https://h/a b.svs"),
            ("HTTP:/h/a?1", "HTTP:/h/a"),
            ("ftp://me:a@b@h/a@b", "ftp://h/a@b"),
            ("/data/https:/me:key@h/a", "/data/https:/h/a"),
            ("s3://me:k/e?y@b/a", "s3://b/a"),
            ("http://h:80/a@b", "http://h:80/a@b"),
            ("http://[::a]/a@b", "http://[::a]/a@b"),
            ("s3://b/a?.svs", "s3://b/a?.svs"),
            ("/data/a?b=c", "/data/a?b=c"),
        ];
        for (given, shown) in cases {
            assert_eq!(Location::new(given).to_string(), shown);
            assert_eq!(format!("{:?}", Location::new(given)), format!("{shown:?}"));
        }
    }
}
