//! The building blocks of packet headers: a bit-stuffed reader, and tag trees.

/// Reads packet header bits, most significant first. A byte after 0xFF holds only seven bits.
pub struct HeaderBits<'a> {
    rest: &'a [u8],
    byte: u8,
    bit_count: u32,
}

impl<'a> HeaderBits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, byte: 0, bit_count: 0 }
    }

    pub fn bit(&mut self) -> Option<bool> {
        if self.bit_count == 0 {
            self.bit_count = if self.byte == 0xFF { 7 } else { 8 };
            self.byte = *self.rest.split_off_first()?;
        }
        self.bit_count -= 1;
        Some(self.byte >> self.bit_count & 1 == 1)
    }

    pub fn number(&mut self, bits: u32) -> Option<u32> {
        (0..bits).try_fold(0, |number, _| Some(number << 1 | u32::from(self.bit()?)))
    }

    /// The bytes after the packet header, without the stuffed byte that follows a final 0xFF.
    pub fn finish(self) -> Option<&'a [u8]> {
        self.rest.get(usize::from(self.byte == 0xFF)..)
    }
}

/// A tag tree node, whose value is the minimum of the leaves below it.
#[derive(Clone, Copy, Default)]
pub struct TagNode {
    /// A lower bound on the node's value, which is exact once `is_known` is set.
    lower_bound: u32,
    is_known: bool,
}

/// The width and height of a tag tree over a grid of code blocks. Nodes are stored root first.
#[derive(Clone, Copy)]
pub struct TagTree(pub [usize; 2]);

impl TagTree {
    /// For each level from the root down: the shift from a leaf to its node, and the level's size.
    fn levels(self) -> impl Iterator<Item = (u32, [usize; 2])> {
        let height = self.0[0].max(self.0[1]).next_power_of_two().ilog2();
        (0..=height).rev().map(move |shift| (shift, self.0.map(|side| side.div_ceil(1 << shift))))
    }

    pub fn nodes(self) -> usize {
        self.levels().map(|(_, [across, down])| across * down).sum()
    }

    /// Decodes the value of leaf (x, y), stopping once it is known to be at least `limit`.
    pub fn read(
        self,
        mut nodes: &mut [TagNode],
        [x, y]: [usize; 2],
        limit: u32,
        bits: &mut HeaderBits,
    ) -> Option<u32> {
        let mut lower_bound = 0;
        for (shift, [across, down]) in self.levels() {
            let level = nodes.split_off_mut(..across * down)?;
            let node = &mut level[(y >> shift) * across + (x >> shift)];
            node.lower_bound = node.lower_bound.max(lower_bound);
            while !node.is_known && node.lower_bound < limit {
                node.is_known = bits.bit()?;
                node.lower_bound += u32::from(!node.is_known);
            }
            lower_bound = node.lower_bound;
        }
        Some(lower_bound)
    }
}
