//! The format table, which drives opening, finding and refusing. To add a format, write a module
//! with its parser and add a row. For a dialect of TIFF, see `tiff`.

use std::path::Path;

use tilecache_protocol::{Cropping, Subpixel};

use super::format::{Candidate, Format, Reader, Shape};
use super::tiff::ome;
use super::{dicom, mrxs, nifti, npy, openslide_compat, signatures, tiff, version1, vms, zarr};
use crate::{Result, names};

const TO_TIFF: Reader = Reader::Refused("convert it to OME-TIFF");
const TO_NIFTI: Reader = Reader::Refused("convert it to NIfTI");
/// The extensions of annotations, pictures and compressed files, which are files too.
const OTHER_FILE_EXTENSIONS: &[&str] = &["geojson", "gz", "json", "png", "xml", "zip"];

type Detect = fn(&Candidate) -> Result<bool>;
type Extensions = &'static [&'static str];

/// A format whose tiles overlap or lie at fractional positions, and that only OpenSlide reads.
const fn through_openslide(name: &'static str, extensions: Extensions, detect: Detect) -> Format {
    Format {
        subpixel: Subpixel::Painted,
        ..Format::new(name, extensions, detect, Reader::OpenSlide)
    }
}

const fn volume(
    name: &'static str,
    extensions: Extensions,
    detect: Detect,
    reader: Reader,
) -> Format {
    Format { shape: Shape::Volume, ..Format::new(name, extensions, detect, reader) }
}

const fn plain_tiff(detect: Detect, reader: Reader) -> Format {
    let extensions = &["btf", "qptiff", "svs", "tf2", "tf8", "tif", "tiff"];
    // The scanned area is only the bounding box of the tiles that are present.
    let cropping = Cropping { by_qupath: false, ..Cropping::USUAL };
    Format { cropping, ..Format::new("TIFF", extensions, detect, reader) }
}

/// A file belongs to the first row that detects it. Vendors' TIFFs precede plain TIFF, which would
/// give plausible pixels at the wrong locations. A search lists refused slides too, so that opening
/// one says what to do.
pub const FORMATS: &[Format] = &[
    Format {
        members: version1::members,
        ..through_openslide("DICOM, NDPI or Philips TIFF", &[], version1::needs_openslide)
    },
    Format {
        shape: Shape::Folder { markers: zarr::MARKERS },
        members: zarr::members,
        ..Format::new("OME-Zarr", zarr::EXTENSIONS, zarr::detect, Reader::Native(zarr::open))
    },
    volume("a DICOM CT image", &[], |it| Ok(dicom::is_modality(it.file, dicom::CT)), TO_NIFTI),
    volume("a DICOM MR image", &[], |it| Ok(dicom::is_modality(it.file, dicom::MR)), TO_NIFTI),
    volume("a DICOM PET image", &[], |it| Ok(dicom::is_modality(it.file, dicom::PET)), TO_NIFTI),
    volume(
        "a DICOM file that is not a whole-slide image",
        &[],
        |it| Ok(dicom::is_not_a_slide(it.file)),
        TO_NIFTI,
    ),
    Format {
        shape: Shape::FileAndFolder { marker: mrxs::SETTINGS_FILE },
        members: mrxs::members,
        subpixel: Subpixel::Painted,
        cropping: Cropping { by_halo: true, ..Cropping::USUAL },
        ..Format::new("MIRAX MRXS", mrxs::EXTENSIONS, mrxs::detect, Reader::Native(mrxs::open))
    },
    Format {
        shape: Shape::Series,
        members: dicom::series::members,
        ..Format::new("DICOM", dicom::EXTENSIONS, dicom::detect, Reader::Native(dicom::open))
    },
    through_openslide("Zeiss CZI", &["czi"], signatures::is_czi),
    Format {
        members: vms::members,
        subpixel: Subpixel::InterpolatedInFixedPoint,
        ..Format::new("Hamamatsu VMS", &["vms", "vmu"], vms::detect, Reader::OpenSlide)
    },
    Format {
        subpixel: Subpixel::InterpolatedInFixedPoint,
        ..Format::new(
            "Hamamatsu NDPI",
            &["ndpi"],
            signatures::is_ndpi,
            Reader::Native(tiff::ndpi::open),
        )
    },
    Format::new("Philips TIFF", &[], signatures::is_philips, Reader::Native(tiff::philips::open)),
    through_openslide("Leica SCN", &["scn"], signatures::is_leica),
    through_openslide("Ventana BIF", &["bif"], signatures::is_ventana),
    through_openslide("Trestle TIFF", &[], signatures::is_trestle),
    through_openslide("ARGOS", &["avs"], signatures::is_argos),
    through_openslide("Huron TIFF", &[], signatures::is_huron),
    through_openslide("Sakura", &["svslide"], signatures::is_sakura),
    plain_tiff(version1::is_plain_tiff, Reader::Native(version1::open_tiff)),
    // An Olympus VSI is a valid TIFF whose first page is only a preview.
    Format::new("an Olympus VSI slide", &["vsi"], signatures::is_vsi, TO_TIFF),
    Format::new("part of an Olympus VSI slide", &[], signatures::is_vsi_data, TO_TIFF),
    Format {
        members: ome::members,
        ..plain_tiff(ome::has_several_files, Reader::Native(ome::open_several_files))
    },
    plain_tiff(openslide_compat::detect, Reader::Native(openslide_compat::open)),
    plain_tiff(tiff::detect, Reader::Native(tiff::open_candidate)),
    Format::new("a Philips iSyntax slide", &["isyntax"], signatures::is_isyntax, TO_TIFF),
    Format::new(
        "a zipped Zarr store",
        &[],
        signatures::is_zipped_zarr,
        Reader::Refused("unzip it"),
    ),
    volume("an NRRD volume", &[], signatures::is_nrrd, TO_NIFTI),
    volume("a MetaImage volume", &[], signatures::is_metaimage, TO_NIFTI),
    volume("NumPy", &["npy"], npy::detect, Reader::Native(npy::open)),
    Format {
        members: nifti::members,
        ..volume("NIfTI", &["nii"], nifti::detect, Reader::Native(nifti::open))
    },
];

/// The format that `path`'s extension suggests.
pub fn by_extension(path: &Path) -> Option<&'static Format> {
    FORMATS.iter().find(|format| names::has_extension(path, format.extensions))
}

/// Whether `path` has the extension of a slide, or of one file of a slide.
pub fn is_slide_name(path: &Path) -> bool {
    by_extension(path).is_some_and(|format| !matches!(format.shape, Shape::Volume))
}

/// Whether `path` has the extension of a file. In a bucket, assuming that such a name is no prefix
/// saves a listing request for each slide.
pub fn is_file_name(path: &Path) -> bool {
    by_extension(path).is_some_and(|format| !matches!(format.shape, Shape::Folder { .. }))
        || names::has_extension(path, OTHER_FILE_EXTENSIONS)
}
