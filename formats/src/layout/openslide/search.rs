//! Where libopenslide is looked for. A process loads one copy: the first that it finds.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::OpenSlideSearch;

/// OpenSlide 4, and 3.
const NAMES: [&str; 2] = ["libopenslide.so.1", "libopenslide.so.0"];

static OWN_SEARCH: OnceLock<OpenSlideSearch> = OnceLock::new();

/// Lets libopenslide be found in the Python or conda environment of this process, which is then
/// searched before that of any job.
pub fn find_openslide() {
    OWN_SEARCH.get_or_init(OpenSlideSearch::from_env);
}

/// What to try loading for a job, in order. If it or this process names a library, no other is
/// looked for.
pub fn candidates(job: &OpenSlideSearch) -> Vec<PathBuf> {
    let own = std::env::var_os("TILECACHE_OPENSLIDE").filter(|path| !path.is_empty());
    let named: Vec<_> = own.iter().chain(&job.named).map(PathBuf::from).collect();
    if !named.is_empty() {
        return named;
    }
    let folders = OWN_SEARCH.get().into_iter().chain([job]).flat_map(|search| &search.folders);
    let places: Vec<_> = folders.flat_map(|folder| places_in(Path::new(folder))).collect();
    let mut found = Vec::new();
    for name in NAMES {
        found.extend(places.iter().map(|place| place.join(name)).filter(|path| path.exists()));
        // The system's own search.
        found.push(name.into());
    }
    found
}

/// Where pip and conda put the library under `folder`.
fn places_in(folder: &Path) -> Vec<PathBuf> {
    let libs = ["lib", "lib64"].map(|lib| folder.join(lib));
    let mut places = vec![folder.join("openslide_bin")];
    for entry in libs.iter().flat_map(|lib| lib.read_dir().into_iter().flatten().flatten()) {
        if entry.file_name().as_bytes().starts_with(b"python3") {
            let sites = ["site-packages", "dist-packages"].map(|site| entry.path().join(site));
            places.extend(sites.map(|site| site.join("openslide_bin")));
        }
    }
    places.extend(libs);
    places.push(folder.into());
    places
}
