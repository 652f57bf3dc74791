//! Sorts a TIFF's directories into images, by their shapes and their order alone.
//!
//! A page is a directory at full resolution, with its reduced copies. Pages of one size and pixel
//! type are a stack: the planes or channels of one image. Copies follow their page, or follow a run
//! of pages, level by level.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::directory::{Directory, Tag};
use super::pyramid::Pyramid;
use super::raster::Raster;
use crate::error::{damaged, unsupported};
use crate::{Blob, ImageNumbers, Result, Selection, limits};

/// Bits of NewSubfileType.
const REDUCED: u64 = 1;
const TRANSPARENCY_MASK: u64 = 4;
/// How many runs back a copy's page is looked for.
const RECENT_RUNS: usize = 8;

pub fn is_reduced(file: &Blob, directory: &Directory) -> Result<bool> {
    Ok(directory.integer_or(file, Tag::NewSubfileType, 0)? & REDUCED != 0)
}

/// Whether it has pixels of its own, and is no transparency mask of another.
pub fn is_picture(file: &Blob, directory: &Directory) -> bool {
    let kind = directory.integer_or(file, Tag::NewSubfileType, 0).unwrap_or(0);
    let tags = [Tag::ImageWidth, Tag::StripOffsets, Tag::TileOffsets];
    kind & TRANSPARENCY_MASK == 0 && tags.into_iter().any(|tag| directory.get(tag).is_some())
}

/// Whether a SubIFD is a level of its page, and no label or thumbnail.
pub fn is_level(file: &Blob, child: &Directory, page: &Shape) -> bool {
    let fits = |shape: Shape| shape.could_be_copy_of(page) && shape.is_level_of(page);
    is_picture(file, child) && Shape::of(file, child).is_ok_and(fits)
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub size: [u64; 2],
    /// Samples per pixel, bytes per sample, and their format.
    pixels: [u64; 3],
    tile: Option<[u64; 2]>,
}

impl Shape {
    pub fn of(file: &Blob, directory: &Directory) -> Result<Self> {
        let number = |tag, default| directory.integer_or(file, tag, default);
        let size = [number(Tag::ImageWidth, 0)?, number(Tag::ImageLength, 0)?];
        if size.contains(&0) {
            return Err(damaged!("a directory has no width or no height"));
        }
        let tile = [number(Tag::TileWidth, 0)?, number(Tag::TileLength, 0)?];
        let pixels = [
            number(Tag::SamplesPerPixel, 1)?,
            number(Tag::BitsPerSample, 1)?.div_ceil(8),
            number(Tag::SampleFormat, 1)?,
        ];
        Ok(Self { size, pixels, tile: directory.is_tiled().then_some(tile) })
    }

    pub fn area(&self) -> u128 {
        u128::from(self.size[0]) * u128::from(self.size[1])
    }

    /// Whether it could be `page`, shrunk alike along both axes. A label or an overview is not.
    fn could_be_copy_of(&self, page: &Self) -> bool {
        // A size of whole tiles may have up to a tile of padding.
        let whole = |tile: &[u64; 2]| (0..2).all(|axis| self.size[axis].is_multiple_of(tile[axis]));
        let padding = self.tile.filter(whole).unwrap_or([0; 2]);
        let scale =
            |axis: usize, slack: f64| (self.size[axis] as f64 + slack) / page.size[axis] as f64;
        let [left, top] = [0, 1].map(|axis| scale(axis, -2.0 - padding[axis] as f64));
        let [right, bottom] = [0, 1].map(|axis| scale(axis, 2.0));
        let is_smaller =
            self.area() < page.area() || (self.size == page.size && self.size == padding);
        self.pixels == page.pixels && is_smaller && left.max(top) <= 1.02 * right.min(bottom)
    }

    /// Whether a copy is a level of `page`. In strips beside a tiled page, it is a thumbnail.
    fn is_level_of(&self, page: &Self) -> bool {
        self.tile.is_some() || page.tile.is_none()
    }
}

#[derive(Clone)]
pub struct Page<'a> {
    pub directory: &'a Directory,
    pub copies: Vec<&'a Directory>,
}

pub struct Stack<'a> {
    pub shape: Shape,
    pub pages: Vec<Page<'a>>,
}

/// Pages of one stack that follow each other, and the copies that follow them, by size.
struct Run<'a> {
    stack: usize,
    pages: Range<usize>,
    copies: HashMap<[u64; 2], Vec<&'a Directory>>,
}

