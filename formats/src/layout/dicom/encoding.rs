//! Maps an instance's transfer syntax and photometric interpretation to a codec and an encoding.

use dicom_dictionary_std::uids;

use super::header::Header;
use crate::codec::{Codec, ColourHint, Encoding, jpeg, jpeg2000, uncompressed};
use crate::description::Access;
use crate::error::{damaged, unsupported};
use crate::{Colouring, Result, SampleType, limits};

/// The UID prefix of the JPEG family of transfer syntaxes, including JPEG 2000.
const JPEG_FAMILY_PREFIX: &str = "1.2.840.10008.1.2.4.";

pub fn codec(header: &Header) -> Result<&'static Codec> {
    let syntax = &*header.syntax;
    let name = match (syntax, syntax.strip_prefix(JPEG_FAMILY_PREFIX)) {
        (uids::IMPLICIT_VR_LITTLE_ENDIAN | uids::EXPLICIT_VR_LITTLE_ENDIAN, _) => {
            return Ok(&uncompressed::CODEC);
        }
        (_, Some("50" | "51" | "57" | "70")) => return Ok(&jpeg::CODEC),
        (_, Some("90" | "91" | "201" | "202" | "203")) => return Ok(&jpeg2000::CODEC),
        (_, Some("80" | "81")) => " (JPEG-LS)",
        (_, Some("110" | "111" | "112")) => " (JPEG XL)",
        (uids::RLE_LOSSLESS, _) => " (RLE)",
        _ => "",
    };
    Err(unsupported!("the DICOM transfer syntax {syntax}{name} is not supported"))
}

/// The encoding of one stream: a frame, or one sample plane of a planar native frame.
pub fn encoding(header: &Header, codec: &Codec) -> Result<Encoding> {
    let Header { samples, bits, frame_size, .. } = *header;
    if frame_size.contains(&0) {
        return Err(damaged!("its frames have no rows or no columns"));
    }
    let sample = match (bits, header.is_signed) {
        (8, false) => SampleType::U8,
        (8, true) => SampleType::I8,
        (16, false) => SampleType::U16,
        (16, true) => SampleType::I16,
        _ => return Err(unsupported!("samples of {bits} bits are not supported")),
    };
    let is_native = codec.cost.access == Access::Direct;
    let is_planar = is_native && header.is_planar;
    let colour = match (&*header.photometric, samples) {
        ("MONOCHROME1" | "MONOCHROME2" | "PALETTE COLOR", 1) | ("RGB", 3) => ColourHint::AsStored,
        ("YBR_FULL", 3) if is_native && !is_planar && sample == SampleType::U8 => ColourHint::YCbCr,
        ("YBR_RCT", 3) if !is_native => ColourHint::AsStored,
        // OpenSlide trusts this photometric interpretation over the JPEG's own markers.
        ("YBR_FULL_422", 3) if codec.name == jpeg::CODEC.name => ColourHint::YCbCr,
        // Converters copy Aperio's JPEG 2000 tiles under any of these interpretations.
        ("YBR_FULL" | "YBR_FULL_422" | "YBR_ICT", 3) if !is_native => ColourHint::YCbCrUnlessRgb,
        (photometric, _) => {
            return Err(unsupported!(
                "{} frames of {samples} samples in {photometric:?} are not supported",
                codec.name
            ));
        }
    };
    let bytes =
        frame_size.map(u128::from).iter().product::<u128>() * u128::from(samples * bits / 8);
    limits::check("a frame's size in bytes", bytes, limits::MAX_CHUNK_BYTES)?;
    let samples = if is_planar { 1 } else { samples as usize };
    Ok(Encoding { samples, sample, bits, ..Encoding::rgb(frame_size, colour) })
}

pub fn colouring(header: &Header) -> Colouring {
    match (&*header.photometric, header.bits) {
        _ if header.is_signed => Colouring::Unknown,
        ("MONOCHROME2", _) => Colouring::Grey,
        ("MONOCHROME1", 8) => Colouring::Palette((0..=255).rev().map(|grey| [grey; 3]).collect()),
        _ if header.samples == 3 => Colouring::Rgb,
        _ => Colouring::Unknown,
    }
}
