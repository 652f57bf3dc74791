//! CCITT fax coding of bilevel images: Group 4, Group 3 and modified Huffman.

use hayro_ccitt::{DecodeSettings, Decoder, EncodingMode};

use super::{BUFFERED_COST, Codec, CodecState, DecodeFn, EncodedChunk, StridedRows, Window};
use crate::Result;
use crate::error::damaged;

const MODIFIED_HUFFMAN: u64 = 2;
const GROUP_3: u64 = 3;
const GROUP_4: u64 = 4;

pub const CODEC: Codec = Codec {
    name: "CCITT",
    library: None,
    codes: &[MODIFIED_HUFFMAN, GROUP_3, GROUP_4],
    cost: BUFFERED_COST,
    method: DecodeFn::Image(decode),
};

/// The TIFF tags that affect CCITT decoding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The value of the Compression tag.
    pub compression: u8,
    /// Whether Group 3 rows may be coded relative to the row above.
    pub is_two_dimensional: bool,
    /// Whether FillOrder is 2: the least significant bit of each byte comes first.
    pub is_reversed: bool,
    /// Whether a stored zero is white. Pixels are then inverted, as in Pillow, so that white is 1.
    pub is_white_zero: bool,
}

struct RowWriter<'a, 'b> {
    out: &'a mut StridedRows<'b>,
    window: Window,
    /// The sample value of each row's first run.
    first: u8,
    count: u32,
}

impl Decoder for RowWriter<'_, '_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Window { left, top, right, bottom } = self.window;
        if (top..bottom).contains(&self.count) {
            let row = &mut self.out.bytes[(self.count - top) as usize * self.out.pitch..];
            let (mut start, mut value) = (left, self.first);
            for &change in changes.iter().chain([&right]) {
                let end = change.clamp(start, right);
                row[(start - left) as usize..(end - left) as usize].fill(value);
                (start, value) = (end, value ^ 1);
            }
        }
        self.count += 1;
    }
}

fn decode(chunk: &EncodedChunk, state: &mut CodecState, out: &mut StridedRows) -> Result<()> {
    let options = chunk.encoding.ccitt;
    let compression = u64::from(options.compression);
    let rows = chunk.visible[1];
    let settings = DecodeSettings {
        columns: chunk.encoding.chunk[0],
        rows,
        end_of_block: false,
        end_of_line: compression == GROUP_3,
        rows_are_byte_aligned: compression == MODIFIED_HUFFMAN,
        encoding: match compression {
            GROUP_4 => EncodingMode::Group4,
            GROUP_3 if options.is_two_dimensional => EncodingMode::Group3_2D,
            _ => EncodingMode::Group3_1D,
        },
        strict: true,
        cancel: None,
    };
    let mut bytes = chunk.bytes;
    if options.is_reversed {
        state.scratch.clear();
        state.scratch.extend(bytes.iter().map(|byte| byte.reverse_bits()));
        bytes = &state.scratch;
    }
    let first = options.is_white_zero.into();
    let mut writer = RowWriter { out, window: chunk.window, first, count: 0 };
    hayro_ccitt::decode(bytes, &mut writer, &settings).map_err(|cause| damaged!("{cause}"))?;
    if writer.count < rows {
        return Err(damaged!("it is truncated: expected {rows} rows, found {}", writer.count));
    }
    Ok(())
}
