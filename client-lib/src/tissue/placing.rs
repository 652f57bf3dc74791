//! Chooses patch locations on a slide: the rule for enough tissue, and grids.

use std::borrow::Cow;

use roaring::RoaringBitmap;
use tilecache_protocol::{Error, ImageKind, Result};

use super::mask::Tissue;
use super::packed::{PackedTissue, RowFractions};
use crate::geometry::bitmap::{Bitmap, MAX_PIXELS};
use crate::geometry::grid::{Corner, Grid, Lattice};
use crate::geometry::image::Image;
use crate::geometry::patch::{ReadOptions, Scale};
use crate::geometry::plan::check_level;
use crate::transport::wait::check_interrupt;

/// The tolerance for rounding error when tissue fractions are compared.
const FRACTION_TOLERANCE: f64 = 1e-4;
const MAX_GRID_SIDE: f64 = (1u64 << 24) as f64;
/// While a large grid is built, it is compressed and can be interrupted after this many rows.
const ROWS_PER_CHECK: u32 = 1024;

/// Chooses locations on a slide for patches of one size and resolution, optionally within tissue.
pub struct Placing<'a> {
    /// The slide's size in level-0 pixels.
    pub(super) slide: [f64; 2],
    /// The slide's size in patch pixels, which is also the unit of the patch's `size`.
    extent: [f64; 2],
    size: [f64; 2],
    /// Level-0 pixels per patch pixel, in x and y, which differ if slide pixels are not square.
    downsample: [f64; 2],
    tissue: Option<Cow<'a, PackedTissue>>,
    min_tissue: f64,
    /// The region that must hold the centre of each random patch, such as one class of a mask.
    pub(super) centres: Option<&'a PackedTissue>,
}

impl<'a> Placing<'a> {
    /// Prepares to place patches that will be read at `scale` with `options`.
    pub fn new(slide: &Image, scale: Scale, options: &ReadOptions) -> Result<Self> {
        slide.expect(ImageKind::Slide)?;
        slide.patch_bytes(options.size)?;
        let levels = slide.levels();
        let sides = |level: u32| [0, 1].map(|axis| f64::from(levels[level as usize].size[axis]));
        let (downsample, extent) = match scale {
            Scale::Level(level) => {
                let level = check_level(slide, levels, level)?;
                ([levels[level as usize].downsample; 2], sides(level))
            }
            Scale::Mpp(mpp) => {
                let stored = slide.stored_at_mpp(mpp, options)?;
                let downsample = match slide.mpp() {
                    Some(base) if !stored.is_tolerated => base.map(|base| mpp / base),
                    _ if stored.is_halved => [2.0 * stored.downsample; 2],
                    _ => [stored.downsample; 2],
                };
                (downsample, [0, 1].map(|axis| sides(0)[axis] / downsample[axis]))
            }
        };
        let size = [0, 1].map(|axis| options.size[axis].into());
        Ok(Self {
            slide: sides(0),
            extent,
            size,
            downsample,
            tissue: None,
            min_tissue: 0.0,
            centres: None,
        })
    }

    /// Keeps only patches that contain tissue, in a fraction of at least `min_tissue` (0 to 1).
    pub fn within(self, tissue: &'a Tissue<'a>, min_tissue: f64) -> Result<Self> {
        self.with_tissue(Cow::Owned(PackedTissue::new(tissue)?), min_tissue)
    }

    /// Like [`Self::within`], for a mask that is packed already.
    pub fn within_packed(self, tissue: &'a PackedTissue, min_tissue: f64) -> Result<Self> {
        self.with_tissue(Cow::Borrowed(tissue), min_tissue)
    }

    /// Draws only random patches whose centre lies in `region`. Grids are not affected.
    pub fn centred_in(self, region: &'a PackedTissue) -> Self {
        Self { centres: Some(region), ..self }
    }

