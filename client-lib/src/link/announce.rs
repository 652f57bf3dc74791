//! Requests that get no answer: tiles that will be read soon.

use tilecache_protocol::mailbox::{Purpose, Request};

use super::connection::Connection;
use super::daemon::Daemon;
use super::files::unbound;
use super::wait::{Deadline, LinkResult};
use crate::geometry::image::Image;
use crate::geometry::plan::Plan;
use crate::geometry::scan::ScanDetector;

pub struct Announcer<'a> {
    pub daemon: &'a Daemon,
    pub purpose: Purpose,
    pub scan: &'a mut ScanDetector,
    pub deadline: Deadline,
}

/// The first `plans` whose tiles are no more than `room`.
pub fn fitting<'a>(plans: impl Iterator<Item = Plan<'a>>, mut room: usize) -> Vec<Plan<'a>> {
    plans
        .take_while(|plan| room.checked_sub(plan.tiles()).map(|left| room = left).is_some())
        .collect()
}

impl Announcer<'_> {
    /// Learns the ids that this daemon lacks, or that are among the sorted `forgotten`.
    pub fn bind(
        &mut self,
        connection: &mut Connection,
        plans: &[Plan],
        forgotten: &[u64],
    ) -> LinkResult<()> {
        let is_unknown =
            |id| !connection.arena.may_know(id) || forgotten.binary_search(&id).is_ok();
        let images = unbound(plans.iter().map(|plan| plan.cutout.image), is_unknown);
        self.try_to_bind(connection, &images)
    }

    /// Learns new ids for those that are among the sorted `forgotten`.
    pub fn bind_forgotten<'i>(
        &mut self,
        connection: &mut Connection,
        images: impl Iterator<Item = &'i Image>,
        forgotten: &[u64],
    ) -> LinkResult<()> {
        self.try_to_bind(connection, &unbound(images, |id| forgotten.binary_search(&id).is_ok()))
    }

    /// A file that cannot be had is reported by the read that follows.
    fn try_to_bind(&mut self, connection: &mut Connection, images: &[&Image]) -> LinkResult<()> {
        self.daemon.bind(&mut connection.wire, images, &mut self.deadline).map(drop)
    }

    /// Asks for a patch's tiles, and returns the image id that it used.
    pub fn announce(
        &mut self,
        connection: &mut Connection,
        plan: &Plan,
        next: Option<&Plan>,
        ticket: u32,
    ) -> LinkResult<u64> {
        let id = plan.cutout.image.id();
        if !connection.arena.may_know(id) {
            return Ok(id);
        }
        let outlook = self.scan.observe(&plan.cutout, next.map(|plan| &plan.cutout));
        for cutout in plan.cutouts() {
            for piece in cutout.pieces() {
                let key = cutout.key(&piece);
                let request = Request {
                    key,
                    rect: piece.rect,
                    ticket,
                    purpose: self.purpose,
                    pattern: outlook.pattern,
                    beside: outlook.beside(&key),
                };
                connection.wire.request(&request, &mut self.deadline)?;
            }
        }
        Ok(id)
    }
}
