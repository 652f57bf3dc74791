//! Parses XML into a flat list of elements without recursion, which could overflow the stack.

use xmlparser::{ElementEnd, Token, Tokenizer};

use crate::Result;
use crate::error::damaged;

#[derive(Default)]
pub struct Element<'a> {
    /// The element's name, without its namespace prefix.
    pub name: &'a str,
    /// The number of ancestors, which is zero for the root.
    pub depth: usize,
    /// The text before the element's first child, trimmed but still escaped.
    pub text: &'a str,
    pub untrimmed_text: &'a str,
    attributes: Vec<(&'a str, &'a str)>,
}

impl Element<'_> {
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.attributes.iter().find(|(key, _)| *key == name).map(|(_, value)| unescape(value))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let number = self.attribute(name).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| damaged!("the XML attribute {name} is not a valid number"))
    }
}

/// The elements whose names are in `names`, in document order.
pub fn elements<'a>(text: &'a str, names: &[&str]) -> Result<Vec<Element<'a>>> {
    let mut found = Vec::<Element>::new();
    let mut depth = 0usize;
    let mut is_collecting = false;
    for token in Tokenizer::from(text) {
        let current = found.last_mut().filter(|_| is_collecting);
        let token = token.map_err(|error| damaged!("the XML description is corrupt: {error}"))?;
        match (token, current) {
            (Token::ElementStart { local, .. }, _) => {
                let name = local.as_str();
                is_collecting = names.contains(&name);
                found.extend(is_collecting.then(|| Element { name, depth, ..Element::default() }));
                depth += 1;
            }
            (Token::Attribute { local, value, .. }, Some(element)) => {
                element.attributes.push((local.as_str(), value.as_str()))
            }
            (Token::Text { text }, Some(element)) => {
                element.untrimmed_text = text.as_str();
                element.text = text.as_str().trim();
            }
            (Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. }, _) => {
                (depth, is_collecting) = (depth.saturating_sub(1), false)
            }
            _ => {}
        }
    }
    if depth > 0 {
        return Err(damaged!("the XML description ends early: it is truncated"));
    }
    Ok(found)
}

/// An attribute of the root element. `text` may be only the start of a document.
pub fn root_attribute(text: &str, name: &str) -> Option<String> {
    let tokens = Tokenizer::from(text).map_while(|token| token.ok());
    tokens.take_while(|token| !matches!(token, Token::ElementEnd { .. })).find_map(|token| {
        let Token::Attribute { local, value, .. } = token else { return None };
        (local == name).then(|| unescape(&value))
    })
}

/// Resolves entity and character references. A stray `&` or an unknown entity stays as written.
pub fn unescape(text: &str) -> String {
    // quick-xml rejects a whole string for one bad reference, so each `&` starts its own piece.
    let ends = text.match_indices('&').map(|(index, _)| index).chain([text.len()]);
    let mut start = 0;
    let pieces = ends.map(|end| &text[std::mem::replace(&mut start, end)..end]);
    pieces.map(|piece| quick_xml::escape::unescape(piece).unwrap_or(piece.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_reference_stays_as_written_and_affects_no_other() {
        let cases = [
            ("", ""),
            ("&lt;&gt;&quot;&apos;&amp;lt;", "<>\"'&lt;"),
            ("&#181;m &#xB5;m", "µm µm"),
            ("H&E &amp; µ&", "H&E & µ&"),
            ("&micro;m; &#xD800; &#; &&lt;", "&micro;m; &#xD800; &#; &<"),
        ];
        for (escaped, expected) in cases {
            let text = format!(r#"<Image Name="{escaped}" SizeX="7"/>"#);
            let image = &elements(&text, &["Image"]).unwrap()[0];
            assert_eq!(image.attribute("Name").unwrap(), expected);
            assert_eq!(image.number("SizeX"), Ok(Some(7)));
        }
    }
}
