//! Which image of a file is meant.

use crate::{Error, ErrorKind, Result};

/// Which image of a file is meant, and by whose rules its levels are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selection {
    /// The image of this number.
    Image(u32),
    /// What OpenSlide makes of the file. If it is no slide at all, the error is `NotFound`.
    OpenSlide,
    /// The first image as handles of version 1 know it: padded levels are whole, and each
    /// page of a stack is a plane.
    Legacy,
}

impl Selection {
    /// The first image, which most files have alone.
    pub const FIRST: Self = Self::Image(0);

    /// The image's number, if a file of `count` images has it.
    pub(crate) fn among(self, count: usize) -> Result<usize> {
        let number = if let Self::Image(number) = self { number as usize } else { 0 };
        if number >= count {
            let last = count.saturating_sub(1);
            let message = format!("there is no image {number}: the images are 0 to {last}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(number)
    }
}
