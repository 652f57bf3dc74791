//! Parses Zarr's metadata files.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::DeserializeOwned;

use crate::Result;
use crate::error::damaged;

/// A string, which is captured, or a bare number that Python writes and JSON forbids.
static STRING_OR_NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)("(?:[^"\\]|\\.)*"?)|NaN|-?Infinity"#).expect("the pattern is valid")
});

/// Parses JSON, in which a bare `NaN` or `Infinity` counts as the string that Zarr specifies.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let quoted = |found: &Captures| match found.get(1) {
        Some(string) => string.as_bytes().to_vec(),
        None => [b"\"", &found[0], b"\""].concat(),
    };
    serde_json::from_slice(&STRING_OR_NON_FINITE.replace_all(bytes, quoted))
        .map_err(|error| damaged!("it is truncated or corrupt: {error}"))
}
