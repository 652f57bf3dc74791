//! Copies tile pieces out of the arena into their source regions.
//!
//! Slots are read under a seqlock, so a copy never blocks the daemon. The stitcher notes the slot's
//! generation, checks that the slot holds the right tile, copies, and checks the generation again.
//! If it has changed, the daemon has reused the slot, and the transfer retries the piece.

use std::ops::Range;

use tilecache_protocol::arena::Rows;
use tilecache_protocol::mailbox::Purpose;
use tilecache_protocol::{Error, Result};
use tilecache_transforms::grow_to;

use super::fill::Fill;
use super::status::ReadStatus;
use crate::geometry::region::{Extent, SourceRegion, TilePiece};
use crate::transport::connection::Connection;
use crate::transport::daemon::Daemon;
use crate::transport::transfer::{self, LocatedPiece, PieceSink};

/// The part of the output buffer that a source region is stitched into.
pub struct Destination {
    pub bytes: Range<usize>,
    pub fill: Fill,
    /// The index in the batch of the patch that the source region belongs to.
    pub patch: usize,
}

pub struct RegionStitcher<'a> {
    /// The destination of each source region, in the same order as the regions.
    pub destinations: &'a [Destination],
    pub out: &'a mut [u8],
    /// If set, receives each pixel's alpha, and blending is skipped. Needs a single source region.
    pub alpha_out: Option<&'a mut [u8]>,
    /// Whether tiles that are stored as RGBA are copied as RGBA, rather than reduced to RGB.
    pub keeps_rgba: bool,
    pub status: &'a mut ReadStatus,
    /// Copied pieces whose transparent pixels still need blending, each with its region's index.
    pub translucent: Vec<(usize, TilePiece)>,
}

impl<'a> RegionStitcher<'a> {
    pub fn new(
        destinations: &'a [Destination],
        out: &'a mut [u8],
        status: &'a mut ReadStatus,
    ) -> Self {
        let translucent = Vec::new();
        Self { destinations, out, alpha_out: None, keeps_rgba: false, status, translucent }
    }

    /// Stitches each source region into its destination, then applies alpha planes where needed.
    pub fn run(
        mut self,
        daemon: &Daemon,
        connection: &mut Connection,
        regions: &[SourceRegion],
    ) -> Result<()> {
        transfer::run(daemon, connection, regions, &mut self)?;
        if self.translucent.is_empty() {
            return Ok(());
        }
        let translucent = std::mem::take(&mut self.translucent);
        let (mut parts, mut destinations, mut end) = (Vec::new(), Vec::new(), 0);
        for (index, piece) in &translucent {
            let (region, patch) = (&regions[*index], self.destinations[*index].patch);
            let plane = region.image.stored().opacity_plane(region.plane);
            let part = SourceRegion { plane, extent: piece.extent(&region.level()), ..*region };
            let bytes = end..end + part.bytes();
            end = bytes.end;
            destinations.push(Destination { bytes, fill: Fill::ZERO, patch });
            parts.push(part);
        }
        let mut alphas = Vec::new();
        let alphas = grow_to(&mut alphas, end)?;
        let mut stitcher = RegionStitcher::new(&destinations, alphas, self.status);
        transfer::run(daemon, connection, &parts, &mut stitcher)?;
        for ((&(index, _), part), stitched) in translucent.iter().zip(parts).zip(destinations) {
            self.apply_alpha(index, &regions[index], &part.extent, &alphas[stitched.bytes]);
        }
        Ok(())
    }

    /// Applies `alphas`, the alpha plane's pixels in the box `part` of region number `index`.
    fn apply_alpha(&mut self, index: usize, region: &SourceRegion, part: &Extent, alphas: &[u8]) {
        let Destination { bytes, fill, .. } = &self.destinations[index];
        let info = region.image.stored();
        let pixel_bytes = info.tile_pixel_bytes();
        let [left, top] =
            [0, 1].map(|axis| (part.origin[axis] - region.extent.origin[axis]) as usize);
        for (y, row) in (top..).zip(alphas.chunks(part.shape[0] * pixel_bytes)) {
            let first = y * region.extent.shape[0] + left;
            for (at, &alpha) in (first..).zip(row.iter().step_by(pixel_bytes)) {
                let pixel = &mut self.out[bytes.start + at * pixel_bytes..][..pixel_bytes];
                if let Some(alpha_out) = &mut self.alpha_out {
                    alpha_out[at] = alpha;
                } else if info.is_rgb() {
                    blend(pixel, alpha, fill.rgb());
                } else if alpha < 128 {
                    fill.apply(pixel);
                }
            }
        }
    }
}

