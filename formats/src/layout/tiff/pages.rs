//! Groups a TIFF's IFDs into images, using only their shapes and their order.
//!
//! A page is a full-resolution IFD with its reductions (reduced-resolution IFDs). Pages of one size
//! and pixel type form a stack: the planes or channels of one image. Reductions follow their own
//! page, or follow a run of pages, level by level.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::pyramid::Pyramid;
use super::raster::Raster;
use crate::error::{damaged, unsupported};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::{Blob, ImageNumbers, Result, Selection, limits};

// Bits of NewSubfileType.
const REDUCED: u64 = 1;
const TRANSPARENCY_MASK: u64 = 4;
/// How many of the latest runs are searched for the page that a reduction belongs to.
const RECENT_RUNS: usize = 8;

pub fn is_reduced(file: &Blob, ifd: &Ifd) -> Result<bool> {
    Ok(ifd.integer_or(file, Tag::NewSubfileType, 0)? & REDUCED != 0)
}

/// IFD 0 and every tiled, reduced-resolution IFD of the main chain, in file order.
pub fn tiled_levels<'a>(tiff: &'a Tiff) -> Result<Vec<&'a Ifd>> {
    let mut levels = vec![tiff.first()];
    for ifd in &tiff.ifds[1..] {
        if ifd.is_tiled() && is_reduced(tiff.file, ifd)? {
            levels.push(ifd);
        }
    }
    Ok(levels)
}

pub fn is_image(file: &Blob, ifd: &Ifd) -> bool {
    let kind = ifd.integer_or(file, Tag::NewSubfileType, 0).unwrap_or(0);
    let tags = [Tag::ImageWidth, Tag::StripOffsets, Tag::TileOffsets];
    kind & TRANSPARENCY_MASK == 0 && tags.into_iter().any(|tag| ifd.get(tag).is_some())
}

/// Whether a SubIFD is a level of its page, and not a label or thumbnail.
pub fn is_level(file: &Blob, sub_ifd: &Ifd, page: &Shape) -> bool {
    let fits = |shape: Shape| shape.could_be_reduction_of(page) && shape.is_level_of(page);
    is_image(file, sub_ifd) && Shape::of(file, sub_ifd).is_ok_and(fits)
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub size: [u64; 2],
    /// SamplesPerPixel, bytes per sample, and SampleFormat.
    pixel_type: [u64; 3],
    tile: Option<[u64; 2]>,
}

impl Shape {
    pub fn of(file: &Blob, ifd: &Ifd) -> Result<Self> {
        let number = |tag, default| ifd.integer_or(file, tag, default);
        let size = [number(Tag::ImageWidth, 0)?, number(Tag::ImageLength, 0)?];
        if size.contains(&0) {
            return Err(damaged!("a directory has no width or no height"));
        }
        let tile = [number(Tag::TileWidth, 0)?, number(Tag::TileLength, 0)?];
        let pixel_type = [
            number(Tag::SamplesPerPixel, 1)?,
            number(Tag::BitsPerSample, 1)?.div_ceil(8),
            number(Tag::SampleFormat, 1)?,
        ];
        Ok(Self { size, pixel_type, tile: ifd.is_tiled().then_some(tile) })
    }

    pub fn area(&self) -> u128 {
        u128::from(self.size[0]) * u128::from(self.size[1])
    }

    /// Whether this could be `page` scaled equally along both axes, unlike a label or macro image.
    fn could_be_reduction_of(&self, page: &Self) -> bool {
        // A size that is a multiple of the tile size may include up to one tile of padding.
        let is_whole_tiles =
            |tile: &[u64; 2]| (0..2).all(|axis| self.size[axis].is_multiple_of(tile[axis]));
        let padding = self.tile.filter(is_whole_tiles).unwrap_or([0; 2]);
        let scale =
            |axis: usize, slack: f64| (self.size[axis] as f64 + slack) / page.size[axis] as f64;
        let [left, top] = [0, 1].map(|axis| scale(axis, -2.0 - padding[axis] as f64));
        let [right, bottom] = [0, 1].map(|axis| scale(axis, 2.0));
        let is_smaller =
            self.area() < page.area() || (self.size == page.size && self.size == padding);
        self.pixel_type == page.pixel_type
            && is_smaller
            && left.max(top) <= 1.02 * right.min(bottom)
    }

    /// Whether a reduction is a level of `page`. If only `page` is tiled, it is a thumbnail.
    fn is_level_of(&self, page: &Self) -> bool {
        self.tile.is_some() || page.tile.is_none()
    }
}

#[derive(Clone)]
pub struct Page<'a> {
    pub file: &'a Blob,
    pub ifd: &'a Ifd,
    pub reductions: Vec<&'a Ifd>,
}

pub struct Stack<'a> {
    pub shape: Shape,
    pub pages: Vec<Page<'a>>,
}

/// Consecutive pages of one stack, and the reductions that follow them, keyed by size.
struct PageRun<'a> {
    stack: usize,
    pages: Range<usize>,
    reductions: HashMap<[u64; 2], Vec<&'a Ifd>>,
}

