//! Tracks the tile pieces that a transfer has not yet delivered.

use std::collections::VecDeque;

use tilecache_protocol::TileKey;

use super::wait::{TransportError, TransportResult};
use crate::geometry::region::TilePiece;
use crate::geometry::scan::ReadaheadHint;

#[derive(Clone, Copy)]
pub struct PendingPiece {
    /// The index of the piece's source region in the transfer.
    pub index: usize,
    pub piece: TilePiece,
    /// The key with which the tile was last looked up or requested.
    pub key: TileKey,
    pub hint: ReadaheadHint,
    /// Whether the piece has been counted as a hit or a miss, so that a retry is not counted.
    pub is_counted: bool,
    /// Daemon deaths while this piece was in flight. After one, the piece is requested alone.
    pub deaths: u8,
    /// How many times the daemon has replied that the image id is out of date.
    pub stale_replies: u8,
}

/// Pending pieces by stage. A connection reuses these queues, so that reads do not allocate them.
#[derive(Default)]
pub struct PieceQueues {
    pub retries: VecDeque<PendingPiece>,
    pub hits: Vec<(PendingPiece, u32)>,
    /// Requested pieces, indexed by ticket.
    in_flight: Vec<Option<PendingPiece>>,
    free_tickets: Vec<u32>,
}

impl PieceQueues {
    /// Records a piece as in flight, and returns the ticket for its request.
    pub fn start_request(&mut self, pending: PendingPiece) -> u32 {
        let ticket = self.free_tickets.pop().unwrap_or_else(|| {
            self.in_flight.push(None);
            self.in_flight.len() as u32 - 1
        });
        self.in_flight[ticket as usize] = Some(pending);
        ticket
    }

    pub fn finish_request(&mut self, ticket: u32) -> TransportResult<PendingPiece> {
        let pending = self.in_flight.get_mut(ticket as usize).and_then(Option::take);
        let pending = pending.ok_or(TransportError::Lost)?;
        self.free_tickets.push(ticket);
        Ok(pending)
    }

    pub fn any_in_flight(&self) -> Option<&PendingPiece> {
        self.in_flight.iter().flatten().next()
    }

    /// After the daemon dies: requeues the hits for a lookup, and returns the pieces in flight.
    pub fn drain_in_flight(&mut self) -> Vec<PendingPiece> {
        self.retries.extend(self.hits.drain(..).map(|(pending, _)| pending));
        self.free_tickets.clear();
        self.in_flight.drain(..).flatten().collect()
    }
}
