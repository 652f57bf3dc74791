//! Parses steps from JSON objects, which have torchvision v2's names, arguments and defaults.

use serde_json::Value;
use tilecache_protocol::{Error, Result, SampleType};

use super::arguments::{Arguments, OneOrList, bad_value, is_side};
use super::crops::{RandomCrop, RandomResizedCrop, TargetSize};
use super::{Action, Interval, Step};
use crate::kernels::pointwise::Colour;
use crate::kernels::weights::Kernel;
use crate::plan::builder::{Interpolation, MAX_SIDE, Padding};

const MAX_VIEWS: usize = 1024;
/// The largest factor of a colour step. Single precision is accurate to a grey level up to here.
const MAX_FACTOR: f64 = 1e4;

/// Parses a list of steps, of which the last may be `Views`. Returns the others, and its views.
pub fn transform(json: &str) -> Result<(Vec<Step>, Vec<Vec<Step>>)> {
    let value = serde_json::from_str(json)
        .map_err(|error| Error::invalid(format!("the transform is not valid JSON: {error}")))?;
    let mut steps = as_list(value)?;
    let Some(Value::Object(last)) = steps.pop_if(|last| last["name"] == "Views") else {
        return Ok((list(steps)?, Vec::new()));
    };
    Ok((list(steps)?, views(Arguments(last)).map_err(|error| error.at("Views"))?))
}

fn views(mut arguments: Arguments) -> Result<Vec<Vec<Step>>> {
    arguments.0.remove("name");
    let expected = format!("a list of 1 to {MAX_VIEWS} lists of steps");
    let check = |views: Vec<Vec<Value>>| (1..=MAX_VIEWS).contains(&views.len()).then_some(views);
    let views = arguments.required("views", &expected, check)?;
    arguments.finish()?;
    views.into_iter().map(list).collect()
}

fn as_list(value: Value) -> Result<Vec<Value>> {
    match value {
        Value::Array(steps) => Ok(steps),
        other => Err(bad_value("a transform", "a list of steps", &other)),
    }
}

fn list(steps: Vec<Value>) -> Result<Vec<Step>> {
    steps.into_iter().map(step).collect()
}

fn step(value: Value) -> Result<Step> {
    let Value::Object(fields) = value else {
        return Err(bad_value(
            "a step",
            r#"an object such as {"name": "CenterCrop", "size": 224}"#,
            &value,
        ));
    };
    let mut arguments = Arguments(fields);
    let name: String = arguments.required("name", "the name of a step", Some)?;
    let parsed =
        action(&name, &mut arguments).and_then(|parsed| arguments.finish().map(|()| parsed));
    let (probability, action) = parsed.map_err(|error| error.at(&name))?;
    Ok(Step { name, probability, action })
}

