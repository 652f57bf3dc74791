//! The groups of patches that were listed one by one.

use tilecache_protocol::Result;

use super::groups::{GroupPart, Groups, blocks_per_group};
use crate::geometry::blocks::Blocks;

pub struct ListedGroups {
    blocks: Blocks,
    /// The patches' numbers, sorted by block.
    members: Vec<u32>,
    /// The index in `members` at which each group starts.
    starts: Vec<usize>,
    sizes: Vec<u64>,
}

impl ListedGroups {
    pub fn new(blocks: Blocks) -> Self {
        let (members, block_sizes) = blocks.patches_by_block();
        let groups = block_sizes.chunks(blocks_per_group(block_sizes.len() as u64) as usize);
        let sizes: Vec<u64> = groups.map(|group| group.iter().sum()).collect();
        let next = |end: &mut usize, &size| Some(std::mem::replace(end, *end + size as usize));
        Self { blocks, members, starts: sizes.iter().scan(0, next).collect(), sizes }
    }
}

impl Groups for ListedGroups {
    fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    fn expand(&self, parts: &[GroupPart]) -> Result<(Vec<u64>, Blocks)> {
        let members = |GroupPart { group, patches }: &GroupPart| {
            &self.members[self.starts[*group]..][patches.start as usize..patches.end as usize]
        };
        let numbers: Vec<u32> = parts.iter().flat_map(members).copied().collect();
        Ok((numbers.iter().copied().map(u64::from).collect(), self.blocks.select(&numbers)))
    }
}
