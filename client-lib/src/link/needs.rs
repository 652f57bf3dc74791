//! The pieces that a transfer still has to get, by where they are.

use std::collections::VecDeque;

use tilecache_protocol::TileKey;

use super::wait::{LinkError, LinkResult};
use crate::geometry::cutout::Piece;
use crate::geometry::scan::Outlook;

#[derive(Clone, Copy)]
pub struct Need {
    /// Its cutout's index.
    pub cutout: usize,
    pub piece: Piece,
    /// The key under which it was last looked up or requested.
    pub key: TileKey,
    pub outlook: Outlook,
    pub counted: bool,
    /// Daemons that died while it was in flight. Such a need is a suspect, and travels alone.
    pub deaths: u8,
    /// Times that the daemon did not know its image id.
    pub stale: u8,
}

/// A connection keeps these lists, so that reads allocate nothing.
#[derive(Default)]
pub struct Needs {
    pub again: VecDeque<Need>,
    pub hits: Vec<(Need, u32)>,
    /// By ticket.
    in_flight: Vec<Option<Need>>,
    free_tickets: Vec<u32>,
}

impl Needs {
    /// Notes that a need is in flight, and gives it a ticket.
    pub fn send(&mut self, need: Need) -> u32 {
        let ticket = self.free_tickets.pop().unwrap_or_else(|| {
            self.in_flight.push(None);
            self.in_flight.len() as u32 - 1
        });
        self.in_flight[ticket as usize] = Some(need);
        ticket
    }

    pub fn receive(&mut self, ticket: u32) -> LinkResult<Need> {
        let need = self.in_flight.get_mut(ticket as usize).and_then(Option::take);
        let need = need.ok_or(LinkError::Lost)?;
        self.free_tickets.push(ticket);
        Ok(need)
    }

    pub fn any_in_flight(&self) -> Option<&Need> {
        self.in_flight.iter().flatten().next()
    }

    /// The daemon has died. Hits are looked up again, and what was in flight is returned.
    pub fn recall(&mut self) -> Vec<Need> {
        self.again.extend(self.hits.drain(..).map(|(need, _)| need));
        self.free_tickets.clear();
        self.in_flight.drain(..).flatten().collect()
    }
}
