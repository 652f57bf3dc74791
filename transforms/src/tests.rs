//! Random lists of steps on random images. Python's tests compare single steps with torchvision.

use fearless_simd::Level;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::kernels::FORCED_LEVEL;
use crate::{Content, Layout, Pixels, Rect, Rng, SampleType, Transform, reorder, sample};

fn step() -> impl Strategy<Value = Value> {
    let size = || [1..90usize, 1..90];
    let pick = |names: &'static [&'static str]| prop::sample::select(names);
    let filter = || pick(&["nearest", "nearest-exact", "bilinear", "bicubic"]);
    let mode = pick(&["constant", "edge", "reflect", "symmetric"]);
    let simple = &[
        "RandomHorizontalFlip",
        "RandomVerticalFlip",
        "RandomRotate90",
        "RandomGrayscale",
        "HEDJitter",
    ];
    prop_oneof![
        pick(simple).prop_map(|name| json!({"name": name})),
        (pick(&["Resize", "RandomResizedCrop"]), size(), filter()).prop_map(|(name, size, filter)| json!({"name": name, "size": size, "interpolation": filter})),
        size().prop_map(|size| json!({"name": "CenterCrop", "size": size})),
        (size(), 0..9, mode, 0..3).prop_map(|(size, padding, mode, fill)| {
            json!({"name": "RandomCrop", "size": size, "padding": padding, "pad_if_needed": true, "padding_mode": mode, "fill": fill})
        }),
        Just(json!({"name": "ColorJitter", "contrast": 0.3, "saturation": 0.3, "hue": 0.2})),
        [0..12, 0..12].prop_map(|radii| json!({"name": "GaussianBlur", "kernel_size": radii.map(|it| 2 * it + 1), "sigma": [0.1, 6]})),
        pick(&["uint8", "uint16", "float32"]).prop_map(|name| json!({"name": "ToDtype", "dtype": name, "scale": true, "mask_dtype": "int32"})),
    ]
}

fn layout() -> impl Strategy<Value = Layout> {
    let kinds = prop::sample::select(&[
        (3, SampleType::U8, Content::Rgb),
        (3, SampleType::U16, Content::Rgb),
        (1, SampleType::U8, Content::Intensities),
        (40, SampleType::U16, Content::Intensities),
        (2, SampleType::I64, Content::Mask),
    ]);
    let size = prop_oneof![[1..70usize, 1..70], [250..400usize, 1..30]];
    (size, kinds).prop_map(|(size, (channels, sample_type, content))| {
        Layout::new(size, channels, sample_type, content)
    })
}

fn noise(layout: Layout, seed: u64) -> Vec<u8> {
    let mut rng = Rng(seed);
    (0..layout.bytes()).map(|_| rng.next_u64() as u8).collect()
}

/// The only view, with its channels last. The transform sees nothing outside its stated source.
fn run(
    transform: &Transform,
    key: u64,
    image: &[u8],
    layout: Layout,
    is_planar: bool,
) -> Option<(Layout, Vec<u8>)> {
    let input = Layout { channels_first: is_planar, ..layout };
    let plan = transform.draw(key, input, is_planar).ok()?;
    let source @ Rect { size, .. } = plan.source();
    let mut planar = vec![0; Layout { size, ..layout }.bytes()];
    let whole = Pixels::new(image, layout).unwrap().crop(source);
    reorder(whole, &mut planar);
    let pixels =
        if is_planar { Pixels::new(&planar, Layout { size, ..input }).unwrap() } else { whole };
    let output = plan.outputs().next().unwrap();
    let mut view = vec![0; output.bytes()];
    plan.run(pixels, &mut [&mut view]).unwrap();
    if is_planar {
        reorder(Pixels::new(&view.clone(), output).unwrap(), &mut view);
    }
    Some((Layout { channels_first: false, ..output }, view))
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_of_channels_changes_no_sample(steps in prop::collection::vec(step(), 0..6), layout in layout(), key: u64) {
        let (transform, image) = (Transform::parse(&json!(steps).to_string()).unwrap(), noise(layout, key));
        let [last, first] = [false, true].map(|is_planar| run(&transform, key, &image, layout, is_planar));
        prop_assert_eq!(&last, &first);
        // A transform that passes the check for batches works with any key, and as the check says.
        if let Ok(outputs) = transform.outputs(layout, false) {
            prop_assert_eq!(last.map(|(layout, _)| layout), Some(outputs[0]));
        }
    }

    #[test]
    fn every_simd_level_agrees_to_within_rounding(step in step(), layout in layout(), key: u64) {
        let (transform, image) = (Transform::parse(&json!([step]).to_string()).unwrap(), noise(layout, key));
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2), best.as_sse2().map(Level::Sse2)];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [Some(best)];
        FORCED_LEVEL.set(None);
        let Some((output, expected)) = run(&transform, key, &image, layout, false) else { return Ok(()) };
        for level in levels.into_iter().flatten() {
            FORCED_LEVEL.set(Some(level));
            let (_, found) = run(&transform, key, &image, layout, false).unwrap();
            // Only a CPU without fused multiply-add rounds differently, by a level in each change.
            let has_fma = format!("{level:?}").starts_with("Avx2") && output.sample_type == SampleType::U8;
            let limit = if has_fma || output.content == Content::Mask { 0.0 } else { 3.0 };
            let mut pairs = sample::values(output.sample_type, &found).zip(sample::values(output.sample_type, &expected));
            prop_assert!(pairs.all(|(found, expected)| (found - expected).abs() <= limit), "{level:?}");
        }
    }
}

#[test]
fn malformed_json_is_an_error_that_names_the_cause() {
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (json, words) in [
        ("[{", "not valid JSON"),
        (&nested, "not valid JSON"),
        (r#"{"name": "Resize"}"#, "a list of steps"),
        ("[7]", "a step must be an object"),
        ("[{}]", "name is missing"),
        (r#"[{"name": "Sharpen"}]"#, "Sharpen: there is no such step"),
        (r#"[{"name": "CenterCrop", "size": 1, "sise": 2}]"#, r#"no argument "sise""#),
        (r#"[{"name": "Views", "views": []}]"#, "1 to 1024"),
        (r#"[{"name": "Views", "views": [[]]}, {"name": "ToImage"}]"#, "the last step"),
    ] {
        let error = Transform::parse(json).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
