//! Shared code for the XML formats.

use std::io::Read;

use encoding_rs::Encoding;
use roxmltree::{Document, Node, ParsingOptions};
use xmlparser::{ElementEnd, Token, Tokenizer};

use super::model::{ParseResult, Point};

const MAX_DEPTH: usize = 64;

/// The encoding named in a file's XML declaration, unless that is a Unicode encoding.
pub fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(head);
    let Token::Declaration { encoding, .. } = Tokenizer::from(&*head).next()?.ok()? else {
        return None;
    };
    // `output_encoding` maps UTF-16 to UTF-8: .NET declares UTF-16 in files that it saves as UTF-8.
    let encoding = Encoding::for_label(encoding?.as_bytes())?.output_encoding();
    (encoding != encoding_rs::UTF_8).then_some(encoding)
}

/// Rejects deeply nested XML, which would overflow the stack of roxmltree's recursive parser.
fn check_depth(text: &str) -> ParseResult<()> {
    let mut depth = 0usize;
    for token in Tokenizer::from(text) {
        match token.map_err(|cause| format!("it is not valid XML: {cause}"))? {
            Token::ElementEnd { end: ElementEnd::Open, .. } => depth += 1,
            Token::ElementEnd { end: ElementEnd::Close(..), .. } => depth = depth.saturating_sub(1),
            // An entity could expand to elements that this check does not see.
            Token::EntityDeclaration { .. } => return Err("it declares an entity".into()),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("it is nested over {MAX_DEPTH} deep, which is the limit"));
        }
    }
    Ok(())
}

pub fn with_root<T>(file: &mut dyn Read, read: impl FnOnce(Node) -> T) -> ParseResult<T> {
    let mut text = String::new();
    file.read_to_string(&mut text).map_err(|cause| format!("it cannot be read: {cause}"))?;
    let text = text.trim_start();
    check_depth(text)?;
    let options = ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = Document::parse_with_options(text, options)
        .map_err(|cause| format!("it is not valid XML: {cause}"))?;
    Ok(read(document.root_element()))
}

/// An attribute's trimmed value, or an empty string if the attribute is absent.
pub fn attribute<'a>(element: Node<'a, '_>, name: &str) -> &'a str {
    element.attribute(name).unwrap_or_default().trim()
}

pub fn children<'a, 'i>(
    parent: Node<'a, 'i>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'i>> {
    parent.children().filter(move |child| child.has_tag_name(name))
}

pub fn descendants<'a, 'i>(
    parent: Node<'a, 'i>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'i>> {
    parent.descendants().filter(move |child| child.has_tag_name(name))
}

/// Returns the descendants of `parent` called `name`. Fails if one is nested in another, because
/// the inner one's contents would be read twice.
pub fn find_unnested<'a, 'i>(
    parent: Node<'a, 'i>,
    name: &'static str,
) -> ParseResult<Vec<Node<'a, 'i>>> {
    let is_nested =
        |element: &Node| element.ancestors().skip(1).any(|outer| outer.has_tag_name(name));
    let all: Vec<_> = descendants(parent, name).collect();
    if all.iter().any(is_nested) {
        return Err(format!("one <{name}> lies inside another"));
    }
    Ok(all)
}

/// Whether a comma in a number could separate thousands, as in `1,200`.
fn may_be_thousands(text: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(',').is_some_and(|(high, low)| {
        let has_group_sizes = (1..=3).contains(&high.len()) && low.len() == 3;
        has_group_sizes && !high.starts_with('0') && is_digits(high) && is_digits(low)
    })
}

/// Parses pairs of numbers. Accepts the decimal commas that Windows programs write in some locales.
pub fn points(texts: &[[&str; 2]]) -> ParseResult<Vec<Point>> {
    let mut commas = texts.as_flattened().iter().filter(|text| text.contains(',')).peekable();
    if let Some(&first) = commas.peek()
        && commas.all(|text| may_be_thousands(text))
    {
        return Err(format!("'{first}' may have a decimal or a thousands mark: write it without"));
    }
    let number = |text: &str| {
        let number = text.parse().or_else(|_| text.replace(',', ".").parse::<f64>());
        number.map_err(|_| format!("its corners are not pairs of numbers: found '{text:.60}'"))
    };
    texts.iter().map(|&[x, y]| Ok([number(x)?, number(y)?])).collect()
}

pub fn corners<'a, 'i: 'a>(
    elements: impl IntoIterator<Item = Node<'a, 'i>>,
) -> ParseResult<Vec<Point>> {
    let texts = elements.into_iter().map(|element| ["X", "Y"].map(|axis| attribute(element, axis)));
    points(&Vec::from_iter(texts))
}
