//! The passes that make one image from another, and the buffers between them.

use tilecache_protocol::Result;

use super::index_map::IndexMap;
use crate::buffer::grow_aligned;
use crate::image::{Layout, Pixels, Rect};
use crate::kernels::pointwise::{self, Operation};
use crate::kernels::resizer::Resizer;
use crate::kernels::weights::Resize;
use crate::kernels::{blur, convert, gather, reorder, transpose};

pub enum Work<'a> {
    Gather { maps: [IndexMap; 2], fill: Vec<u8> },
    Transpose,
    Reorder,
    Resize(Resize),
    Blur { taps: [usize; 2], sigma: f64 },
    Pointwise(Vec<Operation<'a>>),
    CastLabels,
}

pub struct Pass<'a> {
    /// The part of the previous pass's output that this one reads.
    pub source: Rect,
    pub work: Work<'a>,
    pub output: Layout,
}

/// At least one pass, of which each reads the output of the one before.
pub struct Passes<'a>(pub Vec<Pass<'a>>);

/// Memory that passes reuse from one image to the next.
#[derive(Default)]
pub struct Workspace {
    /// The input and the output of a pass in the middle, which swap roles after each pass.
    images: [Vec<u8>; 2],
    resizer: Resizer,
    floats: Vec<f32>,
}

impl Workspace {
    pub fn image_bytes(&self) -> usize {
        self.images.iter().map(Vec::len).sum()
    }
}

impl Passes<'_> {
    /// The part of the input that the passes need.
    pub fn source(&self) -> Rect {
        self.0[0].source
    }

    pub fn output(&self) -> Layout {
        self.0[self.0.len() - 1].output
    }

    /// `input` has the pixels of [`Self::source`], and `out` has the size of [`Self::output`].
    pub fn run(&self, input: Pixels, workspace: &mut Workspace, out: &mut [u8]) -> Result<()> {
        let Workspace { images: [front, back], resizer, floats } = workspace;
        let mut previous: Option<Layout> = None;
        let mut mean_grey = 0.0;
        for (at, Pass { source, work, output }) in self.0.iter().enumerate() {
            let source = match previous {
                None => input,
                Some(layout) => {
                    Pixels::new(grow_aligned(front, layout.bytes())?, layout)?.crop(*source)
                }
            };
            let out = if at + 1 == self.0.len() {
                &mut *out
            } else {
                grow_aligned(back, output.bytes())?
            };
            match work {
                Work::Gather { maps: [x, y], fill } => {
                    gather::gather(source, &x.indexes(), &y.indexes(), fill, out)
                }
                Work::Transpose => transpose::transpose(source, out),
                Work::Reorder => reorder::reorder(source, out),
                Work::Resize(resize) => {
                    resizer.start(resize, *output).and_then(|()| resizer.add(source, out))?
                }
                Work::Blur { taps, sigma } => blur::blur(source, *taps, *sigma, floats, out)?,
                Work::Pointwise(operations) => {
                    pointwise::apply(source, operations, &mut mean_grey, *output, out)
                }
                Work::CastLabels => convert::cast_labels(source, output.sample_type, out),
            }
            std::mem::swap(front, back);
            previous = Some(*output);
        }
        Ok(())
    }
}
