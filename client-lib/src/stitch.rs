//! Copies pieces of tiles out of the arena, into their regions.

use std::ops::Range;

use tilecache_protocol::arena::Rows;
use tilecache_protocol::mailbox::{Completion, Purpose};
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use crate::connection::Connection;
use crate::fill::Fill;
use crate::region::{Extent, Piece, Region};
use crate::transfer::{self, Sink};
use crate::{Client, Failures};

/// Where a region goes.
pub struct Target {
    pub bytes: Range<usize>,
    pub fill: Fill,
    /// The region's patch, in its batch.
    pub patch: usize,
}

pub struct Stitcher<'a> {
    /// One for each region.
    pub targets: &'a [Target],
    pub out: &'a mut [u8],
    /// For a single region: gets each pixel's opacity, and pixels are then not blended with the fill.
    pub opacity: Option<&'a mut [u8]>,
    /// Collects the errors of files, which otherwise end the read.
    pub failures: Option<&'a mut Failures>,
    /// Pieces that were copied and have holes, each with the index of its region.
    pub translucent: Vec<(usize, Piece)>,
}

impl<'a> Stitcher<'a> {
    pub fn new(targets: &'a [Target], out: &'a mut [u8]) -> Self {
        Self { targets, out, opacity: None, failures: None, translucent: Vec::new() }
    }

