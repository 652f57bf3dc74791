//! Maps tile positions to frame numbers. A tile index numbers the positions as TILED_FULL orders
//! its frames: column fastest, then row, focal plane and optical path.

use std::collections::HashSet;

use super::header::{FramePosition, Header};
use crate::error::{damaged, unsupported};
use crate::{Result, limits};

/// The limit on tiles in a plane, which keeps tile indexes far from overflow.
const MAX_TILES: u64 = 1 << 40;

/// Consecutive tile indexes whose frames are consecutive too.
struct FrameRun {
    tile: u64,
    frame: u32,
    len: u32,
}

pub struct FrameMap {
    /// The number of tiles across and down.
    grid: [u64; 2],
    pub planes: usize,
    /// The identifiers of the optical paths.
    pub paths: Vec<Box<str>>,
    /// The Z offset of the first focal plane.
    pub depth: f64,
    /// The Z offsets that the file states, by focal plane. Later planes may have none.
    pub stated_depths: Vec<f64>,
    /// TILED_SPARSE frames, sorted by tile index. `None` for TILED_FULL, which needs no map.
    runs: Option<Vec<FrameRun>>,
}

struct PositionedFrame {
    frame: u32,
    cell: u64,
    path: usize,
    depth: f64,
}

impl FrameMap {
    /// `parts` are the headers of one image's instances, in concatenation order.
    pub fn new(parts: &[&Header]) -> Result<Self> {
        let first = parts[0];
        let grid = [0, 1].map(|axis| u64::from(first.size[axis].div_ceil(first.frame_size[axis])));
        limits::check("the number of tiles", grid[0] * grid[1], MAX_TILES)?;
        let mut frame_map = Self {
            grid,
            planes: first.focal_planes.max(1) as usize,
            paths: Vec::new(),
            depth: first.shared.depth.unwrap_or(0.0),
            stated_depths: first.shared.depth.into_iter().collect(),
            runs: None,
        };
        frame_map.check_layers()?;
        let frames: u64 = parts.iter().map(|part| u64::from(part.frames.max(1))).sum();
        match parts.iter().map(|part| part.positions.len() as u64).sum() {
            0 => frame_map.map_full(first, frames)?,
            found if found == frames => frame_map.map_sparse(parts)?,
            found => return Err(damaged!("only {found} of its {frames} frames have a position")),
        }
        frame_map.check_layers().map(|()| frame_map)
    }

    fn check_layers(&self) -> Result<()> {
        let layers = self.planes * self.paths.len().max(1);
        limits::check("the number of planes", layers as u64, limits::MAX_PLANES)
    }

    fn cells(&self) -> u64 {
        self.grid[0] * self.grid[1]
    }

    fn map_full(&mut self, header: &Header, frames: u64) -> Result<()> {
        let tiles = self.cells() * self.planes as u64;
        // Up to half of the frames may be absent from the end. Only reads of those fail.
        if 2 * frames < tiles && header.concatenation_uid.is_empty() {
            return Err(damaged!("it needs {tiles} frames, but has {frames} and no positions"));
        }
        let declared = u64::from(header.path_count).max(header.paths.len() as u64);
        let count = frames.div_ceil(tiles).min(declared).max(1);
        limits::check("the number of optical paths", count, limits::MAX_CHANNELS)?;
        let name = |number: usize| match (&header.shared.path, header.paths.get(number)) {
            (Some(only), _) if count == 1 => only.clone(),
            (_, Some(listed)) => listed.clone(),
            _ => number.to_string().into(),
        };
        self.paths = (0..count as usize).map(name).collect();
        Ok(())
    }

    fn map_sparse(&mut self, parts: &[&Header]) -> Result<()> {
        let first = parts[0];
        let positions = || parts.iter().flat_map(|part| &part.positions);
        let default_path = first.shared.path.as_deref().or(first.paths.first().map(|path| &**path));
        let path_of = |position: &'_ FramePosition| -> Box<str> {
            position.path.as_deref().or(default_path).unwrap_or_default().into()
        };
        let used: HashSet<_> = positions().map(path_of).collect();
        limits::check("the number of optical paths", used.len() as u64, limits::MAX_CHANNELS)?;
        self.paths = used.into_iter().collect();
        let rank = |path: &str| first.paths.iter().position(|listed| **listed == *path);
        self.paths.sort_by_cached_key(|path| (rank(path), path.clone()));

