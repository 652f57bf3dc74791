//! Chooses tile shapes, in level pixels, that fit a slot and align with an image's chunks.

use tilecache_protocol::SLOT_BYTES;

use crate::{ImageInfo, ImageKind, Level};

/// Small chunks are grouped into tiles of up to this many pixels on a side.
const TARGET_SIDE: u32 = 256;
/// The limit on chunks in a tile: a slot's header has one "missing" bit for each.
const MAX_CHUNKS: u32 = 64;
/// The limit on the decoded bytes of the strips in one tile, since each is decoded whole.
const MAX_GROUP_BYTES: u64 = 4 << 20;
/// A brick's usual extent along x and y. Its depth is whatever then fits a slot.
const BRICK_SIDES: [u32; 2] = [48, 32];
/// The most voxels in a row of a slice's tile.
const MAX_SLICE_ROW: u32 = 1024;

/// Keeps colours in one tile however they are stored, since nearly every read wants all of them.
pub fn group_channels(info: &mut ImageInfo) {
    let is_apart = |&group: &u32| group < info.channels && !info.colouring.is_colour();
    info.channel_group = info.channel_group.filter(is_apart);
}

/// Sets the tile shape of every level whose layout left it zero.
pub fn assign_tile_shapes(info: &mut ImageInfo) {
    let pixel_bytes = info.stored_pixel_bytes();
    let unassigned = info.levels.iter_mut().filter(|level| level.tile[0] == 0);
    for Level { size, chunk, tile, .. } in unassigned {
        *tile = match info.kind {
            ImageKind::Volume => brick_shape(*size, *chunk, pixel_bytes),
            ImageKind::Slide => tile_shape(*size, *chunk, pixel_bytes),
        };
    }
}

/// A roughly square tile shape for RGB chunks of a few rows that can be decoded in part, such as
/// NDPI restart intervals. `None` if the chunks are tall, or their width has no large divisor.
pub fn shape_for_flat_chunks(size: [u32; 3], chunk: [u32; 3]) -> Option<[u32; 3]> {
    let chunks_down = (TARGET_SIDE / chunk[1]).min(MAX_CHUNKS);
    if chunks_down < 2 {
        return None;
    }
    let width = aligned_side(size[0], chunk[0], TARGET_SIDE, MAX_CHUNKS / chunks_down);
    let height = aligned_side(size[1], chunk[1], TARGET_SIDE, chunks_down);
    (width >= chunk[0].min(TARGET_SIDE / 4)).then_some([width, height, 1])
}

/// The chunk side to declare for chunks that need not align with tiles. It is the stored side, unless
/// that has no large divisor, as a prime has not, and so would give tiles of a few pixels.
pub fn alignable_side(size: u32, stored: u32) -> u32 {
    let is_awkward =
        stored > TARGET_SIDE && aligned_side(size, stored, TARGET_SIDE, 1) < TARGET_SIDE / 3;
    if is_awkward { stored / TARGET_SIDE * TARGET_SIDE } else { stored }
}

/// A tile side of at most `max_side` pixels that aligns with the chunks: up to `max_chunks` whole
/// chunks, or a divisor of one chunk's side.
fn aligned_side(size: u32, chunk: u32, max_side: u32, max_chunks: u32) -> u32 {
    let max_side = max_side.clamp(1, u16::MAX.into());
    if chunk <= max_side {
        chunk * (max_side / chunk).min(max_chunks).min(size.div_ceil(chunk)).max(1)
    } else if chunk >= size {
        max_side
    } else {
        (1..=max_side).rev().find(|divisor| chunk.is_multiple_of(*divisor)).unwrap_or(1)
    }
}

/// The tile shape of a slide's level. A strip whose height has no divisor near [`TARGET_SIDE`],
/// such as a prime, would get tiles of only a few rows, so it gets tall, narrow tiles instead.
fn tile_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let aligned = aligned_shape(size, chunk, pixel_bytes);
    let slot_pixels = (SLOT_BYTES / pixel_bytes) as u32;
    let square_side = slot_pixels.isqrt().min(TARGET_SIDE);
    if chunk[0] < size[0] || aligned[1] >= chunk[1].min(square_side / 4) {
        return aligned;
    }
    let max_height = (square_side * square_side / aligned[1]).min(u16::MAX.into());
    match (square_side..=max_height).find(|rows| chunk[1].is_multiple_of(*rows)) {
        Some(rows) => [aligned_side(size[0], chunk[0], slot_pixels / rows, 1), rows, 1],
        None => aligned,
    }
}

