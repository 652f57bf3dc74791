//! Shared code for the JSON formats: a streaming parser, and nested lists of coordinates.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;

use super::model::{ParseResult, Point};

/// The nesting limit for lists and objects. Each generation of QuPath child objects adds three.
const MAX_DEPTH: usize = 512;
/// The replacement for `NaN` and `Infinity`, which is too large to be accepted as a coordinate.
const NOT_FINITE: &[u8] = b"1e300";

/// A reader that replaces bare `NaN` and `Infinity` with a number: QuPath writes them in
/// measurements, but JSON forbids them. Also limits nesting, to bound the parser's stack.
struct Sanitiser<R> {
    source: R,
    ready: io::Cursor<Vec<u8>>,
    state: LexState,
    depth: usize,
}

#[derive(Clone, Copy)]
enum LexState {
    Value,
    InNonFinite,
    InString,
    Escape,
}

impl<R: BufRead> Read for Sanitiser<R> {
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
                    (LexState::InString, b'\\') => LexState::Escape,
                    (LexState::InString, b'"') => LexState::Value,
                    (LexState::InString | LexState::Escape, _) => LexState::InString,
                    (LexState::InNonFinite, b'a'..=b'z' | b'N') => continue,
                    (_, b'N' | b'I') => {
                        ready.extend(NOT_FINITE);
                        self.state = LexState::InNonFinite;
                        continue;
                    }
                    (_, b'"') => LexState::InString,
                    (_, b'[' | b'{') if self.depth == MAX_DEPTH => {
                        let message =
                            format!("it is nested over {MAX_DEPTH} deep, which is the limit");
                        return Err(io::Error::other(message));
                    }
                    (_, b'[' | b'{') => {
                        self.depth += 1;
                        LexState::Value
                    }
                    (_, b']' | b'}') => {
                        self.depth = self.depth.saturating_sub(1);
                        LexState::Value
                    }
                    _ => LexState::Value,
                };
                ready.push(byte);
            }
            let length = bytes.len();
            self.source.consume(length);
        }
        self.ready.read(out)
    }
}

/// Parses a whole JSON document. `format` is the format's name, for error messages.
pub fn parse<T: DeserializeOwned>(text: &mut dyn Read, format: &str) -> ParseResult<T> {
    let (source, ready) = (BufReader::new(text), io::Cursor::default());
    let sanitiser = Sanitiser { source, ready, state: LexState::Value, depth: 0 };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(sanitiser));
    parser.disable_recursion_limit();
    let parsed = T::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    parsed.map_err(|cause| format!("it is not valid {format}: {cause}"))
}

/// Converts a string or a number to a class name. For an object, converts its `value` field.
pub fn class_name(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => {
            number.as_f64().filter(|number| number.abs() < 1e300).map(|number| number.to_string())
        }
        Value::Object(fields) => fields.get("value").and_then(class_name),
        _ => None,
    }
}

/// Consumes a document's objects as they are parsed, so that the whole tree is never in memory.
pub trait Collector: Default {
    type Object: DeserializeOwned;

    fn add(&mut self, object: Self::Object) -> ParseResult<()>;

    /// Receives the text of a value that is not an object, a list or null.
    fn add_scalar(&mut self, text: String);
}

/// Deserialises an object, or arbitrarily nested lists of objects, into the collector `T`.
#[derive(Default)]
pub struct Objects<T>(pub T);

impl<'de, T: Collector> Deserialize<'de> for Objects<T> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let mut all = T::default();
        parser.deserialize_any(CollectVisitor(&mut all))?;
        Ok(Self(all))
    }
}

struct CollectVisitor<'a, T>(&'a mut T);

impl<'de, T: Collector> serde::de::DeserializeSeed<'de> for CollectVisitor<'_, T> {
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

