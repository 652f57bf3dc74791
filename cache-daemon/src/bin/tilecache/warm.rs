//! `tilecache warm`

use std::path::PathBuf;
use std::process::ExitCode;

use tilecache_client::{Client, Error, Image, ImageKind, Level, Patch, ReadOptions, Result, Stats};
use tilecache_protocol::size::format_size;
use tilecache_protocol::{Location, SLOT_BYTES};

use crate::files;
use crate::image::PixelsArg;
use crate::threads::map_concurrently;

/// The number of tiles along x and y in each patch of a slide that is warmed.
const TILES_PER_PATCH: [u32; 2] = [64, 4];
const CONCURRENT_PATCHES: usize = 8;

/// Load files into the daemon's memory, and any disk cache, before they are needed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache warm cohort/ --level 2")]
pub struct Warm {
    /// Slides, volumes, folders of slides, or globs, as paths or URLs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The pyramid level to load from each slide (0 is the full resolution)
    #[arg(long, value_name = "L", default_value_t = 0)]
    level: u32,
    #[command(flatten)]
    image: PixelsArg,
}

/// A patch to warm, its read options, and the number of tiles that it covers.
type WarmPatch = (Patch, ReadOptions, u64);

/// Splits `level`, which is level `number` of `image`, into patches of whole chunks.
fn patches(image: Image, number: u32, level: Level) -> impl Iterator<Item = WarmPatch> {
    let is_volume = image.info().kind == ImageKind::Volume;
    let planes = image.info().planes;
    let shape = [0, 1, 2].map(|axis| match is_volume {
        true => level.chunk[axis].max(level.tile[axis]),
        false => level.chunk[axis].max(level.tile[axis] * TILES_PER_PATCH.get(axis).unwrap_or(&1)),
    });
    let whole = tilecache_formats::Region { end: level.size, ..Default::default() };
    // A patch of a volume covers all its planes.
    let (passes, layers) = if is_volume { (1, planes) } else { (planes, image.group_count()) };
    let parts = move || whole.cells(shape).map(move |cell| whole.clip_to_cell(cell, shape));
    let parts = (0..passes).flat_map(move |plane| parts().map(move |part| (plane, part)));
    parts.map(move |(plane, part)| {
        let [x, y, z] = part.start;
        let [width, height, depth] = part.shape().map(|side| side as u32);
        let tiles = part.cells(level.tile).count() as u64 * u64::from(layers);
        if is_volume {
            let patch = Patch::new(&image, [z, y, x].map(i64::from));
            return (patch, ReadOptions::new([depth, height, width]), tiles);
        }
        let location = [x, y].map(|at| (f64::from(at) * level.downsample).round() as i64);
        let patch = Patch::new(&image, location).level(number).plane(plane);
        (patch, ReadOptions::new([width, height]), tiles)
    })
}

/// An image, and the number and geometry of the level to warm.
type ImageLevel = (Image, u32, Level);

fn tile_count((image, _, level): &ImageLevel) -> u64 {
    let tile_planes = image.info().planes * image.group_count();
    level.tiles().map(u64::from).iter().product::<u64>() * u64::from(tile_planes)
}

/// Whether the disk cache stores this image's bytes.
fn is_cached_on_disk(image: &Image, stats: &Stats) -> bool {
    let is_mounted = stats.disk_mounts.iter().any(|mount| image.path().starts_with(mount));
    stats.disk.is_some() && stats.disk_error.is_none() && (image.location().is_url() || is_mounted)
}

/// Warms patches concurrently, to hide a remote server's latency.
fn warm_all(client: &Client, patches: &[WarmPatch]) -> Result<()> {
    let results = map_concurrently(patches, |(patch, options, _)| client.warm(patch, options));
    results.into_iter().collect()
}

/// Why to stop filling the disk cache: it has failed, or would evict files warmed since `start`.
fn reason_to_stop(start: &Stats, now: &Stats) -> Option<String> {
    let bytes_used = |stats: &Stats| stats.disk_written_bytes + stats.disk_hit_bytes;
    let is_full = bytes_used(now).saturating_sub(bytes_used(start)) >= now.disk_size / 4 * 3;
    let size = format_size(now.disk_size);
    let advice =
        format!("the files do not fit the disk cache, which has {size}: raise TILECACHE_DISK_SIZE");
    now.disk_error.as_ref().map(|_| "the disk cache is off".into()).or(is_full.then_some(advice))
}

impl Warm {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let files = files::expand(&self.files);
        let mut failed = files.has_failed;
        let mut report_error = |error: Error| {
            eprintln!("error: {error}");
            failed = true;
        };
        let mut images = Vec::new();
        for (_, opened) in files::map_in_order(&files.paths, &|path| self.open(client, path)) {
            images.extend(opened.map_err(&mut report_error));
        }
        let stats = client.stats()?;
        let (on_disk, in_arena): (Vec<_>, Vec<_>) =
            images.into_iter().partition(|(image, ..)| is_cached_on_disk(image, &stats));
        let [for_disk, for_arena] =
            [&on_disk, &in_arena].map(|images| images.iter().map(tile_count).sum::<u64>());
        if for_arena > stats.slots {
            let (needed, arena) =
                (format_size(for_arena * SLOT_BYTES as u64), format_size(stats.arena_bytes));
            eprintln!(
                "warning: the files do not fit: they need {needed}, and the arena has {arena}. Warming only what fits; give the daemon more --memory, or use a higher --level"
            );
        }
        let bar = crate::progress_bar(for_disk + for_arena.min(stats.slots), "tiles");
        'files: for (image, number, level) in on_disk {
            let all_patches: Vec<_> = patches(image, number, level).collect();
            for patches in all_patches.chunks(CONCURRENT_PATCHES) {
                if let Some(reason) = reason_to_stop(&stats, &client.stats()?) {
                    bar.suspend(|| eprintln!("warning: warming stops, as {reason}"));
                    break 'files;
                }
                if let Err(error) = warm_all(client, patches) {
                    bar.suspend(|| report_error(error));
                    break;
                }
                bar.inc(patches.iter().map(|(.., tiles)| tiles).sum());
            }
        }
        let limit = bar.position() + stats.slots;
        for (image, number, level) in in_arena {
            for (patch, options, tiles) in patches(image, number, level) {
                if bar.position() >= limit {
                    break;
                }
                if let Err(error) = client.warm(&patch, &options) {
                    bar.suspend(|| report_error(error));
                    break;
                }
                bar.inc(tiles.min(limit - bar.position()));
            }
        }
        let warmed = bar.position();
        bar.finish_and_clear();
        crate::print_line(format_args!("warmed {warmed} of {} tiles", for_disk + for_arena));
        if stats.log.is_some() && for_disk == 0 {
            eprintln!(
                "note: this daemon was started on demand, and exits 30 s after its last client. To keep the tiles, run `tilecache serve` first"
            );
        }
        Ok(ExitCode::from(u8::from(failed)))
    }

    fn open(&self, client: &Client, path: &Location) -> Result<ImageLevel> {
        let image = self.image.open(client, path)?;
        let info = image.info();
        let last = info.levels.len() - 1;
        let number = if info.kind == ImageKind::Volume { 0 } else { self.level };
        let Some(level) = info.levels.get(number as usize).cloned() else {
            let message = format!("{path}: there is no level {number}: the levels are 0 to {last}");
            return Err(Error::invalid(message));
        };
        Ok((image, number, level))
    }
}
