//! Streams through a file's elements. No tree is built, and values are read only on request:
//! headers can take hundreds of megabytes.

use std::ops::Range;

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags, uids};
use dicom_encoding::Decode;
use dicom_encoding::decode::explicit_le::ExplicitVRLittleEndianDecoder;
use dicom_encoding::decode::implicit_le::ImplicitVRLittleEndianDecoder;

use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Blob, Result, limits};

/// The preamble and "DICM".
const START: u64 = 132;
const LONGEST_HEADER: u64 = 12;
const BUFFER_BYTES: u64 = 16 << 10;
/// The standard allows 64 for each value.
const TEXT_BYTES: u64 = 512;
const META_GROUP: [u8; 2] = [2, 0];
const DELIMITERS: [Tag; 2] = [Tag(0xFFFE, 0xE00D), Tag(0xFFFE, 0xE0DD)];
/// Transfer syntaxes whose headers we cannot read.
const UNREADABLE: [(&str, &str); 2] =
    [("1.2.840.10008.1.2.2", "big-endian"), ("1.2.840.10008.1.2.1.99", "deflated")];

pub fn is_dicom(file: &Blob) -> bool {
    file.head().get(128..132) == Some(b"DICM")
}

/// An element, or an item of a sequence.
#[derive(Clone, Copy)]
pub struct Element {
    pub tag: Tag,
    pub vr: VR,
    /// Where its value starts.
    pub start: u64,
    /// `None` if a delimiter ends it.
    pub length: Option<u64>,
    /// How many others it is inside.
    depth: usize,
    /// Whether what is inside leaves its VRs out.
    is_implicit: bool,
}

impl Element {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.length.unwrap_or(0)
    }
}

pub struct Reader<'a> {
    file: &'a Blob,
    at: u64,
    /// The last element, and those that it is inside.
    open: Vec<Element>,
    /// The transfer syntax, once it was passed.
    pub syntax: String,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Blob) -> Self {
        let buffer = file.head().into();
        Self { file, at: START, open: Vec::new(), syntax: String::new(), buffer, buffer_start: 0 }
    }

    /// The next element of the file itself.
    pub fn next(&mut self) -> Result<Option<Element>> {
        let found = self.next_at(0)?;
        if let Some(element) = found.filter(|element| element.tag == tags::TRANSFER_SYNTAX_UID) {
            self.syntax = self.text(&element)?;
            if let Some((_, name)) = UNREADABLE.iter().find(|(uid, _)| *uid == self.syntax) {
                return Err(unsupported!("{name} DICOM is not supported"));
            }
        }
        Ok(found)
    }

    /// The next item of a sequence, or element of an item.
    pub fn next_in(&mut self, parent: &Element) -> Result<Option<Element>> {
        self.next_at(parent.depth + 1)
    }

    /// Passes over all that is deeper.
    fn next_at(&mut self, depth: usize) -> Result<Option<Element>> {
        loop {
            while let Some(last) = self.open.last().filter(|last| last.length.is_some()) {
                let end = last.range().end;
                if self.at > end {
                    return Err(damaged!("an element runs past the end of {}", last.tag));
                }
                if self.at < end && self.open.len() <= depth {
                    break;
                }
                self.at = end;
                self.open.pop();
            }
            if self.open.len() < depth || (self.open.is_empty() && self.at == self.file.len()) {
                return Ok(None);
            }
            let element = self.header()?;
            if DELIMITERS.contains(&element.tag) {
                self.open.pop_if(|last| last.length.is_none());
                continue;
            }
            limits::check("the nesting of sequences", element.depth as u64 / 2, limits::NESTING)?;
            self.open.push(element);
            if element.depth == depth {
                return Ok(Some(element));
            }
        }
    }

    fn header(&mut self) -> Result<Element> {
        let at = self.at;
        let in_implicit = self.open.last().map(|parent| parent.is_implicit);
        let has_implicit_syntax = self.syntax == uids::IMPLICIT_VR_LITTLE_ENDIAN;
        let mut bytes = self.bytes(at..self.file.len().clamp(at, at + LONGEST_HEADER))?;
        let is_implicit =
            in_implicit.unwrap_or(has_implicit_syntax && !bytes.starts_with(&META_GROUP));
        let decoded = match is_implicit {
            true => ImplicitVRLittleEndianDecoder::with_std_dict().decode_header(&mut bytes),
            false => ExplicitVRLittleEndianDecoder::default().decode_header(&mut bytes),
        };
        let (header, size) = decoded.map_err(|_| damaged!("its header is truncated at {at}"))?;
        if header.tag == Tag(0, 0) {
            return Err(damaged!("its header is zeros from {at} on: it is incomplete or corrupt"));
        }
        self.at += size as u64;
        // A program that does not know a tag passes its value on as UN, and leaves VRs out inside.
        let is_unknown = header.vr == VR::UN && header.tag.group() != 0xFFFE;
        let known = || Some(StandardDataDictionary.by_tag(header.tag)?.vr().relaxed());
        Ok(Element {
            tag: header.tag,
            vr: is_unknown.then(known).flatten().unwrap_or(header.vr),
            start: self.at,
            length: header.len.get().map(u64::from),
            depth: self.open.len(),
            is_implicit: is_implicit || is_unknown,
        })
    }

    fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let length = range.end - range.start;
        let held = self.buffer_start..self.buffer_start + self.buffer.len() as u64;
        if range.start < held.start || range.end > held.end {
            self.file.check_range(range.start, length)?;
            limits::check("an element's size in bytes", length, limits::TAG_BYTES)?;
            let end = self.file.len().min(range.start + BUFFER_BYTES).max(range.end);
            self.buffer = self.file.read_range(range.start..end)?;
            self.buffer_start = range.start;
        }
        Ok(&self.buffer[(range.start - self.buffer_start) as usize..][..length as usize])
    }

    pub fn value(&mut self, element: &Element) -> Result<&[u8]> {
        self.bytes(element.range()).map_err(|error| error.at(element.tag))
    }

    /// An identifier or a code, without padding.
    pub fn text(&mut self, element: &Element) -> Result<String> {
        limits::check("an identifier's size in bytes", element.length.unwrap_or(0), TEXT_BYTES)?;
        Ok(String::from_utf8_lossy(self.value(element)?).trim_matches([' ', '\0']).into())
    }

    /// A number of those that it has, be they text or binary.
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
