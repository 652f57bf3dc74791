//! Which source pixel each output pixel shows, along one axis.

use std::ops::Range;

use crate::kernels::gather::OUTSIDE;

#[derive(Clone, Debug)]
pub enum IndexMap {
    /// Consecutive pixels, which is all that crops and flips need.
    Run { range: Range<usize>, is_reversed: bool },
    /// Any pixels, or `OUTSIDE`.
    Table(Vec<usize>),
}

impl IndexMap {
    pub fn identity(len: usize) -> Self {
        Self::Run { range: 0..len, is_reversed: false }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self, Self::Run { range: Range { start: 0, .. }, is_reversed: false })
    }

    fn get(&self, at: usize) -> usize {
        match self {
            _ if at == OUTSIDE => OUTSIDE,
            Self::Run { range, is_reversed: false } => range.start + at,
            Self::Run { range, is_reversed: true } => range.end - 1 - at,
            Self::Table(indexes) => indexes[at],
        }
    }

    /// Keeps only these output pixels.
    pub fn crop(&mut self, kept: Range<usize>) {
        let first = self.get(kept.start).min(self.get(kept.end - 1));
        match self {
            Self::Run { range, .. } => *range = first..first + kept.len(),
            Self::Table(indexes) => *indexes = indexes[kept].to_vec(),
        }
    }

    pub fn flip(&mut self) {
        match self {
            Self::Run { is_reversed, .. } => *is_reversed = !*is_reversed,
            Self::Table(indexes) => indexes.reverse(),
        }
    }

    /// Replaces the output pixels with those of them that `chosen` names.
    pub fn select(&mut self, chosen: impl Iterator<Item = usize>) {
        *self = Self::Table(chosen.map(|at| self.get(at)).collect());
    }

    /// Returns the range of source pixels in use, and renumbers the source from its start.
    pub fn trim(&mut self) -> Range<usize> {
        match self {
            Self::Run { range, .. } => std::mem::replace(range, 0..range.len()),
            Self::Table(indexes) => {
                let inside = || indexes.iter().copied().filter(|&at| at != OUTSIDE);
                let (first, last) = (inside().min().unwrap_or(0), inside().max().unwrap_or(0));
                indexes.iter_mut().filter(|at| **at != OUTSIDE).for_each(|at| *at -= first);
                first..last + 1
            }
        }
    }

    /// Undoes the flip of a run, and returns whether there was one.
    pub fn take_flip(&mut self) -> bool {
        match self {
            Self::Run { is_reversed, .. } => std::mem::take(is_reversed),
            Self::Table(_) => false,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Run { range, .. } => range.len(),
            Self::Table(indexes) => indexes.len(),
        }
    }

    pub fn indexes(&self) -> Vec<usize> {
        (0..self.len()).map(|at| self.get(at)).collect()
    }
}