impl<'de, T: Collector> Visitor<'de> for CollectVisitor<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        let object = Deserialize::deserialize(MapAccessDeserializer::new(fields))?;
        self.0.add(object).map_err(Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(CollectVisitor(&mut *self.0))?.is_some() {}
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

/// Coordinates in lists of any depth. The expected depth is known only once the object's type is.
pub enum Coords {
    Number(f64),
    /// A list of two or more numbers, of which the first two are kept.
    Point(Point),
    /// A list of points, or an empty list.
    Ring(Vec<Point>),
    List(Vec<Self>),
    /// A description of the first value that is not a coordinate.
    Invalid(String),
}

impl Default for Coords {
    fn default() -> Self {
        Self::Invalid("nothing".into())
    }
}

impl Coords {
    fn error(self, expected: &str) -> String {
        match self {
            Self::Invalid(found) => {
                format!("its corners are not pairs of numbers: found {found:.60}")
            }
            _ => format!("its coordinates are not {expected}"),
        }
    }

    pub fn point(self) -> ParseResult<Point> {
        if let Self::Point(point) = self { Ok(point) } else { Err(self.error("an [x, y]")) }
    }

    pub fn ring(self) -> ParseResult<Vec<Point>> {
        if let Self::Ring(ring) = self { Ok(ring) } else { Err(self.error("a list of [x, y]")) }
    }

    pub fn list(self) -> ParseResult<Vec<Self>> {
        match self {
            Self::List(list) => Ok(list),
            Self::Ring(ring) => Ok(ring.into_iter().map(Self::Point).collect()),
            other => Err(other.error("a list")),
        }
    }

    pub fn rings(self) -> ParseResult<Vec<Vec<Point>>> {
        self.list()?.into_iter().map(Self::ring).collect()
    }

    /// The `Invalid` value that replaces a list in which this value does not belong.
    fn misplaced(self) -> Self {
        match self {
            Self::Invalid(_) => self,
            _ => Self::Invalid("lists of uneven depth".into()),
        }
    }
}

impl<'de> Deserialize<'de> for Coords {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(CoordsVisitor)
    }
}

struct CoordsVisitor;

impl<'de> Visitor<'de> for CoordsVisitor {
    type Value = Coords;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("coordinates")
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Coords, E> {
        Ok(Coords::Number(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Coords, E> {
        Ok(Coords::Number(number as f64))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Coords, E> {
        Ok(Coords::Number(number as f64))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Coords, E> {
        let number = text.trim().parse();
        Ok(number.map_or_else(|_| Coords::Invalid(format!("{text:?}")), Coords::Number))
    }

    fn visit_unit<E: Error>(self) -> Result<Coords, E> {
        Ok(Coords::Invalid("null".into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Coords, A::Error> {
        let mut all = match list.next_element()? {
            None => return Ok(Coords::Ring(Vec::new())),
            Some(Coords::Number(x)) => match list.next_element()? {
                Some(Coords::Number(y)) => Coords::Point([x, y]),
                Some(other) => other.misplaced(),
                None => return Ok(Coords::Invalid("a lone number".into())),
            },
            Some(Coords::Point(point)) => Coords::Ring(vec![point]),
            Some(invalid @ Coords::Invalid(_)) => invalid,
            Some(inner) => Coords::List(vec![inner]),
        };
        if let Coords::Point(_) | Coords::Invalid(_) = all {
            while list.next_element::<IgnoredAny>()?.is_some() {}
            return Ok(all);
        }
        while let Some(next) = list.next_element()? {
            match (&mut all, next) {
                (Coords::Ring(ring), Coords::Point(point)) => ring.push(point),
                (Coords::Ring(_), other) => all = other.misplaced(),
                (Coords::List(list), inner) => list.push(inner),
                _ => {}
            }
        }
        // Clone to drop the spare capacity: shrinking each ring in place would fragment the heap.
        Ok(if let Coords::Ring(ring) = &all { Coords::Ring(ring.clone()) } else { all })
    }
}
