//! The versions of tilecache, OpenSlide and the Python packages beside them.

use std::path::{Path, PathBuf};

use tilecache_protocol::{Location, VERSION, install};

use super::finding::{Finding, list};

/// The packages that tilecache works with, as their `.dist-info` folders name them.
const PACKAGES: [&str; 10] = [
    "libtilecache",
    "numpy",
    "pillow",
    "torch",
    "torchvision",
    "lightning",
    "monai",
    "torchio",
    "wsidata",
    "openslide_bin",
];

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

/// The Python of the environment that the command is installed in, and its packages.
fn python_packages() -> Vec<String> {
    let prefix = install::folders().into_iter().nth(1);
    let pythons = prefix.iter().flat_map(|prefix| entries(&prefix.join("lib")));
    let pythons = pythons.filter(|(name, path)| name.starts_with("python3") && !path.is_symlink());
    let describe = |(python, folder): (String, PathBuf)| {
        let names = entries(&folder.join("site-packages")).filter_map(|(name, _)| {
            let (package, version) = name.strip_suffix(".dist-info")?.split_once('-')?;
            PACKAGES.contains(&&*package.to_lowercase()).then(|| format!("{package} {version}"))
        });
        let mut names = Vec::from_iter(names);
        names.sort();
        [vec![python], names].concat()
    };
    pythons.flat_map(describe).collect()
}

fn openslide() -> Finding {
    tilecache_formats::find_openslide();
    let Some(version) = tilecache_formats::openslide_version() else {
        let is_named = std::env::var_os("TILECACHE_OPENSLIDE").is_some_and(|it| !it.is_empty());
        return Finding::new("OpenSlide", "not found")
            .warn_if(!is_named, "SCN, BIF and CZI slides need it: `pip install openslide-bin`")
            .fail_if(
                is_named,
                "TILECACHE_OPENSLIDE names no library that loads: correct or unset it",
            );
    };
    let mut files = install::mapped_files().into_iter().map(|(_, path)| path);
    let is_library = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libopenslide"))
    };
    let place = files.find(is_library).map(|path| format!(", {}", path.display()));
    Finding::new("OpenSlide", format!("{version}{}", place.unwrap_or_default())).warn_if(
        version.starts_with("3."),
        "CZI slides need version 4: `pip install openslide-bin`",
    )
}

fn variables() -> Finding {
    let ours =
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TILECACHE_"));
    let mut ours = Vec::from_iter(
        ours.map(|(name, value)| format!("{}={}", name.display(), Location::new(value))),
    );
    ours.sort();
    Finding::new("variables", list(ours))
}

pub fn check() -> Vec<Finding> {
    let program = std::env::current_exe().unwrap_or_default();
    let version = env!("CARGO_PKG_VERSION");
    vec![
        Finding::new("tilecache", format!("{version}, protocol {VERSION}, {}", program.display())),
        Finding::new("codecs", tilecache_formats::codecs().join(", ")).warn_if(
            !cfg!(feature = "turbojpeg"),
            "without libjpeg-turbo, some JPEG streams are slower and inexact: install a wheel",
        ),
        Finding::new("Python", list(python_packages())),
        openslide(),
        variables(),
    ]
}
