//! Sends prefetch requests, for which the daemon posts no completion.

use tilecache_protocol::mailbox::Purpose;

use super::connection::Connection;
use super::daemon::Daemon;
use super::queries::unbound_images;
use super::wait::{Deadline, TransportResult};
use crate::geometry::image::Image;
use crate::geometry::plan::PatchPlan;
use crate::geometry::scan::ScanDetector;

pub struct PrefetchSender<'a> {
    pub daemon: &'a Daemon,
    pub purpose: Purpose,
    pub deadline: Deadline,
}

/// Takes the leading `plans` that together need at most `max_tiles` tiles.
pub fn take_fitting<'a>(
    plans: impl Iterator<Item = PatchPlan<'a>>,
    mut max_tiles: usize,
) -> Vec<PatchPlan<'a>> {
    let mut reserve = |tiles| max_tiles.checked_sub(tiles).map(|left| max_tiles = left).is_some();
    plans.take_while(|plan| reserve(plan.tile_count())).collect()
}

impl PrefetchSender<'_> {
    /// Gets new ids for the plans' images whose id is from another daemon or in sorted `stale_ids`.
    pub fn bind(
        &mut self,
        connection: &mut Connection,
        plans: &[PatchPlan],
        stale_ids: &[u64],
    ) -> TransportResult<()> {
        let is_unknown =
            |id| !connection.arena.is_own_image_id(id) || stale_ids.binary_search(&id).is_ok();
        let images = unbound_images(plans.iter().map(|plan| plan.region.image), is_unknown);
        self.try_bind(connection, &images)
    }

    /// Gets new ids for `images`, ignoring files that fail to open: the later read reports those.
    pub fn try_bind(
        &mut self,
        connection: &mut Connection,
        images: &[&Image],
    ) -> TransportResult<()> {
        self.daemon.bind(&mut connection.state, images, &mut self.deadline).map(drop)
    }

    /// Queues a request for each of a patch's tiles, and returns the image id that it used.
    pub fn send(
        &mut self,
        connection: &mut Connection,
        scan: &mut ScanDetector,
        plan: &PatchPlan,
        next: Option<&PatchPlan>,
        ticket: u32,
    ) -> TransportResult<u64> {
        let id = plan.region.image.id();
        if !connection.arena.is_own_image_id(id) {
            return Ok(id);
        }
        let hint = scan.observe(&plan.region, next.map(|plan| &plan.region));
        for (_, region) in plan.regions() {
            for piece in region.pieces() {
                let request = hint.request(region.key(&piece), piece.rect, ticket, self.purpose);
                connection.state.request(&request, &mut self.deadline)?;
            }
        }
        Ok(id)
    }
}
