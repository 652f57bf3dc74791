//! The named arguments of one step, in the forms that torchvision accepts.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tilecache_protocol::{Error, Result};

use super::Interval;
use crate::plan::builder::MAX_SIDE;

/// An error shows at most this many characters of a value.
const MAX_SHOWN: usize = 80;

/// A single value, or a list of them.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum OneOrList<T> {
    One(T),
    List(Vec<T>),
}

impl<T> OneOrList<T> {
    pub fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(value) => vec![value],
            Self::List(values) => values,
        }
    }
}

impl<T: Copy> OneOrList<T> {
    /// Two values, or one value twice.
    pub fn pair(self) -> Option<[T; 2]> {
        match self.into_vec()[..] {
            [both] => Some([both; 2]),
            [first, second] => Some([first, second]),
            _ => None,
        }
    }
}

pub fn is_side(side: &usize) -> bool {
    (1..=MAX_SIDE).contains(side)
}

pub fn bad_value(name: &str, expected: &str, value: &Value) -> Error {
    let shown: String = value.to_string().chars().take(MAX_SHOWN).collect();
    Error::invalid(format!("{name} must be {expected}, not {shown}"))
}

/// The arguments that have not been taken yet.
pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    /// Takes an argument, unless it is absent or null. `convert` returns `None` for a value that is
    /// not what `expected` describes.
    pub fn optional<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(T) -> Option<U>,
    ) -> Result<Option<U>> {
        let given = self.0.remove(name).filter(|value| !value.is_null());
        let parse = |value: Value| {
            T::deserialize(&value)
                .ok()
                .and_then(convert)
                .ok_or_else(|| bad_value(name, expected, &value))
        };
        given.map(parse).transpose()
    }

    pub fn required<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(T) -> Option<U>,
    ) -> Result<U> {
        self.optional(name, expected, convert)?
            .ok_or_else(|| Error::invalid(format!("{name} is missing: give {expected}")))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.optional(name, "true or false", Some)?.unwrap_or(default))
    }

    pub fn probability(&mut self, default: f64) -> Result<f64> {
        let check = |p: f64| (0.0..=1.0).contains(&p).then_some(p);
        Ok(self.optional("p", "a probability from 0 to 1", check)?.unwrap_or(default))
    }

    /// Takes `size`, which is given as (height, width), and returns it as (width, height).
    pub fn size(&mut self) -> Result<[usize; 2]> {
        self.required("size", "a positive integer, or (height, width)", |size: OneOrList<usize>| {
            size.pair()
                .filter(|sides| sides.iter().all(is_side))
                .map(|[height, width]| [width, height])
        })
    }

    /// Takes an interval whose ends satisfy `is_valid`. One number is both of its ends.
    pub fn interval(
        &mut self,
        name: &str,
        numbers: &str,
        is_valid: fn(&f64) -> bool,
    ) -> Result<Option<Interval>> {
        self.optional(name, &format!("(min, max), of {numbers}"), |ends: OneOrList<f64>| {
            ends.pair().filter(|ends| ends[0] <= ends[1] && ends.iter().all(is_valid))
        })
    }

    /// Fails if an argument was not taken.
    pub fn finish(self) -> Result<()> {
        let unknown = |name| Err(Error::invalid(format!("there is no argument {name:?}")));
        self.0.keys().next().map_or(Ok(()), unknown)
    }
}
