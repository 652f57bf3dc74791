//! `tilecache preview`

use std::path::PathBuf;
use std::process::ExitCode;

use tilecache_client::{
    Client, Error, ErrorKind, Patch, Picture, Placing, ReadOptions, Result, Scale,
};
use tilecache_protocol::Location;

use crate::caption::caption;
use crate::image::PixelsArg;
use crate::{SocketArg, files, save};

/// The size of the thumbnail in which tissue is detected, the same as for Python's `tissue="otsu"`.
const THUMBNAIL_SIZE: [u32; 2] = [1024; 2];
/// The maximum number of slides in one preview. Image viewers refuse a much taller picture.
const MAX_SLIDES: usize = 100;

/// Save a PNG that shows each slide's detected tissue, its grid of patches and sample patches
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache preview slides/ --mpp 0.5 -o preview.png")]
pub struct Preview {
    /// Slides, folders of slides, or globs, as paths or URLs
    #[arg(required = true, value_name = "SLIDE")]
    slides: Vec<PathBuf>,
    /// The width and height of each patch, in pixels
    #[arg(long, value_name = "N", default_value_t = 224, value_parser = clap::value_parser!(u32).range(1..=8192))]
    size: u32,
    /// The pyramid level of the patches (0 is the full resolution)
    #[arg(long, value_name = "L", default_value_t = 0, conflicts_with = "mpp")]
    level: u32,
    /// The resolution of the patches in micrometres per pixel, instead of --level
    #[arg(long, value_parser = parse_positive)]
    mpp: Option<f64>,
    /// The micrometres per pixel to assume for slides that do not record theirs
    #[arg(long, value_name = "MPP", value_parser = parse_positive)]
    default_mpp: Option<f64>,
    /// The fraction of a patch that must be tissue, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.5, value_parser = parse_fraction)]
    min_tissue: f64,
    #[command(flatten)]
    image: PixelsArg,
    /// The PNG file to write
    #[arg(short, long, value_name = "OUT.png")]
    output: PathBuf,
}

fn parse_positive(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_normal() && *number > 0.0);
    number.ok_or("expected a positive number, like 0.5")
}

fn parse_fraction(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or("expected a fraction from 0 to 1, like 0.5")
}

impl Preview {
    pub fn run(self, socket: &SocketArg) -> Result<ExitCode> {
        let files = files::expand(&self.slides);
        let count = files.paths.len();
        if count > MAX_SLIDES {
            return Err(Error::invalid(format!(
                "there are {count} slides, and a picture holds {MAX_SLIDES} at most: name fewer, for example with a glob"
            )));
        }
        let client = socket.connect(true)?;
        let mut has_failed = files.has_failed;
        let mut strips = Vec::new();
        let bar = crate::progress_bar(count as u64, "slides");
        for path in bar.wrap_iter(files.paths.iter()) {
            match self.render(&client, path) {
                Ok((text, picture)) => {
                    bar.suspend(|| crate::print_line(&text));
                    strips.extend([caption(&text, picture.size()[0]), picture]);
                }
                Err(error) if error.kind() == ErrorKind::Daemon => return Err(error),
                Err(error) => {
                    bar.suspend(|| eprintln!("error: {error}"));
                    has_failed = true;
                }
            }
        }
        bar.finish_and_clear();
        if let Some(first) = strips.first() {
            let height: usize = strips.iter().map(|strip| strip.size()[1]).sum();
            let size = [first.size()[0] as u32, height as u32];
            let pixels = Vec::from_iter(strips.iter().map(Picture::pixels)).concat();
            save::png(&self.output, &pixels, size, png::ColorType::Rgb, png::BitDepth::Eight)?;
        }
        Ok(ExitCode::from(u8::from(has_failed)))
    }

    fn render(&self, client: &Client, path: &Location) -> Result<(String, Picture)> {
        let mut slide = self.image.open(client, path)?;
        if slide.mpp().is_none() && self.mpp.is_some() {
            let missing = || Error::invalid("the file gives no mpp: pass --default-mpp");
            slide = slide.with_mpp(self.default_mpp.ok_or_else(|| missing().at(path))?)?;
        }
        let options = ReadOptions::new([self.size; 2]);
        let scale = self.mpp.map_or(Scale::Level(self.level), Scale::Mpp);
        let placing = Placing::new(&slide, scale, &options)?;
        let detection = client.find_tissue(&slide, THUMBNAIL_SIZE)?;
        if let Some(damage) = &detection.damage {
            eprintln!("warning: a part that cannot be read counts as glass: {damage}");
        }
        let grid =
            placing.within(&detection.tissue, self.min_tissue)?.grid([self.size; 2], false)?;
        let patch = |location| {
            let mut patch = Patch::new(&slide, location);
            patch.scale = scale;
            patch
        };
        let patches: Vec<_> = grid.into_iter().map(patch).collect();
        let preview = client.preview(&slide, Some(&detection.tissue), None, &patches, &options)?;
        if let Some(damage) = &preview.damage {
            eprintln!("warning: a sample cannot be read: {damage}");
        }
        let resolution = match self.mpp {
            Some(mpp) => format!("{mpp} mpp"),
            None => format!("level {}", self.level),
        };
        let text = format!("{path}: {} patches of {} px at {resolution}", patches.len(), self.size);
        Ok((text, preview.picture))
    }
}
