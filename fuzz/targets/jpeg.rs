//! Compares the partial JPEG decoder with libjpeg-turbo, on a valid stream that the input mutates.
#![no_main]

use tilecache_formats::test_support::{DecodePath, WindowDecode};
use turbojpeg::{Image, PixelFormat, Subsamp};

type Input<'a> = ([u8; 8], &'a [u8], tilecache_fuzz::Edits<'a>);

libfuzzer_sys::fuzz_target!(|input: Input| {
    let ([width, height, left, top, right, bottom, kind, quality], seed, edits) = input;
    let span = |side: u8, start: u8, end: u8| {
        let (side, start) = (side % 50 + 1, start % (side % 50 + 1));
        [side, start, start + 1 + end % (side - start)].map(u32::from)
    };
    let ([width, left, right], [height, top, bottom]) =
        (span(width, left, right), span(height, top, bottom));
    let subsampling =
        [Subsamp::Gray, Subsamp::None, Subsamp::Sub2x1, Subsamp::Sub2x2][usize::from(kind % 4)];
    let pixels: Vec<u8> = seed.iter().chain(&[0]).copied().cycle().take(50 * 50 * 3).collect();
    let image = Image {
        pixels: &pixels[..],
        width: width as usize,
        pitch: 150,
        height: height as usize,
        format: PixelFormat::RGB,
    };
    let valid = turbojpeg::compress(image, i32::from(quality % 100 + 1), subsampling).unwrap();
    let stream = tilecache_fuzz::edited(&valid, edits);
    let samples = if kind % 4 == 0 { 1 } else { 3 };
    let window = [left, top, right, bottom];
    let size = [width, height];
    let request = WindowDecode {
        compression: 7,
        size,
        samples,
        window,
        is_halved: false,
        is_verified: false,
    };
    let decode =
        |path| request.decode(&stream, path, &mut Default::default()).map(|(pixels, _)| pixels);
    let expected = decode(DecodePath::Library);
    for path in DecodePath::every_partial() {
        assert_eq!(decode(path), expected);
    }
});
