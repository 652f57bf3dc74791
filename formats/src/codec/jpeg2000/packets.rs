//! Parses every packet header of a codestream (EBCOT tier 2), to locate each code block's bytes.
//!
//! Every function returns `None` for a codestream that may be invalid.

use std::ops::Range;

use super::contexts::Orientation;
use super::markers::Header;
use super::tags::{Bits, Node, Tree};

/// More bit planes would overflow an `i32` coefficient.
const MOST_PLANES: u32 = 30;
/// Limits code blocks, precincts and packets: tiny ones would take more memory than the pixels.
const MOST_BLOCKS: usize = 1 << 16;
/// Limits code blocks times layers. Each layer visits every code block, possibly consuming no
/// input.
const MOST_VISITS: usize = 1 << 20;

/// What the packet headers say about one code block.
pub struct Entry {
    /// The code block's column and row ranges in its subband.
    pub area: [Range<usize>; 2],
    pub planes: u32,
    pub passes: u32,
    /// The standard's Lblock: the width in bits of the length field for one coding pass.
    length_bits: u32,
    /// The indices of the code block's first and last contributions, valid if `passes` is not zero.
    pieces: [usize; 2],
}

/// The bytes that one packet contributes to a code block, linked to the block's next contribution.
struct Piece {
    bytes: Range<usize>,
    next: usize,
}

/// The code blocks of one subband within one precinct.
pub struct Part {
    pub component: usize,
    pub resolution: usize,
    pub orientation: Orientation,
    pub step: f32,
    planes: u32,
    pub entries: Range<usize>,
    tree: Tree,
    /// The index in [`PacketIndex::nodes`] of the inclusion tag tree. The zero bit plane tree
    /// follows.
    nodes: usize,
}

struct Precinct {
    component: usize,
    resolution: usize,
    /// The row and column of the precinct's first pixel on the reference grid.
    corner: [usize; 2],
    parts: Range<usize>,
}

#[derive(Default)]
pub struct Index {
    pub parts: Vec<Part>,
    pub entries: Vec<Entry>,
    pieces: Vec<Piece>,
    precincts: Vec<Precinct>,
    nodes: Vec<Node>,
    /// For each packet: its sort key in the progression order, its precinct and its layer.
    order: Vec<([usize; 5], usize, u32)>,
}

/// The size of a subband whose resolution level has the given `size`.
fn band_size(size: [usize; 2], orientation: Orientation) -> [usize; 2] {
    if orientation == Orientation::Low {
        return size;
    }
    [0, 1].map(|axis| (size[axis] + usize::from(!orientation.is_high()[axis])) / 2)
}

impl Index {
    pub fn capacity(&self) -> usize {
        size_of::<Entry>() * (self.entries.capacity() + self.order.capacity())
            + size_of::<Part>() * (self.parts.capacity() + self.precincts.capacity())
            + size_of::<Piece>() * (self.pieces.capacity() + self.nodes.capacity())
    }

