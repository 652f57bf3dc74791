//! Finds pen ink in a brightfield thumbnail.
//!
//! Colour alone cannot tell: red ink looks like blood, blue ink like a trichrome, and purple ink like
//! haematoxylin. So cells are sorted by hue, and each connected patch of one hue is then judged by
//! its texture, its shape and what surrounds it. Hues are ratios of optical density (OD), which do
//! not depend on how thick the ink or the stain is.

use std::hint::select_unpredictable;

use super::cells::{Cell, Cells, TEXTURE_UNIT};
use super::filter::dilate;
use super::glass::BLACK;
use super::picture::Rgb;
use crate::pixels::vectorised;

/// A cell with less OD than this in every channel is glass.
const MIN_DENSITY: f32 = 0.1;
/// Ink has less texture than this: 2.25 grey levels.
const SMOOTH: u8 = 2 * TEXTURE_UNIT + TEXTURE_UNIT / 4;
/// A stroke is at least this many times as long as it is wide.
const STROKE_LENGTH: f32 = 7.0;
/// How many cells a patch of ink is grown into its faint rim.
const RIM_CELLS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Hue {
    Glass,
    Stain,
    /// Green or blue: red is absorbed more than green, which neither eosin nor haematoxylin does.
    Cool,
    /// Dark or cool ink over a stain, or else dense haematoxylin. It joins the cool cells beside it.
    Murky,
    Red,
    Black,
    /// Any other colour that is denser and purer than stains usually are.
    Vivid,
}

/// It has no branches, so that many cells are sorted at once.
#[inline(always)]
fn hue([red, green, blue]: [f32; 3]) -> Hue {
    let (least, most) = (red.min(green).min(blue), red.max(green).max(blue));
    let is_cool = ((red - green > 0.22) & (green < 0.8 * red))
        | ((red > 1.0) & (blue < 0.33 * red) & (green < 1.05 * red))
        | ((red > 1.2) & (blue < 0.42 * red) & (green < red));
    let is_black =
        ((least > 0.55) & (least > 0.84 * most)) | ((least > 1.2) & (least > 0.68 * most));
    let is_murky = ((red > 0.7) & (red > green - 0.15) & (red > blue))
        | ((red - green > 0.08) & (green < 0.7 * red))
        | (((least > 1.3) | (red > 1.7)) & (red > blue));
    let is_red = ((green > 0.45) & (blue > 0.74 * green) & (red < 0.33 * green))
        | ((green > 2.0) & (blue > 0.55 * green) & (red < 0.5 * green) & (blue > 1.4 * red));
    let is_vivid = ((green > 1.3) & (least < 0.33 * green)) | ((blue > 0.9) & (blue > green));
    // The last that holds decides.
    let tests = [
        (is_vivid, Hue::Vivid),
        (is_red, Hue::Red),
        (is_murky, Hue::Murky),
        (is_black, Hue::Black),
        (is_cool, Hue::Cool),
        (most < MIN_DENSITY, Hue::Glass),
    ];
    tests
        .into_iter()
        .fold(Hue::Stain, |found, (holds, hue)| select_unpredictable(holds, hue, found))
}

impl Hue {
    /// Cells of one family make one patch. Green ink over dense tissue is nearly black.
    fn family(self) -> Self {
        if matches!(self, Self::Murky | Self::Black) { Self::Cool } else { self }
    }
}

/// Connected cells of one family of hues.
#[derive(Default)]
struct Patch {
    cells: Vec<usize>,
    /// The textures of the cells that have only its own around them.
    interior: Vec<u8>,
    /// The sides of cells at its edge, and those with glass just beyond.
    perimeter: usize,
    beside_glass: usize,
}

impl Patch {
    fn is_smooth(&mut self) -> bool {
        let place = self.interior.len() * 2 / 5;
        !self.interior.is_empty() && *self.interior.select_nth_unstable(place).1 <= SMOOTH
    }

