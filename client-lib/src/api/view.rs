//! Zero-copy views of tiles in the arena.
#![allow(unsafe_code)]

use std::sync::{Arc, PoisonError};

use tilecache_protocol::arena::PinnedPixels;
use tilecache_protocol::mailbox::Purpose;
use tilecache_protocol::{ImageKind, Result};

use super::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::ReadOptions;
use crate::geometry::plan::{self, PatchPlan};
use crate::geometry::region::{Extent, SourceRegion};
use crate::pixels::assemble::is_stitched_as;
use crate::pixels::batch::read_plans;
use crate::pixels::fill::Fill;
use crate::pixels::status::ReadStatus;
use crate::pixels::stitch::{Destination, RegionStitcher};
use crate::transport::connection::{Channel, Connection};
use crate::transport::transfer::{self, LocatedPiece, PieceSink};

struct Pin {
    channel: Arc<Channel>,
    slot: u32,
}

impl Pin {
    /// Takes ownership of a pin. Returns `None` if the daemon has since ended the connection.
    fn claim(connection: &Connection, slot: u32) -> Option<Self> {
        let channel = &connection.state.channel;
        channel.mailbox.begin_view().then(|| Self { channel: channel.clone(), slot })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // In a forked child, the pin and the mailbox belong to the parent.
        if !self.channel.socket.is_inherited() {
            let ring = self.channel.mailbox.unpins();
            let mut cursor = self.channel.unpins.lock().unwrap_or_else(PoisonError::into_inner);
            ring.push(&mut cursor, [self.slot.into()]);
            let _ = ring.publish(*cursor);
            self.channel.mailbox.end_view();
        }
    }
}

/// `pixels` is declared before `_pin`, so that it is dropped before the slot is unpinned.
enum Storage {
    Pinned { pixels: PinnedPixels, _pin: Pin },
    Copied(Vec<u8>),
}

/// A view of one tile, clipped to the level's edge, as (height, width, channels).
///
/// The tile's slot stays pinned until the view is dropped. The view holds a copy instead if half
/// the arena is already pinned, if parts of the tile are missing or may be transparent, if its
/// channels are not exactly those of one slot, or if `ulimit -v` leaves no room to map the arena.
/// The pixels never change, even after a disconnect or in a forked child, which gets a copy.
pub struct View {
    storage: Storage,
    size: [u32; 2],
}

impl View {
    /// The tile's width and height in pixels.
    pub fn size(&self) -> [u32; 2] {
        self.size
    }

    /// Whether the view points into the arena, rather than holding a copy.
    pub fn is_pinned(&self) -> bool {
        matches!(self.storage, Storage::Pinned { .. })
    }

    /// The tile's pixels, row by row.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Pinned { pixels, .. } => pixels.bytes(),
            Storage::Copied(bytes) => bytes,
        }
    }
}

struct ViewSink {
    destination: Destination,
    storage: Storage,
    /// Whether the copy has transparent pixels that still need blending with the fill.
    is_translucent: bool,
}

impl PieceSink for ViewSink {
    const PURPOSE: Purpose = Purpose::Pin;

    fn accept(&mut self, connection: &mut Connection, located: &LocatedPiece) -> bool {
        let &LocatedPiece { region, piece, slot, pinned, .. } = located;
        let pin = pinned.then(|| Pin::claim(connection, slot)).flatten();
        let contents = connection.arena.contents(slot);
        if contents.is_some_and(|contents| contents.missing_chunks == 0 && !contents.translucent)
            && !region.image.stored().opacity
            && connection.arena.has_pixels()
            && let Some(pin) = pin
        {
            connection.state.mailbox().log_hit(slot, piece.rect.area() as u32);
            // SAFETY: the daemon keeps a claimed pin until it is dropped or this process ends.
            let pixels =
                unsafe { PinnedPixels::new(connection.arena.clone(), slot, region.bytes()) };
            self.storage = Storage::Pinned { pixels, _pin: pin };
            return true;
        }
        let mut out = vec![0; region.bytes()];
        let mut status = ReadStatus::new(1, false);
        let mut stitcher =
            RegionStitcher::new(std::slice::from_ref(&self.destination), &mut out, &mut status);
        let is_accepted = stitcher.accept(connection, located);
        self.is_translucent = !stitcher.translucent.is_empty();
        self.storage = Storage::Copied(out);
        is_accepted
    }
}

impl Client {
    /// Returns a view of the tile at `[column, row]` in a slide's level.
    pub fn view(
        &self,
        image: &Image,
        level: u32,
        [column, row]: [u32; 2],
        plane: u32,
    ) -> Result<View> {
        image.expect(ImageKind::Slide)?;
        image.expect_file()?;
        self.bind([image])?;
        image.check_plane(plane)?;
        let levels = &image.info().levels;
        let geometry = &levels[plan::check_level(image, levels, level)? as usize];
        let shape = geometry.tile_shape([column, row, 0]);
        if shape.contains(&0) {
            let [columns, rows, _] = geometry.tiles();
            let [column, row] = [column as i32, row as i32];
            return Err(image.invalid(format_args!("there is no tile ({column}, {row}): level {level} has {columns} columns and {rows} rows")));
        }
        let origin = [column * geometry.tile[0], row * geometry.tile[1], 0].map(i64::from);
        let extent = Extent { origin, shape: shape.map(|side| side as usize) };
        let region = SourceRegion::new(image, level, image.stored().tile_plane(plane), extent);
        let (plan, size) = (PatchPlan::unscaled(region), [shape[0], shape[1]]);
        if !is_stitched_as(image, false) {
            let (mut out, options) = (vec![0; plan.output_bytes()], ReadOptions::new(size));
            self.daemon.with_connection(|connection| {
                read_plans(&self.daemon, connection, [Ok(plan)].into_iter(), &options, &mut out)
            })?;
            return Ok(View { storage: Storage::Copied(out), size });
        }
        let region = plan.regions().next().map_or(region, |(_, only)| only);
        let destination =
            Destination { bytes: 0..region.bytes(), fill: Fill::new(image, &[])?, patch: 0 };
        let mut sink =
            ViewSink { destination, storage: Storage::Copied(Vec::new()), is_translucent: false };
        self.daemon.with_connection(|connection| {
            transfer::run(&self.daemon, connection, &[region], &mut sink)?;
            match &mut sink.storage {
                Storage::Copied(out) if sink.is_translucent => {
                    let destinations = std::slice::from_ref(&sink.destination);
                    ReadStatus::read_one(image, |status| {
                        let stitcher = RegionStitcher::new(destinations, out, status);
                        stitcher.run(&self.daemon, connection, &[region])
                    })
                }
                _ => Ok(()),
            }
        })?;
        Ok(View { storage: sink.storage, size })
    }
}
