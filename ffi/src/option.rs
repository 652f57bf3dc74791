//! Named options
//!
//! Functions whose names end in `_with`, and some others, take an array of name-value pairs and its
//! length. Pass NULL and 0 for no options.

use std::ffi::c_char;
use std::str::FromStr;

use tilecache_client::{Error, Result};

use crate::arguments::{array, c_string, required};

/// A named option, such as {"resample", "fast"}. An unknown name is an error.
#[repr(C)]
pub struct tilecache_option {
    /// The option's name.
    pub name: *const c_char,
    /// The option's value as text, such as "true" or "0.05".
    pub value: *const c_char,
}

pub(crate) struct NamedOption<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl NamedOption<'_> {
    pub fn parse<T: FromStr>(&self, expected: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.invalid_value(expected))
    }

    pub fn invalid_value(&self, expected: &str) -> Error {
        Error::invalid(format!("{} must be {expected}, not {:?}", self.name, self.value))
    }

    pub fn unknown(&self) -> Error {
        Error::invalid(format!("there is no option {:?}", self.name))
    }
}

/// Calls `set` with each option in turn, until one fails.
///
/// # Safety
/// `options` is null or holds `count` options, whose names and values are null or C strings.
pub(crate) unsafe fn for_each(
    options: *const tilecache_option,
    count: usize,
    mut set: impl FnMut(NamedOption) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller guarantees the length of `options`.
    for option in unsafe { array(options, count, "array of options") }? {
        // SAFETY: the caller guarantees that names and values are null or C strings.
        let [name, value] = [option.name, option.value].map(|string| unsafe { c_string(string) });
        let name = required(name, "option's name")?.to_string_lossy();
        let value = required(value, "option's value")?.to_string_lossy();
        set(NamedOption { name: &name, value: &value })?;
    }
    Ok(())
}
