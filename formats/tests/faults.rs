//! Parsers over a store in memory: truncated files, failing requests, and files that change.

mod samples;

use std::path::Path;
use std::sync::Arc;

use tilecache_formats::{Region, Source, Workspace, fetch_regions, open_files};
use tilecache_protocol::{ErrorKind, Metadata, Result, Selection};
use tilecache_storage::{Fetch, MemoryStore, Profile, Storage};

use self::samples::Files;

const PROFILES: [&Profile; 2] = [&Profile::FILE_SYSTEM, &Profile::OBJECT_STORE];

/// A TIFF of 2 x 1 uncompressed tiles, whose resolution and tables lie in pages of their own.
fn tiff() -> Files {
    let [table, resolution, pixels] = [70_000, 140_000, 210_000];
    let tags = [
        (256, 4, 1, 32),
        (257, 4, 1, 16),
        (258, 4, 1, 8),
        (262, 4, 1, 1),
        (282, 5, 1, resolution),
        (283, 5, 1, resolution),
        (296, 4, 1, 3),
        (322, 4, 1, 16),
        (323, 4, 1, 16),
        (324, 4, 2, table),
        (325, 4, 2, table + 8),
    ];
    let mut file = b"II*\0\x08\0\0\0\x0b\0".to_vec();
    let entries =
        tags.iter().flat_map(|&(tag, kind, count, value)| [tag | kind << 16, count, value]);
    file.extend(entries.flat_map(u32::to_le_bytes));
    for (at, values) in [(table, &[pixels, pixels + 256, 256, 256][..]), (resolution, &[20_000, 1])]
    {
        file.resize(at as usize, 0);
        file.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    file.resize(pixels as usize, 0);
    file.extend((0..512).map(|at| (at % 251) as u8));
    vec![("image.tif".into(), file)]
}

struct Sample {
    store: MemoryStore,
    path: &'static str,
    files: Files,
}

fn samples() -> impl Iterator<Item = Sample> {
    let images = [
        ("image.tif", tiff()),
        ("image.mrxs", samples::mrxs(false)),
        ("image.mrxs", samples::mrxs(true)),
        ("image.zarr", samples::zarr_2(false)),
        ("image.zarr", samples::zarr_2(true)),
        ("image.zarr", samples::zarr_3(true)),
    ];
    images.into_iter().flat_map(|(path, files)| {
        PROFILES.map(|profile| {
            let sample = Sample { store: MemoryStore::new(profile), path, files: files.clone() };
            sample.rewrite();
            sample
        })
    })
}

fn whole(source: &Source, level: usize) -> Region {
    Region { level, end: source.description().info.levels[level].size, ..Region::default() }
}

fn pixels(source: &Source) -> Result<Vec<Vec<u8>>> {
    let info = &source.description().info;
    let planes = 0..info.tile_planes() as usize;
    let regions = (0..info.levels.len()).flat_map(|level| {
        planes.clone().map(move |plane| Region { plane, ..whole(source, level) })
    });
    regions.map(|region| source.read(&region, &mut Workspace::default())).collect()
}

impl Sample {
    /// Writes new versions of the files, so that no page of them is cached.
    fn rewrite(&self) {
        self.files.iter().for_each(|(name, bytes)| self.store.write(name, bytes.clone()));
    }

    fn open(&self) -> Result<Source> {
        let storage = Storage::new(Arc::new(self.store.clone()));
        let files = open_files(&storage, Path::new(self.path), Selection::FIRST)?;
        Source::parse(files, Selection::FIRST, &Default::default())
    }

    fn contents(&self) -> Result<(Metadata, Vec<Vec<u8>>)> {
        let source = self.open()?;
        Ok((source.metadata()?, pixels(&source)?))
    }
}

#[test]
fn a_truncated_file_gives_an_error_or_the_right_pixels() {
    for sample in samples() {
        let expected = pixels(&sample.open().unwrap()).unwrap();
        assert!(expected[0].iter().any(|&byte| byte > 0));
        for (name, bytes) in &sample.files {
            for length in (0..bytes.len()).rev().step_by(1 + bytes.len() / 200) {
                sample.store.write(name, bytes[..length].to_vec());
                match sample.open().and_then(|source| pixels(&source)) {
                    Ok(found) => assert_eq!(found, expected, "{name} cut to {length} bytes"),
                    Err(error) => {
                        assert!(
                            matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported),
                            "{error}"
                        );
                    }
                }
            }
            sample.rewrite();
        }
    }
}

#[test]
fn a_request_that_fails_never_passes_for_missing_metadata_or_pixels() {
    for sample in samples() {
        let expected = sample.contents().unwrap();
        assert!(expected.0.properties.contains_key("openslide.mpp-x"));
        let mut failures = 0;
        for failing in 0..sample.store.requests() {
            sample.rewrite();
            sample.store.inject(move |number, _| (number == failing).then_some(ErrorKind::Io));
            match sample.contents() {
                Ok(found) => assert_eq!(found, expected, "request {failing} of {}", sample.path),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
                    failures += 1;
                }
            }
        }
        assert!(failures >= 3, "{}", sample.path);
    }
}

#[test]
fn a_brief_outage_is_retried() {
    for sample in samples() {
        let expected = sample.contents().unwrap();
        sample.rewrite();
        sample.store.inject(|number, _| (number % 2 == 0).then_some(ErrorKind::Unavailable));
        assert_eq!(sample.contents().unwrap(), expected);
    }
}

#[test]
fn a_lasting_outage_is_reported_after_one_series_of_retries() {
    let sample = samples().next().unwrap();
    sample.store.inject(|number, _| (number > 0).then_some(ErrorKind::Unavailable));
    assert_eq!(sample.contents().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(sample.store.requests(), 5);
}

#[test]
fn pixels_that_are_replaced_or_deleted_after_opening_are_never_mixed_in() {
    for sample in samples() {
        let (name, bytes) = &sample.files[sample.files.len() - 1];
        for is_deleted in [false, true] {
            sample.rewrite();
            let source = sample.open().unwrap();
            if is_deleted {
                sample.store.remove(name)
            } else {
                sample.store.write(name, bytes.clone())
            }
            assert_eq!(pixels(&source).unwrap_err().kind(), ErrorKind::Changed, "{name}");
        }
    }
}

#[test]
fn a_fetch_that_may_not_block_makes_no_request_until_it_is_awaited() {
    for sample in samples().skip(1).step_by(2) {
        let source = Arc::new(sample.open().unwrap());
        let requests = sample.store.requests();
        let fetch = fetch_regions(source.clone(), vec![whole(&source, 0)], false);
        assert!(matches!(fetch, Fetch::Pending(_)));
        assert_eq!(sample.store.requests(), requests);
        assert!(fetch.wait().unwrap().expect("no parser needs to block")[0].is_ok());
    }
}
