//! Detects pen ink in a brightfield thumbnail.
//!
//! Colour alone is not enough: red ink looks like blood, blue ink like a trichrome stain, and
//! purple ink like haematoxylin. So cells are classified by hue, and each connected component of
//! one hue is then judged by its texture, shape and surroundings. Hues are ratios of optical
//! density (OD), which do not depend on the thickness of the ink or stain.

use std::hint::select_unpredictable;

use tilecache_transforms::vectorised;

use super::background::BLACK;
use super::cells::{Cell, Cells, TEXTURE_UNIT};
use super::filter::dilate;
use super::picture::Rgb;

/// A cell whose optical density is below this value in every channel is background.
const MIN_DENSITY: f32 = 0.1;
/// The highest texture that counts as smooth, like ink: 2.25 grey levels.
const MAX_INK_TEXTURE: u8 = 2 * TEXTURE_UNIT + TEXTURE_UNIT / 4;
/// A pen stroke is at least this many times as long as it is wide.
const MIN_STROKE_ASPECT: f32 = 7.0;
/// How far a component of ink is grown into its faint rim, in cells.
const RIM_CELLS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Hue {
    Background,
    Stain,
    /// Absorbs more red than green, which neither eosin nor haematoxylin does.
    BlueGreen,
    /// Dark or blue-green ink over a stain, or else dense haematoxylin.
    Ambiguous,
    Red,
    Black,
    /// Any other colour that is denser and more saturated than stains usually are.
    Saturated,
}

/// Classifies a cell by its optical densities. Branch-free, so that the calling loop vectorises.
#[inline(always)]
fn hue([red, green, blue]: [f32; 3]) -> Hue {
    let (min, max) = (red.min(green).min(blue), red.max(green).max(blue));
    let is_blue_green = ((red - green > 0.22) & (green < 0.8 * red))
        | ((red > 1.0) & (blue < 0.33 * red) & (green < 1.05 * red))
        | ((red > 1.2) & (blue < 0.42 * red) & (green < red));
    let is_black = ((min > 0.55) & (min > 0.84 * max)) | ((min > 1.2) & (min > 0.68 * max));
    let is_ambiguous = ((red > 0.7) & (red > green - 0.15) & (red > blue))
        | ((red - green > 0.08) & (green < 0.7 * red))
        | (((min > 1.3) | (red > 1.7)) & (red > blue));
    let is_red = ((green > 0.45) & (blue > 0.74 * green) & (red < 0.33 * green))
        | ((green > 2.0) & (blue > 0.55 * green) & (red < 0.5 * green) & (blue > 1.4 * red));
    let is_saturated = ((green > 1.3) & (min < 0.33 * green)) | ((blue > 0.9) & (blue > green));
    // The last test that passes decides the hue.
    let tests = [
        (is_saturated, Hue::Saturated),
        (is_red, Hue::Red),
        (is_ambiguous, Hue::Ambiguous),
        (is_black, Hue::Black),
        (is_blue_green, Hue::BlueGreen),
        (max < MIN_DENSITY, Hue::Background),
    ];
    tests
        .into_iter()
        .fold(Hue::Stain, |found, (holds, hue)| select_unpredictable(holds, hue, found))
}

impl Hue {
    /// Merges hues that form one component, as green ink over dense tissue is nearly black.
    fn family(self) -> Self {
        if matches!(self, Self::Ambiguous | Self::Black) { Self::BlueGreen } else { self }
    }
}

/// A 4-connected component of cells whose hues are of one family.
#[derive(Default)]
struct Component {
    cells: Vec<usize>,
    /// The textures of the cells that have no neighbour outside the component.
    interior: Vec<u8>,
    /// The boundary's length in cell sides. `background_perimeter` is the part next to background.
    perimeter: usize,
    background_perimeter: usize,
}

