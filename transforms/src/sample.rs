//! Converts samples of any type to and from floats.

use bytemuck::Pod;
use tilecache_protocol::SampleType;

/// A Rust type that a [`SampleType`] names.
pub(crate) trait Sample: Pod {
    /// The value of white: the largest integer, or one for a float.
    const WHITE: f64;
    const IS_INTEGER: bool;

    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    /// An integer type rounds to the nearest, and saturates.
    fn from_f32(value: f32) -> Self;
    /// An integer type truncates, and saturates.
    fn from_f64(value: f64) -> Self;

    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8]) {
        bytes.copy_from_slice(bytemuck::bytes_of(&self));
    }
}

/// Adding this to a float below 2^22 rounds it, and leaves the integer in the sum's low bits.
/// Compilers vectorise that, which they do not for a saturating cast.
pub(crate) const ROUNDING_BIAS: f32 = (3 << 22) as f32;

macro_rules! impl_sample {
    ($($type:ty),*: $white:expr, $is_integer:expr, |$value:ident| $from_f32:expr) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Sample for $type {
            const WHITE: f64 = $white as f64;
            const IS_INTEGER: bool = $is_integer;

            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
            #[inline(always)]
            fn from_f32($value: f32) -> Self {
                ($from_f32) as Self
            }
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

impl_sample!(u8, i8, u16, i16: Self::MAX, true, |value| {
    (value.clamp(Self::MIN.into(), Self::MAX.into()) + ROUNDING_BIAS).to_bits()
});
impl_sample!(u32, i32, u64, i64: Self::MAX, true, |value| value.round_ties_even());
impl_sample!(f32, f64: 1, false, |value| value);

/// Evaluates `$body` with `$T` as the Rust type of a [`SampleType`].
macro_rules! with_type {
    ($sample_type:expr, $T:ident => $body:expr) => {
        with_type!($sample_type, $T => $body;
            U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64)
    };
    ($sample_type:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $sample_type {
            $(tilecache_protocol::SampleType::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_type;

/// Evaluates `$body` with `$T` as the unsigned integer of `$bytes`, for loops that move samples.
macro_rules! with_word {
    ($bytes:expr, $T:ident => $body:expr) => {
        with_word!($bytes, $T => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    ($bytes:expr, $T:ident => $body:expr; $($size:pat => $type:ty),*) => {
        match $bytes {
            $($size => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_word;

pub(crate) fn white(sample_type: SampleType) -> f64 {
    with_type!(sample_type, T => T::WHITE)
}

pub(crate) fn is_integer(sample_type: SampleType) -> bool {
    with_type!(sample_type, T => T::IS_INTEGER)
}

/// Decodes the native-endian samples in `bytes`.
pub fn values(sample_type: SampleType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    let samples = bytes.chunks_exact(sample_type.bytes());
    samples.map(move |sample| with_type!(sample_type, T => T::read(sample).to_f64()))
}

/// Appends one sample, rounding floats. Returns `None` if an integer type cannot hold `value`.
pub fn push(sample_type: SampleType, value: f64, bytes: &mut Vec<u8>) -> Option<()> {
    with_type!(sample_type, T => {
        let sample = T::from_f64(value);
        (!T::IS_INTEGER || sample.to_f64() == value).then(|| bytes.extend(sample.to_ne_bytes()))
    })
}

/// Appends the samples of `pixel` as type `to`. Returns `None` if that would change a value.
pub fn convert(pixel: &[u8], from: SampleType, to: SampleType, bytes: &mut Vec<u8>) -> Option<()> {
    // From 2^53 on, an f64 cannot tell neighbouring integers apart.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let start = bytes.len();
    values(from, pixel)
        .try_for_each(|value| push(to, value, bytes).filter(|()| value.abs() < EXACT))?;
    values(from, pixel).eq(values(to, &bytes[start..])).then_some(())
}