    fn with_tissue(self, tissue: Cow<'a, PackedTissue>, min_tissue: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&min_tissue) {
            let message = format!("min_tissue is a fraction from 0 to 1, not {min_tissue}");
            return Err(Error::invalid(message));
        }
        Ok(Self { tissue: Some(tissue), min_tissue, ..self })
    }

    /// A patch's width and height in level-0 pixels.
    pub fn span(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.size[axis] * self.downsample[axis])
    }

    pub(super) fn tissue(&self) -> Option<&PackedTissue> {
        self.tissue.as_deref()
    }

    /// Converts level-0 pixels to the tissue mask's pixels.
    pub(super) fn to_mask(&self, tissue: &PackedTissue, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| point[axis] * f64::from(tissue.size()[axis]) / self.slide[axis])
    }

    pub(super) fn has_tissue(&self, location: Corner) -> bool {
        self.tissue().is_none_or(|tissue| {
            let corner = self.to_mask(tissue, location.map(|at| at as f64));
            self.is_enough(tissue.fraction(corner, self.to_mask(tissue, self.span())))
        })
    }

    fn is_enough(&self, fraction: f64) -> bool {
        fraction > FRACTION_TOLERANCE.max(self.min_tissue - FRACTION_TOLERANCE)
    }

    /// Returns the level-0 (x, y) of a grid of patches, row by row. `stride` is in patch pixels.
    ///
    /// With `edges`, the grid includes patches that extend past the right or bottom edge. Their
    /// tissue fraction is measured on the part that lies on the slide.
    pub fn grid(&self, stride: [u32; 2], edges: bool) -> Result<Vec<[i64; 2]>> {
        self.compact_grid(stride, edges)?.locations()
    }

    /// Like [`Self::grid`], in a form that takes little memory. Allows 2^32 positions.
    pub fn compact_grid(&self, stride: [u32; 2], edges: bool) -> Result<Grid> {
        if stride.contains(&0) {
            return Err(Error::invalid("the stride must be positive"));
        }
        let counts = [0, 1].map(|axis| {
            let stride = f64::from(stride[axis]);
            let mut last = self.extent[axis].round_ties_even() - self.size[axis];
            if edges {
                // A partial patch pixel counts if it covers at least half a level-0 pixel.
                let extent = (self.extent[axis] - 0.5 / self.downsample[axis].max(1.0)).ceil();
                last = ((extent - self.size[axis]).max(0.0) + stride).min(extent) - 1.0;
            }
            ((last / stride).floor() + 1.0).max(0.0)
        });
        if counts[0].max(counts[1]) > MAX_GRID_SIDE || counts[0] * counts[1] > MAX_PIXELS as f64 {
            let [columns, rows] = counts;
            return Err(Error::invalid(format!(
                "a grid of {columns} x {rows} patches is too large: check the mpp and the stride"
            )));
        }
        let counts = counts.map(|count| count as u32);
        let lattice = Lattice { counts, stride, downsample: self.downsample };
        Ok(Grid::new(lattice, Bitmap::new(self.kept_positions(&lattice)?, counts[0])))
    }

    /// The positions with enough tissue, numbered row by row.
    fn kept_positions(&self, lattice: &Lattice) -> Result<RoaringBitmap> {
        let [columns, rows] = lattice.counts;
        let mut kept = RoaringBitmap::new();
        let Some(tissue) = self.tissue() else {
            let last = (u64::from(columns) * u64::from(rows)).checked_sub(1);
            if let Some(last) = last {
                kept.insert_range(0..=last as u32);
            }
            return Ok(kept);
        };
        let [across, down] = self.to_mask(tissue, [1.0; 2]);
        let lefts = (0..columns).map(|x| lattice.start(0, x) as f64 * across);
        let mut fractions = RowFractions::new(tissue, lefts, self.to_mask(tissue, self.span()));
        let mut flags = Vec::new();
        for y in 0..rows {
            if y % ROWS_PER_CHECK == ROWS_PER_CHECK - 1 {
                check_interrupt()?;
                kept.optimize();
            }
            let Some(row) = fractions.row(lattice.start(1, y) as f64 * down) else { continue };
            flags.clear();
            flags.extend(row.map(|fraction| self.is_enough(fraction)));
            let mut first = y * columns;
            for run in flags.chunk_by(|a, b| a == b) {
                let last = first + (run.len() as u32 - 1);
                if run[0] {
                    kept.insert_range(first..=last);
                }
                first = last.wrapping_add(1);
            }
        }
        Ok(kept)
    }
}
