//! Compares the partial JPEG 2000 decoder with OpenJPEG, on a valid stream that the input mutates.
#![no_main]

use tilecache_formats::test_support::{DecodePath, Jpeg2000Params, WindowDecode};

type Input<'a> = ([u8; 10], &'a [u8], tilecache_fuzz::Edits<'a>);

libfuzzer_sys::fuzz_target!(|input: Input| {
    let ([width, height, left, top, kind, shape, order, ratio, right, bottom], seed, edits) = input;
    let span = |side: u8, start: u8, end: u8| {
        let side = side % 40 + 16;
        let start = start % side;
        [side, start, start + 1 + end % (side - start)].map(u32::from)
    };
    let [width, left, right] = span(width, left, right);
    let [height, top, bottom] = span(height, top, bottom);
    let params = Jpeg2000Params {
        size: [width, height],
        samples: 3,
        subsampling: [[1, 1], [1, 1], [2, 1], [2, 2]][usize::from(kind % 4)],
        uses_mct: kind % 4 == 0,
        levels: u32::from(shape % 4),
        block: [shape / 4, shape / 16].map(|side| u32::from(side % 4) + 3),
        precinct: (shape >= 128).then_some([5, 5]),
        progression: order % 5,
        layers: usize::from(order / 5 % 3) + 1,
        is_reversible: kind >= 128,
        ratio: u32::from(ratio % 8) + 1,
    };
    let sample = |x: u32, y: u32, channel: u32| {
        seed.get(((y * width + x) * 3 + channel) as usize % seed.len().max(1)).map_or(0, |at| *at)
    };
    let stream = tilecache_fuzz::edited(&params.encode(sample), edits);
    let request = WindowDecode {
        compression: 33005,
        size: params.size,
        samples: 3,
        window: [left, top, right, bottom],
        is_halved: false,
        is_verified: false,
    };
    // MQ decoders differ on 0xFF then 0x80 to 0x8F, which no encoder writes. Compare only errors.
    let has_carry = stream.windows(2).any(|pair| matches!(pair, [0xFF, 0x80..=0x8F]));
    let decode = |path| {
        let pixels = request.decode(&stream, path, &mut Default::default());
        pixels.map(|(pixels, _)| if has_carry { Vec::new() } else { pixels })
    };
    assert_eq!(decode(DecodePath::default()), decode(DecodePath::Library));
    let half = WindowDecode { window: [0, 0, width / 2, height / 2], is_halved: true, ..request };
    for path in DecodePath::every_partial() {
        let _ = half.decode(&stream, path, &mut Default::default());
    }
});
