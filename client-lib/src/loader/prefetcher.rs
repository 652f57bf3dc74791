//! Prefetches an iterator's patches, so that the daemon decodes and holds their tiles in advance.

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::Result;
use tilecache_protocol::mailbox::{self, Counter, Purpose};

use super::schedule::Schedule;
use crate::geometry::plan::PatchPlan;
use crate::geometry::scan::ScanDetector;
use crate::transport::connection::{Connection, ConnectionState};
use crate::transport::prefetch::{PrefetchSender, take_fitting};
use crate::transport::queries::unbound_images;
use crate::transport::wait::{TransportError, TransportResult};

/// A patch that has been prefetched but not yet written.
struct PrefetchedPatch {
    tiles: usize,
    /// The image id with which the tiles were requested.
    image: u64,
}

#[derive(Default)]
pub struct Prefetcher {
    /// A dedicated connection: closing it cancels only this iterator's prefetches and holds.
    state: Option<Box<ConnectionState>>,
    /// The number of patches that had been written at the last call of `advance`.
    pub written: usize,
    prefetched: VecDeque<PrefetchedPatch>,
    scan: ScanDetector,
}

impl Prefetcher {
    /// Releases the tiles of the first `written` patches, and prefetches further patches.
    pub fn advance(&mut self, schedule: &Schedule, written: usize) -> Result<()> {
        let passed = written - std::mem::replace(&mut self.written, written);
        let state = self.state.take();
        if written == schedule.patches.len() {
            return Ok(());
        }
        let before = state.as_ref().map(|state| Arc::downgrade(&state.channel));
        let mut connection = schedule.daemon.resume(state)?;
        // Prefetches do not carry over to a new connection.
        let is_same_connection =
            before.is_some_and(|before| before.as_ptr() == Arc::as_ptr(&connection.state.channel));
        let count = self.prefetched.len();
        self.prefetched.drain(..if is_same_connection { passed.min(count) } else { count });
        // Ignore other errors: reading the patches will report the same problem.
        if let Err(TransportError::Lost) = self.send_prefetches(schedule, &mut connection) {
            schedule.daemon.reconnect(&mut connection, 1)?;
            self.prefetched.clear();
        }
        self.state = Some(connection.state);
        Ok(())
    }

    fn send_prefetches(
        &mut self,
        schedule: &Schedule,
        connection: &mut Connection,
    ) -> TransportResult<()> {
        connection.state.mailbox().set(Counter::Delivered, self.written as u64);
        let mut sender = PrefetchSender {
            daemon: &schedule.daemon,
            purpose: Purpose::BatchPrefetch,
            scan: &mut self.scan,
            deadline: schedule.daemon.deadline(),
        };
        let plan =
            |index: usize| PatchPlan::new(schedule.patches.get(index)?, &schedule.options).ok();

        // Prefetch a patch again if its file has changed and can still be opened.
        let stale_ids = connection.state.take_stale_ids()?;
        let first = self.written + self.prefetched.len();
        let images = schedule.patches[self.written..first].iter().map(|patch| &patch.image);
        let stale = unbound_images(images.clone(), |id| stale_ids.binary_search(&id).is_ok());
        sender.try_bind(connection, &stale)?;
        for ((index, patch), image) in (self.written..).zip(&mut self.prefetched).zip(images) {
            if patch.image != image.id()
                && let Some(replanned) = plan(index)
            {
                patch.image = sender.send(connection, &replanned, None, index as u32)?;
            }
        }

        let queued = self.prefetched.iter().map(|patch| patch.tiles).sum();
        let max_tiles = mailbox::max_deferred(connection.arena.slots()).saturating_sub(queued);
        let plans =
            (first..self.written.saturating_add(schedule.prefetch_distance())).map_while(plan);
        let plans = take_fitting(plans, max_tiles);
        sender.bind(connection, &plans, &stale_ids)?;
        for (index, next) in (first..).zip(&plans) {
            let image = sender.send(connection, next, plan(index + 1).as_ref(), index as u32)?;
            self.prefetched.push_back(PrefetchedPatch { tiles: next.tile_count(), image });
        }
        connection.state.flush()
    }
}