/// A step's probability, and what it does.
fn action(name: &str, arguments: &mut Arguments) -> Result<(f64, Action)> {
    let probability = match name {
        "RandomApply" | "RandomHorizontalFlip" | "RandomVerticalFlip" | "RandomSolarize" => {
            arguments.probability(0.5)?
        }
        "RandomGrayscale" => arguments.probability(0.1)?,
        _ => 1.0,
    };
    let action = match name {
        "Compose" | "RandomApply" => {
            Action::Sequence(list(as_list(arguments.0.remove("transforms").unwrap_or_default())?)?)
        }
        "Resize" => Action::Resize(target_size(arguments)?, interpolation(arguments)?),
        "CenterCrop" => Action::CenterCrop(arguments.size()?),
        "RandomCrop" => Action::RandomCrop(random_crop(arguments)?),
        "RandomResizedCrop" => Action::RandomResizedCrop(RandomResizedCrop {
            size: arguments.size()?,
            scale: arguments
                .interval("scale", "fractions of the area", |&it| it >= 0.0)?
                .unwrap_or([0.08, 1.0]),
            ratio: arguments
                .interval("ratio", "positive numbers", |&it| it > 0.0)?
                .unwrap_or([3.0 / 4.0, 4.0 / 3.0]),
            interpolation: interpolation(arguments)?,
        }),
        "RandomHorizontalFlip" => Action::Flip { axis: 0 },
        "RandomVerticalFlip" => Action::Flip { axis: 1 },
        "RandomRotate90" => Action::Rotate90,
        "ColorJitter" => Action::ColorJitter([
            jitter(arguments, "brightness", 1.0, [0.0, MAX_FACTOR])?,
            jitter(arguments, "contrast", 1.0, [0.0, MAX_FACTOR])?,
            jitter(arguments, "saturation", 1.0, [0.0, MAX_FACTOR])?,
            jitter(arguments, "hue", 0.0, [-0.5, 0.5])?,
        ]),
        "HEDJitter" => {
            let check = |theta: f64| (0.0..=1.0).contains(&theta).then_some(theta);
            Action::HedJitter(
                arguments.optional("theta", "a number from 0 to 1", check)?.unwrap_or(0.05),
            )
        }
        "RandomGrayscale" => Action::Colour(Colour::Grayscale),
        "RandomSolarize" => {
            Action::Colour(Colour::Solarize(arguments.required("threshold", "a number", Some)?))
        }
        "GaussianBlur" => Action::Blur {
            taps: arguments.required(
                "kernel_size",
                "an odd integer, or (width, height)",
                |size: OneOrList<usize>| {
                    size.pair().filter(|taps| taps.iter().all(|taps| taps % 2 == 1))
                },
            )?,
            sigma: arguments
                .interval("sigma", "positive numbers", |&it| it > 0.0)?
                .unwrap_or([0.1, 2.0]),
        },
        "ToDtype" => to_dtype(arguments)?,
        // Only Python has several kinds of image to convert between.
        "ToImage" => Action::Sequence(Vec::new()),
        "ToTensor" => Action::BytesToFloats,
        "Normalize" => normalize(arguments)?,
        "Views" => {
            return Err(Error::invalid(
                "views must be the last step of a transform, and not inside another",
            ));
        }
        _ => return Err(Error::invalid("there is no such step")),
    };
    Ok((probability, action))
}

fn interpolation(arguments: &mut Arguments) -> Result<Interpolation> {
    let antialiases = arguments.flag("antialias", true)?;
    let bilinear = Interpolation::Filtered(if antialiases {
        Kernel::Bilinear
    } else {
        Kernel::AliasedBilinear
    });
    let expected = "nearest, nearest-exact, bilinear, or bicubic with antialias";
    let named =
        arguments.optional("interpolation", expected, |name: String| match name.as_str() {
            "nearest" => Some(Interpolation::Nearest),
            "nearest-exact" => Some(Interpolation::NearestExact),
            "bilinear" => Some(bilinear),
            "bicubic" if antialiases => Some(Interpolation::Filtered(Kernel::Bicubic)),
            _ => None,
        })?;
    Ok(named.unwrap_or(bilinear))
}

fn target_size(arguments: &mut Arguments) -> Result<TargetSize> {
    let max_longer =
        arguments.optional("max_size", "a positive integer", |side| Some(side).filter(is_side))?;
    let sides = arguments.optional(
        "size",
        "a positive integer, or (height, width)",
        |size: OneOrList<usize>| {
            Some(size.into_vec())
                .filter(|sides| (1..=2).contains(&sides.len()) && sides.iter().all(is_side))
        },
    )?;
    match (sides.as_deref(), max_longer) {
        (Some(&[height, width]), None) => Ok(TargetSize::Exact([width, height])),
        (Some(&[side]), _) if max_longer.is_none_or(|limit| limit > side) => {
            Ok(TargetSize::Proportional { shorter: Some(side), max_longer })
        }
        (None, Some(_)) => Ok(TargetSize::Proportional { shorter: None, max_longer }),
        (None, None) => Err(Error::invalid("give size or max_size")),
        _ => Err(Error::invalid(
            "with max_size, size must be one smaller number, for the shorter side",
        )),
    }
}

