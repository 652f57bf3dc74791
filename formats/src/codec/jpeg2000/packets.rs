//! Parses every packet header of a codestream (EBCOT tier 2), to locate each code block's bytes.
//! Every function returns `None` for a codestream that may be invalid.

use std::ops::Range;

use super::contexts::Orientation;
use super::markers::Header;
use super::tag_tree::{HeaderBits, TagNode, TagTree};

/// More bit planes would overflow an `i32` coefficient.
const MAX_BIT_PLANES: u32 = 30;
/// Limits code blocks, precincts and packets: tiny ones would take more memory than the pixels.
const MAX_CODE_BLOCKS: usize = 1 << 16;
/// Limits code blocks times layers: each layer visits every block, and may consume no input.
const MAX_BLOCK_VISITS: usize = 1 << 20;

/// What the packet headers say about one code block.
pub struct CodeBlock {
    /// The code block's column and row ranges in its subband.
    pub area: [Range<usize>; 2],
    pub bit_planes: u32,
    pub passes: u32,
    /// The standard's Lblock: the width in bits of the length field for one coding pass.
    lblock: u32,
    /// The indices of the code block's first and last contributions, valid if `passes` is not zero.
    contributions: [usize; 2],
}

/// The bytes that one packet contributes to a code block, linked to the block's next contribution.
struct Contribution {
    bytes: Range<usize>,
    next: usize,
}

/// The code blocks of one subband within one precinct.
pub struct PrecinctBand {
    pub component: usize,
    pub resolution: usize,
    pub orientation: Orientation,
    pub step_size: f32,
    bit_planes: u32,
    pub code_blocks: Range<usize>,
    tree: TagTree,
    /// The index of the inclusion tag tree's first node. The zero bit plane tag tree follows it.
    nodes: usize,
}

struct Precinct {
    component: usize,
    resolution: usize,
    /// The row and column of the precinct's first pixel on the reference grid.
    corner: [usize; 2],
    bands: Range<usize>,
}

#[derive(Default)]
pub struct PacketIndex {
    pub bands: Vec<PrecinctBand>,
    pub code_blocks: Vec<CodeBlock>,
    contributions: Vec<Contribution>,
    precincts: Vec<Precinct>,
    nodes: Vec<TagNode>,
    /// For each packet: its sort key in the progression order, its precinct and its layer.
    order: Vec<([usize; 5], usize, u32)>,
}

/// The size of a subband whose resolution level has the given `size`.
fn band_size(size: [usize; 2], orientation: Orientation) -> [usize; 2] {
    if orientation == Orientation::LL {
        return size;
    }
    [0, 1].map(|axis| (size[axis] + usize::from(!orientation.is_high()[axis])) / 2)
}

impl PacketIndex {
    pub fn capacity(&self) -> usize {
        size_of::<CodeBlock>() * (self.code_blocks.capacity() + self.order.capacity())
            + size_of::<PrecinctBand>() * (self.bands.capacity() + self.precincts.capacity())
            + size_of::<Contribution>() * (self.contributions.capacity() + self.nodes.capacity())
    }

    pub fn read(&mut self, header: &Header) -> Option<()> {
        self.bands.clear();
        self.code_blocks.clear();
        self.contributions.clear();
        self.precincts.clear();
        self.nodes.clear();
        for component in 0..header.components().len() {
            for resolution in 0..=header.levels {
                self.add_precincts(header, component, resolution)?;
            }
        }
        self.sort_packets(header)?;
        let mut at = 0;
        for packet in 0..self.order.len() {
            let (_, precinct, layer) = self.order[packet];
            at = self.read_packet(header.packets, at, precinct, layer)?;
        }
        (at == header.packets.len()).then_some(())
    }

