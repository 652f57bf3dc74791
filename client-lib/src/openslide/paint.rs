//! Reads with OpenSlide's conventions: RGBA, transparent where there is no image, and shifted by a
//! fraction of a pixel where the location falls between a level's pixels.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::message::{Answer, Question};
use tilecache_protocol::{ImageKind, Result};

use super::colour::{self, Rgba, widen};
use super::shift::Shift;
use crate::geometry::cutout::{Cutout, Extent};
use crate::geometry::image::Image;
use crate::link::connection::Connection;
use crate::link::daemon::{Daemon, unexpected_reply};
use crate::link::files::opened;
use crate::pixels::buffer::{check_buffer, sized};
use crate::pixels::fill::Fill;
use crate::pixels::report::Report;
use crate::pixels::stitch::{Destination, Stitcher};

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

/// Whether the cached pixels of a cutout tell what OpenSlide paints there, at these weights.
fn can_repaint(cutout: &Cutout, weights: [f32; 2]) -> bool {
    let level = cutout.level();
    if !cutout.image.info().opacity {
        return true;
    }
    // OpenSlide painted the tiles from whole level-0 positions, which may lie between their pixels.
    if level.downsample.fract() != 0.0 {
        return false;
    }
    // A scanner's overlapping tiles can end a fraction of a pixel past the level's size.
    let end = |axis: usize| cutout.extent.origin[axis] + cutout.extent.shape[axis] as i64;
    let is_within = (0..2).all(|axis| end(axis) <= level.size[axis].into());
    cutout.image.is_regular() || (weights == [0.0; 2] && is_within)
}

/// Whether the tiles have all of a cutout's RGBA pixels, just as OpenSlide gave them.
fn is_stored_as_painted(cutout: &Cutout) -> bool {
    let Extent { origin, shape } = cutout.extent;
    let level = cutout.level();
    let is_inside = |axis: usize| {
        origin[axis] >= 0 && origin[axis] + shape[axis] as i64 <= level.size[axis].into()
    };
    cutout.image.info().opacity && level.downsample.fract() == 0.0 && (0..2).all(is_inside)
}

/// Whether one of the scanner's tiles has all of a cutout, and the next pixel of each that is painted.
fn is_inside_one_tile(cutout: &Cutout, weights: [f32; 2]) -> bool {
    let Extent { origin, shape } = cutout.extent;
    let level = cutout.level();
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
    if !colour::can_show(info) {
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
        Report::read_one(image, |report| {
            Painter { daemon, connection, report, image, level }.paint(location, size, out)
        })?;
        connection.wire.mailbox().add(Counter::Patches, 1);
        Ok(())
    })
}

struct Painter<'a> {
    daemon: &'a Daemon,
    connection: &'a mut Connection,
    report: &'a mut Report,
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
        for top in (0..height).step_by(BLOCK) {
            for left in (0..width).step_by(BLOCK) {
                let position = [(location[0], left), (location[1], top)].map(|(start, offset)| {
                    (start as f64 + offset as f64 * downsample).clamp(-1e14, 1e14) as i64
                });
                let [(x, across), (y, down)] = position.map(|at| locate(at, downsample));
                let size = [BLOCK.min(width - left), BLOCK.min(height - top)];
                let shape =
                    [size[0] + usize::from(across > 0.0), size[1] + usize::from(down > 0.0), 1];
                let cutout = Cutout::new(image, level, 0, Extent { origin: [x, y, 0], shape });
                let is_all = size == [width, height] && [across, down] == [0.0; 2];
                if is_all && is_stored_as_painted(&cutout) {
                    return self.copy(cutout, out);
                }
                let rows = out[top * width..].chunks_mut(width).take(size[1]);
                let rows = rows.map(|row| &mut row[left..left + size[0]]);
                if can_repaint(&cutout, [across, down]) {
                    self.repaint(cutout, [across, down], rows)?;
                } else {
                    self.let_openslide_paint(position, size, rows)?;
                }
            }
        }
        Ok(())
    }

    fn let_openslide_paint<'o>(
        &mut self,
        location: [i64; 2],
        size: [usize; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let question =
            Question::Paint { location, level: self.level, size: size.map(|side| side as u32) };
        match self.daemon.ask(self.connection, self.daemon.query_about(self.image, question))? {
            Answer::Painted(id, bytes) if bytes.len() == size[0] * size[1] * 4 => {
                self.report.note_version(0, id);
                if id != self.image.id() {
                    // Or the cached blocks would go on being those of the old version.
                    let found = opened(self.daemon.ask(
                        self.connection,
                        self.daemon.query_about(self.image, Question::Open),
                    ))?;
                    self.image.go_on_with(&found)?;
                }
                for (row, painted) in rows.zip(bytes.as_chunks().0.chunks(size[0])) {
                    row.copy_from_slice(painted);
                }
                Ok(())
            }
            _ => Err(unexpected_reply()),
        }
    }

    fn copy(&mut self, cutout: Cutout, out: &mut [Rgba]) -> Result<()> {
        let out = out.as_flattened_mut();
        let destinations = [Destination { bytes: 0..out.len(), fill: Fill::ZERO, patch: 0 }];
        let stitcher =
            Stitcher { is_as_stored: true, ..Stitcher::new(&destinations, out, self.report) };
        stitcher.run(self.daemon, self.connection, &[cutout])
    }

    /// Writes a cutout's stored pixels, and the opacity of each.
    fn stitch(&mut self, cutout: Cutout, pixels: &mut [u8], opacity: &mut [u8]) -> Result<()> {
        let Extent { origin, shape } = cutout.extent;
        let [xs, ys] = [0, 1].map(|axis| {
            let local =
                |at: u32| (i64::from(at) - origin[axis]).clamp(0, shape[axis] as i64) as usize;
            let (start, end) = cutout.extent.clipped(&cutout.level())[axis];
            local(start)..local(end)
        });
        opacity.fill(0);
        ys.for_each(|y| opacity[y * shape[0]..][xs.clone()].fill(255));
        let destinations = [Destination { bytes: 0..cutout.bytes(), fill: Fill::ZERO, patch: 0 }];
        let stitcher = Stitcher {
            opacity: Some(opacity),
            ..Stitcher::new(&destinations, pixels, self.report)
        };
        stitcher.run(self.daemon, self.connection, &[cutout])
    }

    fn repaint<'o>(
        &mut self,
        cutout: Cutout,
        weights: [f32; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let info = cutout.image.info();
        let width = cutout.extent.shape[0];
        let mut staging = std::mem::take(&mut self.connection.wire.kept.staging);
        let staged = sized(&mut staging, cutout.bytes() + cutout.extent.pixels())?;
        let (pixels, opacity) = staged.split_at_mut(cutout.bytes());
        self.stitch(cutout, pixels, opacity)?;
        let widen_row = |y: usize, out: &mut [Rgba]| {
            let pixels = &pixels[y * width * info.pixel_bytes()..];
            widen(info, pixels, &opacity[y * width..][..width], out)
        };
        let mut upper = Vec::new();
        let mut lower = Vec::new();
        let shift = Shift {
            weights,
            origin: cutout.extent.origin,
            seams: cutout.level().seams,
            is_coarse: info.format == "hamamatsu" && is_inside_one_tile(&cutout, weights),
        };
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
            self.connection.wire.kept.staging = staging;
        }
        Ok(())
    }
}