    /// False for a mesh, as stained fibres make.
    fn is_solid(&self) -> bool {
        2 * self.interior.len() >= self.cells.len()
    }

    fn is_stroke(&self) -> bool {
        (self.perimeter as f32).powi(2) >= 4.0 * STROKE_LENGTH * self.cells.len() as f32
    }

    fn is_on_glass(&self) -> bool {
        3 * self.beside_glass >= 2 * self.perimeter
    }

    fn is_stroke_on_glass(&self) -> bool {
        self.is_stroke() && self.is_on_glass()
    }
}

struct Map<'a> {
    cells: &'a Cells,
    densities: Vec<[f32; 3]>,
    hues: Vec<Hue>,
    /// The number of cells that are not glass.
    covered: usize,
    /// Those of them that absorb more red than green, as blue and green stains do.
    bluish: usize,
}

impl<'a> Map<'a> {
    fn new(cells: &'a Cells, glass: Rgb) -> Self {
        let tables: [[f32; 256]; 3] = glass.map(|glass| {
            std::array::from_fn(|value| (f32::from(glass) / value.max(1) as f32).ln())
        });
        let density = |cell: &Cell| match cell.colour.iter().all(|&value| value <= BLACK) {
            // A black margin is no ink.
            true => [0.0; 3],
            false => [0, 1, 2].map(|at| tables[at][usize::from(cell.colour[at])]),
        };
        let densities = Vec::from_iter(cells.cells.iter().map(density));
        let mut hues = vec![Hue::Glass; densities.len()];
        vectorised(
            #[inline(always)]
            || {
                for (found, &density) in hues.iter_mut().zip(&densities) {
                    *found = hue(density);
                }
            },
        );
        let covered = hues.iter().filter(|&&hue| hue != Hue::Glass).count();
        let is_bluish =
            |&(&hue, [red, green, _]): &(&Hue, &[f32; 3])| (hue != Hue::Glass) & (red > green);
        let bluish = hues.iter().zip(&densities).filter(is_bluish).count();
        Self { cells, densities, hues, covered, bluish }
    }

    /// The cell that is `steps` to the left, to the right, up and down.
    fn around(&self, at: usize, steps: usize) -> [Option<usize>; 4] {
        let (width, x) = (self.cells.width, at % self.cells.width);
        let below = Some(at + steps * width).filter(|&below| below < self.hues.len());
        [
            (x >= steps).then(|| at - steps),
            (x + steps < width).then_some(at + steps),
            at.checked_sub(steps * width),
            below,
        ]
    }

    /// Whether glass lies beyond one side of a cell. The rim of ink is paler, and so of another
    /// hue. It is a few cells wide, or more where it fades steadily.
    fn fades_into_glass(&self, at: usize, side: usize) -> bool {
        let mut last = f32::INFINITY;
        for steps in 1..=3 * RIM_CELLS {
            let Some(next) = self.around(at, steps)[side] else { break };
            let density: f32 = self.densities[next].iter().sum();
            if self.hues[next] == Hue::Glass {
                return true;
            } else if steps >= 3 && density >= last {
                break;
            }
            last = density;
        }
        false
    }

    /// The patch that has the cell `start`. Its cells become `seen`.
    fn patch(&self, start: usize, seen: &mut [bool], patch: &mut Patch) {
        let family = self.hues[start].family();
        patch.cells.clear();
        patch.interior.clear();
        (patch.perimeter, patch.beside_glass) = (0, 0);
        patch.cells.push(start);
        seen[start] = true;
        let mut next = 0;
        while let Some(&at) = patch.cells.get(next) {
            next += 1;
            let before = patch.perimeter;
            for (side, near) in self.around(at, 1).into_iter().enumerate() {
                let Some(near) = near else { continue };
                if self.hues[near].family() != family {
                    patch.perimeter += 1;
                    patch.beside_glass += usize::from(self.fades_into_glass(at, side));
                } else if !std::mem::replace(&mut seen[near], true) {
                    patch.cells.push(near);
                }
            }
            if patch.perimeter == before {
                patch.interior.push(self.cells.cells[at].texture);
            }
        }
    }

