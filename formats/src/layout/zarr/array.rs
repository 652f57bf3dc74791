//! A Zarr array of version 2 or 3: its shape, its samples, and how its chunks are stored.

use serde::Deserialize;
use zarrs_metadata::v2::{ArrayMetadataV2, ArrayMetadataV2Order, MetadataV2};
use zarrs_metadata::v3::{ArrayMetadataV3, MetadataV3};
use zarrs_metadata::{ChunkShape, Endianness, FillValueMetadata};

use super::json::from_json;
use crate::byte_order::ByteOrder;
use crate::codec::chain::{Chain, Compressor};
use crate::error::{damaged, unsupported};
use crate::{Result, SampleType, limits};

/// Each sample type's name in Zarr 3, and its NumPy code in Zarr 2.
const SAMPLE_TYPES: [(&str, &str, SampleType); 11] = [
    ("bool", "b1", SampleType::U8),
    ("uint8", "u1", SampleType::U8),
    ("int8", "i1", SampleType::I8),
    ("uint16", "u2", SampleType::U16),
    ("int16", "i2", SampleType::I16),
    ("uint32", "u4", SampleType::U32),
    ("int32", "i4", SampleType::I32),
    ("uint64", "u8", SampleType::U64),
    ("int64", "i8", SampleType::I64),
    ("float32", "f4", SampleType::F32),
    ("float64", "f8", SampleType::F64),
];
const MAX_DIMENSIONS: u64 = 8;

/// How chunks are packed into shards, each of which has an index of its chunks.
pub struct Sharding {
    /// The number of chunks along each axis of a shard.
    pub chunks: Vec<u64>,
    pub is_index_at_start: bool,
    pub index_order: ByteOrder,
    pub has_index_checksum: bool,
}

pub struct Array {
    pub shape: Vec<u64>,
    /// The shape of a chunk. In a sharded array, that is an inner chunk.
    pub chunk: Vec<u64>,
    /// The axes of a stored chunk, from the slowest to the fastest.
    axis_order: Vec<usize>,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// The value of an absent chunk's samples, in the array's byte order.
    pub fill: [u8; 8],
    pub chain: Chain,
    pub sharding: Option<Sharding>,
    /// The first component of each file's name, if it has one before the indices.
    key_prefix: Option<&'static str>,
    separator: char,
}

/// The fields of every configuration that is read: of codecs, chunk grids and key encodings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    chunk_shape: ChunkShape,
    separator: Option<char>,
    endian: Option<Endianness>,
    order: Vec<usize>,
    cname: String,
    codecs: Vec<MetadataV3>,
    index_codecs: Vec<MetadataV3>,
    index_location: Option<String>,
}

/// The field of `.zarray` whose absence the library hides.
#[derive(Deserialize)]
struct Separator {
    dimension_separator: Option<char>,
}

fn configuration(of: &MetadataV3) -> Result<Configuration> {
    if of.configuration_is_none_or_empty() {
        return Ok(Configuration::default());
    }
    of.to_typed_configuration().map_err(|error| damaged!("its {} is corrupt: {error}", of.name()))
}

fn sides(shape: &ChunkShape) -> Vec<u64> {
    shape.iter().map(|side| side.get()).collect()
}

fn byte_order(endian: Option<Endianness>) -> ByteOrder {
    if endian == Some(Endianness::Big) { ByteOrder::Big } else { ByteOrder::Little }
}

fn fill_bytes(value: &FillValueMetadata, sample: SampleType, order: ByteOrder) -> Result<[u8; 8]> {
    let integer = || {
        let signed = || value.as_i64().or(value.as_f64().map(|number| number as i64));
        value
            .as_u64()
            .or(value.as_bool().map(u64::from))
            .or_else(|| signed().map(|number| number as u64))
    };
    let bits = match sample {
        _ if value.is_null() => Some(0),
        // The library would panic as it looked for hexadecimal digits.
        _ if value.as_str().is_some_and(|text| !text.is_ascii()) => None,
        SampleType::F32 => value.as_f32().map(|number| number.to_bits().into()),
        SampleType::F64 => value.as_f64().map(f64::to_bits),
        _ => integer(),
    };
    let mut bytes = bits.ok_or_else(|| damaged!("its fill value is not a number"))?.to_le_bytes();
    if order == ByteOrder::Big {
        bytes[..sample.bytes()].reverse();
    }
    Ok(bytes)
}

