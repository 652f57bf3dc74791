//! Fuzzes Aperio, OME, QPTIFF and Philips descriptions, by splicing the input into a valid one.
#![no_main]

use tilecache_fuzz::{Edits, edited, read_files, tiff};
use tilecache_storage::Profile;

const VALID_DESCRIPTIONS: [(&str, &str); 4] = [
    ("software", "Aperio Image Library\nlabel 16x16|AppMag = 20|MPP = 0,5|ICC Profile = A"),
    (
        "software",
        r#"<?xml version="1.0"?><OME UUID="a"><Image><Pixels DimensionOrder="XYZCT" SizeX="16" SizeY="16" SizeC="2" SizeZ="2" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeXUnit="nm" PhysicalSizeY="1"><Channel Name="a&amp;b" SamplesPerPixel="1"/><TiffData IFD="0" FirstC="0" FirstZ="0" FirstT="0" PlaneCount="2"><UUID FileName="a">a</UUID></TiffData><TiffData FirstC="1" PlaneCount="2"><UUID FileName="b">b</UUID></TiffData></Pixels></Image></OME>"#,
    ),
    (
        "PerkinElmer-QPI",
        "<PerkinElmer-QPI-ImageDescription><ImageType>FullResolution</ImageType><Name>DAPI</Name></PerkinElmer-QPI-ImageDescription>",
    ),
    (
        "Philips",
        r#"<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute><Attribute Name="DICOM_PIXEL_SPACING">"1e-3" "1e-3"</Attribute><Attribute Name="DICOM_DERIVATION_DESCRIPTION">a-levels=40,20</Attribute><Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array><DataObject><Attribute Name="DICOM_PIXEL_SPACING">"1" "1"</Attribute></DataObject></Array></Attribute></DataObject><DataObject><Attribute Name="PIM_DP_IMAGE_TYPE">LABELIMAGE</Attribute><Attribute Name="PIM_DP_IMAGE_DATA">/9j/wAALCAAIAAgBAREA/9oACAEBAAA/AA==</Attribute></DataObject></Array></Attribute></DataObject>"#,
    ),
];

libfuzzer_sys::fuzz_target!(|input: (u8, Edits)| {
    let (software, valid) = VALID_DESCRIPTIONS[usize::from(input.0) % VALID_DESCRIPTIONS.len()];
    let file = tiff(software, &edited(valid.as_bytes(), input.1));
    // The OME-TIFF has its second channel in another file.
    let files = vec![("a".into(), file), ("b".into(), tiff("", br#"<OME UUID="b"/>"#))];
    read_files(&Profile::FILE_SYSTEM, "a", files, Vec::new());
});
