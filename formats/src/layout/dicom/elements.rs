//! A streaming parser of DICOM data elements. It builds no tree and reads values only on request,
//! because a header can take hundreds of megabytes.

use std::ops::Range;

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags, uids};
use dicom_encoding::Decode;
use dicom_encoding::decode::explicit_le::ExplicitVRLittleEndianDecoder;
use dicom_encoding::decode::implicit_le::ImplicitVRLittleEndianDecoder;

use crate::byte_order::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Blob, Result, limits};

/// The size of the preamble and the `DICM` prefix.
pub const PREFIX_BYTES: u64 = 132;
/// The size of the longest element header: tag, explicit VR and 32-bit length.
const MAX_ELEMENT_HEADER_BYTES: u64 = 12;
const BUFFER_BYTES: u64 = 16 << 10;
/// The limit on a UID or code string element. The standard allows 64 bytes for each of its values.
const MAX_TEXT_BYTES: u64 = 512;
const META_GROUP: [u8; 2] = [2, 0];
/// The item delimitation and sequence delimitation tags.
const DELIMITERS: [Tag; 2] = [Tag(0xFFFE, 0xE00D), Tag(0xFFFE, 0xE0DD)];
const REFUSED_SYNTAXES: [(&str, &str); 2] =
    [("1.2.840.10008.1.2.2", "big-endian"), ("1.2.840.10008.1.2.1.99", "deflated")];

pub fn is_dicom(file: &Blob) -> bool {
    file.head().get(128..132) == Some(b"DICM")
}

/// An element, or an item of a sequence.
#[derive(Clone, Copy)]
pub struct Element {
    pub tag: Tag,
    pub vr: VR,
    /// The file offset of the element's value.
    pub start: u64,
    /// The value's length in bytes. `None` for an undefined length, which a delimiter ends.
    pub length: Option<u64>,
    /// The number of sequences and items that enclose the element.
    depth: usize,
    /// Whether the elements nested in this one use implicit VR.
    is_implicit: bool,
}

impl Element {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.length.unwrap_or(0)
    }
}

