//! Which frame is where. Places are numbered as TILED_FULL has them: by column, row, focal plane
//! and optical path.

use std::collections::HashSet;

use super::header::{Header, Position};
use crate::error::{damaged, unsupported};
use crate::{Result, limits};

/// Far more than a file can fill, and far from overflow.
const MOST_CELLS: u64 = 1 << 40;

/// Places that follow each other, as their frames do.
struct Run {
    place: u64,
    frame: u32,
    length: u32,
}

pub struct Order {
    /// Frames across and down.
    grid: [u64; 2],
    pub planes: usize,
    /// The identifiers of the optical paths.
    pub paths: Vec<Box<str>>,
    /// Of the first plane.
    pub depth: f64,
    /// The depths that the file states, by plane. There may be fewer than planes.
    pub stated_depths: Vec<f64>,
    /// `None` if each place has the frame of its number.
    runs: Option<Vec<Run>>,
}

/// A frame that the file places.
struct Placed {
    frame: u32,
    cell: u64,
    path: usize,
    depth: f64,
}

impl Order {
    /// `parts` are the files of one image, in order.
    pub fn new(parts: &[&Header]) -> Result<Self> {
        let first = parts[0];
        let grid = [0, 1].map(|axis| u64::from(first.size[axis].div_ceil(first.frame_size[axis])));
        limits::check("the number of tiles", grid[0] * grid[1], MOST_CELLS)?;
        let mut order = Self {
            grid,
            planes: first.focal_planes.max(1) as usize,
            paths: Vec::new(),
            depth: first.shared.depth.unwrap_or(0.0),
            stated_depths: first.shared.depth.into_iter().collect(),
            runs: None,
        };
        order.check_layers()?;
        let frames: u64 = parts.iter().map(|part| u64::from(part.frames.max(1))).sum();
        match parts.iter().map(|part| part.positions.len() as u64).sum() {
            0 => order.fill(first, frames)?,
            placed if placed == frames => order.place(parts)?,
            placed => return Err(damaged!("only {placed} of its {frames} frames have a position")),
        }
        order.check_layers().map(|()| order)
    }

    fn check_layers(&self) -> Result<()> {
        let layers = self.planes * self.paths.len().max(1);
        limits::check("the number of planes", layers as u64, limits::PLANES)
    }

    fn cells(&self) -> u64 {
        self.grid[0] * self.grid[1]
    }

    fn fill(&mut self, header: &Header, frames: u64) -> Result<()> {
        let places = self.cells() * self.planes as u64;
        // A few frames at the end fail only their own reads.
        if 2 * frames < places && header.concatenation.is_empty() {
            return Err(damaged!("it needs {places} frames, but has {frames} and no positions"));
        }
        let declared = u64::from(header.path_count).max(header.paths.len() as u64);
        let count = frames.div_ceil(places).min(declared).max(1);
        limits::check("the number of optical paths", count, limits::CHANNELS)?;
        let name = |number: usize| match (&header.shared.path, header.paths.get(number)) {
            (Some(only), _) if count == 1 => only.clone(),
            (_, Some(listed)) => listed.clone(),
            _ => number.to_string().into(),
        };
        self.paths = (0..count as usize).map(name).collect();
        Ok(())
    }

    fn place(&mut self, parts: &[&Header]) -> Result<()> {
        let first = parts[0];
        let positions = || parts.iter().flat_map(|part| &part.positions);
        let usual = first.shared.path.as_deref().or(first.paths.first().map(|path| &**path));
        let path_of = |position: &'_ Position| -> Box<str> {
            position.path.as_deref().or(usual).unwrap_or_default().into()
        };
        let used: HashSet<_> = positions().map(path_of).collect();
        limits::check("the number of optical paths", used.len() as u64, limits::CHANNELS)?;
        self.paths = used.into_iter().collect();
        let rank = |path: &str| first.paths.iter().position(|listed| **listed == *path);
        self.paths.sort_by_cached_key(|path| (rank(path), path.clone()));

