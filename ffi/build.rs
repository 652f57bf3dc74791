//! Gives the shared library its soname, and only our own symbols.

use std::path::PathBuf;

/// It changes only when the C interface breaks.
const SONAME: &str = "libtilecache.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // Some dependencies have a C interface of their own.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    // Programs that are linked in the build tree look for the library under that name.
    if let Some(profile) = std::env::var_os("OUT_DIR")
        .map(PathBuf::from)
        .as_deref()
        .and_then(|out| out.ancestors().nth(3))
    {
        let _ = std::os::unix::fs::symlink("libtilecache.so", profile.join(SONAME));
    }
}
