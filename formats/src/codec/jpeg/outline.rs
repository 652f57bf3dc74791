//! Summarises a JPEG header, for layouts whose container does not give the size or restart
//! interval.

use super::header::{ADOBE, DHT, DQT, DRI, JFIF, SOI, SOS, split_segment, write_segment};

/// SOF0 to SOF2: the frame headers of DCT-based, Huffman-coded streams.
const FRAMES: [u8; 3] = [0xC0, 0xC1, 0xC2];
const TABLES: [u8; 2] = [DHT, DQT];
const MARKS: [u8; 2] = [JFIF, ADOBE];
const MARK_BYTES: usize = 16;
/// A limit on the size of the rebuilt header, far above what all valid tables take.
const MOST_BYTES: usize = 8 << 10;

#[derive(Default)]
// RENAME: JpegSummary
pub struct Outline {
    /// Width and height in pixels. A side that is too long for JPEG's 16 bits may be stored as
    /// zero.
    pub size: [u32; 2],
    pub components: usize,
    pub precision: u8,
    /// The size of an MCU in pixels.
    pub mcu: [u32; 2],
    /// MCUs per restart interval, or zero if the stream has no restart markers.
    pub restart_interval: u32,
    /// The offset of the first entropy-coded segment in the stream.
    // RENAME: scan_offset
    pub start: usize,
    /// The marker segments that a decoder needs, except DRI.
    header: Vec<u8>,
    /// The offset of the frame's height and width in `header`.
    size_at: usize,
}

impl Outline {
    /// Parses the header. `None` unless `stream` starts with the complete header of a lossy JPEG.
    // RENAME: parse
    pub fn of(stream: &[u8]) -> Option<Self> {
        let mut outline = Self { header: vec![0xFF, SOI], ..Self::default() };
        let mut rest = stream.strip_prefix(&[0xFF, SOI])?;
        loop {
            let &[0xFF, marker, ..] = rest else { return None };
            if marker == 0xFF {
                rest = &rest[1..];
                continue;
            }
            let body;
            (body, rest) = split_segment(rest)?;
            if marker == DRI {
                outline.restart_interval = u16::from_be_bytes(body.try_into().ok()?).into();
                continue;
            }
            if FRAMES.contains(&marker) {
                outline.read_frame(body)?;
            }
            if MARKS.contains(&marker) {
                write_segment(&mut outline.header, marker, &body[..body.len().min(MARK_BYTES)]);
            } else if FRAMES.contains(&marker) || TABLES.contains(&marker) || marker == SOS {
                write_segment(&mut outline.header, marker, body);
            }
            if outline.header.len() > MOST_BYTES {
                return None;
            }
            if marker == SOS {
                outline.start = stream.len() - rest.len();
                return (outline.components > 0).then_some(outline);
            }
        }
    }

    fn read_frame(&mut self, body: &[u8]) -> Option<()> {
        let (&[precision, h1, h0, w1, w0, _], components) = body.split_first_chunk()?;
        let components = components.as_chunks::<3>().0;
        let blocks = |shift: u8| components.iter().map(|each| each[1] >> shift & 15).max();
        self.size = [[w1, w0], [h1, h0]].map(|side| u16::from_be_bytes(side).into());
        self.components = components.len();
        self.precision = precision;
        self.mcu = [blocks(4)?, blocks(0)?].map(|count| 8 * u32::from(count.max(1)));
        // The marker, the segment length and the precision come before the size.
        self.size_at = self.header.len() + 5;
        Some(())
    }

    /// Builds the header for a stream of the given size that has no restart markers.
    pub fn header_for(&self, [width, height]: [u16; 2]) -> Vec<u8> {
        let mut header = self.header.clone();
        let size = [height, width].map(u16::to_be_bytes);
        header[self.size_at..][..4].copy_from_slice(size.as_flattened());
        header
    }
}
