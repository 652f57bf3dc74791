//! The search path for libopenslide. A process loads only the first copy that it finds.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::OpenSlideSearch;

/// The sonames of OpenSlide 4 and OpenSlide 3, in order of preference.
const SONAMES: [&str; 2] = ["libopenslide.so.1", "libopenslide.so.0"];

static PROCESS_SEARCH: OnceLock<OpenSlideSearch> = OnceLock::new();

/// Makes the search for libopenslide try this process's Python or conda environment before a job's.
pub fn find_openslide() {
    PROCESS_SEARCH.get_or_init(OpenSlideSearch::from_env);
}

/// The libraries to try, in order: only `TILECACHE_OPENSLIDE` if the job or this process sets it.
pub fn candidates(job: &OpenSlideSearch) -> Vec<PathBuf> {
    let from_env = std::env::var_os("TILECACHE_OPENSLIDE").filter(|path| !path.is_empty());
    let named: Vec<_> = from_env.iter().chain(&job.explicit_library).map(PathBuf::from).collect();
    if !named.is_empty() {
        return named;
    }
    let folders = PROCESS_SEARCH.get().into_iter().chain([job]).flat_map(|search| &search.folders);
    let lib_dirs: Vec<_> =
        folders.flat_map(|folder| library_folders_in(Path::new(folder))).collect();
    let mut found = Vec::new();
    for name in SONAMES {
        found.extend(lib_dirs.iter().map(|folder| folder.join(name)).filter(|path| path.exists()));
        // A bare soname uses the dynamic linker's search path.
        found.push(name.into());
    }
    found
}

/// The folders under `folder` in which pip and conda install libopenslide.
fn library_folders_in(folder: &Path) -> Vec<PathBuf> {
    let libs = ["lib", "lib64"].map(|lib| folder.join(lib));
    let mut lib_dirs = vec![folder.join("openslide_bin")];
    for entry in libs.iter().flat_map(|lib| lib.read_dir().into_iter().flatten().flatten()) {
        if entry.file_name().as_bytes().starts_with(b"python3") {
            let sites = ["site-packages", "dist-packages"].map(|site| entry.path().join(site));
            lib_dirs.extend(sites.map(|site| site.join("openslide_bin")));
        }
    }
    lib_dirs.extend(libs);
    lib_dirs.push(folder.into());
    lib_dirs
}
