//! `tilecache info`, which reads the files directly and needs no daemon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};
use tilecache_client::{Error, ImageInfo, ImageNumbers, Level, Metadata};
use tilecache_formats::{Description, Source};
use tilecache_protocol::{Location, Selection, printable};

use crate::image::ImageArg;
use crate::verify::{Verification, verify};
use crate::{files, json, print_line};

/// Show the format and geometry of files, and check that they can be read
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tilecache info slide.svs --json\n  tilecache info --verify cohort/"
)]
pub struct Info {
    /// Slides, volumes, folders of slides, or globs, as paths or URLs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one line of JSON for each file, with its properties
    #[arg(long)]
    json: bool,
    /// Decode every chunk to find damage, and treat warnings about a file as errors
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    image: ImageArg,
}

struct FileReport {
    info: ImageInfo,
    channel_names: Vec<String>,
    numbers: ImageNumbers,
    openslide_reason: Option<String>,
    codec: &'static str,
    metadata: Metadata,
    warnings: Vec<Error>,
    verification: Option<Verification>,
}

impl FileReport {
    /// The file's first error under `--verify`, which also counts warnings from opening as errors.
    fn error(&self) -> Option<&Error> {
        self.verification.as_ref()?.first_error.as_ref().or(self.warnings.first())
    }
}

impl Info {
    pub fn run(self) -> ExitCode {
        tilecache_formats::find_openslide();
        let mut formats = BTreeMap::<String, usize>::new();
        let mut failed = 0;
        let mut without_mpp = 0;
        let files = files::expand(&self.files);
        let selection = Selection::Image(self.image.number());
        let open = |path: &Location| {
            let source = Source::open_image(path.expose(), selection)?;
            Ok((source.metadata()?, source))
        };
        for (path, opened) in files::map_in_order(&files.paths, &open) {
            let report = opened.map(|(metadata, source)| self.inspect(path, &source, metadata));
            let error = report.as_ref().map_or_else(Some, FileReport::error);
            let warnings = report.iter().flat_map(|report| &report.warnings);
            for warning in warnings.filter(|&warning| Some(warning) != error) {
                eprintln!("warning: {warning}");
            }
            match &report {
                _ if self.json => {
                    // A path that is not UTF-8 does not fit in a `Value`.
                    let rest = json::to_text(&to_json(report.as_ref().ok(), error));
                    let path = json::path_to_text(path.name());
                    print_line(format_args!("{{\"path\":{path},{}", &rest[1..]));
                }
                Ok(report) => print_line(to_text(path, report)),
                Err(_) => {}
            }
            if let Some(error) = error {
                eprintln!("error: {error}");
                failed += 1;
            } else if let Ok(FileReport { info, .. }) = &report {
                *formats.entry(printable(&info.format)).or_default() += 1;
                without_mpp += usize::from(info.mpp.is_none() && info.affine.is_none());
            }
        }
        if files.paths.len() > 1 && !self.json {
            let counts = formats.iter().map(|(format, count)| format!("{count} {format}"));
            let counts = counts.collect::<Vec<_>>().join(", ");
            let formats = if counts.is_empty() { counts } else { format!(" ({counts})") };
            let total = files.paths.len();
            print_line(format_args!(
                "{total} files: {} readable{formats}, {failed} failed, {without_mpp} without mpp",
                total - failed
            ));
        }
        ExitCode::from(u8::from(failed > 0 || files.has_failed))
    }

    fn inspect(&self, path: &Location, source: &Source, metadata: Metadata) -> FileReport {
        let Description { info, details, codec, .. } = source.description();
        self.image.warn_if_not_largest(path, details.numbers.largest);
        FileReport {
            info: info.clone(),
            channel_names: details.channel_names.clone(),
            numbers: details.numbers,
            openslide_reason: details.openslide_reason.clone(),
            codec,
            metadata,
            warnings: details.warnings.clone(),
            verification: self.verify.then(|| verify(source)),
        }
    }
}

/// A volume's shape as (channels, i, j, k).
fn volume_shape(info: &ImageInfo) -> [u32; 4] {
    let [k, j, i] = info.levels[0].size;
    [info.planes, i, j, k]
}

