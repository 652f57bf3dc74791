//! Cuts an image into tiles that fit a slot and line up with its chunks.

use tilecache_protocol::SLOT_BYTES;

use crate::{ImageInfo, ImageKind, Level, Selection};

/// Small chunks are grouped up to this side.
const SIDE: u32 = 256;
/// A slot's header has one bit for each chunk.
const MOST_CHUNKS: u32 = 64;
/// Wide strips are grouped only up to this size, as they are decoded whole.
const GROUP_BYTES: u64 = 4 << 20;
/// A volume's bricks along x and y. They take what depth fits.
const BRICK: [u32; 2] = [48, 32];

/// Gives tiles to the levels that have none.
pub fn cut(info: &mut ImageInfo, _: Selection) {
    let pixel_bytes = info.stored_pixel_bytes();
    for Level { size, chunk, tile, .. } in info.levels.iter_mut().filter(|level| level.tile[0] == 0)
    {
        *tile = match info.kind {
            ImageKind::Volume => brick_shape(*size, *chunk, pixel_bytes),
            ImageKind::Slide => tile_shape(*size, *chunk, pixel_bytes),
        };
    }
}

/// Tiles about as square as patches, for RGB chunks of a few rows that decode in part. `None` if
/// the chunks are tall, or have no even part that is wide enough.
pub fn across_flat_chunks(size: [u32; 3], chunk: [u32; 3]) -> Option<[u32; 3]> {
    let down = (SIDE / chunk[1]).min(MOST_CHUNKS);
    if down < 2 {
        return None;
    }
    let width = side(size[0], chunk[0], SIDE, MOST_CHUNKS / down);
    let height = side(size[1], chunk[1], SIDE, down);
    (width >= chunk[0].min(SIDE / 4)).then_some([width, height, 1])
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

/// A strip whose height has no even part near [`SIDE`], such as a prime, would get tiles of a few
/// rows. They are made tall and narrow instead.
fn tile_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let even = even_shape(size, chunk, pixel_bytes);
    let pixels = (SLOT_BYTES / pixel_bytes) as u32;
    let wanted = pixels.isqrt().min(SIDE);
    if chunk[0] < size[0] || even[1] >= chunk[1].min(wanted / 4) {
        return even;
    }
    let tallest = (wanted * wanted / even[1]).min(u16::MAX.into());
    match (wanted..=tallest).find(|rows| chunk[1].is_multiple_of(*rows)) {
        Some(rows) => [side(size[0], chunk[0], pixels / rows, 1), rows, 1],
        None => even,
    }
}

fn even_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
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
            ([10_000, 257], 1, [765, 257]),
            ([10_000, 2 * 263], 3, [249, 263]),
            ([10_000, 303], 3, [648, 101]),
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
            let size = [size[0], size[1], 1];
            let chunk = [(1 << chunk[0] >> 1) + odd[0], (1 << chunk[1] >> 1) + odd[1], 1];
            let tile = tile_shape(size, chunk, pixel_bytes);
            prop_assert!(tile[0] as usize * tile[1] as usize * pixel_bytes <= SLOT_BYTES);
            let level = Level { size, chunk, tile, seams: [1; 2], downsample: 1.0 };
            let half = (chunk[0] % 2 == 0 && chunk[1] % 2 == 0).then(|| level.halved());
            for Level { size, chunk, tile, .. } in [level].into_iter().chain(half) {
                prop_assert!(tile[0].div_ceil(chunk[0]) * tile[1].div_ceil(chunk[1]) <= MOST_CHUNKS);
                for axis in 0..2 {
                    prop_assert!((1..=65535).contains(&tile[axis]));
                    prop_assert!(tile[axis].is_multiple_of(chunk[axis]) || chunk[axis].is_multiple_of(tile[axis]) || chunk[axis] >= size[axis].max(tile[axis]));
                }
            }
        }
    }
}
