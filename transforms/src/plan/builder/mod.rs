//! Checks each drawn step against the image that it gets, and fuses the steps into passes.

mod geometry;
mod values;

use tilecache_protocol::{Error, Result};

pub use self::geometry::{Interpolation, Padding};
use super::frame::Frame;
use super::index_map::IndexMap;
use super::passes::{Pass, Passes, Work};
use crate::image::{Content, Layout, Rect};
use crate::kernels::pointwise::Operation;
use crate::kernels::resizer::Resizer;
use crate::kernels::weights::{Filter, Resize};

/// The limits of any image that a step is given or makes.
pub const MAX_SIDE: usize = 1 << 20;
const MAX_IMAGE_BYTES: usize = 16 << 30;

/// Geometric steps that are not yet a pass: a resize, a choice of pixels, and a transposition.
struct Geometry {
    filters: Option<[Filter; 2]>,
    maps: [IndexMap; 2],
    /// The pixel that the maps' `OUTSIDE` stands for, if they are padded with a constant.
    fill: Vec<u8>,
    is_transposed: bool,
}

impl Geometry {
    fn identity(size: [usize; 2]) -> Self {
        Self {
            filters: None,
            maps: size.map(IndexMap::identity),
            fill: Vec::new(),
            is_transposed: false,
        }
    }

    /// The map of an axis of the output.
    fn map(&mut self, axis: usize) -> &mut IndexMap {
        &mut self.maps[axis ^ usize::from(self.is_transposed)]
    }
}

pub struct PassBuilder<'a> {
    passes: Vec<Pass<'a>>,
    /// The output of the last pass, or else the input, and the part of it that is still needed.
    stored: Layout,
    needed: Rect,
    /// What is still to be done to that part.
    pending: Geometry,
    /// Where the image after the steps so far lies in the input.
    pub frame: Frame,
}

fn check_size(layout: Layout) -> Result<()> {
    let Layout { size: [width, height], channels, .. } = layout;
    if (1..=MAX_IMAGE_BYTES).contains(&layout.bytes()) && width.max(height) <= MAX_SIDE {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "an image of {width} x {height} pixels and {channels} channels is empty or too large: the \
         limits are {MAX_SIDE} pixels a side and {MAX_IMAGE_BYTES} bytes"
    )))
}

impl<'a> PassBuilder<'a> {
    pub fn new(input: Layout) -> Result<Self> {
        check_size(input)?;
        if input.content == Content::Rgb && input.channels != 3 {
            return Err(Error::invalid(format!("RGB has 3 channels, not {}", input.channels)));
        }
        let (needed, pending) = (Rect::whole(input.size), Geometry::identity(input.size));
        Ok(Self {
            passes: Vec::with_capacity(4),
            stored: input,
            needed,
            pending,
            frame: Frame::IDENTITY,
        })
    }

    /// The image after the steps so far. Its order of channels is not settled until the end.
    pub fn layout(&self) -> Layout {
        let [width, height] = self.pending.maps.each_ref().map(IndexMap::len);
        let size = if self.pending.is_transposed { [height, width] } else { [width, height] };
        Layout { size, ..self.stored }
    }

    pub fn is_mask(&self) -> bool {
        self.stored.content == Content::Mask
    }

    fn push(&mut self, work: Work<'a>, output: Layout) {
        self.passes.push(Pass { source: self.needed, work, output });
        (self.stored, self.needed) = (output, Rect::whole(output.size));
    }

    /// The layout of the part that is needed.
    fn needed_layout(&self) -> Layout {
        Layout { size: self.needed.size, ..self.stored }
    }

    /// Narrows the part that is needed to `rect`, whose coordinates are within that part.
    fn need_only(&mut self, rect: Rect) {
        let origin = [0, 1].map(|axis| self.needed.origin[axis] + rect.origin[axis]);
        self.needed = Rect { origin, size: rect.size };
    }

    /// The last pass, if it is pointwise and all of its output is needed.
    fn open_pointwise(&mut self) -> Option<(&mut Vec<Operation<'a>>, &mut Layout)> {
        match self.passes.last_mut()? {
            Pass { work: Work::Pointwise(operations), output, .. }
                if output.size == self.needed.size =>
            {
                Some((operations, output))
            }
            _ => None,
        }
    }

    fn set_order(&mut self, channels_first: bool) {
        let layout = Layout { channels_first, ..self.needed_layout() };
        if self.stored.channels_first == channels_first || layout.channels == 1 {
            return;
        }
        match self.open_pointwise() {
            Some((_, output)) if layout.channels == 3 => (*output, self.stored) = (layout, layout),
            _ => self.push(Work::Reorder, layout),
        }
    }

    /// Turns the pending geometry into passes. A crop alone needs none.
    fn flush(&mut self) {
        let next = Geometry::identity(self.layout().size);
        let Geometry { filters, mut maps, fill, is_transposed } =
            std::mem::replace(&mut self.pending, next);
        let window = Rect::from_ranges(maps.each_mut().map(IndexMap::trim));
        if let Some(filters) = filters {
            let resize =
                Resize { filters, window, flips: maps.each_mut().map(IndexMap::take_flip) };
            self.need_only(resize.source());
            self.set_order(Resizer::needs_planes(self.stored));
            self.push(Work::Resize(resize), Layout { size: window.size, ..self.stored });
        } else {
            self.need_only(window);
        }
        if !maps.iter().all(IndexMap::is_identity) {
            let size = maps.each_ref().map(IndexMap::len);
            self.push(Work::Gather { maps, fill }, Layout { size, ..self.stored });
        }
        if is_transposed {
            // Planes of bytes are transposed a vector at a time, and whole pixels one at a time.
            self.set_order(self.stored.channels_first || self.stored.sample_type.bytes() == 1);
            let [width, height] = self.needed.size;
            self.push(Work::Transpose, Layout { size: [height, width], ..self.stored });
        }
    }

    pub fn finish(mut self, channels_first: bool) -> Passes<'a> {
        self.flush();
        self.set_order(channels_first);
        let layout = self.needed_layout();
        if self.passes.is_empty() || layout != self.stored {
            self.push(
                Work::Gather { maps: layout.size.map(IndexMap::identity), fill: Vec::new() },
                layout,
            );
        }
        Passes(self.passes)
    }
}

fn check_per_channel(subject: &str, count: usize, channels: usize) -> Result<()> {
    (count == 1 || count == channels).then_some(()).ok_or_else(|| {
        Error::invalid(format!(
            "{subject} {count} values: give one, or one for each of the {channels} channels"
        ))
    })
}
