//! Reads with OpenSlide's conventions: RGBA, transparent where there is no image, and shifted by a
//! fraction of a pixel where the location falls between a level's pixels.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::message::{Question, Reply};
use tilecache_protocol::{ImageKind, Result};

use crate::client::unexpected_reply;
use crate::colour::{self, Rgba, widen};
use crate::connection::Connection;
use crate::fill::Fill;
use crate::read::{check_buffer, out_of_memory, sized};
use crate::region::{Extent, Region};
use crate::shift::Shift;
use crate::stitch::{Stitcher, Target};
use crate::{Client, Image};

/// OpenSlide paints a large region in blocks of this side, each from a whole level-0 position.
const BLOCK: usize = 4096;

/// The first level pixel under a block that starts at level-0 `position`, and the weight of the next.
fn locate(position: i64, downsample: f64) -> (i64, f32) {
    let exact = position as f64 / downsample;
    if position < 0 {
        return (exact as i64, 0.0);
    }
    let steps = (exact * 65536.0).round() as i64;
    (steps >> 16, (steps & 0xFFFF) as f32 / 65536.0)
}

/// Whether the cached pixels of a region tell what OpenSlide paints there, at these weights.
fn can_repaint(region: &Region, weights: [f32; 2]) -> bool {
    let level = region.level();
    if !region.image.info().opacity {
        return true;
    }
    // OpenSlide painted the tiles from whole level-0 positions, which may lie between their pixels.
    if level.downsample.fract() != 0.0 {
        return false;
    }
    // A scanner's overlapping tiles can end a fraction of a pixel past the level's size.
    let end = |axis: usize| region.extent.origin[axis] + region.extent.shape[axis] as i64;
    let is_within = (0..2).all(|axis| end(axis) <= level.size[axis].into());
    region.image.is_regular() || (weights == [0.0; 2] && is_within)
}

impl Client {
    /// Reads (height, width, 4) bytes, as openslide-python's `read_region` does. A level that does
    /// not exist is transparent. The image must be grey, palette, RGB or RGBA, of up to 16 bits.
    pub fn read_rgba(
        &self,
        image: &Image,
        location: [i64; 2],
        level: u32,
        size: [u32; 2],
        out: &mut [u8],
    ) -> Result<()> {
        image.expect(ImageKind::Slide)?;
        let (info, [width, height]) = (image.info(), size.map(|side| side as usize));
        if !colour::can_show(info) {
            return Err(image.invalid(format_args!(
                "{} channels of {} cannot be shown as RGBA: read them with `tilecache.open`",
                info.channels,
                info.sample_type.name()
            )));
        }
        let bytes = (width * height).saturating_mul(4);
        check_buffer(out, bytes)?;
        let out = out[..bytes].as_chunks_mut().0;
        let Some(downsample) = info.levels.get(level as usize).map(|level| level.downsample) else {
            out.fill([0; 4]);
            return Ok(());
        };
        self.with_connection(|connection| {
            for (top, left) in (0..height)
                .step_by(BLOCK)
                .flat_map(|top| (0..width).step_by(BLOCK).map(move |left| (top, left)))
            {
                let position = [(location[0], left), (location[1], top)].map(|(start, offset)| {
                    (start as f64 + offset as f64 * downsample).clamp(-1e14, 1e14) as i64
                });
                let [(x, across), (y, down)] = position.map(|at| locate(at, downsample));
                let size = [BLOCK.min(width - left), BLOCK.min(height - top)];
                let rows = out[top * width..].chunks_mut(width).take(size[1]);
                let rows = rows.map(|row| &mut row[left..left + size[0]]);
                let shape =
                    [size[0] + usize::from(across > 0.0), size[1] + usize::from(down > 0.0), 1];
                let region =
                    Region { image, level, plane: 0, extent: Extent { origin: [x, y, 0], shape } };
                if can_repaint(&region, [across, down]) {
                    self.paint(connection, region, [across, down], rows)?;
                } else {
                    self.let_openslide_paint(connection, image, position, level, size, rows)?;
                }
            }
            connection.channel.mailbox.add(Counter::Patches, 1);
            Ok(())
        })
    }

    fn let_openslide_paint<'o>(
        &self,
        connection: &mut Connection,
        image: &Image,
        location: [i64; 2],
        level: u32,
        size: [usize; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let question = Question::Paint { location, level, size: size.map(|side| side as u32) };
        let call = image.query(&connection.search, question);
        match self.call_on(connection, &call, &image.path().display())? {
            Reply::Painted(bytes) if bytes.len() == size[0] * size[1] * 4 => {
                for (row, painted) in rows.zip(bytes.as_chunks().0.chunks(size[0])) {
                    row.copy_from_slice(painted);
                }
                Ok(())
            }
            _ => Err(unexpected_reply()),
        }
    }

    /// Writes a region's stored pixels, and the opacity of each.
    fn stitch_with_opacity(
        &self,
        connection: &mut Connection,
        region: Region,
        pixels: &mut [u8],
        opacity: &mut [u8],
    ) -> Result<()> {
        let width = region.extent.shape[0];
        let [xs, ys] = [0, 1].map(|axis| {
            let local = |at: u32| {
                (i64::from(at) - region.extent.origin[axis])
                    .clamp(0, region.extent.shape[axis] as i64) as usize
            };
            let (start, end) = region.extent.clipped(region.level())[axis];
            local(start)..local(end)
        });
        opacity.fill(0);
        ys.for_each(|y| opacity[y * width..][xs.clone()].fill(255));
        let targets = [Target { bytes: 0..region.bytes(), fill: Fill::ZERO, patch: 0 }];
        let stitcher = Stitcher { opacity: Some(opacity), ..Stitcher::new(&targets, pixels) };
        stitcher.run(self, connection, &[region])
    }

    fn paint<'o>(
        &self,
        connection: &mut Connection,
        region: Region,
        weights: [f32; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let (info, [width, ..], mut staging) =
            (region.image.info(), region.extent.shape, std::mem::take(&mut connection.staging));
        let (pixels, opacity) = sized(&mut staging, region.bytes() + region.extent.pixels())
            .ok_or_else(out_of_memory)?
            .split_at_mut(region.bytes());
        self.stitch_with_opacity(connection, region, pixels, opacity)?;
        let widen_row = |y: usize, out: &mut [Rgba]| {
            widen(
                info,
                &pixels[y * width * info.pixel_bytes()..],
                &opacity[y * width..][..width],
                out,
            )
        };
        let (mut upper, mut lower) = (Vec::new(), Vec::new());
        let shift = Shift { weights, origin: region.extent.origin, seams: region.level().seams };
        for (y, row) in rows.enumerate() {
            if weights == [0.0; 2] {
                widen_row(y, row);
                continue;
            }
            for (line, y) in [(&mut upper, y), (&mut lower, y + usize::from(weights[1] > 0.0))] {
                line.resize(width + 1, [0; 4]);
                widen_row(y, line);
            }
            shift.row(y, &upper, &lower, row);
        }
        if staging.len() <= 4 << 20 {
            connection.staging = staging;
        }
        Ok(())
    }
}
