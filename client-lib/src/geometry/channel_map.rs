//! Where in a slide's tiles the channels of a read come from.

use tilecache_protocol::{Colouring, ImageInfo};

/// The most channels that a handle may choose, counting repeats.
pub(super) const MAX_CHOSEN_CHANNELS: usize = 1024;

/// A read stitches each of `groups` in turn, and then picks its channels from those.
#[derive(Clone, Debug)]
pub struct ChannelMap {
    /// The image as reads return it.
    pub info: ImageInfo,
    /// The [groups of channels](ImageInfo::channel_group) that a read needs.
    pub groups: Vec<u32>,
    /// For each channel, its index in `groups` and its place in that group's pixels. `None` if each
    /// group is one channel, so that the stitched groups are the patch with its channels first.
    pub picks: Option<Vec<[usize; 2]>>,
}

impl ChannelMap {
    /// `None` if the chosen channels, or else all, are exactly those of a tile.
    pub fn new(stored: &ImageInfo, chosen: Option<&[u32]>) -> Option<Self> {
        let all = 0..stored.channels;
        let chosen = chosen.filter(|chosen| !chosen.iter().copied().eq(all.clone()));
        let mut info =
            (chosen.is_some() || stored.channel_group.is_some()).then(|| stored.clone())?;
        if let Some(chosen) = chosen {
            let is_rgb = stored.colouring.is_colour() && chosen == [0, 1, 2];
            let colouring = if is_rgb { Colouring::Rgb } else { Colouring::Unknown };
            let channels = chosen.len() as u32;
            info = ImageInfo { channels, colouring, channel_group: None, opacity: false, ..info };
        }
        let (chosen, width) =
            (chosen.map_or_else(|| all.collect(), Vec::from), stored.tile_channels());
        if width == 1 {
            return Some(Self { info, groups: chosen, picks: None });
        }
        let mut groups = Vec::from_iter(chosen.iter().map(|channel| channel / width));
        groups.sort_unstable();
        groups.dedup();
        let pick = |channel: &u32| {
            [groups.partition_point(|&group| group < channel / width), (channel % width) as usize]
        };
        Some(Self { info, picks: Some(chosen.iter().map(pick).collect()), groups })
    }
}
