//! The interface through which a block index sees its patches.

use std::ops::Range;

use tilecache_protocol::Result;

use crate::geometry::blocks::Blocks;

/// A group has as many blocks as keep the number of groups near this limit. An epoch shuffles a
/// list of all groups, so this bounds its memory and its start-up time.
const MAX_GROUPS: u64 = 1 << 20;

pub fn blocks_per_group(blocks: u64) -> u64 {
    blocks.div_ceil(MAX_GROUPS).max(1)
}

/// Some consecutive patches of one group, counted within the group.
#[derive(Clone)]
pub struct GroupPart {
    pub group: usize,
    pub patches: Range<u64>,
}

/// Patches divided into groups, each of one block or of a few consecutive blocks.
pub trait Groups: Send + Sync {
    /// The number of patches in each group. A group may be empty.
    fn sizes(&self) -> &[u64];

    /// The numbers of the patches in `parts`, and those patches in their blocks.
    fn expand(&self, parts: &[GroupPart]) -> Result<(Vec<u64>, Blocks)>;
}
