//! Parses the marker segments before a JPEG's first scan. Also rewrites them for the library, as
//! one header with the shared tables and an explicit colour space.

use crate::Result;
use crate::codec::{ColourHint, EncodedChunk, Window};
use crate::error::{damaged, unsupported};

pub const DHT: u8 = 0xC4;
pub const EOI: u8 = 0xD9;
pub const DRI: u8 = 0xDD;
pub const SOI: u8 = 0xD8;
pub const SOS: u8 = 0xDA;
pub const DQT: u8 = 0xDB;
pub const APP0: u8 = 0xE0;
pub const APP14: u8 = 0xEE;
/// The longest side in pixels that libjpeg accepts.
const MAX_SIDE: u32 = 65_500;

/// SOI, then an Adobe APP14 segment whose last byte says whether the components are YCbCr. There is
/// no other way to tell TurboJPEG that Aperio's unmarked tiles are RGB.
const HEADER_PREFIX: &[u8] = b"\xFF\xD8\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00";

#[derive(Clone, Copy, Default)]
pub struct Component {
    pub id: u8,
    /// The horizontal and vertical sampling factors: the component's blocks per MCU.
    pub sampling: [u32; 2],
    quant_id: u8,
}

#[derive(Default)]
pub struct Header<'a> {
    pub size: [u32; 2],
    pub precision: u32,
    /// MCUs per restart interval, or zero if the stream has no restart markers.
    pub restart_interval: u32,
    /// Huffman tables by class (DC, AC) and identifier: 16 code counts, then the symbols.
    pub huffman: [[Option<&'a [u8]>; 4]; 2],
    /// The rest of the stream, starting at the first SOS marker.
    pub scan: &'a [u8],
    pub ycbcr: bool,
    components: [Component; 4],
    count: usize,
    /// Quantisation tables by identifier, with 8-bit or 16-bit elements in zigzag order.
    quant_tables: [Option<&'a [u8]>; 4],
    /// Whether the header has a segment that a sequential Huffman-coded stream does not need.
    has_unusual_segment: bool,
    jfif: bool,
    adobe_transform: Option<u8>,
}

pub fn write_segment(out: &mut Vec<u8>, marker: u8, body: &[u8]) {
    out.extend([0xFF, marker]);
    out.extend((body.len() as u16 + 2).to_be_bytes());
    out.extend_from_slice(body);
}

/// Splits `bytes`, which starts at a marker, into the segment's body and the bytes after it.
pub fn split_segment(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_, _, high, low], rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(usize::from(u16::from_be_bytes([high, low])).checked_sub(2)?)
}

impl<'a> Header<'a> {
    /// Parses a chunk's header, and writes the library's version of it to `out`.
    pub fn parse(chunk: &EncodedChunk<'a>, out: &mut Vec<u8>) -> Result<Self> {
        let mut header = Self::default();
        out.clear();
        out.extend_from_slice(HEADER_PREFIX);
        if !chunk.tables.is_empty() {
            let read = header.read(chunk.tables, true, out);
            read.ok_or_else(|| damaged!("JPEGTables is corrupt"))?;
        }
        header.scan = header
            .read(chunk.bytes, false, out)
            .filter(|scan| !scan.is_empty() && header.count > 0)
            .ok_or_else(|| damaged!("the stream's header is truncated or corrupt"))?;
        if !matches!(header.count, 1..=4) {
            return Err(unsupported!("streams of {} components are not supported", header.count));
        }
        header.ycbcr = header.count == 3 && header.is_ycbcr(chunk.encoding.colour);
        out[HEADER_PREFIX.len() - 1] = header.ycbcr.into();
        Ok(header)
    }

    /// Reads marker segments. Returns the stream from SOS on, or an empty slice if there is no SOS.
    fn read(&mut self, bytes: &'a [u8], tables_only: bool, out: &mut Vec<u8>) -> Option<&'a [u8]> {
        let mut bytes = bytes.strip_prefix(&[0xFF, SOI])?;
        loop {
            let marker = match *bytes {
                [0xFF, 0xFF, ..] => {
                    bytes = &bytes[1..];
                    continue;
                }
                [] | [0xFF, EOI, ..] => return Some(&[]),
                [0xFF, SOS, ..] => return Some(bytes),
                [0xFF, marker @ (0xC0..=0xCF | 0xDB..), ..] => marker,
                _ => return None,
            };
            let body;
            (body, bytes) = split_segment(bytes)?;
            match marker {
                DHT => self.read_huffman(body)?,
                DQT => self.read_quantisation(body)?,
                _ if tables_only => continue,
                DRI => self.restart_interval = u16::from_be_bytes(body.try_into().ok()?).into(),
                0xC0..=0xC3 | 0xC9..=0xCB => self.read_frame(body)?,
                APP0 => self.jfif |= body.starts_with(b"JFIF\0"),
                APP14 if body.starts_with(b"Adobe") => self.adobe_transform = body.get(11).copied(),
                _ => {}
            }
            self.has_unusual_segment |=
                !matches!(marker, 0xC0 | 0xC1 | DHT | DQT | DRI | 0xE0..=0xEF | 0xFE);
            // Drop APPn segments, which would override our colour space, and COM segments.
            if !matches!(marker, 0xE0..=0xEF | 0xFE) {
                write_segment(out, marker, body);
            }
        }
    }

    fn read_huffman(&mut self, mut body: &'a [u8]) -> Option<()> {
        while let [id, rest @ ..] = body {
            let symbols: usize = rest.get(..16)?.iter().map(|&count| usize::from(count)).sum();
            let table;
            (table, body) = rest.split_at_checked(16 + symbols).filter(|_| symbols <= 256)?;
            *self.huffman.get_mut(usize::from(id >> 4))?.get_mut(usize::from(id & 15))? =
                Some(table);
        }
        Some(())
    }

    fn read_quantisation(&mut self, mut body: &'a [u8]) -> Option<()> {
        while let [id, rest @ ..] = body {
            let table;
            (table, body) = rest.split_at_checked(if id >> 4 == 0 { 64 } else { 128 })?;
            *self.quant_tables.get_mut(usize::from(id & 15))? = Some(table);
        }
        Some(())
    }

    fn read_frame(&mut self, body: &[u8]) -> Option<()> {
        let (&[precision, h1, h0, w1, w0, count], rest) = body.split_first_chunk()?;
        if self.count != 0 || rest.len() != 3 * usize::from(count) {
            return None;
        }
        self.size = [[w1, w0], [h1, h0]].map(|side| u16::from_be_bytes(side).into());
        (self.precision, self.count) = (precision.into(), count.into());

        let specs = rest.as_chunks().0;
        for (component, &[id, nibbles, quant_id]) in self.components.iter_mut().zip(specs) {
            let sampling = [nibbles >> 4, nibbles & 15].map(u32::from);
            if !sampling.iter().all(|factor| (1..=4).contains(factor)) {
                return None;
            }
            // A single component is never interleaved, whatever its sampling factors say.
            *component =
                Component { id, sampling: if count == 1 { [1, 1] } else { sampling }, quant_id };
        }
        Some(())
    }

    pub fn components(&self) -> &[Component] {
        &self.components[..self.count]
    }

    /// Whether the library can decode the stream. Neither back end supports two components.
    pub fn suits_library(&self) -> bool {
        self.count != 2
    }

    fn is_ycbcr(&self, colour: ColourHint) -> bool {
        let named_rgb = self.components().iter().map(|component| component.id).eq(*b"RGB");
        let marked =
            self.jfif || self.adobe_transform.map_or(!named_rgb, |transform| transform != 0);
        let is_subsampled =
            self.components().iter().any(|c| c.sampling != self.components[0].sampling);
        match colour {
            ColourHint::YCbCr => true,
            // DICOM converters label Aperio's RGB streams as YCbCr.
            ColourHint::YCbCrUnlessRgb => marked || is_subsampled,
            ColourHint::FromMarkers => marked,
            // Bio-Formats writes 4:2:0 YCbCr under photometric RGB.
            ColourHint::AsStored => marked && is_subsampled,
        }
    }

    /// Whether the stream defines every table that its first scan uses.
    #[cfg(feature = "turbojpeg")]
    pub fn has_own_tables(&self) -> bool {
        let defined = |class: usize, number: u8| {
            self.huffman[class].get(usize::from(number)).is_some_and(Option::is_some)
        };
        let selectors =
            split_segment(self.scan).and_then(|(body, _)| body.get(1..1 + 2 * self.count));
        let has_quant_table =
            |c: &Component| matches!(self.quant_tables.get(usize::from(c.quant_id)), Some(Some(_)));
        self.components().iter().all(has_quant_table)
            && selectors.is_some_and(|pairs| {
                pairs.chunks(2).all(|pair| defined(0, pair[1] >> 4) && defined(1, pair[1] & 15))
            })
    }

    /// A component's quantisation table, or `None` if it is undefined or has 16-bit elements.
    pub fn quantisation(&self, component: &Component) -> Option<&'a [u8; 64]> {
        (*self.quant_tables.get(usize::from(component.quant_id))?)?.try_into().ok()
    }

    /// Whether the stream is of a kind that scanners write and the partial decoder supports: 8-bit,
    /// sequential, and grey (with or without alpha), 4:4:4, 4:2:2 or 4:2:0.
    pub fn suits_partial_decoder(&self) -> bool {
        let is_supported = match self.components() {
            [_] => true,
            [grey, alpha] => [grey.sampling, alpha.sampling] == [[1, 1]; 2] && grey.id != alpha.id,
            [first, second, third] => {
                matches!([first.sampling, second.sampling, third.sampling], [[1, 1] | [2, 1 | 2], [1, 1], [1, 1]])
                    && first.id != second.id && second.id != third.id && third.id != first.id
                    // libjpeg does not use fancy upsampling on images only a few pixels wide.
                    && (self.size[0] > 4 || first.sampling == [1, 1])
            }
            _ => false,
        };
        is_supported
            && self.precision == 8
            && !self.has_unusual_segment
            && self.size.iter().all(|&side| side <= MAX_SIDE)
    }

    /// The size of an MCU in pixels, for a stream that the partial decoder supports.
    #[inline]
    pub fn mcu_size(&self) -> [u32; 2] {
        let [across, down] = self.components[0].sampling;
        [8 * across, 8 * down]
    }

    /// Whether chroma must be upsampled along x and y. Halving decodes 4:2:0 chroma at full size.
    #[inline]
    pub fn subsampled(&self, is_halved: bool) -> [bool; 2] {
        match self.components[0].sampling {
            [2, 2] if is_halved => [false; 2],
            sampling => sampling.map(|factor| factor == 2),
        }
    }

    /// The requested window, expanded to the whole MCUs that its pixels depend on.
    pub fn mcu_window(&self, chunk: &EncodedChunk) -> Window {
        let mcu = self.mcu_size();
        let want = chunk.source_window();
        let span = |axis: usize, start: u32, end: u32| {
            // Fancy upsampling reads the neighbouring chroma sample.
            let margin = u32::from(self.subsampled(chunk.is_halved)[axis]);
            let end = (end + margin).next_multiple_of(mcu[axis]).min(self.size[axis]);
            (start.saturating_sub(margin) / mcu[axis] * mcu[axis], end)
        };
        let ((left, right), (top, bottom)) =
            (span(0, want.left, want.right), span(1, want.top, want.bottom));
        Window { left, top, right, bottom }
    }
}