impl PieceSink for RegionStitcher<'_> {
    const PURPOSE: Purpose = Purpose::Read;

    fn accept(&mut self, connection: &mut Connection, located: &LocatedPiece) -> bool {
        let &LocatedPiece { index, region, piece, key, slot, .. } = located;
        let arena = &connection.arena;
        let rect = piece.rect;
        let level = region.level();
        let info = region.image.stored();
        let Some(header) = arena.header(slot) else { return false };
        // A concurrent write can tear the header, so check its bounds as well as its key.
        let Some((generation, contents)) = header.begin_read().filter(|(_, contents)| {
            contents.key == key
                && contents.rect.covers(&rect)
                && level.tile_rect(piece.position).covers(&contents.rect)
        }) else {
            return false;
        };

        let destination = &self.destinations[index];
        let stored = info.stored_pixel_bytes();
        let pixel = if self.keeps_rgba { stored } else { info.tile_pixel_bytes() };
        let out = &mut self.out[destination.bytes.clone()];
        let [width, height, _] = region.extent.shape;
        let corner = [0, 1, 2].map(|axis| {
            i64::from(piece.position[axis] * level.tile[axis]) - region.extent.origin[axis]
        });
        // Maps a pixel of the tile to its index in the source region.
        let index_of = |x: u16, y: u16, z: u16| {
            (((corner[2] + i64::from(z)) * height as i64 + corner[1] + i64::from(y)) * width as i64
                + corner[0]
                + i64::from(x)) as usize
        };
        let first = usize::from(rect.top - contents.rect.top) * contents.rect.width()
            + usize::from(rect.left - contents.rect.left);
        let mut rgba = Vec::new();
        let buffer = &mut connection.state.scratch.buffer;
        // Rows that are contiguous on both sides are copied as one, as those of a 2D slice can be.
        let joined =
            if [width, contents.rect.width()] == [rect.width(); 2] { rect.height() } else { 1 };
        let (bytes, count) = (joined * rect.width() * stored, rect.height() / joined);
        for z in rect.front..rect.back {
            let start =
                (usize::from(z - contents.rect.front) * contents.rect.area() + first) * stored;
            let rows = Rows { start, pitch: contents.rect.width() * stored, bytes, count };
            if stored > pixel {
                rgba.resize(rect.area() * stored, 0);
                arena.copy_rows(slot, rows, &mut rgba, rows.bytes, buffer);
            } else {
                let target = &mut out[index_of(rect.left, rect.top, z) * pixel..];
                arena.copy_rows(slot, rows, target, width * pixel, buffer);
            }
        }
        // The seqlock check: a new generation means that the copy may be torn.
        if !header.is_unchanged(generation) {
            return false;
        }
        self.status.note_version(destination.patch, key.image);
        connection.state.mailbox().log_hit(slot, rect.pixels() as u32);

        for (y, row) in (rect.top..).zip(rgba.as_chunks::<4>().0.chunks(rect.width())) {
            let at = index_of(rect.left, y, 0);
            let alpha_out = self.alpha_out.as_mut().map(|alpha_out| &mut alpha_out[at..]);
            rgba_to_rgb(row, out[at * 3..].as_chunks_mut().0, alpha_out, destination.fill.rgb());
        }
        if contents.translucent {
            self.translucent.push((index, piece));
        }
        if contents.missing_chunks != 0 {
            for y in rect.top..rect.bottom {
                let mut x = rect.left;
                while x < rect.right {
                    let end = (u32::from(x) + 1)
                        .next_multiple_of(level.chunk[0])
                        .min(rect.right.into()) as u16;
                    if contents.missing_chunks & level.chunk_bit(x.into(), y.into()) != 0 {
                        let run = index_of(x, y, 0)..index_of(end, y, 0);
                        destination.fill.apply(&mut out[run.start * pixel..run.end * pixel]);
                        self.alpha_out.iter_mut().for_each(|alphas| alphas[run.clone()].fill(0));
                    }
                    x = end;
                }
            }
        }
        true
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        self.status.fail(self.destinations[index].patch, error)
    }

    fn has_failed(&self, index: usize) -> bool {
        self.status.has_failed(self.destinations[index].patch)
    }
}

/// Converts RGBA to RGB. Alpha is written to `alpha_out` if given, or else blended with `fill`.
fn rgba_to_rgb(
    source: &[[u8; 4]],
    out: &mut [[u8; 3]],
    alpha_out: Option<&mut [u8]>,
    fill: [u8; 3],
) {
    // Packing four pixels into three words is several times faster than copying each pixel.
    let (fours, rest) = source.as_chunks::<4>();
    let (groups, last) = out[..source.len()].as_flattened_mut().as_chunks_mut::<12>();
    let mut all_bits = u32::MAX;
    for (to, from) in groups.iter_mut().zip(fours) {
        let [a, b, c, d] = from.map(u32::from_le_bytes);
        all_bits &= a & b & c & d;
        let words = [a & 0xFF_FFFF | b << 24, b >> 8 & 0xFFFF | c << 16, c >> 16 & 0xFF | d << 8];
        to.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }
    for (to, from) in last.as_chunks_mut::<3>().0.iter_mut().zip(rest) {
        all_bits &= u32::from_le_bytes(*from);
        to.copy_from_slice(&from[..3]);
    }
    let alphas = source.iter().map(|pixel| pixel[3]);
    match alpha_out {
        Some(alpha_out) if all_bits >> 24 == 255 => alpha_out[..source.len()].fill(255),
        Some(alpha_out) => alpha_out.iter_mut().zip(alphas).for_each(|(to, alpha)| *to = alpha),
        None if all_bits >> 24 == 255 => {}
        None => out.iter_mut().zip(alphas).for_each(|(pixel, alpha)| blend(pixel, alpha, fill)),
    }
}

fn blend(pixel: &mut [u8], alpha: u8, fill: [u8; 3]) {
    for (value, fill) in pixel.iter_mut().zip(fill) {
        let sum = u32::from(*value) * u32::from(alpha) + u32::from(fill) * u32::from(!alpha);
        *value = ((sum + 127) / 255) as u8;
    }
}
