//! Batches in order, with the next ones decoding meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tilecache_protocol::mailbox::{Counter, Purpose};
use tilecache_protocol::{Error, Result};

use crate::connection::Connection;
use crate::plan::Plan;
use crate::prefetch::Announcer;
use crate::scan::ScanDetector;
use crate::wait::Outcome;
use crate::{Client, Failures, Patch, ReadOptions, read};

/// How far to look ahead, if two fifths of the arena have room for it.
const AHEAD_BATCHES: usize = 4;
const AHEAD_PATCHES: usize = 256;

/// Reads patches batch by batch. The daemon decodes ahead, behind all demand, and holds those
/// tiles until they are delivered. Dropping it cancels what is outstanding.
pub struct Batches {
    client: Client,
    /// Its own, so that closing it cancels and releases exactly its look-ahead.
    connection: Option<Connection>,
    patches: Vec<Patch>,
    options: ReadOptions,
    batch_size: usize,
    patch_bytes: usize,
    delivered: usize,
    /// The number of tiles of each patch that was announced and not delivered.
    ahead: VecDeque<usize>,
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
        let patch_bytes = read::patch_bytes(&patches, &options)?;
        let (ahead, scan) = Default::default();
        let mut batches = Batches {
            client: self.clone(),
            connection: None,
            patches,
            options,
            batch_size,
            patch_bytes,
            delivered: 0,
            ahead,
            scan,
        };
        if batches.next_len() > 0 {
            let connection = self.new_connection(Duration::ZERO)?;
            batches.park(connection);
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
        read::check_buffer(out, count.saturating_mul(self.patch_bytes))?;
        let kept = self.connection.take().filter(Connection::is_reusable);
        let before = kept.as_ref().map(|connection| Arc::downgrade(&connection.channel));
        let mut connection = kept.map_or_else(|| self.client.new_connection(Duration::ZERO), Ok)?;
        let failures = read::read_batch(
            &self.client,
            &mut connection,
            &self.patches[self.delivered..][..count],
            &self.options,
            out,
        )?;

        self.delivered += count;
        // A new connection has none of the old one's look-ahead.
        let unbroken =
            before.is_some_and(|before| before.as_ptr() == Arc::as_ptr(&connection.channel));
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
        self.connection = Some(connection);
    }

    fn look_ahead(&mut self, connection: &mut Connection) -> Outcome<()> {
        let mailbox = &connection.channel.mailbox;
        mailbox.add(Counter::Delivered, self.delivered as u64 - mailbox.get(Counter::Delivered));
        let mut room =
            (connection.channel.arena.slots() * 2 / 5).saturating_sub(self.ahead.iter().sum());
        let mut announcer = Announcer {
            purpose: Purpose::Ahead,
            scan: &mut self.scan,
            patience: self.client.patience(),
        };
        let plan = |index: usize| Plan::new(self.patches.get(index)?, &self.options).ok();
        let horizon = self
            .delivered
            .saturating_add(self.batch_size.saturating_mul(AHEAD_BATCHES).max(AHEAD_PATCHES));
        for index in self.delivered + self.ahead.len()..horizon {
            let Some(next) = plan(index) else { break };
            let Some(tiles) = announcer.announce(
                connection,
                &next,
                plan(index + 1).as_ref(),
                index as u32,
                room,
            )?
            else {
                break;
            };
            self.ahead.push_back(tiles);
            room -= tiles;
        }
        connection.flush()
    }
}

impl Iterator for Batches {
    type Item = Result<(Vec<u8>, Failures)>;

    /// The next batch in a new buffer. An error ends the iteration.
    fn next(&mut self) -> Option<Self::Item> {
        let (mut pixels, bytes) = (Vec::new(), self.next_len().saturating_mul(self.patch_bytes));
        let failures = read::sized(&mut pixels, bytes)
            .ok_or_else(read::out_of_memory)
            .and_then(|out| self.next_into(out))
            .transpose()?;
        if failures.is_err() {
            self.delivered = self.patches.len();
        }
        Some(failures.map(|failures| (pixels, failures)))
    }
}
