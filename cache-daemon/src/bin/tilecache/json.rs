//! JSON output that is safe to print in a terminal, and that preserves non-UTF-8 file names.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::Value;

/// Serialises `value`, also escaping DEL and C1 controls, which JSON allows but terminals obey.
pub fn to_text(value: &Value) -> String {
    let mut escaped = String::new();
    for character in value.to_string().chars() {
        match character.is_control() {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// A path as a JSON string. A byte that is not UTF-8 becomes a lone surrogate, as in Python's
/// `os.fsdecode`, so that the path still opens the file.
pub fn path_to_text(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        let quoted = to_text(&chunk.valid().into());
        text += &quoted[1..quoted.len() - 1];
        text.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    format!("\"{text}\"")
}
