//! Reads little-endian and big-endian numbers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Reads an unsigned number of up to 8 bytes.
    pub fn unsigned(self, bytes: &[u8]) -> u64 {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        match self {
            Self::Big => bytes.iter().fold(0, push),
            Self::Little => bytes.iter().rev().fold(0, push),
        }
    }

    /// Reads a signed number of 1 to 8 bytes.
    pub fn signed(self, bytes: &[u8]) -> i64 {
        let spare = 64 - 8 * bytes.len() as u32;
        ((self.unsigned(bytes) << spare) as i64) >> spare
    }

    /// Reads a float of 4 or 8 bytes.
    pub fn float(self, bytes: &[u8]) -> f64 {
        match bytes.len() {
            4 => f32::from_bits(self.unsigned(bytes) as u32).into(),
            _ => f64::from_bits(self.unsigned(bytes)),
        }
    }

    pub fn to_native(self, samples: &mut [u8], size: usize) {
        fn swap<const N: usize>(samples: &mut [u8]) {
            samples.as_chunks_mut::<N>().0.iter_mut().for_each(|sample| sample.reverse());
        }
        match size {
            _ if self == Self::NATIVE => {}
            2 => swap::<2>(samples),
            4 => swap::<4>(samples),
            8 => swap::<8>(samples),
            _ => {}
        }
    }
}