impl Component {
    fn is_smooth(&mut self) -> bool {
        let rank = self.interior.len() * 2 / 5;
        !self.interior.is_empty() && *self.interior.select_nth_unstable(rank).1 <= MAX_INK_TEXTURE
    }

    /// Whether at least half the cells are interior. False for a mesh, such as stained fibres.
    fn is_solid(&self) -> bool {
        2 * self.interior.len() >= self.cells.len()
    }

    fn is_stroke(&self) -> bool {
        (self.perimeter as f32).powi(2) >= 4.0 * MIN_STROKE_ASPECT * self.cells.len() as f32
    }

    fn is_isolated(&self) -> bool {
        3 * self.background_perimeter >= 2 * self.perimeter
    }

    fn is_isolated_stroke(&self) -> bool {
        self.is_stroke() && self.is_isolated()
    }
}

struct HueMap<'a> {
    cells: &'a Cells,
    densities: Vec<[f32; 3]>,
    hues: Vec<Hue>,
    /// The number of cells that are not background.
    foreground: usize,
    /// The foreground cells that absorb more red than green, as blue and green stains do.
    bluish: usize,
}

impl<'a> HueMap<'a> {
    fn new(cells: &'a Cells, background: Rgb) -> Self {
        let tables: [[f32; 256]; 3] = background.map(|background| {
            std::array::from_fn(|value| (f32::from(background) / value.max(1) as f32).ln())
        });
        let density = |cell: &Cell| match cell.colour.iter().all(|&value| value <= BLACK) {
            // A black margin is not ink.
            true => [0.0; 3],
            false => [0, 1, 2].map(|at| tables[at][usize::from(cell.colour[at])]),
        };
        let densities = Vec::from_iter(cells.cells.iter().map(density));
        let mut hues = vec![Hue::Background; densities.len()];
        vectorised(
            #[inline(always)]
            || {
                for (found, &density) in hues.iter_mut().zip(&densities) {
                    *found = hue(density);
                }
            },
        );
        let foreground = hues.iter().filter(|&&hue| hue != Hue::Background).count();
        let is_bluish =
            |&(&hue, [red, green, _]): &(&Hue, &[f32; 3])| (hue != Hue::Background) & (red > green);
        let bluish = hues.iter().zip(&densities).filter(is_bluish).count();
        Self { cells, densities, hues, foreground, bluish }
    }

    /// The cells at a distance of `steps` to the left, right, top and bottom, where they exist.
    fn neighbours(&self, at: usize, steps: usize) -> [Option<usize>; 4] {
        let (width, x) = (self.cells.width, at % self.cells.width);
        let left = (x >= steps).then(|| at - steps);
        let right = (x + steps < width).then_some(at + steps);
        let below = Some(at + steps * width).filter(|&below| below < self.hues.len());
        [left, right, at.checked_sub(steps * width), below]
    }

    /// Whether background lies beyond one side of a cell, looking past the ink's paler rim. The rim
    /// has another hue, and is a few cells wide, or wider if its density keeps falling.
    fn fades_to_background(&self, at: usize, side: usize) -> bool {
        let mut last = f32::INFINITY;
        for steps in 1..=3 * RIM_CELLS {
            let Some(next) = self.neighbours(at, steps)[side] else { break };
            let density: f32 = self.densities[next].iter().sum();
            if self.hues[next] == Hue::Background {
                return true;
            } else if steps >= 3 && density >= last {
                break;
            }
            last = density;
        }
        false
    }

    /// Flood-fills from the cell `start` into `component`, and marks the visited cells in `seen`.
    fn flood_fill(&self, start: usize, seen: &mut [bool], component: &mut Component) {
        let family = self.hues[start].family();
        component.cells.clear();
        component.interior.clear();
        (component.perimeter, component.background_perimeter) = (0, 0);
        component.cells.push(start);
        seen[start] = true;
        let mut next = 0;
        while let Some(&at) = component.cells.get(next) {
            next += 1;
            let before = component.perimeter;
            for (side, near) in self.neighbours(at, 1).into_iter().enumerate() {
                let Some(near) = near else { continue };
                if self.hues[near].family() != family {
                    component.perimeter += 1;
                    component.background_perimeter +=
                        usize::from(self.fades_to_background(at, side));
                } else if !std::mem::replace(&mut seen[near], true) {
                    component.cells.push(near);
                }
            }
            if component.perimeter == before {
                component.interior.push(self.cells.cells[at].texture);
            }
        }
    }

