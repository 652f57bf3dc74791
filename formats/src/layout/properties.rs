//! A slide's properties, named and formatted as in OpenSlide.

use sha2::{Digest, Sha256};

use crate::{ImageInfo, Metadata, ScannedArea};

#[derive(Default)]
pub struct Properties(Metadata);

impl Properties {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.properties.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.properties.insert(name.into(), value.to_string());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.properties.remove(name);
    }

    pub fn set_float(&mut self, name: impl Into<String>, value: f64) {
        self.set(name, format_float(value));
    }

    pub fn set_quickhash(&mut self, hash: Sha256) {
        let digits: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        self.set("openslide.quickhash-1", digits);
    }

    /// Adds the vendor and each level's geometry, with a tile size if `is_tiled(level)`.
    pub fn add_levels(&mut self, info: &ImageInfo, is_tiled: impl Fn(usize) -> bool) {
        self.set("openslide.vendor", &info.format);
        self.set("openslide.level-count", info.levels.len());
        for (number, level) in info.levels.iter().enumerate() {
            let name = |suffix| format!("openslide.level[{number}].{suffix}");
            self.set(name("width"), level.size[0]);
            self.set(name("height"), level.size[1]);
            self.set_float(name("downsample"), level.downsample);
            if is_tiled(number) {
                self.set(name("tile-width"), level.seams[0]);
                self.set(name("tile-height"), level.seams[1]);
            }
        }
    }

    /// Adds the mpp that the file states. Like OpenSlide, this reports a placeholder value too.
    pub fn add_mpp(&mut self, mpp: Option<[f64; 2]>) {
        let is_positive = |side: &f64| side.is_normal() && *side > 0.0;
        if let Some([x, y]) = mpp.filter(|mpp| mpp.iter().all(is_positive)) {
            self.set_float("openslide.mpp-x", x);
            self.set_float("openslide.mpp-y", y);
        }
    }

    pub fn add_bounds(&mut self, ScannedArea { origin, size }: &ScannedArea) {
        self.set("openslide.bounds-x", origin[0]);
        self.set("openslide.bounds-y", origin[1]);
        self.set("openslide.bounds-width", size[0]);
        self.set("openslide.bounds-height", size[1]);
    }

    pub fn add_associated(&mut self, name: &str, [width, height]: [u32; 2]) {
        self.set(format!("openslide.associated.{name}.width"), width);
        self.set(format!("openslide.associated.{name}.height"), height);
        self.0.associated.push(name.into());
    }

    pub fn into_metadata(mut self) -> Metadata {
        self.0.associated.sort();
        self.0
    }
}

/// Formats a number as C's `%.17g` does.
pub fn format_float(value: f64) -> String {
    let trim = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.16e}");
    let Some((digits, exponent)) = scientific.split_once('e') else { return scientific };
    match exponent.parse::<i32>() {
        Ok(exponent @ -4..17) => trim(&format!("{value:.*}", (16 - exponent) as usize)),
        Ok(exponent) => format!("{}e{exponent:+03}", trim(digits)),
        Err(_) => scientific,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn floats_are_formatted_as_in_c() {
        let cases = [
            (0.4646, "0.46460000000000001"),
            (0.499, "0.499"),
            (20.0, "20"),
            (0.0, "0"),
            (1e-5, "1.0000000000000001e-05"),
            (1e20, "1e+20"),
        ];
        for (value, text) in cases {
            assert_eq!(super::format_float(value), text);
        }
    }
}
