//! The `--image` and `--channels` flags.

use tilecache_client::{Channel, Client, Image, Location, OpenOptions, Result};

#[derive(clap::Args)]
pub struct ImageArg {
    /// The number of the image to use, in a file that holds several [default: 0]
    #[arg(long, value_name = "N")]
    image: Option<u32>,
}

impl ImageArg {
    pub fn number(&self) -> u32 {
        self.image.unwrap_or(0)
    }

    /// Warns if `--image` was not given and the default, image 0, is not the file's `largest`.
    pub fn warn_if_not_largest(&self, path: &Location, largest: u32) {
        if self.image.is_none() && largest != 0 {
            eprintln!("warning: {path}: this is image 0, and --image {largest} is larger");
        }
    }
}

#[derive(clap::Args)]
pub struct PixelsArg {
    #[command(flatten)]
    image: ImageArg,
    /// The channels to use, by name or number, such as DAPI,CD8 [default: all]
    #[arg(long, value_name = "C,...", value_delimiter = ',')]
    channels: Vec<String>,
}

impl PixelsArg {
    pub fn open(&self, client: &Client, path: &Location) -> Result<Image> {
        let mut options = OpenOptions::default();
        options.image = self.image.number();
        let image = client.open_with(path.expose(), &options)?;
        image.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        self.image.warn_if_not_largest(path, image.numbers().largest);
        let parse = |text: &String| text.parse().map_or(text.as_str().into(), Channel::Number);
        match self.channels.is_empty() {
            true => Ok(image),
            false => image.with_channels(&Vec::from_iter(self.channels.iter().map(parse))),
        }
    }
}
