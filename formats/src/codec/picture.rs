//! PNG and BMP, in which some scanners store opaque RGB chunks.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::{BUFFERED_COST, Codec, DecodeFn, EncodedChunk, StridedRows, Window};
use crate::Result;
use crate::description::ReadCost;
use crate::error::{damaged, unsupported};

pub const PNG: Codec = Codec {
    name: "PNG",
    library: None,
    codes: &[],
    cost: ReadCost { working_ratio: 3.0, ..BUFFERED_COST },
    method: DecodeFn::Image(|chunk, _, out| decode(ImageFormat::Png, chunk, out)),
};

pub const BMP: Codec = Codec {
    name: "BMP",
    method: DecodeFn::Image(|chunk, _, out| decode(ImageFormat::Bmp, chunk, out)),
    ..PNG
};

fn decode(format: ImageFormat, chunk: &EncodedChunk, out: &mut StridedRows) -> Result<()> {
    let corrupt = |error| damaged!("the stream is truncated or corrupt: {error}");
    let reader = ImageReader::with_format(Cursor::new(chunk.bytes), format);
    let decoder = reader.into_decoder().map_err(corrupt)?;
    let size = decoder.dimensions().into();
    chunk.check_stream(size, 3, 8)?;
    if decoder.color_type().has_alpha() {
        return Err(unsupported!("an alpha channel is not supported"));
    }
    let pixels = DynamicImage::from_decoder(decoder).map_err(corrupt)?.into_rgb8();
    out.copy_from(&pixels, &Window::of(size), chunk);
    Ok(())
}