    fn count(&self, component: &Component, test: impl Fn(Hue, [f32; 3]) -> bool) -> usize {
        component.cells.iter().filter(|&&at| test(self.hues[at], self.densities[at])).count()
    }

    fn is_ink(&self, component: &mut Component) -> bool {
        let area = component.cells.len();
        match self.hues[component.cells[0]].family() {
            Hue::BlueGreen => {
                let unambiguous = self.count(component, |hue, _| hue != Hue::Ambiguous);
                let green = self.count(component, |hue, [_, green, blue]| {
                    hue == Hue::BlueGreen && blue > 0.6 * green
                });
                let is_green = 3 * green >= unambiguous;
                // A slide's dominant colour is its stain. Green stains are rare: allow more green.
                let max_fraction = if is_green { 0.85 } else { 0.5 };
                let is_stain = area.max(self.bluish) as f32 > max_fraction * self.foreground as f32;
                // Unlike a mesh of stained fibres, even a thin pen stroke has some interior cells.
                let is_filled =
                    component.is_solid() || (is_green && 4 * component.interior.len() >= area);
                if 5 * unambiguous < area {
                    return component.is_smooth() && component.is_isolated();
                }
                component.is_smooth() || component.is_isolated_stroke() || (is_filled && !is_stain)
            }
            Hue::Red => {
                // Blood can be smooth too, but it lies inside tissue and absorbs less green.
                let is_dense = 2 * self.count(component, |_, [_, green, _]| green > 1.8) >= area;
                let touches_background = 5 * component.background_perimeter >= component.perimeter;
                component.is_isolated_stroke()
                    || (is_dense && component.is_stroke() && component.is_solid())
                    || (component.is_smooth() && (is_dense || touches_background))
            }
            _ => component.is_isolated_stroke() && component.is_smooth(),
        }
    }
}

/// Returns a mask with 1 for each cell that has ink, or `None` if there is no ink.
pub fn find(cells: &Cells, background: Rgb) -> Option<Vec<u8>> {
    let map = HueMap::new(cells, background);
    let mut ink = vec![0; map.hues.len()];
    let mut seen = vec![false; map.hues.len()];
    let mut component = Component::default();
    let mut rim = Vec::new();
    for start in 0..map.hues.len() {
        if !seen[start] && !matches!(map.hues[start], Hue::Background | Hue::Stain) {
            map.flood_fill(start, &mut seen, &mut component);
            if map.is_ink(&mut component) {
                component.cells.iter().for_each(|&at| ink[at] = 1);
                rim.extend(component.cells.iter().map(|&at| (at, at)));
            }
        }
    }
    if rim.is_empty() {
        return None;
    }
    // Grow the ink into its rim, which has the same hue at a lower optical density.
    for _ in 0..RIM_CELLS {
        for (at, origin) in std::mem::take(&mut rim) {
            for near in map.neighbours(at, 1).into_iter().flatten() {
                if ink[near] == 0
                    && map.hues[near] != Hue::Background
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

/// Whether `density` is a fainter `ink`: a shorter optical density vector, within 8 degrees of it.
fn is_fainter(density: [f32; 3], ink: [f32; 3]) -> bool {
    let dot = |a: [f32; 3], b: [f32; 3]| (0..3).map(|at| a[at] * b[at]).sum::<f32>();
    dot(density, density) < dot(ink, ink)
        && dot(density, ink).powi(2) > 0.98 * dot(density, density) * dot(ink, ink)
}