    pub fn read(&mut self, header: &Header) -> Option<()> {
        self.parts.clear();
        self.entries.clear();
        self.pieces.clear();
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

    /// The bytes of a code block with at least one pass. Several layers are concatenated in
    /// `joined`.
    pub fn bytes<'a>(&self, entry: &Entry, packets: &'a [u8], joined: &'a mut Vec<u8>) -> &'a [u8] {
        let [mut at, last] = entry.pieces;
        if at == last {
            return &packets[self.pieces[at].bytes.clone()];
        }
        joined.clear();
        loop {
            joined.extend_from_slice(&packets[self.pieces[at].bytes.clone()]);
            if at == last {
                return joined;
            }
            at = self.pieces[at].next;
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
        let step = header.components()[component].step;
        for y in 0..size[1].div_ceil(1 << sides[1]) {
            for x in 0..size[0].div_ceil(1 << sides[0]) {
                let first = self.parts.len();
                let orientations = match resolution {
                    0 => &[Orientation::Low][..],
                    _ => &[Orientation::Across, Orientation::Down, Orientation::Both],
                };
                for &orientation in orientations {
                    self.add_part(header, component, resolution, orientation, [x, y])?;
                }
                let pixel = |axis: usize, at: usize| {
                    (at * step[axis]) << (sides[axis] as usize + header.levels - resolution)
                };
                let corner = [pixel(1, y), pixel(0, x)];
                let parts = first..self.parts.len();
                self.precincts.push(Precinct { component, resolution, corner, parts });
            }
        }
        Some(())
    }

    fn add_part(
        &mut self,
        header: &Header,
        component: usize,
        resolution: usize,
        orientation: Orientation,
        precinct: [usize; 2],
    ) -> Option<()> {
        let size = band_size(header.size_at(component, resolution), orientation);
        let sides = header.precinct(resolution).map(|side| side - u32::from(resolution > 0));
        let block = [0, 1].map(|axis| 1 << header.block[axis].min(sides[axis]));
        let [columns, rows] = [0, 1].map(|axis| {
            let edge = |at: usize| (at << sides[axis]).min(size[axis]);
            edge(precinct[axis])..edge(precinct[axis] + 1)
        });
        let tree = Tree([columns.len().div_ceil(block[0]), rows.len().div_ceil(block[1])]);
        let entries = self.entries.len()..self.entries.len() + tree.0[0] * tree.0[1];
        if entries.end.max(self.parts.len()) > MOST_BLOCKS {
            return None;
        }
        for y in rows.clone().step_by(block[1]) {
            for x in columns.clone().step_by(block[0]) {
                let area = [x..columns.end.min(x + block[0]), y..rows.end.min(y + block[1])];
                let entry = Entry { area, planes: 0, passes: 0, length_bits: 3, pieces: [0; 2] };
                self.entries.push(entry);
            }
        }
        let band = 3 * resolution.saturating_sub(1) + orientation as usize;
        let quantiser = header.components()[component].quantiser(band)?;
        let nodes = self.nodes.len();
        self.nodes.resize(nodes + 2 * tree.nodes(), Node::default());
        self.parts.push(Part {
            component,
            resolution,
            orientation,
            step: quantiser.step,
            planes: quantiser.planes,
            entries,
            tree,
            nodes,
        });
        Some(())
    }

    fn sort_packets(&mut self, header: &Header) -> Option<()> {
        if self.precincts.len() * header.layers > MOST_BLOCKS.min(header.packets.len())
            || self.entries.len() * header.layers > MOST_VISITS
        {
            return None;
        }
        self.order.clear();
        for (number, precinct) in self.precincts.iter().enumerate() {
            let Precinct { component, resolution, corner: [y, x], .. } = *precinct;
            for layer in 0..header.layers {
                let place = match header.progression {
                    0 => [layer, resolution, component, y, x],
                    1 => [resolution, layer, component, y, x],
                    2 => [resolution, y, x, component, layer],
                    3 => [y, x, component, resolution, layer],
                    _ => [component, y, x, resolution, layer],
                };
                self.order.push((place, number, layer as u32));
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
        let mut bits = Bits::new(&packets[start..]);
        let first = self.pieces.len();
        let is_empty = !bits.bit()?;
        for part in self.parts[self.precincts[precinct].parts.clone()].iter().filter(|_| !is_empty)
        {
            let nodes = &mut self.nodes[part.nodes..];
            let (layers, zeros) = nodes.split_at_mut(part.tree.nodes());
            for (number, entry) in self.entries[part.entries.clone()].iter_mut().enumerate() {
                let place = [number % part.tree.0[0], number / part.tree.0[0]];
                let piece = self.pieces.len();
                if entry.passes > 0 {
                    if !bits.bit()? {
                        continue;
                    }
                    self.pieces[entry.pieces[1]].next = piece;
                } else {
                    if part.tree.read(layers, place, layer + 1, &mut bits)? > layer {
                        continue;
                    }
                    let zero_planes = part.tree.read(zeros, place, part.planes, &mut bits)?;
                    entry.planes = part.planes.checked_sub(zero_planes)?;
                    entry.pieces[0] = piece;
                }
                entry.pieces[1] = piece;
                self.pieces.push(Piece { bytes: 0..entry.read_passes(&mut bits)?, next: 0 });
            }
        }
        let mut at = packets.len() - bits.finish()?.len();
        for Piece { bytes, .. } in &mut self.pieces[first..] {
            *bytes = at..at + bytes.len();
            at = bytes.end;
        }
        (at <= packets.len()).then_some(at)
    }
}

impl Entry {
    /// Reads the number of coding passes that a packet adds, and returns their length in bytes.
    fn read_passes(&mut self, bits: &mut Bits) -> Option<usize> {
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
            self.length_bits += 1;
        }
        let width = self.length_bits + passes.ilog2();
        if self.planes > MOST_PLANES || self.passes + 2 > 3 * self.planes || width > 31 {
            return None;
        }
        Some(bits.number(width)? as usize)
    }
}