fn add_to_chain(chain: &mut Chain, name: &str, blosc_codec: &str) -> Result<()> {
    let compressor = match name.strip_prefix("numcodecs.").unwrap_or(name) {
        "crc32c" if name == "crc32c" && !chain.has_outer_checksum => {
            chain.has_outer_checksum = true;
            return Ok(());
        }
        "blosc" if blosc_codec == "snappy" => {
            return Err(unsupported!("Blosc's codec snappy is not supported"));
        }
        "blosc" => Compressor::Blosc,
        "gzip" => Compressor::Gzip,
        "zlib" => Compressor::Zlib,
        "zstd" => Compressor::Zstd,
        _ => {
            return Err(unsupported!(
                "the codec {name:?} is not supported: use Blosc, zstd or gzip"
            ));
        }
    };
    if chain.compressor.replace(compressor).is_some() {
        return Err(unsupported!("a second compressor, {name:?}, is not supported"));
    }
    chain.has_inner_checksum = std::mem::take(&mut chain.has_outer_checksum);
    Ok(())
}

fn sample_type(
    name: &str,
    is_named: impl Fn(&(&str, &str, SampleType)) -> bool,
) -> Result<SampleType> {
    let found = SAMPLE_TYPES.into_iter().find(is_named).map(|(.., sample)| sample);
    found.ok_or_else(|| unsupported!("the data type {name:?} is not supported"))
}

impl Array {
    /// Parses `.zarray`. `separator` joins the indices in a chunk's name, unless the array has its own.
    pub fn from_v2(json: &[u8], separator: char) -> Result<Self> {
        let metadata: ArrayMetadataV2 = from_json(json)?;
        let Separator { dimension_separator } = from_json(json)?;
        let code = metadata.dtype.to_string();
        let sample = sample_type(&code, |(_, known, _)| code.get(1..) == Some(known))?;
        let order = if code.starts_with('>') { ByteOrder::Big } else { ByteOrder::Little };
        let mut chain = Chain::default();
        for codec in metadata.filters.iter().flatten().chain(&metadata.compressor) {
            let blosc_codec =
                MetadataV2::configuration(codec).get("cname").and_then(|name| name.as_str());
            add_to_chain(&mut chain, codec.id(), blosc_codec.unwrap_or_default())?;
        }
        let mut axis_order: Vec<_> = (0..metadata.shape.len()).collect();
        if metadata.order == ArrayMetadataV2Order::F {
            axis_order.reverse();
        }
        let array = Self {
            chunk: sides(&metadata.chunks),
            shape: metadata.shape,
            axis_order,
            sample,
            order,
            fill: fill_bytes(&metadata.fill_value, sample, order)?,
            chain,
            sharding: None,
            key_prefix: None,
            separator: dimension_separator.unwrap_or(separator),
        };
        array.checked()
    }

    /// Parses an array's `zarr.json`.
    pub fn from_v3(json: &[u8]) -> Result<Self> {
        let metadata: ArrayMetadataV3 = from_json(json)?;
        let mut extensions =
            metadata.additional_fields.iter().filter(|(_, field)| field.must_understand());
        let transformer = metadata.storage_transformers.first().map(MetadataV3::name);
        let grid = Some(metadata.chunk_grid.name()).filter(|name| *name != "regular");
        if let Some(name) = grid.or(transformer).or(extensions.next().map(|(name, _)| &**name)) {
            return Err(unsupported!("the Zarr extension {name:?} is not supported"));
        }
        let (key_prefix, separator) = match metadata.chunk_key_encoding.name() {
            "default" => (Some("c"), '/'),
            "v2" => (None, '.'),
            other => return Err(unsupported!("the chunk key encoding {other:?} is not supported")),
        };
        let name = metadata.data_type.name();
        let mut array = Self {
            chunk: sides(&configuration(&metadata.chunk_grid)?.chunk_shape),
            axis_order: (0..metadata.shape.len()).collect(),
            shape: metadata.shape.clone(),
            sample: sample_type(name, |(known, ..)| *known == name)?,
            order: ByteOrder::Little,
            fill: [0; 8],
            chain: Chain::default(),
            sharding: None,
            key_prefix,
            separator: configuration(&metadata.chunk_key_encoding)?.separator.unwrap_or(separator),
        };
        match &metadata.codecs[..] {
            [only] if only.name() == "sharding_indexed" => {
                array.add_sharding(configuration(only)?)?
            }
            codecs => array.add_codecs(codecs)?,
        }
        array.fill = fill_bytes(&metadata.fill_value, array.sample, array.order)?;
        array.checked()
    }