    /// Writes each region to its target.
    pub fn run(
        mut self,
        client: &Client,
        connection: &mut Connection,
        regions: &[Region],
    ) -> Result<()> {
        transfer::run(client, connection, regions, &mut self)?;
        for (index, piece) in std::mem::take(&mut self.translucent) {
            let region = &regions[index];
            let plane = region.image.info().opacity_plane(region.plane);
            let part = Region { plane, extent: piece.extent(region.level()), ..*region };
            let mut opacity = vec![0; part.bytes()];
            let targets = [Target { bytes: 0..part.bytes(), fill: Fill::ZERO, patch: 0 }];
            match transfer::run(
                client,
                connection,
                &[part],
                &mut Stitcher::new(&targets, &mut opacity),
            ) {
                Ok(()) => self.apply_opacity(index, region, &part.extent, &opacity),
                Err(error) if is_about_the_file(&error) => self.fail(index, error)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// `found` has the pixels of the opacity plane in `part` of region `index`.
    fn apply_opacity(&mut self, index: usize, region: &Region, part: &Extent, found: &[u8]) {
        let target = &self.targets[index];
        let info = region.image.info();
        let [left, top] =
            [0, 1].map(|axis| (part.origin[axis] - region.extent.origin[axis]) as usize);
        for (number, &alpha) in found.iter().step_by(info.pixel_bytes()).enumerate() {
            let at = (top + number / part.shape[0]) * region.extent.shape[0]
                + left
                + number % part.shape[0];
            let start = target.bytes.start + at * info.pixel_bytes();
            let pixel = &mut self.out[start..start + info.pixel_bytes()];
            if let Some(opacity) = &mut self.opacity {
                opacity[at] = alpha;
            } else if info.is_rgb() {
                blend(pixel, alpha, target.fill.rgb());
            } else if alpha < 128 {
                target.fill.apply(pixel);
            }
        }
    }
}

fn is_about_the_file(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted | ErrorKind::Daemon)
}

impl Sink for Stitcher<'_> {
    const PURPOSE: Purpose = Purpose::Read;

    fn take(
        &mut self,
        connection: &mut Connection,
        index: usize,
        region: &Region,
        piece: &Piece,
        key: &TileKey,
        found: Completion,
    ) -> bool {
        let (arena, slot, rect) = (&connection.channel.arena, found.slot, piece.rect);
        let (level, info) = (region.level(), region.image.info());
        let Some(header) = arena.header(slot) else { return false };
        // The header may be torn, so its bounds are checked as well as its key.
        let Some((generation, held)) = header.begin_read().filter(|(_, held)| {
            held.key == *key
                && held.rect.covers(&rect)
                && level.tile_rect(piece.position).covers(&held.rect)
        }) else {
            return false;
        };

        let (target, pixel, stored) =
            (&self.targets[index], info.pixel_bytes(), info.stored_pixel_bytes());
        let (out, [width, height, _]) = (&mut self.out[target.bytes.clone()], region.extent.shape);
        let corner = [0, 1, 2].map(|axis| {
            i64::from(piece.position[axis] * level.tile[axis]) - region.extent.origin[axis]
        });
        let slices = (-corner[2]).max(0)
            ..(region.extent.shape[2] as i64 - corner[2])
                .min(level.tile_shape(piece.position)[2].into());
        // The index in the region of a pixel of the tile.
        let place = |x: u16, y: u16, z: i64| {
            (((corner[2] + z) * height as i64 + corner[1] + i64::from(y)) * width as i64
                + corner[0]
                + i64::from(x)) as usize
        };
        let first = usize::from(rect.top - held.rect.top) * held.rect.width()
            + usize::from(rect.left - held.rect.left);
        let mut scanned = Vec::new();
        for z in slices.clone() {
            let start = (z as usize * held.rect.area() + first) * stored;
            let rows = Rows {
                start,
                pitch: held.rect.width() * stored,
                bytes: rect.width() * stored,
                count: rect.height(),
            };
            if info.opacity {
                scanned.resize(rect.area() * stored, 0);
                arena.copy_rows(slot, rows, &mut scanned, rows.bytes, &mut connection.scratch);
            } else {
                arena.copy_rows(
                    slot,
                    rows,
                    &mut out[place(rect.left, rect.top, z) * pixel..],
                    width * pixel,
                    &mut connection.scratch,
                );
            }
        }
        if !header.is_still(generation) {
            return false;
        }
        let depth = level.tile_shape(piece.position)[2] as usize;
        connection.channel.mailbox.touch(slot, (rect.area() * slices.count() / depth) as u32);

        for (y, row) in (rect.top..).zip(scanned.as_chunks::<4>().0.chunks(rect.width())) {
            let at = place(rect.left, y, 0);
            let opacity = self.opacity.as_mut().map(|opacity| &mut opacity[at..]);
            drop_opacity(row, out[at * 3..].as_chunks_mut().0, opacity, target.fill.rgb());
        }
        if held.translucent {
            self.translucent.push((index, *piece));
        }
        if held.missing != 0 {
            for y in rect.top..rect.bottom {
                let mut x = rect.left;
                while x < rect.right {
                    let end = (u32::from(x) + 1)
                        .next_multiple_of(level.chunk[0])
                        .min(rect.right.into()) as u16;
                    if held.missing & level.chunk_bit(x.into(), y.into()) != 0 {
                        let run = place(x, y, 0)..place(end, y, 0);
                        target.fill.apply(&mut out[run.start * pixel..run.end * pixel]);
                        self.opacity.iter_mut().for_each(|opacity| opacity[run.clone()].fill(0));
                    }
                    x = end;
                }
            }
        }
        true
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        let Some(failures) = &mut self.failures else { return Err(error) };
        failures.entry(self.targets[index].patch).or_insert(error);
        Ok(())
    }

    fn has_failed(&self, index: usize) -> bool {
        self.failures
            .as_ref()
            .is_some_and(|failures| failures.contains_key(&self.targets[index].patch))
    }
}

/// From RGBA to RGB: the alpha goes to `opacity`, or else blends the pixel with `fill`.
fn drop_opacity(
    source: &[[u8; 4]],
    out: &mut [[u8; 3]],
    mut opacity: Option<&mut [u8]>,
    fill: [u8; 3],
) {
    for (at, (&[red, green, blue, alpha], pixel)) in source.iter().zip(out).enumerate() {
        *pixel = [red, green, blue];
        if let Some(opacity) = &mut opacity {
            opacity[at] = alpha;
        } else if alpha != 255 {
            blend(pixel, alpha, fill);
        }
    }
}

/// Lays an RGB pixel over `fill`.
fn blend(pixel: &mut [u8], alpha: u8, fill: [u8; 3]) {
    for (value, fill) in pixel.iter_mut().zip(fill) {
        let sum = u32::from(*value) * u32::from(alpha) + u32::from(fill) * u32::from(!alpha);
        *value = ((sum + 127) / 255) as u8;
    }
}
