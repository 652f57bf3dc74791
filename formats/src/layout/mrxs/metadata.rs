//! A MIRAX slide's properties, as OpenSlide names them.

use sha2::{Digest, Sha256};

use super::index::Entry;
use super::settings::Ini;
use super::slide::{MrxsSlide, read_settings};
use crate::codec::jpeg::JpegSummary;
use crate::layout::properties::Properties;
use crate::{Metadata, Result, limits};

impl MrxsSlide {
    pub(super) fn read_metadata(&self) -> Result<Metadata> {
        let text = read_settings(&self.folder)?;
        let (ini, mut all) = (Ini::parse(&text), Properties::default());
        ini.0.iter().for_each(|(name, value)| all.set(format!("mirax.{name}"), value));
        all.add_levels(&self.description.info, |_| self.settings.photos_abut());
        all.set_float("openslide.mpp-x", self.settings.mpp[0]);
        all.set_float("openslide.mpp-y", self.settings.mpp[1]);
        let power =
            ini.get("GENERAL.OBJECTIVE_MAGNIFICATION").map(|text| text.trim_end_matches('x'));
        if let Some(power @ 1..) = power.and_then(|text| text.parse::<u32>().ok()) {
            all.set("openslide.objective-power", power);
        }
        if let Ok(colour) =
            ini.require::<i64>(&format!("{}.IMAGE_FILL_COLOR_BGR", ini.level_section(0)?))
        {
            let [red, green, blue, ..] = colour.to_le_bytes();
            all.set("openslide.background-color", format!("{red:02X}{green:02X}{blue:02X}"));
        }
        self.description.details.scanned_area.iter().for_each(|area| all.add_bounds(area));
        self.quickhash(&text).into_iter().for_each(|hash| all.set_quickhash(hash));
        for &(name, record) in &self.associated {
            let summary =
                self.read_record(record).ok().and_then(|bytes| JpegSummary::parse(&bytes));
            summary.iter().for_each(|summary| all.add_associated(name, summary.size));
        }
        Ok(all.into_metadata())
    }

    /// OpenSlide's hash of the settings and of the smallest level's stored images.
    fn quickhash(&self, settings: &[u8]) -> Result<Sha256> {
        let entries = self.smallest_level()?;
        let bytes: u64 = entries.iter().map(|entry| u64::from(entry.record.length)).sum();
        limits::check("the smallest level's size in bytes", bytes, limits::MAX_ASSOCIATED_BYTES)?;
        let add =
            |hash: Sha256, entry: &Entry| Ok(hash.chain_update(self.read_record(entry.record)?));
        entries.iter().try_fold(Sha256::new_with_prefix(settings), add)
    }
}
