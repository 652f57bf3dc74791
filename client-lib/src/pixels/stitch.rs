//! Copies pieces of tiles out of the arena, into their cutouts.

use std::ops::Range;

use tilecache_protocol::arena::Rows;
use tilecache_protocol::mailbox::Purpose;
use tilecache_protocol::{Error, Result};

use super::fill::Fill;
use super::report::Report;
use crate::geometry::cutout::{Cutout, Extent, Piece};
use crate::link::connection::Connection;
use crate::link::daemon::Daemon;
use crate::link::transfer::{self, Found, Sink};

/// Where a cutout goes.
pub struct Destination {
    pub bytes: Range<usize>,
    pub fill: Fill,
    /// The cutout's patch, in its batch.
    pub patch: usize,
}

pub struct Stitcher<'a> {
    /// One for each cutout.
    pub destinations: &'a [Destination],
    pub out: &'a mut [u8],
    /// For a single cutout: gets each pixel's opacity, and pixels are then not blended with the fill.
    pub opacity: Option<&'a mut [u8]>,
    /// Pixels that are stored with their opacity keep it, as a fourth sample.
    pub is_as_stored: bool,
    pub report: &'a mut Report,
    /// Pieces that were copied and have holes, each with the index of its cutout.
    pub translucent: Vec<(usize, Piece)>,
}

impl<'a> Stitcher<'a> {
    pub fn new(destinations: &'a [Destination], out: &'a mut [u8], report: &'a mut Report) -> Self {
        Self {
            destinations,
            out,
            opacity: None,
            is_as_stored: false,
            report,
            translucent: Vec::new(),
        }
    }

    /// Writes each cutout to its destination.
    pub fn run(
        mut self,
        daemon: &Daemon,
        connection: &mut Connection,
        cutouts: &[Cutout],
    ) -> Result<()> {
        transfer::run(daemon, connection, cutouts, &mut self)?;
        for (index, piece) in std::mem::take(&mut self.translucent) {
            let cutout = &cutouts[index];
            let plane = cutout.image.info().opacity_plane(cutout.plane);
            let part = Cutout { plane, extent: piece.extent(&cutout.level()), ..*cutout };
            let mut opacity = vec![0; part.bytes()];
            let patch = self.destinations[index].patch;
            let destinations = [Destination { bytes: 0..part.bytes(), fill: Fill::ZERO, patch }];
            let mut stitcher = Stitcher::new(&destinations, &mut opacity, self.report);
            transfer::run(daemon, connection, &[part], &mut stitcher)?;
            self.apply_opacity(index, cutout, &part.extent, &opacity);
        }
        Ok(())
    }

    /// `found` has the pixels of the opacity plane in `part` of cutout `index`.
    fn apply_opacity(&mut self, index: usize, cutout: &Cutout, part: &Extent, found: &[u8]) {
        let destination = &self.destinations[index];
        let info = cutout.image.info();
        let [left, top] =
            [0, 1].map(|axis| (part.origin[axis] - cutout.extent.origin[axis]) as usize);
        for (number, &alpha) in found.iter().step_by(info.pixel_bytes()).enumerate() {
            let at = (top + number / part.shape[0]) * cutout.extent.shape[0]
                + left
                + number % part.shape[0];
            let start = destination.bytes.start + at * info.pixel_bytes();
            let pixel = &mut self.out[start..start + info.pixel_bytes()];
            if let Some(opacity) = &mut self.opacity {
                opacity[at] = alpha;
            } else if info.is_rgb() {
                blend(pixel, alpha, destination.fill.rgb());
            } else if alpha < 128 {
                destination.fill.apply(pixel);
            }
        }
    }
}

