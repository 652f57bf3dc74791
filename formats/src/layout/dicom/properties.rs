//! An instance's data elements as `dicom.*` properties, matched to OpenSlide's by testing.

use dicom_core::dictionary::{DataDictionary, TagRange};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags};

use super::elements::{Element, ElementReader};
use crate::byte_order::ByteOrder;
use crate::layout::properties::{Properties, format_float};
use crate::{Blob, Result, limits};

/// The only private creator tag and the only generic group length tag that OpenSlide names.
const NAMED_GENERIC_TAGS: [Tag; 2] = [Tag(0x0009, 0x0010), Tag(0x0008, 0x0000)];
const SKIPPED_TAGS: [Tag; 2] =
    [tags::FILE_META_INFORMATION_GROUP_LENGTH, tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE];
/// The approximate memory of one property in bytes, beyond its name and value.
const ENTRY_BYTES: usize = 64;

fn keyword(tag: Tag) -> Option<&'static str> {
    let entry = StandardDataDictionary.by_tag(tag)?;
    let is_named = matches!(entry.tag, TagRange::Single(_)) || NAMED_GENERIC_TAGS.contains(&tag);
    (is_named && !SKIPPED_TAGS.contains(&tag)).then_some(entry.alias)
}

/// A text value up to its first NUL. As in OpenSlide, only one byte of trailing padding is dropped.
fn text(vr: VR, bytes: &[u8]) -> String {
    let is_padded = vr != VR::UI && bytes.last().is_some_and(u8::is_ascii_whitespace);
    let bytes = &bytes[..bytes.len() - usize::from(is_padded)];
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

type Values<'a> = Box<dyn Iterator<Item = String> + 'a>;

fn values(vr: VR, bytes: &[u8]) -> Values<'_> {
    use VR::*;
    let numbers = |size: usize, format: fn(&[u8]) -> String| -> Values {
        Box::new(bytes.chunks_exact(size).map(format))
    };
    let unsigned = |bytes: &[u8]| ByteOrder::Little.unsigned(bytes).to_string();
    let signed = |bytes: &[u8]| ByteOrder::Little.signed(bytes).to_string();
    let float = |bytes: &[u8]| format_float(ByteOrder::Little.float(bytes));
    match vr {
        US | AT => numbers(2, unsigned),
        UL => numbers(4, unsigned),
        UV => numbers(8, unsigned),
        SS => numbers(2, signed),
        SL => numbers(4, signed),
        SV => numbers(8, signed),
        FL => numbers(4, float),
        FD => numbers(8, float),
        AE | CS | DS | DT | PN | SH | TM | UC | UI => {
            let count = bytes.iter().filter(|&&byte| byte == b'\\').count();
            let parts = bytes.split(|&byte| byte == b'\\').enumerate();
            // Only the last value is padded. Passing UI for the others keeps their white space.
            Box::new(parts.map(move |(at, part)| text(if at == count { vr } else { UI }, part)))
        }
        _ => Box::new([text(vr, bytes)].into_iter()),
    }
}

struct PropertyWriter<'a> {
    reader: ElementReader<'a>,
    properties: &'a mut Properties,
    bytes: u64,
}

impl PropertyWriter<'_> {
    fn add(&mut self, prefix: &str, element: &Element) -> Result<()> {
        let is_binary =
            matches!(element.vr, VR::OB | VR::OD | VR::OF | VR::OL | VR::OV | VR::OW | VR::UN);
        let Some(keyword) = keyword(element.tag).filter(|_| !is_binary) else { return Ok(()) };
        let name = format!("{prefix}.{keyword}");
        if element.vr == VR::SQ {
            return self.add_items(&name, element);
        }
        let mut values = values(element.vr, self.reader.value(element)?).enumerate().peekable();
        while let Some((index, value)) = values.next() {
            let is_alone = index == 0 && values.peek().is_none();
            let name = if is_alone { name.clone() } else { format!("{name}[{index}]") };
            self.bytes += (ENTRY_BYTES + name.len() + value.len()) as u64;
            limits::check("the properties' size in bytes", self.bytes, limits::MAX_TAG_BYTES)?;
            self.properties.set(name, value);
        }
        Ok(())
    }

    fn add_items(&mut self, name: &str, sequence: &Element) -> Result<()> {
        let mut index = 0u64;
        while let Some(item) = self.reader.next_in(sequence)? {
            let prefix = format!("{name}[{index}]");
            while let Some(element) = self.reader.next_in(&item)? {
                self.add(&prefix, &element)?;
            }
            index += 1;
        }
        Ok(())
    }
}

pub fn add(properties: &mut Properties, file: &Blob) -> Result<()> {
    let mut writer = PropertyWriter { reader: ElementReader::new(file), properties, bytes: 0 };
    while let Some(element) = writer.reader.next()?.filter(|next| next.tag < tags::PIXEL_DATA) {
        writer.add("dicom", &element)?;
    }
    Ok(())
}
