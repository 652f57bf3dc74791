//! Reads with OpenSlide's conventions: RGBA, transparent where there is no image, and with a
//! subpixel shift where the location falls between a level's pixels. Cached tiles are used where
//! they can reproduce OpenSlide's output. Otherwise the daemon paints the region.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::message::{QueryKind, QueryReply};
use tilecache_protocol::rgba::Rgba;
use tilecache_protocol::{ImageKind, Result, Subpixel};
use tilecache_transforms::{check_buffer, grow_to};

use super::colour::{self, row_to_rgba};
use super::shift::SubpixelShift;
use crate::geometry::image::Image;
use crate::geometry::region::{Extent, SourceRegion};
use crate::pixels::fill::Fill;
use crate::pixels::status::ReadStatus;
use crate::pixels::stitch::{Destination, RegionStitcher};
use crate::transport::connection::Connection;
use crate::transport::daemon::{Daemon, unexpected_reply};
use crate::transport::queries::expect_opened;

/// OpenSlide paints in blocks of this many pixels a side, each at an integer level-0 position.
const BLOCK_SIDE: usize = 4096;

/// Converts a level-0 coordinate to a level pixel, and the interpolation weight of the next pixel.
fn split_position(position: i64, downsample: f64) -> (i64, f32) {
    let exact = position as f64 / downsample;
    if position < 0 {
        return (exact as i64, 0.0);
    }
    let steps = (exact * 65536.0).round() as i64;
    (steps >> 16, (steps & 0xFFFF) as f32 / 65536.0)
}

/// Whether cached tiles can reproduce what OpenSlide paints for `region` at these subpixel weights.
fn can_use_tiles(region: &SourceRegion, weights: [f32; 2]) -> bool {
    if region.image.is_always_painted(region.level) {
        return false;
    }
    // A scanner's overlapping tiles can reach past either end of the level.
    region.image.subpixel() != Subpixel::Painted || (weights == [0.0; 2] && region.is_inside())
}

/// Whether the cached tiles hold all of `region` as RGBA, exactly as OpenSlide painted it.
fn is_stored_as_painted(region: &SourceRegion) -> bool {
    region.image.stored().opacity
        && !region.image.is_always_painted(region.level)
        && region.is_inside()
}

/// Whether `region`, with the extra pixel that interpolation reads, lies in one scanner tile.
fn is_inside_one_tile(region: &SourceRegion, weights: [f32; 2]) -> bool {
    let Extent { origin, shape } = region.extent;
    let level = region.level();
    (0..2).all(|axis| {
        let last = origin[axis] + shape[axis] as i64 - i64::from(weights[axis] > 0.0);
        let side = i64::from(level.seams[axis]);
        last < level.size[axis].into() && origin[axis].max(0) / side == last / side
    })
}

pub fn read_rgba(
    daemon: &Daemon,
    image: &Image,
    location: [i64; 2],
    level: u32,
    size: [u32; 2],
    out: &mut [u8],
) -> Result<()> {
    image.expect(ImageKind::Slide)?;
    image.expect_file()?;
    let info = image.info();
    if !colour::can_convert(info) {
        return Err(image.invalid(format_args!(
            "{} channels of {} cannot be shown as RGBA: read them with `tilecache.open`",
            info.channels,
            info.sample_type.name()
        )));
    }
    let size = size.map(|side| side as usize);
    let bytes = (size[0] * size[1]).saturating_mul(4);
    check_buffer(out.len(), bytes)?;
    let out = out[..bytes].as_chunks_mut().0;
    if level as usize >= info.levels.len() {
        out.fill([0; 4]);
        return Ok(());
    }
    daemon.with_connection(|connection| {
        ReadStatus::read_one(image, |status| {
            Painter { daemon, connection, status, image, level }.paint(location, size, out)
        })?;
        connection.state.mailbox().add(Counter::Patches, 1);
        Ok(())
    })
}

struct Painter<'a> {
    daemon: &'a Daemon,
    connection: &'a mut Connection,
    status: &'a mut ReadStatus,
    image: &'a Image,
    level: u32,
}