    fn count(&self, patch: &Patch, test: impl Fn(Hue, [f32; 3]) -> bool) -> usize {
        patch.cells.iter().filter(|&&at| test(self.hues[at], self.densities[at])).count()
    }

    fn is_ink(&self, patch: &mut Patch) -> bool {
        let area = patch.cells.len();
        match self.hues[patch.cells[0]].family() {
            Hue::Cool => {
                let sure = self.count(patch, |hue, _| hue != Hue::Murky);
                let green = self
                    .count(patch, |hue, [_, green, blue]| hue == Hue::Cool && blue > 0.6 * green);
                let is_green = 3 * green >= sure;
                // What makes up most of the slide is its stain. Green ones are rare.
                let most = if is_green { 0.85 } else { 0.5 };
                let is_stain = area.max(self.bluish) as f32 > most * self.covered as f32;
                // Unlike a mesh of stained fibres, even a thin stroke has some interior.
                let is_filled = patch.is_solid() || (is_green && 4 * patch.interior.len() >= area);
                if 5 * sure < area {
                    return patch.is_smooth() && patch.is_on_glass();
                }
                patch.is_smooth() || patch.is_stroke_on_glass() || (is_filled && !is_stain)
            }
            Hue::Red => {
                // A smooth pool of blood lies inside tissue, and lets more green through.
                let is_dense = 2 * self.count(patch, |_, [_, green, _]| green > 1.8) >= area;
                let reaches_glass = 5 * patch.beside_glass >= patch.perimeter;
                patch.is_stroke_on_glass()
                    || (is_dense && patch.is_stroke() && patch.is_solid())
                    || (patch.is_smooth() && (is_dense || reaches_glass))
            }
            _ => patch.is_stroke_on_glass() && patch.is_smooth(),
        }
    }
}

/// 1 for each cell with ink, and else 0. `None` if there is no ink.
pub fn find(cells: &Cells, glass: Rgb) -> Option<Vec<u8>> {
    let map = Map::new(cells, glass);
    let mut ink = vec![0; map.hues.len()];
    let mut seen = vec![false; map.hues.len()];
    let mut patch = Patch::default();
    let mut rim = Vec::new();
    for start in 0..map.hues.len() {
        if !seen[start] && !matches!(map.hues[start], Hue::Glass | Hue::Stain) {
            map.patch(start, &mut seen, &mut patch);
            if map.is_ink(&mut patch) {
                patch.cells.iter().for_each(|&at| ink[at] = 1);
                rim.extend(patch.cells.iter().map(|&at| (at, at)));
            }
        }
    }
    if rim.is_empty() {
        return None;
    }
    // The rim of a stroke has the hue of its middle, at a lower density.
    for _ in 0..RIM_CELLS {
        for (at, origin) in std::mem::take(&mut rim) {
            for near in map.around(at, 1).into_iter().flatten() {
                if ink[near] == 0
                    && map.hues[near] != Hue::Glass
                    && is_fainter(map.densities[near], map.densities[origin])
                {
                    ink[near] = 1;
                    rim.push((near, origin));
                }
            }
        }
    }
    Some(dilate(&ink, cells.width))
}

/// Whether `own` is less of what `ink` is: their densities point the same way, to within 8 degrees.
fn is_fainter(own: [f32; 3], ink: [f32; 3]) -> bool {
    let dot = |a: [f32; 3], b: [f32; 3]| (0..3).map(|at| a[at] * b[at]).sum::<f32>();
    dot(own, own) < dot(ink, ink) && dot(own, ink).powi(2) > 0.98 * dot(own, own) * dot(ink, ink)
}
