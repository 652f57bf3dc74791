//! Why a request failed. The words are our own: a server's may repeat a key or a signature.

use std::time::{Duration, SystemTime};
use std::{fmt, iter};

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tilecache_protocol::{Error, ErrorKind};

/// What can be done about a failure.
#[derive(Clone, PartialEq)]
pub enum Cause {
    /// It may pass. The server has ordered a pause of this length, or of zero.
    Transient(Duration),
    /// No connection was made. That may pass too.
    Unreachable,
    /// The job has no credentials, or ones that the server does not accept for anything.
    Unauthenticated,
    /// The job may not read this object.
    Forbidden,
    Missing,
    /// The range lies past the object's end.
    PastTheEnd,
    /// Something else is wrong with this object, or with its name.
    BadObject,
    /// The bucket is in this region.
    Region(String),
    /// The object is at this URL, which may be signed.
    Moved(String),
    /// The server or the job's settings are at fault, whichever object is asked for.
    Other,
}

#[derive(Clone)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

pub type Outcome<T> = Result<T, Failure>;

/// What S3 may say, in place of a redirect, of a request to the wrong region.
const ELSEWHERE: &[&str] = &["AuthorizationHeaderMalformed", "IllegalLocationConstraintException"];

/// The codes by which clouds and OAuth servers reject credentials, with a status of 400 or 403.
const BAD_CREDENTIALS: &[&str] = &[
    "AuthenticationFailed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
    "invalid_client",
    "invalid_grant",
];

/// The body of a refusal: a cloud's XML, or OAuth's JSON.
#[derive(Deserialize)]
struct Refusal {
    #[serde(rename = "Code", alias = "error")]
    code: String,
}

pub fn is_word(text: &str) -> bool {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..40).contains(&text.len()) && text.bytes().all(is_letter)
}

/// An error and those behind it.
fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The innermost cause. The errors around it may quote the request's URL.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    chain(error).last().map(ToString::to_string).unwrap_or_default()
}

/// A date in any of HTTP's three formats. Some servers write another name for GMT.
pub fn parse_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(&text.replace("UTC", "GMT").replace("+0000", "GMT")).ok()
}

/// The pause that a reply orders, by `Retry-After` or by the rate limits that are used up.
fn ordered_pause(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    // By the server's own clock, if it tells.
    let now = header("date").and_then(parse_date).unwrap_or_else(SystemTime::now);
    let until = |text| parse_date(text)?.duration_since(now).ok();
    // As in `"resolvers";r=0;t=55`.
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

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Cause::Transient(Duration::ZERO), message)
    }

    pub fn of_status(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let header =
            |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        let refusal: Option<Refusal> =
            quick_xml::de::from_reader(body).ok().or_else(|| serde_json::from_slice(body).ok());
        let code = refusal.map(|refusal| refusal.code).filter(|code| is_word(code));
        let is = |codes: &[&str]| code.as_deref().is_some_and(|code| codes.contains(&code));
        let is_elsewhere = status.is_redirection() || is(ELSEWHERE);
        let region = header("x-amz-bucket-region").filter(|region| is_elsewhere && is_word(region));
        let pause = ordered_pause(headers).unwrap_or_default();
        let (cause, meaning) = match (status.as_u16(), region) {
            (_, Some(region)) => (Cause::Region(region), "the bucket is in another region"),
            (300..=399, _) => (
                header("location").map_or(Cause::Other, Cause::Moved),
                "the server gave a redirect that cannot be followed",
            ),
            _ if is(ELSEWHERE) => (Cause::Other, "the region is wrong: set AWS_REGION"),
            _ if is(&["RequestTimeout"]) => (Cause::Transient(pause), "the request was late"),
            _ if is(&["RequestTimeTooSkewed"]) => (Cause::Other, "this machine's clock is wrong"),
            _ if is(&["InvalidObjectState", "BlobArchived"]) => {
                (Cause::BadObject, "it is archived: restore it first")
            }
            _ if is(BAD_CREDENTIALS) => (
                Cause::Unauthenticated,
                "access was denied, as the credentials are wrong or have expired",
            ),
            (401 | 407 | 511, _) => (Cause::Unauthenticated, "access was denied"),
            (403, _) => (Cause::Forbidden, "access was denied"),
            (404 | 410, _) => (Cause::Missing, "no such object (not found)"),
            (416, _) => (Cause::PastTheEnd, "the server refused a range"),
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

    pub fn of_request(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root = root_cause(&error);
        match chain(&error).find_map(|error| error.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::new(
                Cause::Other,
                format!(
                    "the server's certificate is not trusted ({root}): if it is from your own authority, name that in SSL_CERT_FILE"
                ),
            ),
            Some(rustls::Error::InvalidMessage(_)) => {
                Self::new(Cause::Other, format!("the server does not speak https: {root}"))
            }
            _ if error.is_builder() => Self::new(Cause::Other, format!("{error}: {root}")),
            _ if error.is_connect() => {
                Self::new(Cause::Unreachable, format!("cannot connect to the server: {root}"))
            }
            _ if error.is_timeout() => {
                Self::transient("the server stalled, and the request timed out")
            }
            _ => Self::transient(format!("the connection broke, and cut the reply short: {root}")),
        }
    }

    /// Whether the server is down or busy.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Transient(_) | Cause::Unreachable)
    }

    /// Whether other credentials may do better.
    pub fn is_denial(&self) -> bool {
        matches!(self.cause, Cause::Unauthenticated | Cause::Forbidden)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Not derived, since the cause may hold a signed URL.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let own = chain(&error).find_map(|error| error.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Self::new(Cause::Other, root_cause(&error)))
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
            Cause::Missing => ErrorKind::NotFound,
            Cause::Forbidden | Cause::PastTheEnd | Cause::BadObject => ErrorKind::Io,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_are_read_in_every_form() {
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
            assert_eq!(ordered_pause(&headers), seconds.map(Duration::from_secs), "{pairs:?}");
        }
    }
}
