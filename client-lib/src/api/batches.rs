//! Batches in order, with the next ones decoding meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::mailbox::{self, Counter, Purpose};
use tilecache_protocol::{Error, Result};

use super::client::Client;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::Plan;
use crate::geometry::scan::ScanDetector;
use crate::link::announce::{Announcer, fitting};
use crate::link::connection::{Connection, Wire};
use crate::link::wait::LinkResult;
use crate::pixels::batch::{patch_bytes, read_batch};
use crate::pixels::buffer::{check_buffer, sized};

/// How far ahead patches are announced. The daemon decodes as many as this iterator's share of the
/// arena holds, and the others as that makes room.
const AHEAD_BATCHES: usize = 4;
const AHEAD_PATCHES: usize = 256;

/// A patch that was announced and not yet delivered.
struct Announced {
    tiles: usize,
    /// The id that its image had.
    image: u64,
}

/// Reads patches batch by batch. The daemon decodes ahead, behind all demand, and holds those
/// tiles until they are delivered. Dropping it cancels what is outstanding.
pub struct Batches {
    client: Client,
    /// Its own, so that closing it cancels and releases exactly its look-ahead.
    wire: Option<Box<Wire>>,
    patches: Vec<Patch>,
    options: ReadOptions,
    batch_size: usize,
    patch_bytes: usize,
    delivered: usize,
    ahead: VecDeque<Announced>,
    scan: ScanDetector,
}

impl Client {
    /// Starts to read `patches` in batches of `batch_size`. The last may be shorter.
    pub fn batches(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        batch_size: usize,
    ) -> Result<Batches> {
        if batch_size == 0 || patches.len() > u32::MAX as usize {
            return Err(Error::invalid(
                "the batch size must be positive, and the patches fewer than 2^32",
            ));
        }
        let patch_bytes = patch_bytes(&patches, &options)?;
        let mut batches = Batches {
            client: self.clone(),
            wire: None,
            patches,
            options,
            batch_size,
            patch_bytes,
            delivered: 0,
            ahead: VecDeque::new(),
            scan: ScanDetector::default(),
        };
        if batches.next_len() > 0 {
            batches.park(self.daemon.resume(None)?);
        }
        Ok(batches)
    }
}

impl Batches {
    /// The number of patches in the next batch: zero at the end.
    pub fn next_len(&self) -> usize {
        self.batch_size.min(self.patches.len() - self.delivered)
    }

    /// The size of one patch in bytes.
    pub fn patch_bytes(&self) -> usize {
        self.patch_bytes
    }

    /// Writes the next batch to the start of `out`. Failures are numbered within the batch. After
    /// an error the same batch is next again.
    pub fn next_into(&mut self, out: &mut [u8]) -> Result<Option<Failures>> {
        let count @ 1.. = self.next_len() else { return Ok(None) };
        check_buffer(out, count.saturating_mul(self.patch_bytes))?;
        let daemon = &self.client.daemon;
        let before = self.wire.as_ref().map(|wire| Arc::downgrade(&wire.channel));
        let mut connection = daemon.resume(self.wire.take())?;
        let patches = &self.patches[self.delivered..][..count];
        let failures = read_batch(daemon, &mut connection, patches, &self.options, out)?;

        self.delivered += count;
        // A new connection has none of the old one's look-ahead.
        let unbroken =
            before.is_some_and(|before| before.as_ptr() == Arc::as_ptr(&connection.wire.channel));
        self.ahead.drain(..if unbroken { count.min(self.ahead.len()) } else { self.ahead.len() });
        if self.next_len() > 0 {
            self.park(connection);
        }
        Ok(Some(failures))
    }

    /// Tops up the look-ahead, and keeps the connection for the next batch.
    fn park(&mut self, mut connection: Connection) {
        // Trouble with the daemon shows again when the next batch is read, which knows what to do.
        let _ = self.look_ahead(&mut connection);
        self.wire = Some(connection.wire);
    }

    fn look_ahead(&mut self, connection: &mut Connection) -> LinkResult<()> {
        connection.wire.mailbox().set(Counter::Delivered, self.delivered as u64);
        let mut announcer = Announcer {
            daemon: &self.client.daemon,
            purpose: Purpose::Ahead,
            scan: &mut self.scan,
            deadline: self.client.daemon.deadline(),
        };
        let plan = |index: usize| Plan::new(self.patches.get(index)?, &self.options).ok();

        // A patch whose file has changed is announced again, if the file can still be had.
        let forgotten = connection.wire.take_forgotten()?;
        let first = self.delivered + self.ahead.len();
        let images = self.patches[self.delivered..first].iter().map(|patch| &patch.image);
        announcer.bind_forgotten(connection, images.clone(), &forgotten)?;
        for ((index, announced), image) in (self.delivered..).zip(&mut self.ahead).zip(images) {
            if announced.image != image.id()
                && let Some(again) = plan(index)
            {
                announced.image = announcer.announce(connection, &again, None, index as u32)?;
            }
        }

        let reach = self.batch_size.saturating_mul(AHEAD_BATCHES).max(AHEAD_PATCHES);
        let announced = self.ahead.iter().map(|patch| patch.tiles).sum();
        let room = mailbox::most_deferred(connection.arena.slots()).saturating_sub(announced);
        let plans = fitting((first..self.delivered.saturating_add(reach)).map_while(plan), room);
        announcer.bind(connection, &plans, &forgotten)?;
        for (index, next) in (first..).zip(&plans) {
            let image =
                announcer.announce(connection, next, plan(index + 1).as_ref(), index as u32)?;
            self.ahead.push_back(Announced { tiles: next.tiles(), image });
        }
        connection.wire.flush()
    }
}

impl Iterator for Batches {
    type Item = Result<(Vec<u8>, Failures)>;

    /// The next batch in a new buffer. An error ends the iteration.
    fn next(&mut self) -> Option<Self::Item> {
        let mut pixels = Vec::new();
        let bytes = self.next_len().saturating_mul(self.patch_bytes);
        let failures = sized(&mut pixels, bytes).and_then(|out| self.next_into(out)).transpose()?;
        if failures.is_err() {
            self.delivered = self.patches.len();
        }
        Some(failures.map(|failures| (pixels, failures)))
    }
}
