//! Classifies failed requests. Messages quote only a server's error code, never its text, which may
//! echo credentials or a signature.

use std::time::{Duration, SystemTime};
use std::{fmt, iter};

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tilecache_protocol::{Error, ErrorKind};

/// The cause of a failed request, which decides whether and how it is retried.
#[derive(Clone, PartialEq)]
pub enum Cause {
    /// A temporary failure. Holds the pause that the server requested before a retry, or zero.
    Transient(Duration),
    /// No connection could be made. Retried like `Transient`.
    Unreachable,
    /// The server sent nothing for too long. Retried like `Transient`.
    Stalled,
    /// The job has no credentials, or ones that the server does not accept for anything.
    Unauthenticated,
    /// The job may not read this object.
    Forbidden,
    NotFound,
    /// The range lies past the object's end.
    RangeNotSatisfiable,
    /// Some other problem with this object or its name.
    BadObject,
    /// The request went to the wrong region. Holds the bucket's actual region.
    WrongRegion(String),
    /// The server redirected the request. Holds the target URL, which may be signed.
    Redirect(String),
    /// A problem with the server or the job's settings, which would affect any object.
    Other,
}

#[derive(Clone)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The error codes that S3 may send, instead of a redirect, for a request to the wrong region.
const WRONG_REGION_CODES: &[&str] =
    &["AuthorizationHeaderMalformed", "IllegalLocationConstraintException"];

/// The error codes with which clouds and OAuth servers reject credentials, under status 400 or 403.
const BAD_CREDENTIAL_CODES: &[&str] = &[
    "AuthenticationFailed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
    "invalid_client",
    "invalid_grant",
];

/// The body of an error response: an object store's XML, or OAuth's JSON.
#[derive(Deserialize)]
struct ErrorBody {
    #[serde(rename = "Code", alias = "error")]
    code: String,
}

/// Whether `text` is short and plain enough to put in a message or a host name.
pub fn is_identifier(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..40).contains(&text.len()) && text.bytes().all(is_allowed)
}

fn error_chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The message of the innermost error. The outer errors may quote the request's URL.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error_chain(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Parses a date in any of HTTP's three formats, also with `UTC` or `+0000` in place of `GMT`.
pub fn parse_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(&text.replace("UTC", "GMT").replace("+0000", "GMT")).ok()
}