    fn add_codecs(&mut self, codecs: &[MetadataV3]) -> Result<()> {
        for codec in codecs {
            match codec.name() {
                "transpose" => {
                    let order = configuration(codec)?.order;
                    let axes = order.iter().filter_map(|&at| self.axis_order.get(at).copied());
                    self.axis_order = axes.collect();
                }
                "bytes" => self.order = byte_order(configuration(codec)?.endian),
                "sharding_indexed" => {
                    return Err(unsupported!(
                        "sharding_indexed is supported only as an array's sole codec"
                    ));
                }
                name => {
                    let blosc_codec = configuration(codec).unwrap_or_default().cname;
                    add_to_chain(&mut self.chain, name, &blosc_codec)?;
                }
            }
        }
        Ok(())
    }

    fn add_sharding(&mut self, shards: Configuration) -> Result<()> {
        let shard = std::mem::replace(&mut self.chunk, sides(&shards.chunk_shape));
        let pairs = || shard.iter().zip(&self.chunk);
        if shard.len() != self.chunk.len() || pairs().any(|(shard, chunk)| shard % chunk != 0) {
            return Err(damaged!("its shards do not hold whole chunks"));
        }
        let chunks: Vec<_> = pairs().map(|(shard, chunk)| shard / chunk).collect();
        limits::check(
            "the number of chunks in a shard",
            product(&chunks),
            limits::MAX_SHARD_CHUNKS,
        )?;
        let names: Vec<_> = shards.index_codecs.iter().map(MetadataV3::name).collect();
        if !matches!(names[..], ["bytes"] | ["bytes", "crc32c"]) {
            return Err(unsupported!("the codecs {names:?} are not supported for a shard's index"));
        }
        self.sharding = Some(Sharding {
            chunks,
            is_index_at_start: shards.index_location.is_some_and(|at| at == "start"),
            index_order: byte_order(configuration(&shards.index_codecs[0])?.endian),
            has_index_checksum: names.len() == 2,
        });
        self.add_codecs(&shards.codecs)
    }

    fn checked(self) -> Result<Self> {
        let rank = self.shape.len();
        limits::check("the number of dimensions", rank as u64, MAX_DIMENSIONS)?;
        let has_every_axis =
            self.axis_order.len() == rank && (0..rank).all(|axis| self.axis_order.contains(&axis));
        if self.chunk.len() != rank || !has_every_axis || !matches!(self.separator, '.' | '/') {
            return Err(damaged!("its chunks do not fit its {rank} dimensions"));
        }
        if self.shape.contains(&0) {
            return Err(damaged!("a dimension is zero"));
        }
        limits::check(
            "a dimension",
            self.shape.iter().copied().max().unwrap_or(0),
            limits::MAX_SIDE,
        )?;
        let bytes = product(&self.chunk).saturating_mul(self.sample.bytes() as u64);
        limits::check("a chunk's size in bytes", bytes, limits::MAX_CHUNK_BYTES)?;
        Ok(self)
    }

    pub fn chunk_bytes(&self) -> usize {
        product(&self.chunk) as usize * self.sample.bytes()
    }

    /// The distance in a stored chunk between neighbours along `axis`, in samples.
    pub fn step(&self, axis: usize) -> usize {
        let faster = self.axis_order.iter().rev().take_while(|&&other| other != axis);
        faster.map(|&other| self.chunk[other] as usize).product()
    }

    /// The number of chunks or shards along each axis.
    fn file_grid(&self) -> Vec<u64> {
        let per_file =
            |axis: usize| self.sharding.as_ref().map_or(1, |sharding| sharding.chunks[axis]);
        let count = |axis: usize| self.shape[axis].div_ceil(self.chunk[axis] * per_file(axis));
        (0..self.shape.len()).map(count).collect()
    }

    /// The number of files that the array has if none is absent.
    pub fn file_count(&self) -> u64 {
        product(&self.file_grid())
    }

    pub fn central_file(&self) -> String {
        self.file_name(self.file_grid().into_iter().map(|count| count / 2))
    }

    /// The name of the chunk or shard at `indices`.
    pub fn file_name(&self, indices: impl Iterator<Item = u64>) -> String {
        let components =
            self.key_prefix.map(String::from).into_iter().chain(indices.map(|at| at.to_string()));
        components.collect::<Vec<_>>().join(self.separator.encode_utf8(&mut [0; 4]))
    }
}

pub fn product(numbers: &[u64]) -> u64 {
    numbers.iter().fold(1, |product, &number| product.saturating_mul(number))
}
