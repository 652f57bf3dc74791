//! Sets the shared library's soname, and hides the symbols of its dependencies.

use std::path::PathBuf;

/// The number at the end of the soname changes only when the C ABI breaks.
const SONAME: &str = "libtilecache.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // Some dependencies export C functions, which could clash with a program's own copies.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    // A program that is linked against the build tree loads the library by its soname.
    if let Some(profile) = std::env::var_os("OUT_DIR")
        .map(PathBuf::from)
        .as_deref()
        .and_then(|out| out.ancestors().nth(3))
    {
        let _ = std::os::unix::fs::symlink("libtilecache.so", profile.join(SONAME));
    }
}
