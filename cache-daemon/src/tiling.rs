//! Cuts an image into tiles that fit a slot and line up with its chunks.

use tilecache_formats::{Description, Number, Region};
use tilecache_protocol::{
    Colouring, Details, ImageInfo, ImageKind, ImageNumbers, Level, Rect, SLOT_BYTES, SampleType,
    TileKey,
};

/// Small chunks are grouped up to this side.
const SIDE: u32 = 256;
/// A slot's header has one bit for each chunk.
const MOST_CHUNKS: u32 = 64;
/// Wide strips are grouped only up to this size, as they are decoded whole.
const GROUP_BYTES: u64 = 4 << 20;
/// A volume's bricks along x and y. They take what depth fits.
const BRICK: [u32; 2] = [48, 32];

pub fn sample_type(sample: tilecache_formats::Sample) -> SampleType {
    match (sample.number, sample.bytes) {
        (Number::Unsigned, 1) => SampleType::U8,
        (Number::Unsigned, 2) => SampleType::U16,
        (Number::Unsigned, 4) => SampleType::U32,
        (Number::Unsigned, _) => SampleType::U64,
        (Number::Signed, 1) => SampleType::I8,
        (Number::Signed, 2) => SampleType::I16,
        (Number::Signed, 4) => SampleType::I32,
        (Number::Signed, _) => SampleType::I64,
        (Number::Float, 4) => SampleType::F32,
        (Number::Float, _) => SampleType::F64,
    }
}

fn colouring(colouring: &tilecache_formats::Colouring) -> Colouring {
    use tilecache_formats::Colouring as Found;
    match *colouring {
        Found::Grey => Colouring::Grey,
        Found::Palette(ref colours) => Colouring::Palette(colours.clone()),
        Found::Rgb => Colouring::Rgb,
        Found::Rgba { premultiplied } => Colouring::Rgba { premultiplied },
        Found::Unknown => Colouring::Unknown,
    }
}

/// What clients are told of a file.
pub fn image_info(description: &Description) -> ImageInfo {
    let shape = if description.affine.is_some() { brick_shape } else { tile_shape };
    let level = |level: &tilecache_formats::Level| Level {
        size: level.size,
        chunk: level.chunk,
        tile: shape(level.size, level.chunk, description.pixel_bytes()),
        seams: level.seams,
        downsample: level.downsample,
    };
    ImageInfo {
        kind: if description.affine.is_some() { ImageKind::Volume } else { ImageKind::Slide },
        format: description.format.clone(),
        sample_type: sample_type(description.sample),
        channels: description.channels,
        opacity: description.through_openslide,
        colouring: colouring(&description.colouring),
        planes: description.planes,
        levels: description.levels.iter().map(level).collect(),
        mpp: description.mpp,
        affine: description.affine.map(Box::new),
    }
}

pub fn details(description: &Description) -> Details {
    let tilecache_formats::ImageNumbers { own, count, largest } = description.numbers;
    Details { numbers: ImageNumbers { own, count, largest }, regular: description.regular }
}

/// A side of at most `most` pixels: up to `group` whole chunks, or an even part of one.
fn side(size: u32, chunk: u32, most: u32, group: u32) -> u32 {
    let most = most.clamp(1, u16::MAX.into());
    if chunk <= most {
        chunk * (most / chunk).min(group).min(size.div_ceil(chunk)).max(1)
    } else if chunk >= size {
        most
    } else {
        (1..=most).rev().find(|part| chunk.is_multiple_of(*part)).unwrap_or(1)
    }
}

