//! The partial JPEG decoder must give the same pixels and errors as the library's full decode.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use turbojpeg::{Compressor, Image, PixelFormat, Subsamp};

use crate::Result;
use crate::test_support::{CodecState, DecodePath, WindowDecode};

#[derive(Debug, Clone)]
struct Case {
    size: [u32; 2],
    window: [u32; 4],
    subsampling: Subsamp,
    quality: i32,
    optimised: bool,
    restart: i32,
    noise: u32,
}

impl Case {
    fn samples(&self) -> usize {
        if self.subsampling == Subsamp::Gray { 1 } else { 3 }
    }

    fn stream(&self) -> Vec<u8> {
        let [width, height] = self.size.map(|side| side as usize);
        let value = |at: u32| {
            let x = at / 3 % self.size[0];
            let y = at / 3 / self.size[0];
            let channel = at % 3;
            let random =
                at.wrapping_mul(0x9E37_79B1).rotate_left(13).wrapping_mul(0x85EB_CA6B) >> 16;
            (x * (channel + 1) + y * (3 - channel) + random % self.noise) as u8
        };
        let pixels: Vec<u8> = (0..(width * height * 3) as u32).map(value).collect();
        if self.restart > 0 {
            return with_restarts(&pixels, self);
        }
        let mut compressor = Compressor::new().unwrap();
        compressor.set_quality(self.quality).unwrap();
        compressor.set_subsamp(self.subsampling).unwrap();
        compressor.set_optimize(self.optimised).unwrap();
        let format = PixelFormat::RGB;
        let image = Image { pixels: &pixels[..], width, pitch: width * 3, height, format };
        compressor.compress_to_vec(image).unwrap()
    }

    fn decode(&self, bytes: &[u8], is_verified: bool, path: DecodePath) -> Result<(Vec<u8>, bool)> {
        let request = WindowDecode { is_verified, ..self.request() };
        request.decode(bytes, path, &mut CodecState::default())
    }

    fn request(&self) -> WindowDecode {
        let Self { size, window, .. } = *self;
        let samples = self.samples();
        WindowDecode { compression: 7, size, samples, window, is_halved: false, is_verified: false }
    }

    fn suits_partial_decoder(&self) -> bool {
        match self.subsampling {
            Subsamp::None | Subsamp::Gray => true,
            Subsamp::Sub2x1 | Subsamp::Sub2x2 => self.size[0] > 4,
            _ => false,
        }
    }
}

