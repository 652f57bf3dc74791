//! Parses the main header of a codestream that has one tile in one tile-part, unsigned 8-bit
//! samples and the default code block style. Every function returns `None` for any other.

use super::MAX_BLOCK_SIDE;

const COM: u8 = 0x64;
const QCD: u8 = 0x5C;
const QCC: u8 = 0x5D;
pub const COD: u8 = 0x52;
pub const SOT: u8 = 0x90;
const SIZ: u8 = 0x51;
const SOD: [u8; 2] = [0xFF, 0x93];
const EOC: [u8; 2] = [0xFF, 0xD9];

pub const MAX_COMPONENTS: usize = 4;
const MAX_LEVELS: u8 = 16;
/// The precinct size exponents (PPx = PPy = 15) that apply if the COD segment gives none.
const DEFAULT_PRECINCT: u8 = 0xFF;

#[derive(Clone, Copy, Default)]
pub struct Component<'a> {
    /// Pixels per sample, horizontally and vertically (XRsiz and YRsiz).
    pub subsampling: [usize; 2],
    /// The component's quantisation style and step sizes, from a QCC or QCD segment.
    quantisation: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Quantiser {
    pub bit_planes: u32,
    pub step_size: f32,
}

impl Component<'_> {
    /// The quantiser of `subband`, counting from 0 for LL at the lowest resolution.
    pub fn quantiser(&self, subband: usize) -> Option<Quantiser> {
        let (&style, steps) = self.quantisation.split_first()?;
        let word = |at: usize| Some(u16::from_be_bytes(*steps.as_chunks().0.get(at)?));
        let word = match style & 31 {
            0 => u16::from(*steps.get(subband)? >> 3) << 11,
            1 => word(0)?.checked_sub((subband.saturating_sub(1) as u16 / 3) << 11)?,
            _ => word(subband)?,
        };
        let exponent = word >> 11;
        let mantissa = 1.0 + f32::from(word & 0x7FF) / 2048.0;
        Some(Quantiser {
            bit_planes: (u32::from(exponent) + u32::from(style >> 5)).checked_sub(1)?,
            step_size: mantissa * 256.0 / (1u32 << exponent) as f32,
        })
    }

    fn has_steps_for(&self, bands: usize) -> bool {
        match self.quantisation.split_first().map(|(style, steps)| (style & 31, steps.len())) {
            Some((0, length)) => length == bands,
            Some((1, length)) => length == 2,
            Some((2, length)) => length == 2 * bands,
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Header<'a> {
    pub size: [usize; 2],
    components: [Component<'a>; MAX_COMPONENTS],
    count: usize,
    pub progression: u8,
    pub layers: usize,
    /// Whether the first three components use the multiple component transform (RCT or ICT).
    pub uses_mct: bool,
    /// The number of wavelet decomposition levels.
    pub levels: usize,
    pub is_reversible: bool,
    /// The base-2 logarithms of a code block's width and height.
    pub block: [u32; 2],
    precincts: &'a [u8],
    pub packets: &'a [u8],
}

/// Splits off a marker segment, as (marker, body, remaining bytes).
fn split_segment(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&[0xFF, marker, high, low], rest) = bytes.split_first_chunk()? else { return None };
    let length = usize::from(u16::from_be_bytes([high, low])).checked_sub(2)?;
    let (body, rest) = rest.split_at_checked(length)?;
    Some((marker, body, rest))
}

impl<'a> Header<'a> {
    pub fn parse(stream: &'a [u8]) -> Option<Self> {
        let mut header = Self::default();
        let (SIZ, body, mut rest) = split_segment(stream.get(2..)?)? else { return None };
        header.read_siz(body)?;
        let mut qcd = None;
        loop {
            let (marker, body, after) = split_segment(rest)?;
            match (marker, body) {
                (COD, _) if header.layers == 0 => header.read_cod(body)?,
                (QCD, _) if qcd.is_none() => qcd = Some(body),
                (QCC, [number, qcc @ ..]) if qcd.is_some() => {
                    let component = header.components[..header.count].get_mut(*number as usize)?;
                    if qcc.is_empty() || !component.quantisation.is_empty() {
                        return None;
                    }
                    component.quantisation = qcc;
                }
                (COM, _) => {}
                (SOT, &[0, 0, a, b, c, d, 0, 0 | 1]) => {
                    let length = u32::from_be_bytes([a, b, c, d]) as usize;
                    let (tile_part, end) = rest.split_at_checked(length)?;
                    header.packets = tile_part.get(12..)?.strip_prefix(&SOD)?;
                    return header.complete(qcd?).filter(|_| end.starts_with(&EOC));
                }
                _ => return None,
            }
            rest = after;
        }
    }

    fn read_siz(&mut self, body: &[u8]) -> Option<()> {
        let (fixed, components) = body.split_first_chunk::<36>()?;
        let numbers = std::array::from_fn(|at| u32::from_be_bytes(fixed[2..].as_chunks().0[at]));
        let [width @ (1..), height @ (1..), 0, 0, tile_width, tile_height, 0, 0] = numbers else {
            return None;
        };
        self.size = [width as usize, height as usize];
        self.count = u16::from_be_bytes([fixed[34], fixed[35]]).into();
        if tile_width < width || tile_height < height || components.len() != 3 * self.count {
            return None;
        }
        for (number, &given) in components.as_chunks().0.iter().enumerate() {
            let [7, across @ 1..=2, down @ 1..=2] = given else { return None };
            self.components.get_mut(number)?.subsampling = [across.into(), down.into()];
        }
        Some(())
    }

    fn read_cod(&mut self, body: &'a [u8]) -> Option<()> {
        let (fixed, precincts) = body.split_first_chunk()?;
        let [style @ 0..=1, progression @ 0..=4, high, low, mct @ 0..=1, ref blocks @ ..] =
            *fixed as [u8; 10]
        else {
            return None;
        };
        let [levels @ 0..=MAX_LEVELS, width, height, 0, reversible @ 0..=1] = *blocks else {
            return None;
        };
        self.progression = progression;
        self.layers = u16::from_be_bytes([high, low]).into();
        self.uses_mct = mct == 1;
        self.levels = levels.into();
        self.is_reversible = reversible == 1;
        self.block = [width, height].map(|exponent| u32::from(exponent) + 2);
        self.precincts = precincts;
        let is_supported = self.layers > 0
            && self.block.iter().all(|&exponent| exponent <= MAX_BLOCK_SIDE.ilog2())
            && precincts.len() == usize::from(style) * (self.levels + 1)
            && precincts.iter().skip(1).all(|sides| sides & 15 > 0 && sides >> 4 > 0);
        is_supported.then_some(())
    }

    fn complete(mut self, qcd: &'a [u8]) -> Option<Self> {
        for component in &mut self.components[..self.count] {
            if component.quantisation.is_empty() {
                component.quantisation = qcd;
            }
        }
        let bands = 3 * self.levels + 1;
        let qcd = Component { quantisation: qcd, ..Component::default() };
        let allows_mct = self
            .components()
            .first_chunk::<3>()
            .is_some_and(|colours| colours.iter().all(|it| it.subsampling == [1, 1]));
        let is_supported = self.layers > 0
            && self.count > 0
            && (allows_mct || !self.uses_mct)
            && self.components().iter().chain([&qcd]).all(|each| each.has_steps_for(bands));
        is_supported.then_some(self)
    }

    pub fn components(&self) -> &[Component<'a>] {
        &self.components[..self.count]
    }

    /// A component's size in samples at a resolution level, where 0 is the lowest.
    pub fn size_at(&self, component: usize, resolution: usize) -> [usize; 2] {
        let subsampling = self.components[component].subsampling;
        [0, 1].map(|axis| self.size[axis].div_ceil(subsampling[axis] << (self.levels - resolution)))
    }

    /// The base-2 logarithms of a precinct's width and height at a resolution level.
    pub fn precinct(&self, resolution: usize) -> [u32; 2] {
        let sides = self.precincts.get(resolution).copied().unwrap_or(DEFAULT_PRECINCT);
        [sides & 15, sides >> 4].map(u32::from)
    }
}