fn tile_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let pixels = (SLOT_BYTES / pixel_bytes) as u32;
    let chunk_pixels = u64::from(chunk[0]) * u64::from(chunk[1]);
    let tallest = match chunk_pixels <= pixels.into() {
        true => pixels / chunk[0].max(SIDE.min(pixels.isqrt())),
        false => pixels.isqrt().min(SIDE),
    };
    let group = if chunk[0] >= size[0] { MOST_CHUNKS } else { MOST_CHUNKS.isqrt() };
    let group =
        group.min(SIDE / chunk[1]).min((GROUP_BYTES / (chunk_pixels * pixel_bytes as u64)) as u32);
    let height = side(size[1], chunk[1], tallest, group);
    [
        side(size[0], chunk[0], pixels / height, (SIDE / chunk[0]).min(MOST_CHUNKS.isqrt())),
        height,
        1,
    ]
}

fn brick_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let [width, height] = [0, 1].map(|axis| side(size[axis], chunk[axis], BRICK[axis], 1));
    [
        width,
        height,
        side(size[2], chunk[2], (SLOT_BYTES / pixel_bytes) as u32 / (width * height), 4),
    ]
}

/// The smallest box of whole tiles and whole chunks. A job decodes part or all of one.
pub fn unit(level: &Level) -> [u32; 3] {
    [0, 1, 2].map(|axis| level.tile[axis].max(level.chunk[axis]))
}

/// The pixels of `rect` in a tile.
pub fn region_of(level: &Level, key: &TileKey, rect: Rect) -> Region {
    let [x, y, z] = [0, 1, 2].map(|axis| key.position[axis] * level.tile[axis]);
    Region {
        level: key.level as usize,
        plane: key.plane as usize,
        start: [x + u32::from(rect.left), y + u32::from(rect.top), z],
        end: [
            x + u32::from(rect.right),
            y + u32::from(rect.bottom),
            z + level.tile_shape(key.position)[2],
        ],
    }
}

/// Where `part` lies in the tile at `position`.
pub fn rect_of(level: &Level, position: [u32; 3], part: &Region) -> Rect {
    let local = |pixel: [u32; 3]| {
        [0, 1].map(|axis| (pixel[axis] - position[axis] * level.tile[axis]) as u16)
    };
    let ([left, top], [right, bottom]) = (local(part.start), local(part.end));
    Rect { left, top, right, bottom }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn usual_chunks_give_the_expected_tiles() {
        let cases = [
            ([240, 240], 3, [240, 240]),
            ([512, 512], 3, [256, 256]),
            ([32, 32], 3, [256, 256]),
            ([256, 256], 4, [256, 128]),
            ([128, 512], 3, [256, 256]),
            ([10_000, 64], 1, [768, 256]),
        ];
        for ([width, height], pixel_bytes, tile) in cases {
            let shape = tile_shape([10_000, 10_000, 1], [width, height, 1], pixel_bytes);
            assert_eq!(shape[..2], tile, "{width} x {height}");
        }
        assert_eq!(brick_shape([192, 512, 512], [48, 32, 512], 4), [48, 32, 32]);
    }

    proptest! {
        #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn tiles_fit_a_slot_and_line_up(size in [1..200_000u32, 1..200_000], chunk in [1..18u32, 1..18], odd in [0..17u32, 0..17], pixel_bytes in prop_oneof![1..9usize, 1..8193usize]) {
            let (size, chunk) = ([size[0], size[1], 1], [(1 << chunk[0] >> 1) + odd[0], (1 << chunk[1] >> 1) + odd[1], 1]);
            let tile = tile_shape(size, chunk, pixel_bytes);
            prop_assert!(tile[0] as usize * tile[1] as usize * pixel_bytes <= SLOT_BYTES);
            prop_assert!(tile[0].div_ceil(chunk[0]) * tile[1].div_ceil(chunk[1]) <= MOST_CHUNKS);
            for axis in 0..2 {
                prop_assert!((1..=65535).contains(&tile[axis]));
                prop_assert!(tile[axis].is_multiple_of(chunk[axis]) || chunk[axis].is_multiple_of(tile[axis]) || chunk[axis] >= size[axis].max(tile[axis]));
            }
        }
    }
}