/// Encodes through the raw API, because the safe wrapper cannot set a restart interval.
#[allow(unsafe_code)]
fn with_restarts(pixels: &[u8], case: &Case) -> Vec<u8> {
    use turbojpeg::raw::*;
    let settings = [
        (TJPARAM_TJPARAM_QUALITY, case.quality),
        (TJPARAM_TJPARAM_SUBSAMP, case.subsampling as i32),
        (TJPARAM_TJPARAM_OPTIMIZE, case.optimised.into()),
        (TJPARAM_TJPARAM_RESTARTBLOCKS, case.restart),
    ];
    let (mut buffer, mut size, [width, height]) =
        (std::ptr::null_mut(), 0, case.size.map(|n| n as i32));
    // SAFETY: `pixels` has width x height RGB pixels. The library's buffer is copied, then freed.
    unsafe {
        let handle = tj3Init(TJINIT_TJINIT_COMPRESS as i32);
        for (name, value) in settings {
            assert_eq!(tj3Set(handle, name as i32, value), 0);
        }
        let (source, format) = (pixels.as_ptr(), TJPF_TJPF_RGB);
        let status = tj3Compress8(handle, source, width, 0, height, format, &mut buffer, &mut size);
        assert_eq!(status, 0);
        let stream = std::slice::from_raw_parts(buffer, size as usize).to_vec();
        tj3Free(buffer.cast());
        tj3Destroy(handle);
        stream
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let span = || {
        (1..130u32).prop_flat_map(|side| {
            (0..side).prop_flat_map(move |start| (Just(side), Just(start), start + 1..=side))
        })
    };
    use Subsamp::{Gray, Sub1x2, Sub2x1, Sub2x2, Sub4x1};
    let subsampling =
        prop::sample::select(&[Subsamp::None, Sub2x1, Sub2x2, Sub1x2, Sub4x1, Gray][..]);
    let restart = prop_oneof![Just(0), 1..20];
    (span(), span(), subsampling, 1..=100, any::<bool>(), restart, 1..256u32).prop_map(
        |(x, y, subsampling, quality, optimised, restart, noise)| {
            let (size, window) = ([x.0, y.0], [x.1, y.1, x.2, y.2]);
            Case { size, window, subsampling, quality, optimised, restart, noise }
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 3000, max_global_rejects: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_window_matches_the_library(case in cases(), is_verified: bool) {
        let stream = case.stream();
        let (expected, _) = case.decode(&stream, false, DecodePath::Library).unwrap();
        let expected = (expected, !case.suits_partial_decoder());
        for path in DecodePath::every_partial() {
            prop_assert_eq!(&case.decode(&stream, is_verified, path).unwrap(), &expected);
        }
    }

    #[test]
    fn a_half_resolution_window_matches_the_full_decode(case in cases()) {
        let [width, height] = case.size.map(|side| side / 2);
        let window @ [left, top, right, bottom] = case.window.map(|edge| edge / 2);
        prop_assume!(left < right && top < bottom);
        let stream = case.stream();
        let decode = |window, path| {
            let request = WindowDecode { window, is_halved: true, ..case.request() };
            request.decode(&stream, path, &mut CodecState::default()).unwrap()
        };
        let (whole, used_library) = decode([0, 0, width, height], DecodePath::default());
        prop_assert_eq!(used_library, !case.suits_partial_decoder());
        let samples = case.samples();
        let rows = whole.chunks(width as usize * samples).take(bottom as usize).skip(top as usize);
        let expected: Vec<u8> =
            rows.flat_map(|row| &row[left as usize * samples..right as usize * samples]).copied().collect();
        for path in DecodePath::every_partial() {
            prop_assert_eq!(&decode(window, path).0, &expected);
        }
    }

    #[test]
    fn damage_matches_the_library(case in cases(), at: prop::sample::Index, length in 1..40usize, value: u8, cut: bool) {
        let mut stream = case.stream();
        let start = at.index(stream.len());
        let span = start..stream.len().min(start + length);
        if cut { drop(stream.drain(span)) } else { stream[span].fill(value) }
        let pixels = |path| case.decode(&stream, false, path).map(|(pixels, _)| pixels);
        let expected = pixels(DecodePath::Library);
        for path in DecodePath::every_partial() {
            prop_assert_eq!(&pixels(path), &expected);
        }
    }
}

/// A flat image's bits repeat, so a lane may never fall in step, and its trail fills up early.
#[test]
fn large_flat_and_noisy_streams_match_the_library_in_any_order() {
    let mut state = CodecState::default();
    for subsampling in [Subsamp::Gray, Subsamp::None, Subsamp::Sub2x1, Subsamp::Sub2x2] {
        for (quality, noise, optimised, restart) in
            [(1, 1, true, 0), (100, 255, false, 0), (1, 1, false, 700), (80, 40, true, 300)]
        {
            let (size, window) = ([1500, 700], [901, 333, 1203, 640]);
            let case = Case { size, window, subsampling, quality, optimised, restart, noise };
            let stream = case.stream();
            let (expected, _) = case.decode(&stream, false, DecodePath::Library).unwrap();
            for is_verified in [false, true] {
                let request = WindowDecode { is_verified, ..case.request() };
                let found = request.decode(&stream, DecodePath::default(), &mut state).unwrap();
                assert!(found == (expected.clone(), false), "{case:?}");
            }
            // Damage outside the window is found, and leaves nothing behind for the next stream.
            for at in [stream.len() / 5, stream.len() * 7 / 10, stream.len() - 40] {
                let mut damaged = stream.clone();
                damaged[at..at + 8].copy_from_slice([[0xFF, 0]; 4].as_flattened());
                let mut decode = |path| case.request().decode(&damaged, path, &mut state);
                assert_eq!(decode(DecodePath::default()), decode(DecodePath::Library), "{case:?}");
            }
        }
    }
}

#[test]
fn a_stream_without_tables_does_not_reuse_the_previous_tables() {
    let case = Case {
        size: [32, 32],
        window: [0, 0, 32, 32],
        subsampling: Subsamp::Gray,
        quality: 50,
        optimised: false,
        restart: 0,
        noise: 9,
    };
    let mut stream = case.stream();
    let mut state = CodecState::default();
    case.request().decode(&stream, DecodePath::Library, &mut state).unwrap();
    let table = stream.windows(2).position(|marker| marker == [0xFF, 0xDB]).unwrap();
    stream.drain(table..table + 69);
    let error = case.request().decode(&stream, DecodePath::Library, &mut state).unwrap_err();
    assert!(error.to_string().contains("Quantization table"), "{error}");
}
