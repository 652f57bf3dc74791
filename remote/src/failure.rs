//! Why a request failed. The words are our own: a server's may repeat a key or a signature.

use std::time::Duration;
use std::{fmt, iter};

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tilecache_protocol::{Error, ErrorKind};

/// What can be done about a failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// It may pass, but not before this long.
    Passing(Duration),
    Unreachable,
    /// Other credentials may do better.
    Refused,
    Missing,
    /// The range lies past the object's end.
    PastTheEnd,
    /// The bucket is in this region.
    Region(String),
    Other,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

pub type Outcome<T> = Result<T, Failure>;

/// What S3 may say, in place of a redirect, of a request to the wrong region.
const ELSEWHERE: [&str; 2] = ["AuthorizationHeaderMalformed", "IllegalLocationConstraintException"];

/// These come as a bad request.
const BAD_TOKEN: [&str; 3] = ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"];

/// The body of a cloud's refusal.
#[derive(Deserialize)]
struct Refusal {
    #[serde(rename = "Code")]
    code: String,
}

pub fn is_word(text: &str) -> bool {
    (1..40).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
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

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self::new(Cause::Passing(Duration::ZERO), message)
    }

    pub fn of_status(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name| headers.get(name)?.to_str().ok();
        let refusal = quick_xml::de::from_reader::<_, Refusal>(body).ok();
        let code = refusal.map(|refusal| refusal.code).filter(|code| is_word(code));
        let is_elsewhere = status.is_redirection()
            || code.as_deref().is_some_and(|code| ELSEWHERE.contains(&code));
        let region = header("x-amz-bucket-region").filter(|region| is_elsewhere && is_word(region));
        let pause = header("retry-after").and_then(|seconds| seconds.parse::<u32>().ok());
        let is = |codes: &[&str]| code.as_deref().is_some_and(|code| codes.contains(&code));
        let (cause, meaning) = match (status.as_u16(), region) {
            (_, Some(region)) => (Cause::Region(region.into()), "the bucket is in another region"),
            (300..400, _) => (Cause::Other, "the server gave a redirect that cannot be followed"),
            _ if is(&["RequestTimeout"]) => {
                (Cause::Passing(Duration::ZERO), "the request was late")
            }
            _ if is(&["RequestTimeTooSkewed"]) => (Cause::Other, "this machine's clock is wrong"),
            _ if is(&["InvalidObjectState", "BlobArchived"]) => {
                (Cause::Other, "it is archived: restore it first")
            }
            (400, _) if is(&BAD_TOKEN) => (Cause::Refused, "access was denied"),
            (401 | 403, _) => (Cause::Refused, "access was denied"),
            (404 | 410, _) => (Cause::Missing, "no such object (not found)"),
            (416, _) => (Cause::PastTheEnd, "the server refused a range"),
            (408 | 429 | 500 | 502..=504, _) => {
                let pause = Duration::from_secs(pause.unwrap_or(0).into());
                (Cause::Passing(pause), "the server is busy or failing")
            }
            _ => (Cause::Other, "the server refused the request"),
        };
        let code = code.map(|code| format!(", {code}")).unwrap_or_default();
        let pause = pause.map(|seconds| format!(", retry after {seconds} s")).unwrap_or_default();
        Self::new(cause, format!("{meaning}: HTTP {status}{code}{pause}"))
    }

    pub fn of_request(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root = chain(&error).last().map(ToString::to_string).unwrap_or_default();
        match chain(&error).find_map(|error| error.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::new(
                Cause::Other,
                format!(
                    "the server's certificate is not trusted ({root}): if it is from your own authority, name that in SSL_CERT_FILE"
                ),
            ),
            _ if error.is_redirect() || error.is_builder() => {
                Self::new(Cause::Other, format!("{error}: {root}"))
            }
            _ if error.is_connect() => {
                Self::new(Cause::Unreachable, format!("cannot connect to the server: {root}"))
            }
            _ if error.is_timeout() => {
                Self::passing("the server stalled, and the request timed out")
            }
            _ => Self::passing(format!("the connection broke, and cut the reply short: {root}")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let own = chain(&error).find_map(|error| error.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Self::new(Cause::Other, error.to_string()))
    }
}

impl From<Failure> for Error {
    fn from(Failure { cause, message }: Failure) -> Self {
        Self::new(
            if cause == Cause::Missing { ErrorKind::NotFound } else { ErrorKind::Io },
            message,
        )
    }
}
