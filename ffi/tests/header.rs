//! Generates `include/tilecache.h`, and fails if the committed copy differs.
//!
//! cbindgen writes all constants, then all types, then all functions. This test regroups its
//! declarations into one section for each module.

use std::fs;
use std::path::Path;

/// The modules that become sections, in the header's order. C needs each type before its first use.
const SECTIONS: &[&str] = &[
    "version",
    "error",
    "bytes",
    "option",
    "cache",
    "find",
    "image",
    "info",
    "channels",
    "metadata",
    "region",
    "batch",
    "scale",
    "batches",
    "transform",
    "output",
    "pipeline",
    "blocks",
    "tissue",
    "locations",
    "grid",
    "draws",
    "order",
    "preview",
    "mask",
    "measure",
    "stitcher",
    "view",
    "handle",
    "stats",
    "cpus",
];

const MAX_COLUMNS: usize = 100;
const EXTERN_C_START: &str = "#ifdef __cplusplus\nextern \"C\" {\n#endif // __cplusplus";
const EXTERN_C_END: &str = "#ifdef __cplusplus\n}  // extern \"C\"";

fn run_cbindgen(root: &Path) -> String {
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    String::from_utf8(header).unwrap()
}

fn version_macros() -> String {
    let macros = [
        ("_MAJOR", env!("CARGO_PKG_VERSION_MAJOR")),
        ("_MINOR", env!("CARGO_PKG_VERSION_MINOR")),
        ("_PATCH", env!("CARGO_PKG_VERSION_PATCH")),
        ("", concat!('"', env!("CARGO_PKG_VERSION"), '"')),
    ];
    macros.map(|(suffix, value)| format!("#define TILECACHE_VERSION{suffix} {value}")).join("\n")
}

/// The first identifier in a line of Rust or C that has the library's prefix.
fn first_c_name(line: &str) -> Option<&str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_')
        .find(|word| word.starts_with("tilecache_") || word.starts_with("TILECACHE_"))
}

/// The name of the constant, type or function that a commented C declaration declares.
fn declared_name(declaration: &str) -> Option<&str> {
    let code = declaration.lines().find(|line| !line.starts_with(['/', ' ']))?;
    // A function's name is the last word before its parameters.
    first_c_name(code.split_once('(').map_or(Some(code), |(start, _)| start.rsplit(' ').next())?)
}

/// A module's `//!` comment as the banner of a section.
fn banner(source: &str) -> String {
    let mut lines = source.lines().map_while(|line| line.strip_prefix("//!"));
    let title = format!("/* ===={} ", lines.next().expect("a section's module needs a title"));
    let introduction: String = lines.map(|line| format!(" *{line}\n")).collect();
    match &*introduction {
        "" => format!("{title:=<width$} */", width = MAX_COLUMNS - " */".len()),
        _ => format!("{title:=<MAX_COLUMNS$}\n{introduction} */"),
    }
}

/// Puts each comment that has one line of text on a single line, if it fits.
fn compact_comments(header: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for line in header.lines() {
        match &lines[..] {
            [.., start, text]
                if start.ends_with("/**")
                    && line.ends_with("*/")
                    && text.len() + 4 <= MAX_COLUMNS =>
            {
                let comment = format!("{start}{} */", &text.trim_start()[1..]);
                lines.splice(lines.len() - 2.., [comment]);
            }
            _ => lines.push(line.into()),
        }
    }
    lines.join("\n") + "\n"
}

fn generate_header(root: &Path) -> String {
    let flat = run_cbindgen(root).replace(&format!("{EXTERN_C_START}\n\n"), "");
    let start = flat.find("/**").unwrap();
    let end = flat.find(EXTERN_C_END).unwrap();
    let mut declarations: Vec<_> = flat[start..end].trim().split("\n\n").collect();

    let mut parts = vec![flat[..start].trim().to_owned(), EXTERN_C_START.into()];
    for &module in SECTIONS {
        let source = fs::read_to_string(root.join(format!("src/{module}.rs"))).unwrap();
        parts.push(banner(&source));
        parts.extend((module == "version").then(version_macros));
        for name in source.lines().filter(|line| line.starts_with("pub ")).filter_map(first_c_name)
        {
            let found = declarations.iter().position(|code| declared_name(code) == Some(name));
            let found = found.unwrap_or_else(|| panic!("cbindgen did not declare {name}"));
            parts.push(declarations.remove(found).into());
        }
    }
    assert!(declarations.is_empty(), "add the modules of these to SECTIONS: {declarations:#?}");
    parts.push(flat[end..].into());
    compact_comments(&parts.join("\n\n"))
}

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, generated) = (root.join("../include/tilecache.h"), generate_header(root));
    if std::env::var_os("TILECACHE_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == generated,
        "include/tilecache.h is stale: run this test with TILECACHE_WRITE_HEADER=1"
    );
}
