//! `tilecache warm`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tilecache_client::{Client, Error, Image, ImageKind, Level, Patch, ReadOptions, Result};
use tilecache_daemon::format_size;
use tilecache_protocol::SLOT_BYTES;

use crate::image::Choice;

/// Tiles in each step of a slide, along x and y.
const STEP: [u32; 2] = [64, 4];

/// Decode files into the cache before they are needed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache warm cohort/ --level 2")]
pub struct Warm {
    /// Slides or volumes, folders of slides, or globs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The level of each slide
    #[arg(long, value_name = "L", default_value_t = 0)]
    level: u32,
    #[command(flatten)]
    image: Choice,
}

/// A patch to warm, and the number of its tiles.
type Step = (Patch, ReadOptions, u64);

/// Cuts an image into steps of whole chunks.
fn steps(image: Image, number: u32, level: Level) -> impl Iterator<Item = Step> {
    let is_volume = image.info().kind == ImageKind::Volume;
    let planes = image.info().planes;
    let shape = [0, 1, 2].map(|axis| match is_volume {
        true => level.chunk[axis].max(level.tile[axis]),
        false => level.chunk[axis].max(level.tile[axis] * STEP.get(axis).unwrap_or(&1)),
    });
    let whole = tilecache_formats::Region { end: level.size, ..Default::default() };
    // A volume's patch takes in all of its planes.
    let (passes, layers) = if is_volume { (1, planes) } else { (planes, 1) };
    (0..passes)
        .flat_map(move |plane| {
            whole.cells(shape).map(move |cell| (plane, whole.within(cell, shape)))
        })
        .map(move |(plane, part)| {
            let ([x, y, z], [width, height, depth]) =
                (part.start, part.shape().map(|side| side as u32));
            let tiles = part.cells(level.tile).count() as u64 * u64::from(layers);
            if is_volume {
                return (
                    Patch::new(&image, [z, y, x].map(i64::from)),
                    ReadOptions::new([depth, height, width]),
                    tiles,
                );
            }
            let location = [x, y].map(|at| (f64::from(at) * level.downsample).round() as i64);
            (
                Patch::new(&image, location).level(number).plane(plane),
                ReadOptions::new([width, height]),
                tiles,
            )
        })
}

impl Warm {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let files = crate::files::expand(&self.files);
        let mut failed = files.has_failed;
        let mut images = Vec::new();
        let mut needed = 0;
        let mut complain = |error: Error| {
            eprintln!("error: {error}");
            failed = true;
        };
        for path in &files.paths {
            match self.open(client, path) {
                Ok((image, number, level)) => {
                    needed += level.tiles().map(u64::from).iter().product::<u64>()
                        * u64::from(image.info().planes);
                    images.push((image, number, level));
                }
                Err(error) => complain(error),
            }
        }
        let stats = client.stats()?;
        if needed > stats.slots {
            let (needed, arena) =
                (format_size(needed * SLOT_BYTES as u64), format_size(stats.arena_bytes));
            eprintln!(
                "warning: the files do not fit: they need {needed}, and the arena has {arena}. Warming only what fits; give the daemon more --memory, or use a higher --level"
            );
        }
        let bar = crate::progress_bar(needed.min(stats.slots), "tiles");
        let mut warmed = 0;
        for (image, number, level) in images {
            for (patch, options, tiles) in steps(image, number, level) {
                if warmed >= stats.slots {
                    break;
                }
                if let Err(error) = client.warm(&patch, &options) {
                    bar.suspend(|| complain(error));
                    break;
                }
                warmed += tiles;
                bar.set_position(warmed.min(stats.slots));
            }
        }
        bar.finish_and_clear();
        crate::say(format_args!("warmed {} of {needed} tiles", warmed.min(stats.slots)));
        if stats.log.is_some() {
            eprintln!(
                "note: this daemon was started on demand, and exits 30 s after its last client. To keep the tiles, run `tilecache serve` first"
            );
        }
        Ok(ExitCode::from(u8::from(failed)))
    }

    fn open(&self, client: &Client, path: &Path) -> Result<(Image, u32, Level)> {
        let image = self.image.open(client, path)?;
        let info = image.info();
        let last = image.info().levels.len() - 1;
        let number = if info.kind == ImageKind::Volume { 0 } else { self.level };
        let level = info.levels.get(number as usize).cloned();
        let level = level.ok_or_else(|| {
            Error::invalid(format!(
                "{}: there is no level {number}: the levels are 0 to {last}",
                path.display()
            ))
        })?;
        Ok((image, number, level))
    }
}