impl Painter<'_> {
    fn paint(
        &mut self,
        location: [i64; 2],
        [width, height]: [usize; 2],
        out: &mut [Rgba],
    ) -> Result<()> {
        let Self { image, level, .. } = *self;
        let downsample = image.info().levels[level as usize].downsample;
        for top in (0..height).step_by(BLOCK_SIDE) {
            for left in (0..width).step_by(BLOCK_SIDE) {
                let position = [(location[0], left), (location[1], top)].map(|(start, offset)| {
                    (start as f64 + offset as f64 * downsample).clamp(-1e14, 1e14) as i64
                });
                let [(x, across), (y, down)] = position.map(|at| split_position(at, downsample));
                let size = [BLOCK_SIDE.min(width - left), BLOCK_SIDE.min(height - top)];
                let shape =
                    [size[0] + usize::from(across > 0.0), size[1] + usize::from(down > 0.0), 1];
                let region =
                    SourceRegion::new(image, level, 0, Extent { origin: [x, y, 0], shape });
                let is_whole_read = size == [width, height] && [across, down] == [0.0; 2];
                if is_whole_read && is_stored_as_painted(&region) {
                    return self.copy(region, out);
                }
                let rows = out[top * width..].chunks_mut(width).take(size[1]);
                let rows = rows.map(|row| &mut row[left..left + size[0]]);
                if can_use_tiles(&region, [across, down]) {
                    self.paint_from_tiles(region, [across, down], rows)?;
                } else {
                    self.paint_in_daemon(position, size, rows)?;
                }
            }
        }
        Ok(())
    }

    fn paint_in_daemon<'o>(
        &mut self,
        location: [i64; 2],
        size: [usize; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let kind =
            QueryKind::Paint { location, level: self.level, size: size.map(|side| side as u32) };
        match self.daemon.query(self.connection, self.daemon.image_query(self.image, kind))? {
            QueryReply::Painted(id, bytes) if bytes.len() == size[0] * size[1] * 4 => {
                self.status.note_version(0, id);
                if id != self.image.id() {
                    // The file has changed. Rebind, or reads would still use its old tiles.
                    let query = self.daemon.image_query(self.image, QueryKind::Open);
                    let opened = expect_opened(self.daemon.query(self.connection, query))?;
                    self.image.adopt_id(&opened)?;
                }
                for (row, painted) in rows.zip(bytes.as_chunks().0.chunks(size[0])) {
                    row.copy_from_slice(painted);
                }
                Ok(())
            }
            _ => Err(unexpected_reply()),
        }
    }

    fn copy(&mut self, region: SourceRegion, out: &mut [Rgba]) -> Result<()> {
        let out = out.as_flattened_mut();
        let destinations = [Destination { bytes: 0..out.len(), fill: Fill::ZERO, patch: 0 }];
        let stitcher = RegionStitcher::new(&destinations, out, self.status);
        RegionStitcher { keeps_rgba: true, ..stitcher }.run(self.daemon, self.connection, &[region])
    }

    /// Stitches a source region into `pixels`, and writes each pixel's alpha to `alphas`.
    fn stitch(&mut self, region: SourceRegion, pixels: &mut [u8], alphas: &mut [u8]) -> Result<()> {
        let Extent { origin, shape } = region.extent;
        let [xs, ys] = [0, 1].map(|axis| {
            let local =
                |at: u32| (i64::from(at) - origin[axis]).clamp(0, shape[axis] as i64) as usize;
            let (start, end) = region.extent.clipped(&region.level())[axis];
            local(start)..local(end)
        });
        alphas.fill(0);
        ys.for_each(|y| alphas[y * shape[0]..][xs.clone()].fill(255));
        let destinations = [Destination { bytes: 0..region.bytes(), fill: Fill::ZERO, patch: 0 }];
        let mut stitcher = RegionStitcher::new(&destinations, pixels, self.status);
        stitcher.alpha_out = Some(alphas);
        stitcher.run(self.daemon, self.connection, &[region])
    }

    fn paint_from_tiles<'o>(
        &mut self,
        region: SourceRegion,
        weights: [f32; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let info = region.image.stored();
        let width = region.extent.shape[0];
        let mut staging = std::mem::take(&mut self.connection.state.scratch.staging);
        let staged = grow_to(&mut staging, region.bytes() + region.extent.pixels())?;
        let (pixels, alphas) = staged.split_at_mut(region.bytes());
        self.stitch(region, pixels, alphas)?;
        let convert_row = |y: usize, out: &mut [Rgba]| {
            let row_bytes = width * info.tile_pixel_bytes();
            let pixels = &pixels[y * row_bytes..][..row_bytes];
            row_to_rgba(info, pixels, &alphas[y * width..][..width], out)
        };
        let (mut upper, mut lower) = (Vec::new(), Vec::new());
        let shift = SubpixelShift {
            weights,
            origin: region.extent.origin,
            seams: region.level().seams,
            is_fixed_point: region.image.subpixel() == Subpixel::InterpolatedInFixedPoint
                && is_inside_one_tile(&region, weights),
        };
        for (y, row) in rows.enumerate() {
            if weights == [0.0; 2] {
                convert_row(y, row);
                continue;
            }
            for (line, y) in [(&mut upper, y), (&mut lower, y + usize::from(weights[1] > 0.0))] {
                line.resize(width + 1, [0; 4]);
                convert_row(y, line);
            }
            shift.row(y, &upper, &lower, row);
        }
        if staging.len() <= 4 << 20 {
            self.connection.state.scratch.staging = staging;
        }
        Ok(())
    }
}
