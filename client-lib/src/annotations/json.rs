//! What the JSON formats share: a streaming parser, and nested lists of coordinates.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;

use super::drawing::{Parsed, Point};

/// The most lists and objects inside each other. A QuPath child object takes three.
const MAX_DEPTH: usize = 512;
/// Stands for `NaN` and `Infinity`. It is past any coordinate that is accepted.
const NOT_FINITE: &[u8] = b"1e300";

/// Passes JSON on, with a number in place of each bare `NaN` and `Infinity`, which QuPath writes
/// into measurements and JSON forbids. It also bounds the nesting, and so the parser's stack.
struct Strict<R> {
    source: R,
    ready: io::Cursor<Vec<u8>>,
    state: State,
    depth: usize,
}

#[derive(Clone, Copy)]
enum State {
    Value,
    Word,
    Text,
    Escape,
}

impl<R: BufRead> Read for Strict<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let bytes = self.source.fill_buf()?;
            if bytes.is_empty() {
                return Ok(0);
            }
            self.ready.set_position(0);
            let ready = self.ready.get_mut();
            ready.clear();
            for &byte in bytes {
                self.state = match (self.state, byte) {
                    (State::Text, b'\\') => State::Escape,
                    (State::Text, b'"') => State::Value,
                    (State::Text | State::Escape, _) => State::Text,
                    (State::Word, b'a'..=b'z' | b'N') => continue,
                    (_, b'N' | b'I') => {
                        ready.extend(NOT_FINITE);
                        self.state = State::Word;
                        continue;
                    }
                    (_, b'"') => State::Text,
                    (_, b'[' | b'{') if self.depth == MAX_DEPTH => {
                        return Err(io::Error::other(format!(
                            "it is nested over {MAX_DEPTH} deep, which is the limit"
                        )));
                    }
                    (_, b'[' | b'{') => {
                        self.depth += 1;
                        State::Value
                    }
                    (_, b']' | b'}') => {
                        self.depth = self.depth.saturating_sub(1);
                        State::Value
                    }
                    _ => State::Value,
                };
                ready.push(byte);
            }
            let length = bytes.len();
            self.source.consume(length);
        }
        self.ready.read(out)
    }
}

/// Parses a whole document. Errors call it by its `format`.
pub fn parse<T: DeserializeOwned>(text: &mut dyn Read, format: &str) -> Parsed<T> {
    let strict = Strict {
        source: BufReader::new(text),
        ready: Default::default(),
        state: State::Value,
        depth: 0,
    };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(strict));
    parser.disable_recursion_limit();
    let parsed = T::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    parsed.map_err(|cause| format!("it is not valid {format}: {cause}"))
}

/// A text or a number as the name of a class. An object stands for its `value`.
pub fn name_in(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => {
            number.as_f64().filter(|number| number.abs() < 1e300).map(|number| number.to_string())
        }
        Value::Object(fields) => fields.get("value").and_then(name_in),
        _ => None,
    }
}

/// Gathers the objects of a document as they are parsed, so that no tree of them is kept.
pub trait Gather: Default {
    type Object: DeserializeOwned;

    fn add(&mut self, object: Self::Object) -> Parsed<()>;

    /// Takes what is neither an object, a list nor null.
    fn add_scalar(&mut self, text: String);
}

/// An object, or lists of objects to any depth.
#[derive(Default)]
pub struct Objects<T>(pub T);

impl<'de, T: Gather> Deserialize<'de> for Objects<T> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let mut all = T::default();
        parser.deserialize_any(Gatherer(&mut all))?;
        Ok(Self(all))
    }
}

struct Gatherer<'a, T>(&'a mut T);

impl<'de, T: Gather> serde::de::DeserializeSeed<'de> for Gatherer<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<(), E> {
            self.0.add_scalar(format!("{value:?}"));
            Ok(())
        }
    )*};
}

