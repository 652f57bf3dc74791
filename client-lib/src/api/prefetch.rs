//! Asking for tiles before they are read.

use tilecache_protocol::Result;
use tilecache_protocol::mailbox::{self, Counter, Purpose};

use super::client::Client;
use crate::geometry::patch::{Patch, ReadOptions};
use crate::geometry::plan::Plan;
use crate::geometry::scan::ScanDetector;
use crate::link::announce::{Announcer, fitting};
use crate::link::connection::Connection;
use crate::link::transfer::{self, Found, Sink};
use crate::link::wait::{LinkError, LinkResult};

struct Warmer;

impl Sink for Warmer {
    const PURPOSE: Purpose = Purpose::Warm;

    fn take(&mut self, _: &mut Connection, _: &Found) -> bool {
        true
    }
}

impl Client {
    /// Has patches decoded behind all demand, and returns at once. It takes patches in order until
    /// their tiles would fill half the arena, and returns how many that is. It takes fewer while
    /// much of what it took before is still waiting.
    pub fn prefetch(&self, patches: &[Patch], options: &ReadOptions) -> Result<usize> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        let plans =
            patches.iter().map(|patch| Plan::new(patch, options)).collect::<Result<Vec<_>>>()?;
        self.daemon.with_connection(|connection| {
            let mut taken = self.announce(connection, &plans);
            if let Err(LinkError::Lost) = taken {
                self.daemon.reconnect(connection, 1)?;
                taken = self.announce(connection, &plans);
            }
            taken.map_err(|error| self.daemon.explain(error, &"a prefetch"))
        })
    }

    fn announce(&self, connection: &mut Connection, plans: &[Plan]) -> LinkResult<usize> {
        let slots = connection.arena.slots();
        let waiting = connection.wire.mailbox().get(Counter::Deferred) as usize;
        let room = mailbox::most_deferred(slots).saturating_sub(waiting).min(slots / 2);
        let taken = fitting(plans.iter().copied(), room);
        let mut announcer = Announcer {
            daemon: &self.daemon,
            purpose: Purpose::Prefetch,
            scan: &mut ScanDetector::default(),
            deadline: self.daemon.deadline(),
        };
        let forgotten = connection.wire.take_forgotten()?;
        announcer.bind(connection, &taken, &forgotten)?;
        for (index, plan) in taken.iter().enumerate() {
            announcer.announce(connection, plan, plans.get(index + 1), 0)?;
        }
        connection.wire.flush()?;
        Ok(taken.len())
    }

    /// Decodes the whole chunks under a patch into the arena, and waits for them.
    pub fn warm(&self, patch: &Patch, options: &ReadOptions) -> Result<()> {
        self.bind([&patch.image])?;
        let cutouts: Vec<_> = Plan::new(patch, options)?.cutouts().collect();
        let daemon = &self.daemon;
        daemon
            .with_connection(|connection| transfer::run(daemon, connection, &cutouts, &mut Warmer))
    }
}
