//! Prefetches a pipeline's samples, so that the daemon decodes and holds their tiles in advance.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use tilecache_protocol::Result;
use tilecache_protocol::activity::Activity;
use tilecache_protocol::mailbox::{self, Counter, Purpose};

use super::batch::{Batch, SamplePatch};
use crate::geometry::scan::ScanDetector;
use crate::transport::connection::{Channel, Connection, ConnectionState};
use crate::transport::daemon::Daemon;
use crate::transport::prefetch::{PrefetchSender, take_fitting};
use crate::transport::queries::unbound_images;
use crate::transport::wait::{TransportError, TransportResult};

/// A ticket has 32 bits, and counts samples from the start of its connection. The connection is
/// replaced after this many samples, long before its tickets could wrap.
const SAMPLES_PER_CONNECTION: u64 = 1 << 20;

/// One output of a sample that has been prefetched but not yet written.
struct PrefetchedPatch {
    sample: u64,
    output: usize,
    tiles: usize,
    /// The image id with which the tiles were requested.
    image: u64,
}

#[derive(Default)]
pub struct Prefetcher {
    /// A dedicated connection: closing it cancels only this pipeline's prefetches and holds.
    state: Option<Box<ConnectionState>>,
    /// The sample whose ticket is zero on that connection.
    first_ticket: u64,
    /// The samples that the last call of `advance` asked for.
    pub range: Range<u64>,
    prefetched: VecDeque<PrefetchedPatch>,
    /// A scan detector for each output.
    scans: Vec<ScanDetector>,
}

impl Prefetcher {
    pub fn channel(&self) -> Weak<Channel> {
        self.state.as_ref().map_or_else(Weak::new, |state| Arc::downgrade(&state.channel))
    }

    /// Releases the tiles of the samples before `range`, and prefetches those in it from `batches`.
    pub fn advance(
        &mut self,
        daemon: &Daemon,
        batches: &[Arc<Batch>],
        range: Range<u64>,
    ) -> Result<()> {
        self.range = range;
        let has_tickets = self.range.start - self.first_ticket < SAMPLES_PER_CONNECTION;
        let state = self.state.take().filter(|_| has_tickets);
        let before = state.as_ref().map(|state| Arc::downgrade(&state.channel));
        let mut connection = daemon.resume(state)?;
        // Prefetches do not carry over to a new connection.
        if before.is_none_or(|before| before.as_ptr() != Arc::as_ptr(&connection.state.channel)) {
            self.prefetched.clear();
            self.first_ticket = self.range.start;
        }
        connection.state.set_activity(Activity::ReadAhead { is_waiting: false });
        let written = self.prefetched.partition_point(|patch| patch.sample < self.range.start);
        self.prefetched.drain(..written);
        // Ignore other errors: reading the patches will report the same problem.
        if let Err(TransportError::Lost) = self.send_prefetches(daemon, batches, &mut connection) {
            daemon.reconnect(&mut connection, 1)?;
            self.prefetched.clear();
        }
        connection.state.set_activity(Activity::Idle);
        self.state = Some(connection.state);
        Ok(())
    }

    fn send_prefetches(
        &mut self,
        daemon: &Daemon,
        batches: &[Arc<Batch>],
        connection: &mut Connection,
    ) -> TransportResult<()> {
        connection.state.mailbox().set(Counter::Delivered, self.range.start - self.first_ticket);
        let Some(outputs) = batches.first().map(|batch| batch.outputs.len()) else {
            return Ok(());
        };
        self.scans.resize_with(outputs, ScanDetector::default);
        let deadline = daemon.deadline();
        let mut sender = PrefetchSender { daemon, purpose: Purpose::BatchPrefetch, deadline };
        let ticket = |sample: u64| (sample - self.first_ticket) as u32;
        let find = |sample, output| SamplePatch::find(batches, sample, output);
        let plan = |(sample, output)| find(sample, output)?.plan();

        // Prefetch a patch again if its file has changed and can still be opened.
        let stale_ids = connection.state.take_stale_ids()?;
        let image = |it: &PrefetchedPatch| Some(&find(it.sample, it.output)?.patch.image);
        let images: Vec<_> = self.prefetched.iter().map_while(image).collect();
        let is_stale = |id| stale_ids.binary_search(&id).is_ok();
        sender.try_bind(connection, &unbound_images(images.iter().copied(), is_stale))?;
        for (patch, image) in self.prefetched.iter_mut().zip(images) {
            if patch.image != image.id()
                && let Some(replanned) = plan((patch.sample, patch.output))
            {
                let scan = &mut self.scans[patch.output];
                patch.image =
                    sender.send(connection, scan, &replanned, None, ticket(patch.sample))?;
            }
        }

        let queued = self.prefetched.iter().map(|patch| patch.tiles).sum();
        let max_tiles = mailbox::max_deferred(connection.arena.slots()).saturating_sub(queued);
        let last = self.prefetched.back().map(|patch| (patch.sample, patch.output));
        let unsent = (last.map_or(self.range.start, |(sample, _)| sample)..self.range.end)
            .flat_map(|sample| (0..outputs).map(move |output| (sample, output)))
            .filter(|&patch| Some(patch) > last);
        let plans = take_fitting(unsent.clone().map_while(plan), max_tiles);
        sender.bind(connection, &plans, &stale_ids)?;
        for ((sample, output), own) in unsent.zip(&plans) {
            let (scan, next) = (&mut self.scans[output], find(sample + 1, output));
            let next = next.and_then(|next| next.plan_whole());
            let image = sender.send(connection, scan, own, next.as_ref(), ticket(sample))?;
            let tiles = own.tile_count();
            self.prefetched.push_back(PrefetchedPatch { sample, output, tiles, image });
        }
        connection.state.flush()
    }
}