pub struct ElementReader<'a> {
    file: &'a Blob,
    at: u64,
    /// The last element that was read, preceded by the sequences and items that enclose it.
    nesting: Vec<Element>,
    /// The TransferSyntaxUID, which is empty until the parser has passed that element.
    pub syntax: String,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl<'a> ElementReader<'a> {
    pub fn new(file: &'a Blob) -> Self {
        let (at, buffer) = (PREFIX_BYTES, file.head().into());
        Self { file, at, nesting: Vec::new(), syntax: String::new(), buffer, buffer_start: 0 }
    }

    /// The next top-level element.
    pub fn next(&mut self) -> Result<Option<Element>> {
        let found = self.next_at(0)?;
        if let Some(element) = found.filter(|element| element.tag == tags::TRANSFER_SYNTAX_UID) {
            self.syntax = self.text(&element)?;
            if let Some((_, name)) = REFUSED_SYNTAXES.iter().find(|(uid, _)| *uid == self.syntax) {
                return Err(unsupported!("{name} DICOM is not supported"));
            }
        }
        Ok(found)
    }

    /// The next item of a sequence, or element of an item.
    pub fn next_in(&mut self, parent: &Element) -> Result<Option<Element>> {
        self.next_at(parent.depth + 1)
    }

    /// The next element at `depth`, skipping deeper ones. `None` at the end of its parent or file.
    fn next_at(&mut self, depth: usize) -> Result<Option<Element>> {
        loop {
            while let Some(last) = self.nesting.last().filter(|last| last.length.is_some()) {
                let end = last.range().end;
                if self.at > end {
                    return Err(damaged!("an element runs past the end of {}", last.tag));
                }
                if self.at < end && self.nesting.len() <= depth {
                    break;
                }
                self.at = end;
                self.nesting.pop();
            }
            if self.nesting.len() < depth || (self.nesting.is_empty() && self.at == self.file.len())
            {
                return Ok(None);
            }
            let element = self.header()?;
            if DELIMITERS.contains(&element.tag) {
                self.nesting.pop_if(|last| last.length.is_none());
                continue;
            }
            let sequences = element.depth as u64 / 2;
            limits::check("the nesting of sequences", sequences, limits::MAX_NESTING)?;
            self.nesting.push(element);
            if element.depth == depth {
                return Ok(Some(element));
            }
        }
    }

    fn header(&mut self) -> Result<Element> {
        let at = self.at;
        let in_implicit = self.nesting.last().map(|parent| parent.is_implicit);
        let has_implicit_syntax = self.syntax == uids::IMPLICIT_VR_LITTLE_ENDIAN;
        let mut bytes = self.bytes(at..self.file.len().clamp(at, at + MAX_ELEMENT_HEADER_BYTES))?;
        let is_implicit =
            in_implicit.unwrap_or(has_implicit_syntax && !bytes.starts_with(&META_GROUP));
        let decoded = match is_implicit {
            true => ImplicitVRLittleEndianDecoder::with_std_dict().decode_header(&mut bytes),
            false => ExplicitVRLittleEndianDecoder::default().decode_header(&mut bytes),
        };
        let (header, size) =
            decoded.map_err(|_| damaged!("its header is truncated at byte {at}"))?;
        if header.tag == Tag(0, 0) {
            return Err(damaged!(
                "its header is zeros from byte {at}: it is incomplete or corrupt"
            ));
        }
        self.at += size as u64;
        // Programs rewrite the VR of a tag that they do not know as UN, with implicit VR inside.
        let is_unknown = header.vr == VR::UN && header.tag.group() != 0xFFFE;
        let known = || Some(StandardDataDictionary.by_tag(header.tag)?.vr().relaxed());
        Ok(Element {
            tag: header.tag,
            vr: is_unknown.then(known).flatten().unwrap_or(header.vr),
            start: self.at,
            length: header.len.get().map(u64::from),
            depth: self.nesting.len(),
            is_implicit: is_implicit || is_unknown,
        })
    }

    fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let length = range.end - range.start;
        let buffered = self.buffer_start..self.buffer_start + self.buffer.len() as u64;
        if range.start < buffered.start || range.end > buffered.end {
            self.file.check_range(range.start, length)?;
            limits::check("an element's size in bytes", length, limits::MAX_TAG_BYTES)?;
            let end = self.file.len().min(range.start + BUFFER_BYTES).max(range.end);
            self.buffer = self.file.read_range(range.start..end)?;
            self.buffer_start = range.start;
        }
        Ok(&self.buffer[(range.start - self.buffer_start) as usize..][..length as usize])
    }

    pub fn value(&mut self, element: &Element) -> Result<&[u8]> {
        self.bytes(element.range()).map_err(|error| error.at(element.tag))
    }

    /// A UID or code string, without its padding.
    pub fn text(&mut self, element: &Element) -> Result<String> {
        let length = element.length.unwrap_or(0);
        limits::check("an identifier's size in bytes", length, MAX_TEXT_BYTES)?;
        Ok(String::from_utf8_lossy(self.value(element)?).trim_matches([' ', '\0']).into())
    }

    /// The element's value at `index` as a finite number, whether the VR is text or binary.
    pub fn number(&mut self, element: &Element, index: usize) -> Result<Option<f64>> {
        let bytes = self.value(element)?;
        let binary = |size: usize| bytes.chunks_exact(size).nth(index);
        let order = ByteOrder::Little;
        let number = match element.vr {
            VR::US => binary(2).map(|bytes| order.unsigned(bytes) as f64),
            VR::UL => binary(4).map(|bytes| order.unsigned(bytes) as f64),
            VR::SS => binary(2).map(|bytes| order.signed(bytes) as f64),
            VR::SL => binary(4).map(|bytes| order.signed(bytes) as f64),
            VR::FL => binary(4).map(|bytes| order.float(bytes)),
            VR::FD => binary(8).map(|bytes| order.float(bytes)),
            _ => {
                let text = String::from_utf8_lossy(bytes);
                let value = text.split('\\').nth(index);
                value.and_then(|value| value.trim_matches([' ', '\0']).parse().ok())
            }
        };
        Ok(number.filter(|number| number.is_finite()))
    }

    /// Calls `visit` for the elements of each item of a sequence.
    pub fn for_each_in(
        &mut self,
        sequence: &Element,
        mut visit: impl FnMut(&mut Self, &Element) -> Result<()>,
    ) -> Result<()> {
        while let Some(item) = self.next_in(sequence)? {
            while let Some(element) = self.next_in(&item)? {
                visit(self, &element)?;
            }
        }
        Ok(())
    }
}
