//! Asking for tiles before they are read.

use tilecache_protocol::mailbox::{Completion, Purpose, Request};
use tilecache_protocol::{Result, TileKey};

use crate::connection::Connection;
use crate::plan::Plan;
use crate::region::{Piece, Region};
use crate::scan::ScanDetector;
use crate::transfer::{self, Sink};
use crate::wait::{Outcome, Patience, Trouble};
use crate::{Client, Patch, ReadOptions};

/// Sends requests that get no answer.
pub(crate) struct Announcer<'a> {
    pub purpose: Purpose,
    pub scan: &'a mut ScanDetector,
    pub patience: Patience,
}

impl Announcer<'_> {
    /// Asks for a patch's tiles, unless they are more than `room`. Returns how many they are.
    pub fn announce(
        &mut self,
        connection: &mut Connection,
        plan: &Plan,
        next: Option<&Plan>,
        ticket: u32,
        room: usize,
    ) -> Outcome<Option<usize>> {
        let (image, tiles) = (plan.region.image, plan.region.pieces().len() * plan.planes as usize);
        if tiles > room {
            return Ok(None);
        }
        // A file that cannot be had is reported by the read that follows.
        if connection.channel.arena.may_know(image.id())
            || image.bind(connection, &mut self.patience)?.is_ok()
        {
            let scanning = self.scan.observe(&plan.region, next.map(|plan| &plan.region));
            for region in plan.regions() {
                for piece in region.pieces() {
                    let request = Request {
                        key: region.key(&piece),
                        rect: piece.rect,
                        ticket,
                        purpose: self.purpose,
                        scanning,
                    };
                    connection.request(&request, &mut self.patience)?;
                }
            }
        }
        Ok(Some(tiles))
    }
}

struct Warmer;

impl Sink for Warmer {
    const PURPOSE: Purpose = Purpose::Warm;

    fn take(
        &mut self,
        _: &mut Connection,
        _: usize,
        _: &Region,
        _: &Piece,
        _: &TileKey,
        _: Completion,
    ) -> bool {
        true
    }
}

impl Client {
    /// Has patches decoded behind all demand, and returns at once. It takes patches in order until
    /// their tiles would fill half the arena, and returns how many that is.
    pub fn prefetch(&self, patches: &[Patch], options: &ReadOptions) -> Result<usize> {
        let plans =
            patches.iter().map(|patch| Plan::new(patch, options)).collect::<Result<Vec<_>>>()?;
        let send = |connection: &mut Connection| {
            let mut announcer = Announcer {
                purpose: Purpose::Prefetch,
                scan: &mut ScanDetector::default(),
                patience: self.patience(),
            };
            let (mut room, mut taken) = (connection.channel.arena.slots() / 2, 0);
            while let Some(plan) = plans.get(taken)
                && let Some(tiles) =
                    announcer.announce(connection, plan, plans.get(taken + 1), 0, room)?
            {
                (room, taken) = (room - tiles, taken + 1);
            }
            connection.flush().map(|()| taken)
        };
        self.with_connection(|connection| {
            let sent = match send(connection) {
                Err(Trouble::Lost) => self
                    .reconnect(connection, 1)
                    .map_err(Trouble::from)
                    .and_then(|()| send(connection)),
                sent => sent,
            };
            sent.map_err(|trouble| self.explain(trouble, &"a prefetch"))
        })
    }

    /// Decodes the whole chunks under a patch into the arena, and waits for them.
    pub fn warm(&self, patch: &Patch, options: &ReadOptions) -> Result<()> {
        let regions: Vec<_> = Plan::new(patch, options)?.regions().collect();
        self.with_connection(|connection| transfer::run(self, connection, &regions, &mut Warmer))
    }
}