fn random_crop(arguments: &mut Arguments) -> Result<RandomCrop> {
    let size = arguments.size()?;
    let expected = "a number of pixels, or two, or (left, top, right, bottom)";
    let margins =
        arguments.optional("padding", expected, |padding: OneOrList<usize>| {
            match padding.into_vec()[..] {
                ref all if all.iter().any(|&margin| margin > MAX_SIDE) => None,
                [all] => Some([[all; 2]; 2]),
                [x, y] => Some([[x; 2], [y; 2]]),
                [left, top, right, bottom] => Some([[left, right], [top, bottom]]),
                _ => None,
            }
        })?;
    let mut fill = |name| {
        arguments.optional(name, "a number, or one for each channel", |fill: OneOrList<f64>| {
            Some(fill.into_vec())
        })
    };
    let image_fill = fill("fill")?.unwrap_or(vec![0.0]);
    // As in torchvision, a single number pads masks too. A colour is no label.
    let label = if let [number] = image_fill[..] { number.trunc() } else { 0.0 };
    let mask_fill = fill("mask_fill")?.unwrap_or(vec![label]);
    let mode = arguments.optional(
        "padding_mode",
        "constant, edge, reflect or symmetric",
        |mode: String| match mode.as_str() {
            "constant" => Some(None),
            "edge" => Some(Some(Padding::Edge)),
            "reflect" => Some(Some(Padding::Reflect)),
            "symmetric" => Some(Some(Padding::Symmetric)),
            _ => None,
        },
    )?;
    let padding = |fill| mode.clone().flatten().unwrap_or(Padding::Constant(fill));
    Ok(RandomCrop {
        size,
        margins: margins.unwrap_or_default(),
        pads_if_needed: arguments.flag("pad_if_needed", false)?,
        padding: padding(image_fill),
        mask_padding: padding(mask_fill),
    })
}

/// An interval within `bounds`, or a distance on either side of `neutral`, which changes nothing.
fn jitter(
    arguments: &mut Arguments,
    name: &str,
    neutral: f64,
    [low, high]: Interval,
) -> Result<Option<Interval>> {
    let expected = format!("a distance from {neutral}, or (min, max), within {low} to {high}");
    let interval = arguments.optional(name, &expected, |value: OneOrList<f64>| {
        let [min, max] = match value {
            OneOrList::One(distance) => [(neutral - distance).max(low), neutral + distance],
            OneOrList::List(ends) => ends.try_into().ok()?,
        };
        (low <= min && min <= max && max <= high).then_some([min, max])
    })?;
    Ok(interval.filter(|&ends| ends != [neutral; 2]))
}

fn to_dtype(arguments: &mut Arguments) -> Result<Action> {
    use SampleType::*;
    let mut take = |name, types: &[SampleType]| {
        let names: Vec<_> = types.iter().map(|each| each.name()).collect();
        let find = |name: String| types.iter().copied().find(|each| each.name() == name);
        arguments.optional(name, &format!("one of {}", names.join(", ")), find)
    };
    // Images are converted by way of an `f32`, which cannot hold every larger integer.
    let image = take("dtype", &[U8, I8, U16, I16, F32, F64])?;
    let mask = take("mask_dtype", &[U8, I8, U16, I16, U32, I32, U64, I64, F32, F64])?;
    Ok(Action::Convert { image, scales: arguments.flag("scale", false)?, mask })
}

fn normalize(arguments: &mut Arguments) -> Result<Action> {
    let mut take = |name, expected, is_valid: fn(&f64) -> bool| {
        arguments.required(name, expected, |values: OneOrList<f64>| {
            Some(values.into_vec())
                .filter(|values| !values.is_empty() && values.iter().all(is_valid))
        })
    };
    let means = take("mean", "a number for each channel", |_| true)?;
    let deviations = take("std", "a number for each channel, other than zero", |&it| it != 0.0)?;
    // A result is always a new image, so `inplace` changes nothing.
    arguments.flag("inplace", false)?;
    let lengths = [means.len(), deviations.len()];
    if lengths[0] != lengths[1] && !lengths.contains(&1) {
        return Err(Error::invalid(format!(
            "mean has {} values, but std has {}",
            lengths[0], lengths[1]
        )));
    }
    let pairs =
        means.iter().cycle().zip(deviations.iter().cycle()).take(lengths[0].max(lengths[1]));
    Ok(Action::Normalize(
        pairs.map(|(mean, std)| [std.recip() as f32, (-mean / std) as f32]).collect(),
    ))
}
