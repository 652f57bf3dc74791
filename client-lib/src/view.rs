//! Tiles viewed in place, in the arena.
#![allow(unsafe_code)]

use std::sync::{Arc, PoisonError};

use tilecache_protocol::mailbox::{Completion, Purpose};
use tilecache_protocol::{ImageKind, Result, TileKey};

use crate::connection::{Channel, Connection};
use crate::fill::Fill;
use crate::region::{Extent, Piece, Region};
use crate::stitch::{Stitcher, Target};
use crate::transfer::{self, Sink};
use crate::{Client, Image, plan};

struct Pin {
    channel: Arc<Channel>,
    slot: u32,
}

impl Drop for Pin {
    fn drop(&mut self) {
        // In a forked child the pin is the parent's, and so is the mailbox.
        if !self.channel.socket.is_inherited() {
            let (ring, mut cursor) = (
                self.channel.mailbox.unpins(),
                self.channel.unpins.lock().unwrap_or_else(PoisonError::into_inner),
            );
            ring.push(&mut cursor, [self.slot.into()]);
            let _ = ring.publish(*cursor);
        }
    }
}

enum Storage {
    Pinned(Pin, usize),
    Copied(Vec<u8>),
}

/// A whole tile, cut at the level's edge: (height, width, channels).
///
/// Its slot is pinned while it lives. It is a copy instead once half the arena is pinned, and for
/// tiles with missing or transparent parts. A view that a child inherits through a fork is not
/// protected: its pixels change once the parent drops its own.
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
        matches!(self.storage, Storage::Pinned(..))
    }

    /// The pixels.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            // SAFETY: the pin keeps the mapping alive, the tile fits its slot, and the daemon does
            // not write a pinned slot while the pin's connection is open.
            Storage::Pinned(pin, len) => unsafe {
                std::slice::from_raw_parts(pin.channel.arena.address(pin.slot), *len)
            },
            Storage::Copied(bytes) => bytes,
        }
    }
}

struct Viewer {
    target: Target,
    storage: Storage,
    /// Whether the copy still lacks its opacity.
    is_translucent: bool,
}

impl Sink for Viewer {
    const PURPOSE: Purpose = Purpose::Pin;

    fn take(
        &mut self,
        connection: &mut Connection,
        index: usize,
        region: &Region,
        piece: &Piece,
        key: &TileKey,
        found: Completion,
    ) -> bool {
        let channel = &connection.channel;
        let pin = found.pinned.then(|| Pin { channel: channel.clone(), slot: found.slot });
        let whole = channel
            .arena
            .contents(found.slot)
            .is_some_and(|held| held.missing == 0 && !held.translucent);
        if whole
            && !region.image.info().opacity
            && let Some(pin) = pin
        {
            channel.mailbox.touch(found.slot, piece.rect.area() as u32);
            self.storage = Storage::Pinned(pin, region.bytes());
            return true;
        }
        let mut out = vec![0; region.bytes()];
        let mut stitcher = Stitcher::new(std::slice::from_ref(&self.target), &mut out);
        let taken = stitcher.take(connection, index, region, piece, key, found);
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
        image.check_plane(plane)?;
        let geometry =
            &image.info().levels[plan::check_level(image, image.info(), level)? as usize];
        let shape = geometry.tile_shape([column, row, 0]);
        if shape.contains(&0) {
            let ([columns, rows, _], [column, row]) =
                (geometry.tiles(), [column as i32, row as i32]);
            return Err(image.invalid(format_args!("there is no tile ({column}, {row}): level {level} has {columns} columns and {rows} rows")));
        }
        let origin = [column * geometry.tile[0], row * geometry.tile[1], 0].map(i64::from);
        let region = Region {
            image,
            level,
            plane,
            extent: Extent { origin, shape: shape.map(|side| side as usize) },
        };
        let target = Target { bytes: 0..region.bytes(), fill: Fill::new(image, &[])?, patch: 0 };
        let mut viewer =
            Viewer { target, storage: Storage::Copied(Vec::new()), is_translucent: false };
        self.with_connection(|connection| {
            transfer::run(self, connection, &[region], &mut viewer)?;
            match &mut viewer.storage {
                Storage::Copied(out) if viewer.is_translucent => {
                    let targets = std::slice::from_ref(&viewer.target);
                    Stitcher::new(targets, out).run(self, connection, &[region])
                }
                _ => Ok(()),
            }
        })?;
        Ok(View { storage: viewer.storage, size: [shape[0], shape[1]] })
    }
}
