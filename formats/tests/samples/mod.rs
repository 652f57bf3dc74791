//! Small valid images, as lists of files, for the tests and the fuzzers.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

/// Each file's path and bytes. The image is opened by the path `image.EXTENSION`.
pub type Files = Vec<(String, Vec<u8>)>;

fn integers(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length).map(|at| (at / 3 * 7 + seed * 40) as u8).collect()
}

/// A BMP of 12 x 7 pixels.
fn bmp(seed: usize) -> Vec<u8> {
    let header = integers(&[306, 0, 54, 40, 12, 7, 0x18_0001, 0, 252, 0, 0, 0, 0]);
    [&b"BM"[..], &header, &pattern(252, seed)].concat()
}

/// An MRXS slide of 2 x 2 overlapping photos of one image each, with two levels.
pub fn mrxs(is_compressed: bool) -> Files {
    let layer = if is_compressed { "StitchingIntensityLayer" } else { "VIMSLIDE_POSITION_BUFFER" };
    let mut settings = format!(
        "[GENERAL]\nSLIDE_ID=id\nIMAGENUMBER_X=2\nIMAGENUMBER_Y=2\nCameraImageDivisionsPerSide=1\n\
         [DATAFILE]\nFILE_COUNT=1\nFILE_0=Data.dat\n[HIERARCHICAL]\nINDEXFILE=Index.dat\n\
         HIER_0_NAME=Slide zoom level\nHIER_0_COUNT=2\nHIER_0_VAL_0_SECTION=L0\n\
         HIER_0_VAL_1_SECTION=L1\nNONHIER_COUNT=1\nNONHIER_0_NAME={layer}\nNONHIER_0_COUNT=1\n"
    );
    for level in 0..2 {
        settings += &format!(
            "[L{level}]\nIMAGE_FORMAT=BMP24\nIMAGE_CONCAT_FACTOR={level}\nDIGITIZER_WIDTH=12\n\
             DIGITIZER_HEIGHT=7\nOVERLAP_X=2\nOVERLAP_Y=1\nMICROMETER_PER_PIXEL_X=0.5\n\
             MICROMETER_PER_PIXEL_Y=0.5\n"
        );
    }
    let positions = [[0, 0], [9, 1], [1, 5], [11, 6]];
    let mut table = positions.map(|position| [vec![1], integers(&position)].concat()).concat();
    if is_compressed {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&table).unwrap();
        table = encoder.finish().unwrap();
    }
    let data: Vec<u8> = (0..5).flat_map(bmp).chain(table.clone()).collect();
    // The two tables of lists, and then each list: an empty page, and a page of entries.
    let mut index = vec![15, 23, 27, 107, 139, 0, 35, 4, 0];
    index.extend((0..4).flat_map(|number| [number, 306 * number, 306, 0]));
    index.extend([0, 115, 1, 0, 0, 306 * 4, 306, 0]);
    index.extend([0, 147, 1, 0, 0, 0, 306 * 5, table.len() as u32, 0]);
    vec![
        ("image.mrxs".into(), b"a preview".to_vec()),
        ("image/Slidedat.ini".into(), settings.into()),
        ("image/Index.dat".into(), [b"01.02id".to_vec(), integers(&index)].concat()),
        ("image/Data.dat".into(), data),
    ]
}

const MULTISCALES: &str = r#""multiscales":[{"axes":[{"name":"c"},{"name":"y","unit":"micrometer"},{"name":"x","unit":"micrometer"}],"datasets":[{"path":"0","coordinateTransformations":[{"type":"scale","scale":[1,2,2]}]}]}]"#;

/// A Blosc stream of 128 bytes in two blocks of LZ4. The first is stored, and the second repeats.
fn blosc(seed: usize) -> Vec<u8> {
    let repeating = [0x1F, seed as u8, 1, 0, 39, 0x50, 1, 2, 3, 4, 5];
    let header = integers(&[0x0130_0102, 128, 64, 107, 24, 92, 64]);
    [header, pattern(64, seed), integers(&[11]), repeating.to_vec()].concat()
}

/// An OME-Zarr 0.4 image of 2 channels and 16 x 8 pixels, with chunks of 8 x 8 in Blosc or gzip.
pub fn zarr_2(is_blosc: bool) -> Files {
    let codec = if is_blosc { "blosc" } else { "gzip" };
    let array = format!(
        r#"{{"zarr_format":2,"shape":[2,8,16],"chunks":[1,8,8],"dtype":">u2","compressor":{{"id":"{codec}"}},"fill_value":9,"order":"C"}}"#
    );
    let gzip = |seed| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&pattern(128, seed)).unwrap();
        encoder.finish().unwrap()
    };
    let chunk = |(seed, name)| {
        (format!("image.zarr/0/{name}"), if is_blosc { blosc(seed) } else { gzip(seed) })
    };
    let metadata = [(".zattrs", format!("{{{MULTISCALES}}}")), ("0/.zarray", array)];
    let metadata = metadata.map(|(name, json)| (format!("image.zarr/{name}"), json.into_bytes()));
    metadata
        .into_iter()
        .chain(["0.0.0", "0.0.1", "1.0.0"].into_iter().enumerate().map(chunk))
        .collect()
}

/// An OME-Zarr 0.5 image of 3 channels and 16 x 8 pixels, in one shard of two zstd chunks.
pub fn zarr_3(has_checksum: bool) -> Files {
    let group =
        format!(r#"{{"zarr_format":3,"attributes":{{"ome":{{"version":"0.5",{MULTISCALES}}}}}}}"#);
    let checksum = if has_checksum { r#","crc32c""# } else { "" };
    let array = format!(
        r#"{{"zarr_format":3,"node_type":"array","shape":[3,8,16],"data_type":"uint8","fill_value":0,"chunk_key_encoding":"default",
"chunk_grid":{{"name":"regular","configuration":{{"chunk_shape":[3,8,16]}}}},"codecs":[{{"name":"sharding_indexed","configuration":
{{"chunk_shape":[3,8,8],"codecs":[{{"name":"transpose","configuration":{{"order":[1,2,0]}}}},"bytes","zstd"],"index_codecs":["bytes"{checksum}]}}}}]}}"#
    );
    let [first, second] = [0, 1].map(|seed| zstd::bulk::compress(&pattern(192, seed), 3).unwrap());
    let lengths = [first.len() as u32, second.len() as u32];
    let mut index = integers(&[0, 0, lengths[0], 0, lengths[0], 0, lengths[1], 0]);
    if has_checksum {
        index.extend(crc32c::crc32c(&index).to_le_bytes());
    }
    vec![
        ("image.zarr/zarr.json".into(), group.into()),
        ("image.zarr/0/zarr.json".into(), array.into()),
        ("image.zarr/0/c/0/0/0".into(), [first, second, index].concat()),
    ]
}