    /// The bytes of a code block that has passes. Several layers are concatenated in `joined`.
    pub fn bytes<'a>(
        &self,
        block: &CodeBlock,
        packets: &'a [u8],
        joined: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        let [mut at, last] = block.contributions;
        if at == last {
            return &packets[self.contributions[at].bytes.clone()];
        }
        joined.clear();
        loop {
            joined.extend_from_slice(&packets[self.contributions[at].bytes.clone()]);
            if at == last {
                return joined;
            }
            at = self.contributions[at].next;
        }
    }

    fn add_precincts(
        &mut self,
        header: &Header,
        component: usize,
        resolution: usize,
    ) -> Option<()> {
        let size = header.size_at(component, resolution);
        let sides = header.precinct(resolution);
        let subsampling = header.components()[component].subsampling;
        for y in 0..size[1].div_ceil(1 << sides[1]) {
            for x in 0..size[0].div_ceil(1 << sides[0]) {
                let first = self.bands.len();
                let orientations = match resolution {
                    0 => &[Orientation::LL][..],
                    _ => &[Orientation::HL, Orientation::LH, Orientation::HH],
                };
                for &orientation in orientations {
                    self.add_band(header, component, resolution, orientation, [x, y])?;
                }
                let pixel = |axis: usize, at: usize| {
                    (at * subsampling[axis]) << (sides[axis] as usize + header.levels - resolution)
                };
                let corner = [pixel(1, y), pixel(0, x)];
                let bands = first..self.bands.len();
                self.precincts.push(Precinct { component, resolution, corner, bands });
            }
        }
        Some(())
    }

    fn add_band(
        &mut self,
        header: &Header,
        component: usize,
        resolution: usize,
        orientation: Orientation,
        precinct: [usize; 2],
    ) -> Option<()> {
        let size = band_size(header.size_at(component, resolution), orientation);
        let sides = header.precinct(resolution).map(|side| side - u32::from(resolution > 0));
        let block_size = [0, 1].map(|axis| 1 << header.block[axis].min(sides[axis]));
        let [columns, rows] = [0, 1].map(|axis| {
            let edge = |at: usize| (at << sides[axis]).min(size[axis]);
            edge(precinct[axis])..edge(precinct[axis] + 1)
        });
        let tree =
            TagTree([columns.len().div_ceil(block_size[0]), rows.len().div_ceil(block_size[1])]);
        let code_blocks = self.code_blocks.len()..self.code_blocks.len() + tree.0[0] * tree.0[1];
        if code_blocks.end.max(self.bands.len()) > MAX_CODE_BLOCKS {
            return None;
        }
        for y in rows.clone().step_by(block_size[1]) {
            for x in columns.clone().step_by(block_size[0]) {
                let area =
                    [x..columns.end.min(x + block_size[0]), y..rows.end.min(y + block_size[1])];
                let block =
                    CodeBlock { area, bit_planes: 0, passes: 0, lblock: 3, contributions: [0; 2] };
                self.code_blocks.push(block);
            }
        }
        let subband = 3 * resolution.saturating_sub(1) + orientation as usize;
        let quantiser = header.components()[component].quantiser(subband)?;
        let nodes = self.nodes.len();
        self.nodes.resize(nodes + 2 * tree.nodes(), TagNode::default());
        self.bands.push(PrecinctBand {
            component,
            resolution,
            orientation,
            step_size: quantiser.step_size,
            bit_planes: quantiser.bit_planes,
            code_blocks,
            tree,
            nodes,
        });
        Some(())
    }

    fn sort_packets(&mut self, header: &Header) -> Option<()> {
        if self.precincts.len() * header.layers > MAX_CODE_BLOCKS.min(header.packets.len())
            || self.code_blocks.len() * header.layers > MAX_BLOCK_VISITS
        {
            return None;
        }
        self.order.clear();
        for (number, precinct) in self.precincts.iter().enumerate() {
            let Precinct { component, resolution, corner: [y, x], .. } = *precinct;
            for layer in 0..header.layers {
                let key = match header.progression {
                    0 => [layer, resolution, component, y, x],
                    1 => [resolution, layer, component, y, x],
                    2 => [resolution, y, x, component, layer],
                    3 => [y, x, component, resolution, layer],
                    _ => [component, y, x, resolution, layer],
                };
                self.order.push((key, number, layer as u32));
            }
        }
        self.order.sort_unstable();
        Some(())
    }

    /// Reads the packet at offset `start`, and returns the offset of its end.
    fn read_packet(
        &mut self,
        packets: &[u8],
        start: usize,
        precinct: usize,
        layer: u32,
    ) -> Option<usize> {
        let mut bits = HeaderBits::new(&packets[start..]);
        let first = self.contributions.len();
        let is_empty = !bits.bit()?;
        for band in self.bands[self.precincts[precinct].bands.clone()].iter().filter(|_| !is_empty)
        {
            let nodes = &mut self.nodes[band.nodes..];
            let (inclusion_nodes, zero_bit_plane_nodes) = nodes.split_at_mut(band.tree.nodes());
            for (number, block) in self.code_blocks[band.code_blocks.clone()].iter_mut().enumerate()
            {
                let leaf = [number % band.tree.0[0], number / band.tree.0[0]];
                let contribution = self.contributions.len();
                if block.passes > 0 {
                    if !bits.bit()? {
                        continue;
                    }
                    self.contributions[block.contributions[1]].next = contribution;
                } else {
                    if band.tree.read(inclusion_nodes, leaf, layer + 1, &mut bits)? > layer {
                        continue;
                    }
                    let zero_bit_planes =
                        band.tree.read(zero_bit_plane_nodes, leaf, band.bit_planes, &mut bits)?;
                    block.bit_planes = band.bit_planes.checked_sub(zero_bit_planes)?;
                    block.contributions[0] = contribution;
                }
                block.contributions[1] = contribution;
                self.contributions
                    .push(Contribution { bytes: 0..block.read_passes(&mut bits)?, next: 0 });
            }
        }
        let mut at = packets.len() - bits.finish()?.len();
        for Contribution { bytes, .. } in &mut self.contributions[first..] {
            *bytes = at..at + bytes.len();
            at = bytes.end;
        }
        (at <= packets.len()).then_some(at)
    }
}

impl CodeBlock {
    /// Reads the number of coding passes that a packet adds, and returns their length in bytes.
    fn read_passes(&mut self, bits: &mut HeaderBits) -> Option<usize> {
        // In the pass count's codeword (table B.4), a field of all ones is followed by another.
        let mut passes = 1;
        for width in [1, 1, 2, 5, 7] {
            let field = bits.number(width)?;
            passes += field;
            if field != (1 << width) - 1 {
                break;
            }
        }
        self.passes += passes;
        while bits.bit()? {
            self.lblock += 1;
        }
        let width = self.lblock + passes.ilog2();
        if self.bit_planes > MAX_BIT_PLANES || self.passes + 2 > 3 * self.bit_planes || width > 31 {
            return None;
        }
        Some(bits.number(width)? as usize)
    }
}