impl<'de, T: Gather> Visitor<'de> for Gatherer<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        self.0
            .add(Deserialize::deserialize(MapAccessDeserializer::new(fields))?)
            .map_err(Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Gatherer(&mut *self.0))?.is_some() {}
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

/// Coordinates in lists of any depth. What they should be is known only once their object is read.
pub enum Nested {
    Number(f64),
    /// A list of two or more numbers.
    Point(Point),
    /// A list of points, or an empty list.
    Ring(Vec<Point>),
    List(Vec<Self>),
    /// Describes the first value that is no coordinate.
    Invalid(String),
}

impl Default for Nested {
    fn default() -> Self {
        Self::Invalid("nothing".into())
    }
}

impl Nested {
    fn error(self, expected: &str) -> String {
        match self {
            Self::Invalid(found) => {
                format!("its corners are not pairs of numbers: found {found:.60}")
            }
            _ => format!("its coordinates are not {expected}"),
        }
    }

    pub fn point(self) -> Parsed<Point> {
        if let Self::Point(point) = self { Ok(point) } else { Err(self.error("an [x, y]")) }
    }

    pub fn ring(self) -> Parsed<Vec<Point>> {
        if let Self::Ring(ring) = self { Ok(ring) } else { Err(self.error("a list of [x, y]")) }
    }

    pub fn list(self) -> Parsed<Vec<Self>> {
        match self {
            Self::List(list) => Ok(list),
            Self::Ring(ring) => Ok(ring.into_iter().map(Self::Point).collect()),
            other => Err(other.error("a list")),
        }
    }

    pub fn rings(self) -> Parsed<Vec<Vec<Point>>> {
        self.list()?.into_iter().map(Self::ring).collect()
    }

    /// What a list becomes if this value is out of place in it.
    fn misplaced(self) -> Self {
        if let Self::Invalid(_) = self {
            self
        } else {
            Self::Invalid("lists of uneven depth".into())
        }
    }
}

impl<'de> Deserialize<'de> for Nested {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(NestedVisitor)
    }
}

struct NestedVisitor;

impl<'de> Visitor<'de> for NestedVisitor {
    type Value = Nested;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("coordinates")
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Nested, E> {
        Ok(Nested::Number(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Nested, E> {
        Ok(Nested::Number(number as f64))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Nested, E> {
        Ok(Nested::Number(number as f64))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Nested, E> {
        Ok(text
            .trim()
            .parse()
            .map_or_else(|_| Nested::Invalid(format!("{text:?}")), Nested::Number))
    }

    fn visit_unit<E: Error>(self) -> Result<Nested, E> {
        Ok(Nested::Invalid("null".into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Nested, A::Error> {
        let mut all = match list.next_element()? {
            None => return Ok(Nested::Ring(Vec::new())),
            Some(Nested::Number(x)) => match list.next_element()? {
                Some(Nested::Number(y)) => Nested::Point([x, y]),
                Some(other) => other.misplaced(),
                None => return Ok(Nested::Invalid("a lone number".into())),
            },
            Some(Nested::Point(point)) => Nested::Ring(vec![point]),
            Some(invalid @ Nested::Invalid(_)) => invalid,
            Some(inner) => Nested::List(vec![inner]),
        };
        if let Nested::Point(_) | Nested::Invalid(_) = all {
            while list.next_element::<IgnoredAny>()?.is_some() {}
            return Ok(all);
        }
        while let Some(next) = list.next_element()? {
            match (&mut all, next) {
                (Nested::Ring(ring), Nested::Point(point)) => ring.push(point),
                (Nested::Ring(_), other) => all = other.misplaced(),
                (Nested::List(list), inner) => list.push(inner),
                _ => {}
            }
        }
        // Copied, as shrinking in place would leave a hole in the heap after each ring.
        Ok(if let Nested::Ring(ring) = &all { Nested::Ring(ring.clone()) } else { all })
    }
}
