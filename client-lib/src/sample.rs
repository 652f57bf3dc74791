//! Converts samples of any type to and from `f64`.

use tilecache_protocol::SampleType;

/// Decodes the native-endian samples in `bytes`.
pub fn values(sample_type: SampleType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    macro_rules! read {
        ($type:ty, $sample:expr) => {
            <$type>::from_ne_bytes($sample.try_into().expect("the chunks have its size")) as f64
        };
    }
    bytes.chunks_exact(sample_type.bytes()).map(move |sample| match sample_type {
        SampleType::U8 => read!(u8, sample),
        SampleType::I8 => read!(i8, sample),
        SampleType::U16 => read!(u16, sample),
        SampleType::I16 => read!(i16, sample),
        SampleType::U32 => read!(u32, sample),
        SampleType::I32 => read!(i32, sample),
        SampleType::U64 => read!(u64, sample),
        SampleType::I64 => read!(i64, sample),
        SampleType::F32 => read!(f32, sample),
        SampleType::F64 => read!(f64, sample),
    })
}

/// Appends one sample, rounding floats. Returns `None` if an integer type cannot hold `value`.
pub fn push(sample_type: SampleType, value: f64, bytes: &mut Vec<u8>) -> Option<()> {
    macro_rules! integer {
        ($type:ty) => {
            (value as $type as f64 == value).then(|| bytes.extend((value as $type).to_ne_bytes()))
        };
    }
    match sample_type {
        SampleType::U8 => integer!(u8),
        SampleType::I8 => integer!(i8),
        SampleType::U16 => integer!(u16),
        SampleType::I16 => integer!(i16),
        SampleType::U32 => integer!(u32),
        SampleType::I32 => integer!(i32),
        SampleType::U64 => integer!(u64),
        SampleType::I64 => integer!(i64),
        SampleType::F32 => true.then(|| bytes.extend((value as f32).to_ne_bytes())),
        SampleType::F64 => true.then(|| bytes.extend(value.to_ne_bytes())),
    }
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
