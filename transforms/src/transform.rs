//! A list of steps, and what is drawn from it for one sample.

use std::cell::RefCell;

use tilecache_protocol::{Error, Result};

use crate::buffer::{check_buffer, grow_to};
use crate::image::{Layout, Pixels, Rect};
use crate::plan::builder::PassBuilder;
use crate::plan::frame::Frame;
use crate::plan::passes::{Passes, Workspace};
use crate::random::{Rng, mix};
use crate::steps::{self, Step};

/// A thread keeps its working memory for the next sample, unless its images take more than this.
const MAX_RETAINED_BYTES: usize = 64 << 20;

thread_local! {
    /// The passes' memory, and the image that a sample's views are made from.
    static MEMORY: RefCell<(Workspace, Vec<u8>)> = RefCell::default();
}

/// Makes one or more views of an image, by steps with random parameters.
#[derive(Debug)]
pub struct Transform {
    /// The steps that are drawn once for all views.
    shared: Vec<Step>,
    views: Vec<Vec<Step>>,
}

impl Transform {
    /// Parses a JSON list of steps, such as `[{"name": "RandomCrop", "size": 224}]`. The steps have
    /// the names and arguments of the Python classes in `tilecache.transforms`. The last may be
    /// `{"name": "Views", "views": [[...], [...]]}`, with a list of steps for each view.
    pub fn parse(json: &str) -> Result<Self> {
        let (shared, views) = steps::parse::transform(json)?;
        Ok(if views.is_empty() {
            Self { shared: Vec::new(), views: vec![shared] }
        } else {
            Self { shared, views }
        })
    }

    /// The number of images that the transform makes from each input.
    pub fn view_count(&self) -> usize {
        self.views.len()
    }

    /// The layout of each view of `input`, whatever is drawn. Fails if some draw would fail, or if
    /// a view's size or type depends on the draw, since such views cannot share a batch.
    pub fn outputs(&self, input: Layout, channels_first: bool) -> Result<Vec<Layout>> {
        let shared = steps::outcomes(&self.shared, vec![PassBuilder::new(input)?.layout()])?;
        let describe =
            |it: Layout| format!("{} x {} {}", it.size[0], it.size[1], it.sample_type.name());
        let output = |view: &Vec<Step>| match steps::outcomes(view, shared.clone())?[..] {
            [only] => Ok(Layout { channels_first, ..only }),
            ref several => Err(Error::invalid(format!(
                "the transform can give {} or {}, and a batch needs one size and type: end it with \
                 steps that always set them",
                describe(several[0]),
                describe(several[1]),
            ))),
        };
        self.views.iter().map(output).collect()
    }

    /// Draws every random parameter from `key`. Inputs of one size get the same geometry from the
    /// same key, so a mask follows its image. `channels_first` is the order of the outputs.
    pub fn draw(&self, key: u64, input: Layout, channels_first: bool) -> Result<SamplePlan<'_>> {
        let mut rng = Rng(mix(key));
        let mut frames = Vec::with_capacity(self.views.len() + 1);
        let mut draw = |steps, input, channels_first| {
            let mut image = PassBuilder::new(input)?;
            steps::draw(steps, &mut rng.split(), &mut image)?;
            frames.push(image.frame);
            Ok(image.finish(channels_first))
        };
        let has_shared = !self.shared.is_empty();
        let shared =
            has_shared.then(|| draw(&self.shared, input, input.channels_first)).transpose()?;
        let base = shared.as_ref().map_or(input, Passes::output);
        let views = self.views.iter().map(|steps| draw(steps, base, channels_first));
        let views: Vec<Passes> = views.collect::<Result<_>>()?;
        let all_views = views.iter().map(Passes::source).fold(views[0].source(), Rect::union);
        let source = shared.as_ref().map_or(all_views, Passes::source);
        Ok(SamplePlan { input, source, shared, views, frames, channels_first })
    }
}

/// What a [`Transform`] does to one sample, with every random parameter drawn.
pub struct SamplePlan<'a> {
    input: Layout,
    source: Rect,
    shared: Option<Passes<'a>>,
    views: Vec<Passes<'a>>,
    /// The frame of any shared image in the input, and then each view's frame in its own input.
    frames: Vec<Frame>,
    channels_first: bool,
}

impl SamplePlan<'_> {
    /// The part of the input that some view needs.
    pub fn source(&self) -> Rect {
        self.source
    }

    /// For each view, the point of the input at its centre, in pixels from the input's centre.
    pub fn centres(&self) -> impl Iterator<Item = [f64; 2]> {
        let (shared, views) = self.frames.split_at(self.frames.len() - self.views.len());
        views.iter().map(|view| shared.first().unwrap_or(&Frame::IDENTITY).locate(view.centre))
    }

    /// The layout of each view.
    pub fn outputs(&self) -> impl Iterator<Item = Layout> {
        self.views
            .iter()
            .map(|view| Layout { channels_first: self.channels_first, ..view.output() })
    }

    /// Writes each view to the start of its buffer. `input` has the pixels of [`Self::source`].
    pub fn run(&self, input: Pixels, outs: &mut [&mut [u8]]) -> Result<()> {
        if input.layout != (Layout { size: self.source.size, ..self.input }) {
            return Err(Error::invalid(
                "the pixels are not those that the transform was drawn for",
            ));
        }
        if outs.len() != self.views.len() {
            return Err(Error::invalid(format!(
                "give a buffer for each of the {} views",
                self.views.len()
            )));
        }
        for (out, layout) in outs.iter().zip(self.outputs()) {
            check_buffer(out.len(), layout.bytes())?;
        }
        MEMORY.with_borrow_mut(|memory| {
            let result = self.run_in(input, &mut memory.0, &mut memory.1, outs);
            if memory.0.image_bytes() + memory.1.len() > MAX_RETAINED_BYTES {
                *memory = Default::default();
            }
            result
        })
    }

    fn run_in(
        &self,
        input: Pixels,
        workspace: &mut Workspace,
        base: &mut Vec<u8>,
        outs: &mut [&mut [u8]],
    ) -> Result<()> {
        let (base, corner) = match &self.shared {
            None => (input, self.source.origin),
            Some(shared) => {
                let base = grow_to(base, shared.output().bytes())?;
                shared.run(input, workspace, base)?;
                (Pixels::new(base, shared.output())?, [0; 2])
            }
        };
        for (view, out) in self.views.iter().zip(outs) {
            let Rect { origin, size } = view.source();
            let own = Rect { origin: [0, 1].map(|axis| origin[axis] - corner[axis]), size };
            view.run(base.crop(own), workspace, &mut out[..view.output().bytes()])?;
        }
        Ok(())
    }
}
