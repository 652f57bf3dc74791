//! Chooses a slide's channels by name or number.

use tilecache_protocol::{ImageKind, Location, Result};

use super::channel_map::MAX_CHOSEN_CHANNELS;
use super::image::Image;

/// One channel of a slide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channel {
    /// The only channel with this name.
    Name(String),
    /// The channel at this position, counted from 0.
    Number(u32),
}

impl From<&str> for Channel {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl From<u32> for Channel {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}

impl Image {
    /// Describes a channel that reads return: its number in the file, and its name, which is empty
    /// if the file gives none. `None` if there is no such channel.
    pub fn channel(&self, channel: u32) -> Option<(u32, &str)> {
        let stored = (channel < self.info().channels).then(|| self.stored_channel(channel))?;
        Some((stored, self.details().channel_names.get(stored as usize).map_or("", |name| name)))
    }

    /// Whether this handle came from [`Self::with_channels`].
    pub fn has_selected_channels(&self) -> bool {
        self.descriptor().channels.is_some()
    }

    /// Returns a handle that reads only these of this handle's channels, in this order. Where the
    /// file stores channels apart, the others are neither fetched, decoded nor cached.
    pub fn with_channels(&self, channels: &[Channel]) -> Result<Self> {
        self.expect(ImageKind::Slide)?;
        self.expect_file()?;
        if !(1..=MAX_CHOSEN_CHANNELS).contains(&channels.len()) {
            let count = channels.len();
            return Err(
                self.invalid(format!("choose 1 to {MAX_CHOSEN_CHANNELS} channels, not {count}"))
            );
        }
        let names = Vec::from_iter((0..).map_while(|channel| Some(self.channel(channel)?.1)));
        let stored = channels.iter().map(|it| Ok(self.stored_channel(self.find(it, &names)?)));
        let stored = stored.collect::<Result<_>>()?;
        self.modified(|contents| contents.descriptor.channels = Some(stored))
    }

    pub(crate) fn with_all_channels(&self) -> Result<Self> {
        self.modified(|contents| contents.descriptor.channels = None)
    }

    fn stored_channel(&self, channel: u32) -> u32 {
        self.descriptor().channels.as_ref().map_or(channel, |chosen| chosen[channel as usize])
    }

    fn find(&self, channel: &Channel, names: &[&str]) -> Result<u32> {
        let last = names.len() as u32 - 1;
        let name = match channel {
            &Channel::Number(number) if number <= last => return Ok(number),
            &Channel::Number(number) => {
                let number = number as i32;
                let message = format!("there is no channel {number}: the channels are 0 to {last}");
                return Err(self.invalid(message));
            }
            Channel::Name(name) => name.trim(),
        };
        let is_match = |&at: &u32| !name.is_empty() && names[at as usize] == name;
        let matches = Vec::from_iter((0..=last).filter(is_match));
        // A misplaced argument can be a signed URL.
        let name = Location::new(name);
        Err(self.invalid(match matches[..] {
            [only] => return Ok(only),
            [] if names.iter().all(|name| name.is_empty()) => format!(
                "there is no channel {name:?}, as the file names none: give numbers from 0 to {last}"
            ),
            [] => format!("there is no channel {name:?}: the channels are {names:?}"),
            ref several => format!("the channels {several:?} are all named {name:?}: give a number"),
        }))
    }
}