/// Groups IFDs into stacks. `ifds` are in file order, each with whether the file marks it as
/// reduced. The first IFD is always a page.
pub fn stacks<'a>(
    file: &'a Blob,
    ifds: impl IntoIterator<Item = (&'a Ifd, bool)>,
) -> Result<Vec<Stack<'a>>> {
    let mut stacks = Vec::<Stack>::new();
    let mut stack_by_shape = HashMap::new();
    let mut runs = Vec::<PageRun>::new();
    // The index of the run that received the previous IFD.
    let mut current = 0;
    for (ifd, reduced) in ifds {
        let shape = match (Shape::of(file, ifd), runs.get(current)) {
            (Ok(shape), _) => shape,
            // A damaged page stays in the current stack, so that later planes keep their numbers.
            (Err(_), Some(run)) if !reduced => stacks[run.stack].shape,
            // `Raster::new` gives a more specific error.
            (Err(error), _) => return Err(Raster::new(file, ifd).err().unwrap_or(error)),
        };
        if reduced && let Some(owner) = owner(&shape, current, &runs, &stacks) {
            if shape.is_level_of(&stacks[runs[owner].stack].shape) {
                runs[owner].reductions.entry(shape.size).or_default().push(ifd);
                current = owner;
            }
            continue;
        }
        let stack = *stack_by_shape.entry((shape.size, shape.pixel_type)).or_insert(stacks.len());
        if stack == stacks.len() {
            stacks.push(Stack { shape, pages: Vec::new() });
        }
        let page = stacks[stack].pages.len();
        stacks[stack].pages.push(Page { file, ifd, reductions: Vec::new() });
        match runs.last_mut() {
            Some(run) if run.stack == stack && run.reductions.is_empty() => run.pages.end += 1,
            _ => runs.push(PageRun { stack, pages: page..page + 1, reductions: HashMap::new() }),
        }
        current = runs.len() - 1;
    }
    for run in runs {
        let pages = &mut stacks[run.stack].pages[run.pages];
        // Drop a level that some pages lack, because the rest cannot be matched to their pages.
        let count = pages.len();
        for level in run.reductions.into_values().filter(|level| level.len() % count == 0) {
            for (number, reduction) in level.into_iter().enumerate() {
                pages[number % count].reductions.push(reduction);
            }
        }
    }
    Ok(stacks)
}

/// The index of the run that a reduction belongs to. Pages such as a thumbnail may lie between.
fn owner(reduction: &Shape, current: usize, runs: &[PageRun], stacks: &[Stack]) -> Option<usize> {
    let shape = |run: &usize| Some(stacks[runs.get(*run)?.stack].shape);
    let recent = (0..runs.len()).rev().take(RECENT_RUNS);
    let candidates = [current].into_iter().chain(recent).chain([0]);
    let fitting = candidates
        .filter(|run| shape(run).is_some_and(|page| reduction.could_be_reduction_of(&page)));
    fitting.min_by_key(|run| shape(run).map(|page| page.tile.is_some() != reduction.tile.is_some()))
}

pub fn select(mut stacks: Vec<Stack>, selection: Selection) -> Result<(Stack, ImageNumbers)> {
    let selected = selection.image_number(stacks.len())?;
    let areas: Vec<_> = stacks.iter().map(|stack| stack.shape.area()).collect();
    Ok((stacks.swap_remove(selected), ImageNumbers::new(selected, &areas)))
}

/// Builds a pyramid from `pages`, which lists the channels of plane 0, then of plane 1, and so on.
/// The levels are the first page and its reductions, largest first.
pub fn pyramid(pages: &[Page], planes: usize) -> Result<Pyramid> {
    let size = |file, ifd| Shape::of(file, ifd).ok().map(|shape| shape.size);
    let mut sizes = Vec::from_iter(pages[0].reductions.iter().map(|ifd| size(pages[0].file, ifd)));
    sizes.sort_by_key(|size| Reverse(*size));
    limits::check("the number of levels", sizes.len() as u64 + 1, limits::MAX_LEVELS)?;
    let count = (sizes.len() as u64 + 1) * pages.len() as u64;
    limits::check("the number of directories", count, limits::MAX_DIRECTORIES)?;

    let mut levels = vec![Vec::new(); sizes.len() + 1];
    for Page { file, ifd, reductions } in pages {
        levels[0].push(Raster::new(file, ifd));
        let mut reductions: Vec<_> = reductions.iter().map(|&ifd| (size(file, ifd), ifd)).collect();
        for (level_size, level) in sizes.iter().zip(&mut levels[1..]) {
            level.push(match reductions.iter().position(|(size, _)| size == level_size) {
                Some(at) => Raster::new(file, reductions.remove(at).1),
                None => Err(unsupported!("the plane lacks this level: read a finer level")),
            });
        }
    }
    Pyramid::new(levels, planes)
}
