//! Writes PNG files.

use std::path::Path;

use png::{BitDepth, ColorType};
use tilecache_client::{Error, Result};

pub fn png(
    path: &Path,
    pixels: &[u8],
    [width, height]: [u32; 2],
    colour: ColorType,
    depth: BitDepth,
) -> Result<()> {
    let write = || {
        let mut encoded = Vec::new();
        let mut encoder = png::Encoder::new(&mut encoded, width, height);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        encoder.write_header()?.write_image_data(pixels)?;
        std::fs::write(path, encoded)
    };
    write().map_err(|error| Error::io(format_args!("write {}", path.display()), error))
}
