//! Parses and formats human-readable byte sizes.

use crate::{Error, Result};

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Parses a size such as `4G`, `4GiB`, `1.5 gb` or `1048576`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let unit_start = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(unit_start);
    let power = match unit.trim().as_bytes() {
        [] | b"b" => Some(0),
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            b"kmgt".iter().position(|p| p == prefix).map(|p| p + 1)
        }
        _ => None,
    };
    let (Ok(number), Some(power)) = (number.parse::<f64>(), power) else {
        let message = format!("{text:?} is not a size: write it like 512MiB, 4G or 1.5 GB");
        return Err(Error::invalid(message));
    };
    Ok((number * 1024f64.powi(power as i32)) as u64)
}

/// Formats a number of bytes with a binary unit, as in `1.5 KiB`.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_common_spellings() {
        for text in ["4G", "4GiB", "4 gb", " 4Gi ", "4096m", "4294967296", "0.00390625TB"] {
            assert_eq!(parse_size(text), Ok(4 << 30), "{text}");
        }
        for text in ["", "G", "-4G", "4 gigs", "1,5G", "4GG", "1.2.3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([0, 1536, 4 << 30].map(format_size), ["0 B", "1.5 KiB", "4 GiB"]);
    }
}