/// The chunk-aligned tile shape that comes closest to a square of [`TARGET_SIDE`] and fits a slot.
fn aligned_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let slot_pixels = (SLOT_BYTES / pixel_bytes) as u32;
    let chunk_pixels = u64::from(chunk[0]) * u64::from(chunk[1]);
    let max_height = match chunk_pixels <= slot_pixels.into() {
        true => slot_pixels / chunk[0].max(TARGET_SIDE.min(slot_pixels.isqrt())),
        false => slot_pixels.isqrt().min(TARGET_SIDE),
    };
    let max_chunks = if chunk[0] >= size[0] { MAX_CHUNKS } else { MAX_CHUNKS.isqrt() };
    let max_chunks = max_chunks
        .min(TARGET_SIDE / chunk[1])
        .min((MAX_GROUP_BYTES / (chunk_pixels * pixel_bytes as u64)) as u32);
    let height = aligned_side(size[1], chunk[1], max_height, max_chunks);
    let chunks_across = (TARGET_SIDE / chunk[0]).min(MAX_CHUNKS.isqrt());
    [aligned_side(size[0], chunk[0], slot_pixels / height, chunks_across), height, 1]
}

/// A level of a volume whose tiles are one voxel thick along `axis`. Its chunks are whole rows along
/// `row_axis`, on which the file is contiguous.
pub fn sliced_level(size: [u32; 3], axis: usize, row_axis: usize, voxel_bytes: usize) -> Level {
    let even_part = |side: u32, max: u32| side.div_ceil(side.div_ceil(max.min(u16::MAX.into())));
    let (mut tile, across) = ([1; 3], 3 - axis - row_axis);
    tile[row_axis] = even_part(size[row_axis], MAX_SLICE_ROW);
    tile[across] = even_part(size[across], (SLOT_BYTES / voxel_bytes) as u32 / tile[row_axis]);
    let mut chunk = tile;
    chunk[row_axis] = size[row_axis];
    Level { size, chunk, tile, seams: [1; 2], downsample: 1.0 }
}

fn brick_shape(size: [u32; 3], chunk: [u32; 3], pixel_bytes: usize) -> [u32; 3] {
    let width = aligned_side(size[0], chunk[0], BRICK_SIDES[0], 1);
    // The bricks of a thin volume, such as a 2D image, would leave most of each slot empty.
    let stretch = (BRICK_SIDES[0] / width).isqrt();
    let height = aligned_side(size[1], chunk[1], stretch * BRICK_SIDES[1], stretch);
    let max_depth = (SLOT_BYTES / pixel_bytes) as u32 / (width * height);
    [width, height, aligned_side(size[2], chunk[2], max_depth, 4)]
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
        fn tiles_fit_a_slot_and_align_with_chunks(size in [1..200_000u32, 1..200_000], chunk in [1..18u32, 1..18], extra in [0..17u32, 0..17], pixel_bytes in prop_oneof![1..9usize, 1..8193usize]) {
            let size = [size[0], size[1], 1];
            let chunk = [(1 << chunk[0] >> 1) + extra[0], (1 << chunk[1] >> 1) + extra[1], 1];
            let tile = tile_shape(size, chunk, pixel_bytes);
            prop_assert!(tile[0] as usize * tile[1] as usize * pixel_bytes <= SLOT_BYTES);
            let level = Level { size, chunk, tile, seams: [1; 2], downsample: 1.0 };
            let half = (chunk[0] % 2 == 0 && chunk[1] % 2 == 0).then(|| level.halved());
            for Level { size, chunk, tile, .. } in [level].into_iter().chain(half) {
                prop_assert!(tile[0].div_ceil(chunk[0]) * tile[1].div_ceil(chunk[1]) <= MAX_CHUNKS);
                for axis in 0..2 {
                    prop_assert!((1..=65535).contains(&tile[axis]));
                    prop_assert!(tile[axis].is_multiple_of(chunk[axis]) || chunk[axis].is_multiple_of(tile[axis]) || chunk[axis] >= size[axis].max(tile[axis]));
                }
            }
        }
    }
}