        let mut frames = Vec::new();
        for (frame, position) in (0..).zip(positions()) {
            let name = path_of(position);
            let path = self.paths.iter().position(|path| *path == name).unwrap_or(0);
            // Adding zero makes one of -0 and 0.
            let depth = position.depth.unwrap_or(self.depth) + 0.0;
            let cell = self.cell_of(position, first.frame_size)?;
            frames.extend(cell.map(|cell| Placed { frame, cell, path, depth }));
        }
        let depths = depths(&frames, first.focal_planes)?;
        self.planes = depths.len().max(1);
        self.check_layers()?;
        self.depth = frames.iter().map(|frame| frame.depth).reduce(f64::min).unwrap_or(self.depth);
        if positions().any(|position| position.depth.is_some()) {
            self.stated_depths = if depths.is_empty() { vec![self.depth] } else { depths.clone() };
        }
        let mut places: Vec<_> = (frames.iter())
            .map(|frame| {
                let plane = depths.partition_point(|&depth| depth < frame.depth);
                (self.number(frame.path, plane, frame.cell), frame.frame)
            })
            .collect();
        // Of frames at one place, the last counts.
        places.sort_unstable_by_key(|&(place, frame)| (place, std::cmp::Reverse(frame)));
        places.dedup_by_key(|(place, _)| *place);
        let runs = places.chunk_by(|a, b| (a.0 + 1, a.1 + 1) == *b);
        let run =
            |run: &[(u64, u32)]| Run { place: run[0].0, frame: run[0].1, length: run.len() as u32 };
        self.runs = Some(runs.map(run).collect());
        Ok(())
    }

    /// `None` for a frame outside the image.
    fn cell_of(&self, position: &Position, frame_size: [u32; 2]) -> Result<Option<u64>> {
        let [column, row] = [0, 1]
            .map(|axis| (position.corner[axis].unwrap_or(1.0) - 1.0) / f64::from(frame_size[axis]));
        if column.fract() != 0.0 || row.fract() != 0.0 {
            return Err(unsupported!("frames that do not lie on a grid are not supported"));
        }
        let is_inside = |at: f64, axis: usize| (0.0..self.grid[axis] as f64).contains(&at);
        Ok((is_inside(column, 0) && is_inside(row, 1))
            .then(|| row as u64 * self.grid[0] + column as u64))
    }

    fn number(&self, path: usize, plane: usize, cell: u64) -> u64 {
        (path * self.planes + plane) as u64 * self.cells() + cell
    }

    /// `None` if the file leaves the frame out.
    pub fn frame(&self, path: usize, plane: usize, [column, row, _]: [u32; 3]) -> Option<u64> {
        let place = self.number(path, plane, u64::from(row) * self.grid[0] + u64::from(column));
        let Some(runs) = &self.runs else { return Some(place) };
        let run = runs[..runs.partition_point(|run| run.place <= place)].last()?;
        let step = place - run.place;
        (step < run.length.into()).then(|| u64::from(run.frame) + step)
    }

    pub fn is_sparse(&self) -> bool {
        self.runs.is_some()
    }

    pub fn weight(&self) -> usize {
        self.runs.as_ref().map_or(0, |runs| runs.capacity() * size_of::<Run>())
    }
}

/// The depths of the focal planes, or none if there is one: that may follow the tissue up and down.
fn depths(frames: &[Placed], declared: u32) -> Result<Vec<f64>> {
    let mut seen = HashSet::new();
    if declared == 1 || (declared == 0 && frames.iter().all(|at| seen.insert((at.path, at.cell)))) {
        return Ok(Vec::new());
    }
    let mut depths: Vec<_> = frames.iter().map(|frame| frame.depth).collect();
    depths.sort_unstable_by(f64::total_cmp);
    depths.dedup();
    if declared > 0 && depths.len() > declared as usize {
        return Err(unsupported!(
            "it has {declared} focal planes, but frames at {} depths",
            depths.len()
        ));
    }
    Ok(depths)
}
