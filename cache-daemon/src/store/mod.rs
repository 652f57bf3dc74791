//! The daemon's side of the arena: which slot holds what, and which to reuse.

mod eviction;

use tilecache_protocol::arena::{ArenaWriter, Draft};
use tilecache_protocol::slot::SlotContents;

use self::eviction::Policy;

pub struct Store {
    pub arena: ArenaWriter,
    pub policy: Policy,
    pub evictions: u64,
}

impl Store {
    pub fn new(slots: usize) -> std::io::Result<Self> {
        Ok(Self { arena: ArenaWriter::create(slots)?, policy: Policy::new(slots), evictions: 0 })
    }

    /// A slot to write, unless all are locked.
    pub fn allocate(&mut self) -> Option<Draft> {
        let (slot, evicted) = self.policy.take()?;
        if evicted && let Some(old) = self.arena.contents(slot) {
            self.arena.index().remove(old.key.digest(), slot);
            self.evictions += 1;
        }
        self.arena.draft(slot)
    }

    /// Makes a written slot the one that holds its tile. `keep` spares it probation.
    pub fn publish(&mut self, draft: Draft, contents: &SlotContents, keep: bool) -> u32 {
        let (slot, digest) = (draft.slot(), contents.key.digest());
        let replaces = self.arena.find(&contents.key).map(|(old, _)| old);
        draft.publish(contents);
        self.arena.index().insert(digest, slot);
        if let Some(old) = replaces {
            self.arena.index().remove(digest, old);
        }
        self.policy.admit(slot, digest, contents.rect.area() as u32, keep, replaces);
        slot
    }
}
