//! Summarises a JPEG header, for layouts whose container lacks the size or restart interval.

use super::header::{APP0, APP14, DHT, DQT, DRI, SOI, SOS, split_segment, write_segment};

const MAX_APP_BYTES: usize = 16;
/// A limit on the size of the rebuilt header, far above what all valid tables take.
const MAX_HEADER_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct JpegSummary {
    /// Width and height in pixels. A side too long for JPEG's 16 bits may be stored as zero.
    pub size: [u32; 2],
    pub components: usize,
    pub precision: u8,
    /// The size of an MCU in pixels.
    pub mcu: [u32; 2],
    /// MCUs per restart interval, or zero if the stream has no restart markers.
    pub restart_interval: u32,
    /// The offset of the first entropy-coded segment in the stream.
    pub scan_offset: usize,
    /// The marker segments that a decoder needs, except DRI.
    header: Vec<u8>,
    size_offset: usize,
}

impl JpegSummary {
    /// Parses the header. `None` unless `stream` starts with the complete header of a lossy JPEG.
    pub fn parse(stream: &[u8]) -> Option<Self> {
        let mut summary = Self { header: vec![0xFF, SOI], ..Self::default() };
        let mut rest = stream.strip_prefix(&[0xFF, SOI])?;
        loop {
            let &[0xFF, marker, ..] = rest else { return None };
            if marker == 0xFF {
                rest = &rest[1..];
                continue;
            }
            let body;
            (body, rest) = split_segment(rest)?;
            match marker {
                DRI => summary.restart_interval = u16::from_be_bytes(body.try_into().ok()?).into(),
                // SOF0 to SOF2: the frame headers of DCT-based, Huffman-coded streams.
                0xC0..=0xC2 => {
                    summary.read_frame(body)?;
                    write_segment(&mut summary.header, marker, body);
                }
                // These segments give the colour space.
                APP0 | APP14 => {
                    let start = &body[..body.len().min(MAX_APP_BYTES)];
                    write_segment(&mut summary.header, marker, start);
                }
                DHT | DQT | SOS => write_segment(&mut summary.header, marker, body),
                _ => {}
            }
            if summary.header.len() > MAX_HEADER_BYTES {
                return None;
            }
            if marker == SOS {
                summary.scan_offset = stream.len() - rest.len();
                return (summary.components > 0).then_some(summary);
            }
        }
    }

    fn read_frame(&mut self, body: &[u8]) -> Option<()> {
        let (&[precision, h1, h0, w1, w0, _], components) = body.split_first_chunk()?;
        let components = components.as_chunks::<3>().0;
        let max_factor = |shift: u8| components.iter().map(|each| each[1] >> shift & 15).max();
        self.size = [[w1, w0], [h1, h0]].map(|side| u16::from_be_bytes(side).into());
        self.components = components.len();
        self.precision = precision;
        self.mcu = [max_factor(4)?, max_factor(0)?].map(|count| 8 * u32::from(count.max(1)));
        // The marker, the segment length and the precision come before the size.
        self.size_offset = self.header.len() + 5;
        Some(())
    }

    /// Builds the header for a stream of the given size that has no restart markers.
    pub fn header_for(&self, [width, height]: [u16; 2]) -> Vec<u8> {
        let mut header = self.header.clone();
        let size = [height, width].map(u16::to_be_bytes);
        header[self.size_offset..][..4].copy_from_slice(size.as_flattened());
        header
    }
}
