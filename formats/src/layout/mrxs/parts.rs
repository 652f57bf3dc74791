//! Divides a level's images into parts, each of which belongs to one photo.
//!
//! Each level halves and joins 2 x 2 images of the level before it, whatever their overlaps. So in
//! a coarse level, one image holds several photos side by side, which must be placed separately.

use std::ops::Range;

use super::settings::Settings;

/// A part of an image, or all of it.
#[derive(Clone, Copy)]
pub struct Part {
    /// The column and row of the first scanned image that the part covers.
    pub cell: [u32; 2],
    /// The part's column and row among those of its image.
    pub index: [u32; 2],
}

/// How one level's images are divided.
pub struct Division<'a> {
    settings: &'a Settings,
    step: u32,
    /// The number of parts along each side of an image.
    parts: u32,
    /// The number of photos along each side of a part. More than one only if photos simply abut.
    pub photos_per_part: u32,
}

impl<'a> Division<'a> {
    pub fn new(settings: &'a Settings, level: usize) -> Self {
        let step = settings.levels[level].step;
        let photos = (step / settings.divisions).max(1);
        let (parts, photos_per_part) =
            if settings.photos_abut() { (1, photos) } else { (photos, 1) };
        Self { settings, step, parts, photos_per_part }
    }

    /// The size of a part in level pixels.
    pub fn part_size(&self) -> [f64; 2] {
        self.settings.image_size.map(|side| f64::from(side) / f64::from(self.parts))
    }

    /// The parts of the image at `cell` that belong to these columns and rows of photos.
    pub fn parts_of(
        &self,
        cell: [u32; 2],
        photos: &[Range<u32>; 2],
    ) -> impl Iterator<Item = Part> + use<> {
        let divisions = self.settings.divisions;
        let [columns, rows] = [0, 1].map(|axis| {
            let first = cell[axis] / divisions;
            photos[axis].start.saturating_sub(first)
                ..photos[axis].end.saturating_sub(first).min(self.parts)
        });
        let part = move |index: [u32; 2]| Part {
            cell: [0, 1].map(|axis| cell[axis] + index[axis] * divisions),
            index,
        };
        rows.flat_map(move |row| columns.clone().map(move |column| part([column, row])))
    }

    pub fn photo_of(&self, part: &Part) -> [u32; 2] {
        part.cell.map(|at| at / self.settings.divisions)
    }

    /// A part's position in level pixels, from that of its photo.
    pub fn position(&self, part: &Part, photo_position: [i64; 2]) -> [f64; 2] {
        let Settings { image_size, divisions, .. } = self.settings;
        [0, 1].map(|axis| {
            let within = i64::from(image_size[axis]) * i64::from(part.cell[axis] % divisions);
            (photo_position[axis] + within) as f64 / f64::from(self.step)
        })
    }

    /// The positions of the photos that may have a part in a span of level pixels.
    pub fn photo_positions(&self, axis: usize, pixels: Range<f64>) -> Range<f64> {
        let Settings { image_size, divisions, .. } = self.settings;
        let last_image = f64::from(image_size[axis]) * f64::from(divisions - 1);
        let step = f64::from(self.step);
        (pixels.start - self.part_size()[axis].ceil()) * step - last_image..pixels.end * step
    }

    /// The cells of the images that may hold a part of these columns or rows of photos.
    pub fn cells(&self, photos: &Range<u32>) -> Range<u32> {
        let divisions = self.settings.divisions;
        photos.start * divisions / self.step * self.step..photos.end * divisions
    }
}
