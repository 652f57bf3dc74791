//! Tiles viewed in place, in the arena.
#![allow(unsafe_code)]

use std::sync::{Arc, PoisonError};

use tilecache_protocol::arena::PinnedPixels;
use tilecache_protocol::mailbox::Purpose;
use tilecache_protocol::{ImageKind, Result};

use super::client::Client;
use crate::geometry::cutout::{Cutout, Extent};
use crate::geometry::image::Image;
use crate::geometry::plan;
use crate::link::connection::{Channel, Connection};
use crate::link::transfer::{self, Found, Sink};
use crate::pixels::fill::Fill;
use crate::pixels::report::Report;
use crate::pixels::stitch::{Destination, Stitcher};

struct Pin {
    channel: Arc<Channel>,
    slot: u32,
}

impl Pin {
    /// `None` if the daemon has ended the connection since it pinned the slot.
    fn claim(connection: &Connection, slot: u32) -> Option<Self> {
        let channel = &connection.wire.channel;
        channel.mailbox.begin_view().then(|| Self { channel: channel.clone(), slot })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // In a forked child the pin is the parent's, and so is the mailbox.
        if !self.channel.socket.is_inherited() {
            let ring = self.channel.mailbox.unpins();
            let mut cursor = self.channel.unpins.lock().unwrap_or_else(PoisonError::into_inner);
            ring.push(&mut cursor, [self.slot.into()]);
            let _ = ring.publish(*cursor);
            self.channel.mailbox.end_view();
        }
    }
}

enum Storage {
    /// The pixels come first, so that they are dropped before their pin.
    Pinned {
        pixels: PinnedPixels,
        _pin: Pin,
    },
    Copied(Vec<u8>),
}

/// A whole tile, cut at the level's edge: (height, width, channels).
///
/// Its slot is pinned while it lives. It is a copy instead once half the arena is pinned, and for
/// tiles with missing or transparent parts. Its pixels never change: not after a disconnect, and
/// not in a forked child, which gets a copy.
pub struct View {
    storage: Storage,
    size: [u32; 2],
}

impl View {
    /// Width and height.
    pub fn size(&self) -> [u32; 2] {
        self.size
    }

    /// Whether the pixels are the arena's, not a copy.
    pub fn is_pinned(&self) -> bool {
        matches!(self.storage, Storage::Pinned { .. })
    }

    /// The pixels.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Pinned { pixels, .. } => pixels.bytes(),
            Storage::Copied(bytes) => bytes,
        }
    }
}

struct Viewer {
    destination: Destination,
    storage: Storage,
    /// Whether the copy still lacks its opacity.
    is_translucent: bool,
}

impl Sink for Viewer {
    const PURPOSE: Purpose = Purpose::Pin;

    fn take(&mut self, connection: &mut Connection, found: &Found) -> bool {
        let &Found { cutout, piece, slot, pinned, .. } = found;
        let pin = pinned.then(|| Pin::claim(connection, slot)).flatten();
        let held = connection.arena.contents(slot);
        if held.is_some_and(|held| held.missing == 0 && !held.translucent)
            && !cutout.image.info().opacity
            && let Some(pin) = pin
        {
            connection.wire.mailbox().touch(slot, piece.rect.area() as u32);
            // SAFETY: the daemon keeps a claimed pin until it is dropped or this process ends.
            let pixels =
                unsafe { PinnedPixels::new(connection.arena.clone(), slot, cutout.bytes()) };
            self.storage = Storage::Pinned { pixels, _pin: pin };
            return true;
        }
        let mut out = vec![0; cutout.bytes()];
        let mut report = Report::new(1, false);
        let mut stitcher =
            Stitcher::new(std::slice::from_ref(&self.destination), &mut out, &mut report);
        let taken = stitcher.take(connection, found);
        self.is_translucent = !stitcher.translucent.is_empty();
        self.storage = Storage::Copied(out);
        taken
    }
}

impl Client {
    /// Views the tile in a column and row of a slide's level.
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
        let geometry =
            &image.info().levels[plan::check_level(image, &image.info().levels, level)? as usize];
        let shape = geometry.tile_shape([column, row, 0]);
        if shape.contains(&0) {
            let [columns, rows, _] = geometry.tiles();
            let [column, row] = [column as i32, row as i32];
            return Err(image.invalid(format_args!("there is no tile ({column}, {row}): level {level} has {columns} columns and {rows} rows")));
        }
        let origin = [column * geometry.tile[0], row * geometry.tile[1], 0].map(i64::from);
        let extent = Extent { origin, shape: shape.map(|side| side as usize) };
        let cutout = Cutout::new(image, level, plane, extent);
        let destination =
            Destination { bytes: 0..cutout.bytes(), fill: Fill::new(image, &[])?, patch: 0 };
        let mut viewer =
            Viewer { destination, storage: Storage::Copied(Vec::new()), is_translucent: false };
        self.daemon.with_connection(|connection| {
            transfer::run(&self.daemon, connection, &[cutout], &mut viewer)?;
            match &mut viewer.storage {
                Storage::Copied(out) if viewer.is_translucent => {
                    let destinations = std::slice::from_ref(&viewer.destination);
                    Report::read_one(image, |report| {
                        Stitcher::new(destinations, out, report).run(
                            &self.daemon,
                            connection,
                            &[cutout],
                        )
                    })
                }
                _ => Ok(()),
            }
        })?;
        Ok(View { storage: viewer.storage, size: [shape[0], shape[1]] })
    }
}
