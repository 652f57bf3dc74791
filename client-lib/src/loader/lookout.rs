//! Announces a job's patches, so that the daemon decodes and holds their tiles before they are read.

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::Result;
use tilecache_protocol::mailbox::{self, Counter, Purpose};

use super::job::Job;
use crate::geometry::plan::Plan;
use crate::geometry::scan::ScanDetector;
use crate::link::announce::{Announcer, fitting};
use crate::link::connection::{Connection, Wire};
use crate::link::wait::{LinkError, LinkResult};

/// A patch that was announced and not yet written.
struct Announced {
    tiles: usize,
    /// The id that its image had.
    image: u64,
}

#[derive(Default)]
pub struct Lookout {
    /// Its own, so that closing it cancels and releases exactly its look-ahead.
    wire: Option<Box<Wire>>,
    /// How many patches were written when it last looked.
    pub written: usize,
    ahead: VecDeque<Announced>,
    scan: ScanDetector,
}

impl Lookout {
    /// Lets go of the patches that are `written`, and announces more.
    pub fn advance(&mut self, job: &Job, written: usize) -> Result<()> {
        let passed = written - std::mem::replace(&mut self.written, written);
        let wire = self.wire.take();
        if written == job.patches.len() {
            return Ok(());
        }
        let before = wire.as_ref().map(|wire| Arc::downgrade(&wire.channel));
        let mut connection = job.daemon.resume(wire)?;
        // A new connection has none of the old one's look-ahead.
        let unbroken =
            before.is_some_and(|before| before.as_ptr() == Arc::as_ptr(&connection.wire.channel));
        self.ahead.drain(..if unbroken { passed.min(self.ahead.len()) } else { self.ahead.len() });
        // Other trouble shows again when the patches are read.
        if let Err(LinkError::Lost) = self.announce(job, &mut connection) {
            job.daemon.reconnect(&mut connection, 1)?;
            self.ahead.clear();
        }
        self.wire = Some(connection.wire);
        Ok(())
    }

    fn announce(&mut self, job: &Job, connection: &mut Connection) -> LinkResult<()> {
        connection.wire.mailbox().set(Counter::Delivered, self.written as u64);
        let mut announcer = Announcer {
            daemon: &job.daemon,
            purpose: Purpose::Ahead,
            scan: &mut self.scan,
            deadline: job.daemon.deadline(),
        };
        let plan = |index: usize| Plan::new(job.patches.get(index)?, &job.options).ok();

        // A patch whose file has changed is announced again, if the file can still be had.
        let forgotten = connection.wire.take_forgotten()?;
        let first = self.written + self.ahead.len();
        let images = job.patches[self.written..first].iter().map(|patch| &patch.image);
        announcer.bind_forgotten(connection, images.clone(), &forgotten)?;
        for ((index, announced), image) in (self.written..).zip(&mut self.ahead).zip(images) {
            if announced.image != image.id()
                && let Some(again) = plan(index)
            {
                announced.image = announcer.announce(connection, &again, None, index as u32)?;
            }
        }

        let announced = self.ahead.iter().map(|patch| patch.tiles).sum();
        let room = mailbox::most_deferred(connection.arena.slots()).saturating_sub(announced);
        let plans = (first..self.written.saturating_add(job.reach())).map_while(plan);
        let plans = fitting(plans, room);
        announcer.bind(connection, &plans, &forgotten)?;
        for (index, next) in (first..).zip(&plans) {
            let image =
                announcer.announce(connection, next, plan(index + 1).as_ref(), index as u32)?;
            self.ahead.push_back(Announced { tiles: next.tiles(), image });
        }
        connection.wire.flush()
    }
}
