//! XML descriptions as a flat list of elements. Nothing recurses, however deep a file nests.

use xmlparser::{ElementEnd, Token, Tokenizer};

use crate::Result;
use crate::error::damaged;

#[derive(Default)]
pub struct Element<'a> {
    /// Without its namespace prefix.
    pub name: &'a str,
    /// The root's depth is zero.
    pub depth: usize,
    /// The text before its first child, still escaped.
    pub text: &'a str,
    /// The same, with the white space around it.
    pub spaced_text: &'a str,
    attributes: Vec<(&'a str, &'a str)>,
}

impl Element<'_> {
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.attributes.iter().find(|(key, _)| *key == name).map(|(_, value)| unescape(value))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.trim()
                .parse()
                .map_err(|_| damaged!("the XML attribute {name} is not a valid number"))
        };
        self.attribute(name).map(parse).transpose()
    }
}

/// The elements whose names are in `wanted`, in document order.
pub fn elements<'a>(text: &'a str, wanted: &[&str]) -> Result<Vec<Element<'a>>> {
    let mut found = Vec::<Element>::new();
    let mut depth = 0usize;
    let mut inside = false;
    for token in Tokenizer::from(text) {
        let current = found.last_mut().filter(|_| inside);
        match (token.map_err(|error| damaged!("the XML description is corrupt: {error}"))?, current)
        {
            (Token::ElementStart { local, .. }, _) => {
                inside = wanted.contains(&local.as_str());
                found.extend(inside.then(|| Element {
                    name: local.as_str(),
                    depth,
                    ..Element::default()
                }));
                depth += 1;
            }
            (Token::Attribute { local, value, .. }, Some(element)) => {
                element.attributes.push((local.as_str(), value.as_str()))
            }
            (Token::Text { text }, Some(element)) => {
                element.spaced_text = text.as_str();
                element.text = text.as_str().trim();
            }
            (Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. }, _) => {
                (depth, inside) = (depth.saturating_sub(1), false)
            }
            _ => {}
        }
    }
    if depth > 0 {
        return Err(damaged!("the XML description ends early: it is truncated"));
    }
    Ok(found)
}

pub fn unescape(text: &str) -> String {
    let character = |entity: &str| match entity {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => char::from_u32(match entity.strip_prefix("#x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok()?,
            None => entity.strip_prefix('#')?.parse().ok()?,
        }),
    };
    let mut parts = text.split('&');
    let mut plain = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (first, rest) = part
            .split_once(';')
            .and_then(|(entity, rest)| Some((character(entity)?, rest)))
            .unwrap_or(('&', part));
        plain.push(first);
        plain.push_str(rest);
    }
    plain
}
