//! Reads thumbnails of whole slides.

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{AssociatedImage, Error, ErrorKind, ImageKind, Result};

use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Patch, ReadOptions};

/// The side, in thumbnail pixels, of the square cells in which a damaged slide is read.
const CELL_SIDE: usize = 32;
/// The magnifications at which a failed cell is retried, so that it comes from a finer level.
const ZOOMS: [usize; 4] = [1, 2, 4, 8];

/// A thumbnail for tissue detection and previews, in which damage blanks only the affected part.
pub struct Thumbnail {
    /// Pixels with the image's channels and sample type. Missing and unreadable pixels are zero.
    pub pixels: Vec<u8>,
    pub size: [usize; 2],
    /// The error, if part of the slide was unreadable at every magnification.
    pub damage: Option<Error>,
}

fn options(size: [usize; 2]) -> ReadOptions {
    ReadOptions { fill: vec![0.0], ..ReadOptions::new(size.map(|side| side as u32)) }
}

/// The downsample and size of a thumbnail that fits in `fit`, and a handle to read it from. The
/// handle's mpp is 1, so that a read's mpp is its downsample.
fn plan_thumbnail(image: &Image, fit: [u32; 2]) -> Result<(f64, [usize; 2], Image)> {
    image.expect(ImageKind::Slide)?;
    if fit.contains(&0) {
        return Err(image.invalid("the size must be a positive width and height"));
    }
    let sides = [0, 1].map(|axis| f64::from(image.levels()[0].size[axis]));
    let downsample = (0..2).map(|axis| sides[axis] / f64::from(fit[axis])).fold(1.0, f64::max);
    let size = sides.map(|side| (side / downsample).round_ties_even().max(1.0) as usize);
    Ok((downsample, size, image.with_mpp(1.0)?))
}

impl Client {
    /// Reads a whole slide, downscaled to fit in `fit`, which is (width, height).
    pub fn thumbnail(&self, slide: &Image, fit: [u32; 2]) -> Result<AssociatedImage> {
        let (downsample, size, slide) = plan_thumbnail(slide, fit)?;
        let [width, height] = size.map(|side| side as u32);
        let patch = Patch::new(&slide, [0, 0]).mpp(downsample);
        let pixels = self.read(&patch, &ReadOptions::new([width, height]))?;
        let (channels, sample_type) = (slide.info().channels, slide.info().sample_type);
        Ok(AssociatedImage { width, height, channels, sample_type, pixels })
    }
}

impl Thumbnail {
    pub fn read(client: &Client, image: &Image, plane: u32, fit: [u32; 2]) -> Result<Self> {
        let (downsample, size, image) = plan_thumbnail(image, fit)?;
        match client.read(&Patch::new(&image, [0, 0]).plane(plane).mpp(downsample), &options(size))
        {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                Self::read_in_cells(client, &image, plane, downsample, size)
            }
            pixels => Ok(Self { pixels: pixels?, size, damage: None }),
        }
    }

    fn read_in_cells(
        client: &Client,
        image: &Image,
        plane: u32,
        downsample: f64,
        size: [usize; 2],
    ) -> Result<Self> {
        let pixel_bytes = image.info().pixel_bytes();
        ensure_room(size[0] * size[1] * pixel_bytes)?;
        let pixels = vec![0; size[0] * size[1] * pixel_bytes];
        let mut thumbnail = Self { pixels, size, damage: None };
        let row = |y| (0..size[0]).step_by(CELL_SIDE).map(move |x| [x, y]);
        let mut failed = Vec::from_iter((0..size[1]).step_by(CELL_SIDE).flat_map(row));
        let cells = failed.len();
        let mut last_level = None;
        for zoom in ZOOMS {
            let mpp = downsample / zoom as f64;
            let options = ReadOptions { fill_errors: true, ..options([CELL_SIDE * zoom; 2]) };
            let level = image.stored_at_mpp(mpp, &options)?.level;
            if last_level.replace(level) == Some(level) {
                continue;
            }
            thumbnail.damage = None;
            let bytes = image.patch_bytes(options.size)?;
            for cells in std::mem::take(&mut failed).chunks(CELL_SIDE) {
                let location = |cell: &[usize; 2]| cell.map(|at| (at as f64 * downsample) as i64);
                let patches = cells
                    .iter()
                    .map(|cell| Patch::new(image, location(cell)).plane(plane).mpp(mpp));
                ensure_room(bytes * cells.len())?;
                let mut read = vec![0; bytes * cells.len()];
                let failures = client.read_batch(&Vec::from_iter(patches), &options, &mut read)?;
                for (&cell, pixels) in cells.iter().zip(read.chunks_exact(bytes)) {
                    thumbnail.paste(cell, pixels, zoom, pixel_bytes);
                }
                for (index, error) in failures {
                    failed.push(cells[index]);
                    thumbnail.damage.get_or_insert(error);
                }
            }
        }
        match thumbnail.damage {
            Some(error) if failed.len() == cells => Err(error),
            _ => Ok(thumbnail),
        }
    }

    fn paste(&mut self, [left, top]: [usize; 2], cell: &[u8], zoom: usize, pixel_bytes: usize) {
        let [width, height] = self.size;
        for y in 0..CELL_SIDE.min(height - top) {
            for x in 0..CELL_SIDE.min(width - left) {
                let from =
                    ((y * zoom + zoom / 2) * CELL_SIDE * zoom + x * zoom + zoom / 2) * pixel_bytes;
                let to = ((top + y) * width + left + x) * pixel_bytes;
                self.pixels[to..][..pixel_bytes].copy_from_slice(&cell[from..][..pixel_bytes]);
            }
        }
    }
}
