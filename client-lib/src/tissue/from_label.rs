//! Makes a coarse map of the places where a mask may have one label.

use tilecache_protocol::Result;
use tilecache_transforms::sample;

use super::mask::Tissue;
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::labels::Labels;

/// A flag for each pixel of the map.
struct Map {
    flags: Vec<u8>,
    size: [usize; 2],
}

impl Map {
    /// Sets the pixels along a line, whose ends are fractions of the map's width and height.
    fn mark_line(&mut self, ends: [[f64; 2]; 2]) {
        let size = self.size.map(|side| side as f64);
        let [from, to] = ends.map(|end| [0, 1].map(|axis| end[axis] * size[axis]));
        let length = (to[0] - from[0]).abs().max((to[1] - from[1]).abs());
        // Two steps for each pixel. The limit is for a line that lies mostly outside the map.
        let steps = (2.0 * length).min(4.0 * size[0].max(size[1])) as usize + 1;
        for along in (0..=steps).map(|step| step as f64 / steps as f64) {
            let [x, y] = [0, 1].map(|axis| from[axis] + along * (to[axis] - from[axis]));
            if (0.0..size[0]).contains(&x) && (0.0..size[1]).contains(&y) {
                self.flags[y as usize * self.size[0] + x as usize] = 1;
            }
        }
    }
}

impl Client {
    /// Maps where a one-channel mask has `label`, in at most `fit` (width, height) pixels.
    ///
    /// A pixel is set if the mask has the label at the pixel's centre. For a mask in memory, it
    /// is also set if an outline or a run of the label crosses it, so no small object is missed.
    pub fn tissue_from_label(
        &self,
        mask: &Image,
        label: i64,
        fit: [u32; 2],
    ) -> Result<Tissue<'static>> {
        let info = mask.info();
        mask.expect_one_channel()?;
        let Thumbnail { pixels, size, damage } = Thumbnail::read(self, mask, 0, fit)?;
        damage.map_or(Ok(()), Err)?;
        // If the sample type cannot hold the label, `wanted` stays empty, and matches no pixel.
        let mut wanted = Vec::new();
        sample::push(info.sample_type, label as f64, &mut wanted);
        let flags = match wanted[..] {
            [byte] => pixels.iter().map(|&pixel| u8::from(pixel == byte)).collect(),
            _ => pixels.chunks_exact(info.pixel_bytes()).map(|it| u8::from(it == wanted)).collect(),
        };
        let mut map = Map { flags, size };
        let [width, height, _] = info.levels[0].size.map(f64::from);
        let mut mark =
            |ends: [[f64; 2]; 2]| map.mark_line(ends.map(|[x, y]| [x / width, y / height]));
        match mask.labels() {
            Some(Labels::Shapes(shapes)) => shapes.edges_of(label).for_each(mark),
            // The background needs no help to be found, and has the longest runs.
            Some(Labels::Runs(runs)) if mask.spans_slide() && label != 0 => {
                for (y, row) in runs.by_row().enumerate() {
                    let mut start = 0;
                    for (end, pixel) in row {
                        if pixel == wanted {
                            mark(
                                [start, end.saturating_sub(1)]
                                    .map(|x| [x as f64 + 0.5, y as f64 + 0.5]),
                            );
                        }
                        start = end;
                    }
                }
            }
            _ => {}
        }
        Ok(Tissue::pack(&map.flags, size[0]))
    }
}