fn to_text(path: &Location, report: &FileReport) -> String {
    let FileReport { info, numbers, openslide_reason, codec, metadata, verification, .. } = report;
    let reader =
        openslide_reason.as_ref().map_or("native".into(), |why| format!("openslide ({why})"));
    let mut lines = vec![("format", format!("{}, codec {codec}", info.format)), ("reader", reader)];
    if numbers.count > 1 {
        lines.push(("image", format!("{}, of 0 to {}", numbers.own, numbers.count - 1)));
    }
    let sample = info.sample_type.name();
    if let Some(affine) = &info.affine {
        let [channels, i, j, k] = volume_shape(info);
        lines.push(("volume", format!("{i} x {j} x {k}, {channels} channels of {sample}")));
        for row in &affine[..3] {
            lines.push(("affine", row.map(|value| format!("{value:9.3}")).join(" ")));
        }
    } else {
        let ImageInfo { channels, planes, .. } = info;
        lines.push(("pixels", format!("{channels} channels of {sample}, {planes} planes")));
        let names = report.channel_names.iter().enumerate();
        lines.extend(names.map(|(number, name)| ("channel", format!("{number}: {name}"))));
        let mpp = info.mpp.map_or_else(|| "unknown".into(), |[x, y]| format!("{x:.4} x {y:.4}"));
        lines.push(("mpp", mpp));
        for (number, level) in info.levels.iter().enumerate() {
            let Level { size: [width, height, _], chunk: [across, down, _], downsample, .. } =
                level;
            let size = format!("{width} x {height}, downsample {downsample:.4}");
            lines.push(("level", format!("{number}: {size}, chunks of {across} x {down}")));
        }
    }
    if !metadata.associated.is_empty() {
        lines.push(("associated", metadata.associated.join(", ")));
    }
    if let Some(Verification { chunks, bad_chunks, .. }) = verification {
        lines.push(("verified", format!("{chunks} chunks, {bad_chunks} bad")));
    }
    let lines = lines.iter().map(|(name, text)| format!("  {name:<11}{}\n", printable(text)));
    format!("{path}\n{}", lines.collect::<String>())
}

fn to_json(report: Option<&FileReport>, error: Option<&Error>) -> Value {
    let mut all = json!({ "error": error.map(Error::to_string) });
    let Some(FileReport {
        info,
        channel_names,
        numbers,
        openslide_reason,
        codec,
        metadata,
        warnings,
        verification,
    }) = report
    else {
        return all;
    };
    all["warnings"] = warnings.iter().map(Error::to_string).collect();
    let levels = || info.levels.iter();
    let reader = if openslide_reason.is_some() { "openslide" } else { "native" };
    let common = json!({ "format": info.format, "reader": reader, "openslide_reason": openslide_reason, "codec": codec, "dtype": info.sample_type.name() });
    let specific = match &info.affine {
        Some(affine) => json!({ "kind": "volume", "shape": volume_shape(info), "affine": affine }),
        None => json!({
            "kind": "slide",
            "image": numbers.own,
            "image_count": numbers.count,
            "channels": info.channels,
            "channel_names": Vec::from_iter((0..info.channels as usize).map(|at| channel_names.get(at).map_or("", |name| name))),
            "planes": info.planes,
            "mpp": info.mpp.map(|[x, y]| (x + y) / 2.0),
            "dimensions": info.levels[0].size[..2],
            "level_dimensions": levels().map(|level| &level.size[..2]).collect::<Vec<_>>(),
            "level_downsamples": levels().map(|level| level.downsample).collect::<Vec<_>>(),
            "chunk_sizes": levels().map(|level| &level.chunk[..2]).collect::<Vec<_>>(),
            "associated_images": metadata.associated,
            "properties": metadata.properties,
        }),
    };
    let verified =
        verification.as_ref().map(|verification| json!({ "chunks": verification.chunks, "bad_chunks": verification.bad_chunks }));
    for part in [common, specific].iter().chain(&verified).filter_map(Value::as_object) {
        part.iter().for_each(|(name, value)| all[name] = value.clone());
    }
    all
}