        let mut frames = Vec::new();
        for (frame, position) in (0..).zip(positions()) {
            let name = path_of(position);
            let path = self.paths.iter().position(|path| *path == name).unwrap_or(0);
            // Adding zero turns -0.0 into 0.0, so that the two sort as one depth.
            let depth = position.depth.unwrap_or(self.depth) + 0.0;
            let cell = self.cell_of(position, first.frame_size)?;
            frames.extend(cell.map(|cell| PositionedFrame { frame, cell, path, depth }));
        }
        let depths = depths(&frames, first.focal_planes)?;
        self.planes = depths.len().max(1);
        self.check_layers()?;
        self.depth = frames.iter().map(|frame| frame.depth).reduce(f64::min).unwrap_or(self.depth);
        if positions().any(|position| position.depth.is_some()) {
            self.stated_depths = if depths.is_empty() { vec![self.depth] } else { depths.clone() };
        }
        let tile = |at: &PositionedFrame| {
            let plane = depths.partition_point(|&depth| depth < at.depth);
            (self.tile_index(at.path, plane, at.cell), at.frame)
        };
        let mut tiles: Vec<_> = frames.iter().map(tile).collect();
        // If several frames have the same position, the last one wins.
        tiles.sort_unstable_by_key(|&(tile, frame)| (tile, std::cmp::Reverse(frame)));
        tiles.dedup_by_key(|(tile, _)| *tile);
        let runs = tiles.chunk_by(|a, b| (a.0 + 1, a.1 + 1) == *b);
        let run = |run: &[(u64, u32)]| {
            let (tile, frame) = run[0];
            FrameRun { tile, frame, len: run.len() as u32 }
        };
        self.runs = Some(runs.map(run).collect());
        Ok(())
    }

    /// A frame's row-major tile number in its plane. `None` if it lies outside the image.
    fn cell_of(&self, position: &FramePosition, frame_size: [u32; 2]) -> Result<Option<u64>> {
        let [column, row] = [0, 1]
            .map(|axis| (position.corner[axis].unwrap_or(1.0) - 1.0) / f64::from(frame_size[axis]));
        if column.fract() != 0.0 || row.fract() != 0.0 {
            return Err(unsupported!("frames that do not lie on a grid are not supported"));
        }
        let is_inside = |at: f64, axis: usize| (0.0..self.grid[axis] as f64).contains(&at);
        Ok((is_inside(column, 0) && is_inside(row, 1))
            .then(|| row as u64 * self.grid[0] + column as u64))
    }

    fn tile_index(&self, path: usize, plane: usize, cell: u64) -> u64 {
        (path * self.planes + plane) as u64 * self.cells() + cell
    }

    /// The number of the frame at a tile position. `None` if the file omits that frame.
    pub fn frame(&self, path: usize, plane: usize, [column, row, _]: [u32; 3]) -> Option<u64> {
        let tile = self.tile_index(path, plane, u64::from(row) * self.grid[0] + u64::from(column));
        let Some(runs) = &self.runs else { return Some(tile) };
        let run = runs[..runs.partition_point(|run| run.tile <= tile)].last()?;
        let step = tile - run.tile;
        (step < run.len.into()).then(|| u64::from(run.frame) + step)
    }

    pub fn is_sparse(&self) -> bool {
        self.runs.is_some()
    }

    pub fn memory_bytes(&self) -> usize {
        self.runs.as_ref().map_or(0, |runs| runs.capacity() * size_of::<FrameRun>())
    }
}

/// The sorted Z offsets of the focal planes. Empty if there is only one plane, whose Z offset may
/// vary from frame to frame as the focus follows the tissue.
fn depths(frames: &[PositionedFrame], declared: u32) -> Result<Vec<f64>> {
    let mut seen = HashSet::new();
    if declared == 1 || (declared == 0 && frames.iter().all(|at| seen.insert((at.path, at.cell)))) {
        return Ok(Vec::new());
    }
    let mut depths: Vec<_> = frames.iter().map(|frame| frame.depth).collect();
    depths.sort_unstable_by(f64::total_cmp);
    depths.dedup();
    if declared > 0 && depths.len() > declared as usize {
        let found = depths.len();
        return Err(unsupported!("it has {declared} focal planes, but frames at {found} depths"));
    }
    Ok(depths)
}
