//! Options by name, which can be added to without changing a struct.

use std::ffi::c_char;
use std::str::FromStr;

use tilecache_client::{Error, Result};

use crate::arguments::{array, required, text};

/// An option of a call. One that the library does not know is an error.
#[repr(C)]
pub struct tilecache_option {
    /// Its name.
    pub name: *const c_char,
    /// Its value, as text.
    pub value: *const c_char,
}

pub(crate) struct Setting<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Setting<'_> {
    pub fn parse<T: FromStr>(&self, wanted: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.is_not(wanted))
    }

    pub fn is_not(&self, wanted: &str) -> Error {
        Error::invalid(format!("{} must be {wanted}, not {:?}", self.name, self.value))
    }

    pub fn unknown(&self) -> Error {
        Error::invalid(format!("there is no option {:?}", self.name))
    }
}

/// # Safety
/// The options, and the strings in them, keep the header's rules.
pub(crate) unsafe fn for_each(
    options: *const tilecache_option,
    count: usize,
    mut set: impl FnMut(Setting) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    for option in unsafe { array(options, count, "array of options") }? {
        // SAFETY: the caller's promise.
        let [name, value] = [option.name, option.value].map(|string| unsafe { text(string) });
        let name = required(name, "option's name")?.to_string_lossy();
        let value = required(value, "option's value")?.to_string_lossy();
        set(Setting { name: &name, value: &value })?;
    }
    Ok(())
}
