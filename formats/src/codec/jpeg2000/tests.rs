//! The partial JPEG 2000 decoder must give the same pixels and errors as OpenJPEG.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::markers::Header;
use super::packets::PacketIndex;
use crate::Result;
use crate::test_support::{CodecState, DecodePath, Jpeg2000Params, WindowDecode};

#[derive(Debug, Clone)]
struct Case {
    params: Jpeg2000Params,
    window: [u32; 4],
    noise: u32,
}

impl Case {
    fn stream(&self) -> Vec<u8> {
        self.params.encode(|x, y, channel| {
            let at = (y * 999 + x) * 4 + channel;
            let random =
                at.wrapping_mul(0x9E37_79B1).rotate_left(13).wrapping_mul(0x85EB_CA6B) >> 16;
            // Areas without noise exercise the cleanup pass's run-length mode.
            let noise = if (x / 20 + y / 30) % 3 == 0 { 0 } else { random % self.noise };
            (x / 2 * (channel + 1) + y / 3 * (4 - channel) + noise) as u8
        })
    }

    fn decode(&self, stream: &[u8], is_halved: bool, path: DecodePath) -> Result<(Vec<u8>, bool)> {
        let Jpeg2000Params { size, samples, .. } = self.params;
        let (compression, window) = (33005, self.window);
        let request =
            WindowDecode { compression, size, samples, window, is_halved, is_verified: false };
        request.decode(stream, path, &mut CodecState::default())
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let span = || {
        (8..150u32).prop_flat_map(|side| {
            (0..side).prop_flat_map(move |start| (Just(side), Just(start), start + 1..=side))
        })
    };
    let subsampling = prop::sample::select(&[[1, 1], [1, 1], [2, 1], [2, 2]][..]);
    let colour = (prop_oneof![Just(3), 1..=4usize], subsampling, any::<bool>());
    let shape = (0..6u32, [2..7u32, 2..7], prop::option::of([5..8u32, 5..8]));
    let order = (0..5u8, 1..5usize, any::<bool>(), 1..40u32);
    (span(), span(), colour, shape, order, 1..256u32).prop_map(
        |(x, y, (samples, subsampling, uses_mct), (levels, block, precinct), order, noise)| Case {
            params: Jpeg2000Params {
                size: [x.0, y.0],
                samples,
                subsampling,
                uses_mct: uses_mct && samples >= 3 && subsampling == [1, 1],
                levels: levels.min(x.0.min(y.0).ilog2()),
                block,
                precinct: precinct.map(|sides| sides.map(|side| side + 1)),
                progression: order.0,
                layers: order.1,
                is_reversible: order.2,
                ratio: order.3,
            },
            window: [x.1, y.1, x.2, y.2],
            noise,
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_window_matches_the_library(case in cases()) {
        let stream = case.stream();
        let (expected, _) = case.decode(&stream, false, DecodePath::Library).unwrap();
        for path in DecodePath::every_partial() {
            let (pixels, used_library) = case.decode(&stream, false, path).unwrap();
            prop_assert!(!used_library);
            prop_assert!(pixels == expected);
        }
    }

    #[test]
    fn a_half_resolution_window_matches_the_full_decode(case in cases()) {
        let [width, height] = case.params.size.map(|side| side / 2);
        let window @ [left, top, right, bottom] = case.window.map(|edge| edge / 2);
        prop_assume!(left < right && top < bottom);
        let stream = case.stream();
        let decode = |window| Case { window, ..case.clone() }.decode(&stream, true, DecodePath::default()).unwrap();
        let (whole, used_library) = decode([0, 0, width, height]);
        prop_assert_eq!(used_library, case.params.levels == 0);
        let samples = case.params.samples;
        let rows = whole.chunks(width as usize * samples).take(bottom as usize).skip(top as usize);
        let expected = rows.flat_map(|row| &row[left as usize * samples..right as usize * samples]);
        prop_assert!(decode(window).0.iter().eq(expected));
    }

    #[test]
    fn damage_matches_the_library(case in cases(), at: prop::sample::Index, length in 1..40usize, value in 0..255u8, cut: bool, is_in_header: bool) {
        let mut stream = case.stream();
        let start = at.index(if is_in_header { stream.len().min(120) } else { stream.len() });
        let span = start..stream.len().min(start + if is_in_header { 1 } else { length });
        if cut { drop(stream.drain(span)) } else { stream[span].fill(value) }
        let pixels = |path| case.decode(&stream, false, path).map(|(pixels, _)| pixels);
        prop_assert!(pixels(DecodePath::default()) == pixels(DecodePath::Library));
    }
}

/// A lossless greyscale stream with the smallest code blocks.
const SMALL_BLOCKS: Jpeg2000Params = Jpeg2000Params {
    size: [256, 256],
    samples: 1,
    subsampling: [1, 1],
    uses_mct: false,
    levels: 0,
    block: [2, 2],
    precinct: None,
    progression: 0,
    layers: 1,
    is_reversible: true,
    ratio: 1,
};

#[test]
fn too_many_layers_times_code_blocks_are_declined() {
    let stream = SMALL_BLOCKS.encode(|_, _, _| 0);
    let mut header = Header::parse(&stream).unwrap();
    // Each packet header says that the packet is not empty, but includes no code block.
    for (layers, is_accepted) in [(200, true), (300, false)] {
        header.layers = layers;
        header.packets = &[0x80; 300][..layers];
        assert_eq!(PacketIndex::default().read(&header).is_some(), is_accepted);
    }
}

#[test]
fn openjpeg_gives_a_window_the_pixels_of_the_whole_image() {
    const SIDE: u32 = 96;
    let params = Jpeg2000Params {
        size: [SIDE; 2],
        levels: 3,
        is_reversible: false,
        ratio: 2,
        ..SMALL_BLOCKS
    };
    // Squares of random greys give the coarsest subbands large coefficients.
    let stream =
        params.encode(|x, y, _| ((x / 8 * 12 + y / 8).wrapping_mul(0x9E37_79B9) >> 24) as u8);
    let decode = |window| {
        Case { params, window, noise: 1 }.decode(&stream, false, DecodePath::Library).unwrap().0
    };
    let whole = decode([0, 0, SIDE, SIDE]);
    for edge in 1..SIDE {
        let (above, below) = whole.split_at((edge * SIDE) as usize);
        assert!(decode([0, 0, SIDE, edge]) == above, "above row {edge}");
        assert!(decode([0, edge, SIDE, SIDE]) == below, "from row {edge}");
    }
}