/// Takes directories in file order, each with whether the file calls it reduced. The first one is a
/// page in any case.
pub fn stacks<'a>(
    file: &Blob,
    directories: impl IntoIterator<Item = (&'a Directory, bool)>,
) -> Result<Vec<Stack<'a>>> {
    let mut stacks = Vec::<Stack>::new();
    let mut numbers = HashMap::new();
    let mut runs = Vec::<Run>::new();
    // The run that the last directory went to.
    let mut current = 0;
    for (directory, reduced) in directories {
        let shape = match (Shape::of(file, directory), runs.get(current)) {
            (Ok(shape), _) => shape,
            // A damaged page still takes its number.
            (Err(_), Some(run)) if !reduced => stacks[run.stack].shape,
            // The full check has the better message.
            (Err(error), _) => return Err(Raster::new(file, directory).err().unwrap_or(error)),
        };
        if reduced && let Some(owner) = owner(&shape, current, &runs, &stacks) {
            if shape.is_level_of(&stacks[runs[owner].stack].shape) {
                runs[owner].copies.entry(shape.size).or_default().push(directory);
                current = owner;
            }
            continue;
        }
        let stack = *numbers.entry((shape.size, shape.pixels)).or_insert(stacks.len());
        if stack == stacks.len() {
            stacks.push(Stack { shape, pages: Vec::new() });
        }
        let page = stacks[stack].pages.len();
        stacks[stack].pages.push(Page { directory, copies: Vec::new() });
        match runs.last_mut() {
            Some(run) if run.stack == stack && run.copies.is_empty() => run.pages.end += 1,
            _ => runs.push(Run { stack, pages: page..page + 1, copies: HashMap::new() }),
        }
        current = runs.len() - 1;
    }
    for run in runs {
        let pages = &mut stacks[run.stack].pages[run.pages];
        // Too few copies for the pages cannot be told apart, and reads do without them.
        let count = pages.len();
        for copies in run.copies.into_values().filter(|copies| copies.len() % count == 0) {
            for (number, copy) in copies.into_iter().enumerate() {
                pages[number % count].copies.push(copy);
            }
        }
    }
    Ok(stacks)
}

/// The run that a reduced directory belongs to. A thumbnail in strips may stand between them.
fn owner(copy: &Shape, current: usize, runs: &[Run], stacks: &[Stack]) -> Option<usize> {
    let shape = |run: &usize| Some(stacks[runs.get(*run)?.stack].shape);
    let recent = (0..runs.len()).rev().take(RECENT_RUNS);
    let candidates = [current].into_iter().chain(recent).chain([0]);
    let fitting =
        candidates.filter(|run| shape(run).is_some_and(|page| copy.could_be_copy_of(&page)));
    fitting.min_by_key(|run| shape(run).map(|page| page.tile.is_some() != copy.tile.is_some()))
}

/// The stack that `selection` means, and its place among them all.
pub fn select(mut stacks: Vec<Stack>, selection: Selection) -> Result<(Stack, ImageNumbers)> {
    let own = selection.among(stacks.len())?;
    let areas: Vec<_> = stacks.iter().map(|stack| stack.shape.area()).collect();
    Ok((stacks.swap_remove(own), ImageNumbers::new(own, &areas)))
}

/// `pages` has the channels of plane 0, then those of plane 1, and so on. The levels are those of
/// the first page, largest first.
pub fn pyramid(file: &Blob, pages: &[Page], planes: usize) -> Result<Pyramid> {
    let size = |directory: &Directory| Shape::of(file, directory).ok().map(|shape| shape.size);
    let mut sizes: Vec<_> = pages[0].copies.iter().map(|copy| size(copy)).collect();
    sizes.sort_by_key(|size| Reverse(*size));
    limits::check("the number of levels", sizes.len() as u64 + 1, limits::LEVELS)?;
    let count = (sizes.len() as u64 + 1) * pages.len() as u64;
    limits::check("the number of directories", count, limits::DIRECTORIES)?;

    let mut levels = vec![Vec::new(); sizes.len() + 1];
    for page in pages {
        levels[0].push(Raster::new(file, page.directory));
        let mut copies: Vec<_> = page.copies.iter().map(|&copy| (size(copy), copy)).collect();
        for (wanted, level) in sizes.iter().zip(&mut levels[1..]) {
            level.push(match copies.iter().position(|(size, _)| size == wanted) {
                Some(at) => Raster::new(file, copies.remove(at).1),
                None => Err(unsupported!("the file has no such level of it: read a finer one")),
            });
        }
    }
    Pyramid::new(levels, planes)
}