impl Sink for Stitcher<'_> {
    const PURPOSE: Purpose = Purpose::Read;

    fn take(&mut self, connection: &mut Connection, found: &Found) -> bool {
        let &Found { index, cutout, piece, key, slot, .. } = found;
        let arena = &connection.arena;
        let rect = piece.rect;
        let level = cutout.level();
        let info = cutout.image.info();
        let Some(header) = arena.header(slot) else { return false };
        // The header may be torn, so its bounds are checked as well as its key.
        let Some((generation, held)) = header.begin_read().filter(|(_, held)| {
            held.key == key
                && held.rect.covers(&rect)
                && level.tile_rect(piece.position).covers(&held.rect)
        }) else {
            return false;
        };

        let destination = &self.destinations[index];
        let stored = info.stored_pixel_bytes();
        let pixel = if self.is_as_stored { stored } else { info.pixel_bytes() };
        let out = &mut self.out[destination.bytes.clone()];
        let [width, height, _] = cutout.extent.shape;
        let corner = [0, 1, 2].map(|axis| {
            i64::from(piece.position[axis] * level.tile[axis]) - cutout.extent.origin[axis]
        });
        let slices = (-corner[2]).max(0)
            ..(cutout.extent.shape[2] as i64 - corner[2])
                .min(level.tile_shape(piece.position)[2].into());
        // The index in the cutout of a pixel of the tile.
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
            if stored > pixel {
                scanned.resize(rect.area() * stored, 0);
                arena.copy_rows(
                    slot,
                    rows,
                    &mut scanned,
                    rows.bytes,
                    &mut connection.wire.kept.scratch,
                );
            } else {
                arena.copy_rows(
                    slot,
                    rows,
                    &mut out[place(rect.left, rect.top, z) * pixel..],
                    width * pixel,
                    &mut connection.wire.kept.scratch,
                );
            }
        }
        if !header.is_still(generation) {
            return false;
        }
        self.report.note_version(destination.patch, key.image);
        let depth = level.tile_shape(piece.position)[2] as usize;
        connection.wire.mailbox().touch(slot, (rect.area() * slices.count() / depth) as u32);

        for (y, row) in (rect.top..).zip(scanned.as_chunks::<4>().0.chunks(rect.width())) {
            let at = place(rect.left, y, 0);
            let opacity = self.opacity.as_mut().map(|opacity| &mut opacity[at..]);
            drop_opacity(row, out[at * 3..].as_chunks_mut().0, opacity, destination.fill.rgb());
        }
        if held.translucent {
            self.translucent.push((index, piece));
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
                        destination.fill.apply(&mut out[run.start * pixel..run.end * pixel]);
                        self.opacity.iter_mut().for_each(|opacity| opacity[run.clone()].fill(0));
                    }
                    x = end;
                }
            }
        }
        true
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        self.report.fail(self.destinations[index].patch, error)
    }

    fn has_failed(&self, index: usize) -> bool {
        self.report.has_failed(self.destinations[index].patch)
    }
}

/// From RGBA to RGB: the alpha goes to `opacity`, or else blends the pixel with `fill`.
fn drop_opacity(
    source: &[[u8; 4]],
    out: &mut [[u8; 3]],
    opacity: Option<&mut [u8]>,
    fill: [u8; 3],
) {
    // Four pixels at a time, as three words, is several times faster.
    let (fours, rest) = source.as_chunks::<4>();
    let (groups, last) = out[..source.len()].as_flattened_mut().as_chunks_mut::<12>();
    let mut common = u32::MAX;
    for (to, from) in groups.iter_mut().zip(fours) {
        let [a, b, c, d] = from.map(u32::from_le_bytes);
        common &= a & b & c & d;
        let words = [a & 0xFF_FFFF | b << 24, b >> 8 & 0xFFFF | c << 16, c >> 16 & 0xFF | d << 8];
        to.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }
    for (to, from) in last.as_chunks_mut::<3>().0.iter_mut().zip(rest) {
        common &= u32::from_le_bytes(*from);
        to.copy_from_slice(&from[..3]);
    }
    let alphas = source.iter().map(|pixel| pixel[3]);
    match opacity {
        Some(opacity) if common >> 24 == 255 => opacity[..source.len()].fill(255),
        Some(opacity) => opacity.iter_mut().zip(alphas).for_each(|(to, alpha)| *to = alpha),
        None if common >> 24 == 255 => {}
        None => out.iter_mut().zip(alphas).for_each(|(pixel, alpha)| blend(pixel, alpha, fill)),
    }
}

/// Lays an RGB pixel over `fill`.
fn blend(pixel: &mut [u8], alpha: u8, fill: [u8; 3]) {
    for (value, fill) in pixel.iter_mut().zip(fill) {
        let sum = u32::from(*value) * u32::from(alpha) + u32::from(fill) * u32::from(!alpha);
        *value = ((sum + 127) / 255) as u8;
    }
}