/// A response's `Retry-After`, or else the longest reset time of its exhausted `RateLimit`s.
fn requested_pause(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    // Measure from the server's clock if the response has a date, since ours may differ.
    let now = header("date").and_then(parse_date).unwrap_or_else(SystemTime::now);
    let until = |text| parse_date(text)?.duration_since(now).ok();
    // In a policy like `"resolvers";r=0;t=55`, `r` requests remain until a reset in `t` seconds.
    let reset_of = |policy: &str| {
        let parameter = |name| policy.split(';').find_map(|part| part.trim().strip_prefix(name));
        seconds(parameter("t=")?).filter(|_| parameter("r=").is_none_or(|left| left == "0"))
    };
    let policies = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    (header("retry-after").and_then(|text| seconds(text).or_else(|| until(text))))
        .or_else(|| policies.flat_map(|list| list.split(',')).filter_map(reset_of).max())
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self::new(Cause::Other, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Cause::Transient(Duration::ZERO), message)
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let header =
            |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        let error_body: Option<ErrorBody> =
            quick_xml::de::from_reader(body).ok().or_else(|| serde_json::from_slice(body).ok());
        let code = error_body.map(|body| body.code).filter(|code| is_identifier(code));
        let is_code = |codes: &[&str]| code.as_deref().is_some_and(|code| codes.contains(&code));
        let is_wrong_region = status.is_redirection() || is_code(WRONG_REGION_CODES);
        let region =
            header("x-amz-bucket-region").filter(|region| is_wrong_region && is_identifier(region));
        let pause = requested_pause(headers).unwrap_or_default();
        let (cause, meaning) = match (status.as_u16(), region) {
            (_, Some(region)) => (Cause::WrongRegion(region), "the bucket is in another region"),
            (300..=399, _) => (
                header("location").map_or(Cause::Other, Cause::Redirect),
                "the server gave a redirect that cannot be followed",
            ),
            _ if is_code(WRONG_REGION_CODES) => {
                (Cause::Other, "the region is wrong: set AWS_REGION")
            }
            _ if is_code(&["RequestTimeout"]) => (Cause::Transient(pause), "the request timed out"),
            _ if is_code(&["RequestTimeTooSkewed"]) => {
                (Cause::Other, "this machine's clock is wrong")
            }
            _ if is_code(&["InvalidObjectState", "BlobArchived"]) => {
                (Cause::BadObject, "the object is archived: restore it first")
            }
            _ if is_code(BAD_CREDENTIAL_CODES) => (
                Cause::Unauthenticated,
                "access was denied, as the credentials are wrong or have expired",
            ),
            (401 | 407 | 511, _) => (Cause::Unauthenticated, "access was denied"),
            (403, _) => (Cause::Forbidden, "access was denied"),
            (404 | 410, _) => (Cause::NotFound, "no such object (not found)"),
            (416, _) => (Cause::RangeNotSatisfiable, "the server refused a range"),
            (501 | 505, _) => (Cause::Other, "the server refused the request"),
            (408 | 425 | 429 | 500.., _) => {
                (Cause::Transient(pause), "the server is busy or failing")
            }
            _ => (Cause::BadObject, "the server refused the request"),
        };
        let mut message = format!("{meaning}: HTTP {status}");
        message.extend(code.map(|code| format!(", {code}")));
        if matches!(cause, Cause::Transient(_)) && !pause.is_zero() {
            message += &format!(", retry after {:.0} s", pause.as_secs_f64());
        }
        Self::new(cause, message)
    }

    pub fn from_request_error(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root = root_cause(&error);
        match error_chain(&error).find_map(|error| error.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::other(format!(
                "the server's certificate is not trusted ({root}): if it is from your own certificate authority, set SSL_CERT_FILE to that authority's certificate"
            )),
            Some(rustls::Error::InvalidMessage(_)) => {
                Self::other(format!("the server does not speak https: {root}"))
            }
            _ if error.is_builder() => Self::other(format!("{error}: {root}")),
            _ if error.is_connect() => {
                Self::new(Cause::Unreachable, format!("cannot connect to the server: {root}"))
            }
            _ if error.is_timeout() => {
                Self::new(Cause::Stalled, "the server stalled, and the request timed out")
            }
            _ => Self::transient(format!("the connection broke, and cut the reply short: {root}")),
        }
    }

    /// Whether the server is down or busy, so that a retry may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Transient(_) | Cause::Unreachable | Cause::Stalled)
    }

    /// Whether access was denied, so that different credentials might succeed.
    pub fn is_access_denied(&self) -> bool {
        matches!(self.cause, Cause::Unauthenticated | Cause::Forbidden)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// `Debug` is not derived, because the cause may contain a signed URL.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let failure = error_chain(&error).find_map(|error| error.downcast_ref::<Self>());
        failure.cloned().unwrap_or_else(|| Self::other(root_cause(&error)))
    }
}

impl From<Failure> for object_store::Error {
    fn from(failure: Failure) -> Self {
        Self::Generic { store: "", source: Box::new(failure) }
    }
}

impl From<Failure> for Error {
    fn from(Failure { cause, message }: Failure) -> Self {
        let kind = match cause {
            Cause::NotFound => ErrorKind::NotFound,
            Cause::Forbidden | Cause::RangeNotSatisfiable | Cause::BadObject => ErrorKind::Io,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requested_pauses_parse_in_every_form() {
        let date = ("date", "Mon, 01 Jan 2024 00:00:00 GMT");
        let cases: [(&[_], _); 8] = [
            (&[("retry-after", "45")], Some(45)),
            (&[date, ("retry-after", "Mon, 01 Jan 2024 00:01:00 GMT")], Some(60)),
            (&[date, ("retry-after", "Sun, 31 Dec 2023 23:00:00 GMT")], None),
            (&[("ratelimit", "\"resolvers\";r=0;t=55")], Some(55)),
            (&[("ratelimit", "\"day\";r=9;t=8000, \"minute\"; r=0; t=7")], Some(7)),
            (&[("retry-after", "-1")], None),
            (&[("retry-after", "1e99")], None),
            (&[("retry-after", "NaN")], None),
        ];
        for (pairs, seconds) in cases {
            let parsed =
                |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            let headers = pairs.iter().map(parsed).collect();
            assert_eq!(requested_pause(&headers), seconds.map(Duration::from_secs), "{pairs:?}");
        }
    }
}
