//! Decoding tiles into the arena before they are read.

use tilecache_protocol::Result;
use tilecache_protocol::mailbox::{self, Counter, Purpose};

use super::client::Client;
use crate::geometry::patch::{Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::geometry::scan::ScanDetector;
use crate::transport::connection::Connection;
use crate::transport::prefetch::{PrefetchSender, take_fitting};
use crate::transport::transfer::{self, LocatedPiece, PieceSink};
use crate::transport::wait::{TransportError, TransportResult};

/// Discards every piece, because warming needs only the decode.
struct WarmSink;

impl PieceSink for WarmSink {
    const PURPOSE: Purpose = Purpose::Warm;

    fn accept(&mut self, _: &mut Connection, _: &LocatedPiece) -> bool {
        true
    }
}

impl Client {
    /// Asks the daemon to prefetch patches at a lower priority than reads, and returns at once.
    /// The result counts the accepted patches: the leading ones whose tiles fit in half the arena,
    /// or fewer while many earlier prefetches are still queued.
    pub fn prefetch(&self, patches: &[Patch], options: &ReadOptions) -> Result<usize> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        let plans = PatchPlan::for_batch(patches, options)?;
        self.daemon.with_connection(|connection| {
            let mut accepted = self.send_prefetches(connection, &plans);
            if let Err(TransportError::Lost) = accepted {
                self.daemon.reconnect(connection, 1)?;
                accepted = self.send_prefetches(connection, &plans);
            }
            accepted.map_err(|error| self.daemon.to_error(error, &"a prefetch"))
        })
    }

    fn send_prefetches(
        &self,
        connection: &mut Connection,
        plans: &[PatchPlan],
    ) -> TransportResult<usize> {
        let slots = connection.arena.slots();
        let deferred = connection.state.mailbox().get(Counter::Deferred) as usize;
        let max_tiles = mailbox::max_deferred(slots).saturating_sub(deferred).min(slots / 2);
        let accepted = take_fitting(plans.iter().copied(), max_tiles);
        let mut sender = PrefetchSender {
            daemon: &self.daemon,
            purpose: Purpose::Prefetch,
            deadline: self.daemon.deadline(),
        };
        let stale_ids = connection.state.take_stale_ids()?;
        sender.bind(connection, &accepted, &stale_ids)?;
        let mut scan = ScanDetector::default();
        for (index, plan) in accepted.iter().enumerate() {
            sender.send(connection, &mut scan, plan, plans.get(index + 1), 0)?;
        }
        connection.state.flush()?;
        Ok(accepted.len())
    }

    /// Decodes every chunk that a patch overlaps into the arena, in full, and waits until done.
    pub fn warm(&self, patch: &Patch, options: &ReadOptions) -> Result<()> {
        self.bind([&patch.image])?;
        let regions = Vec::from_iter(PatchPlan::new(patch, options)?.regions().map(|it| it.1));
        self.daemon.with_connection(|connection| {
            transfer::run(&self.daemon, connection, &regions, &mut WarmSink)
        })
    }
}
