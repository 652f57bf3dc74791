//! The `--image` flag.

use tilecache_client::{Client, Image, Location, OpenOptions, Result};

#[derive(clap::Args)]
pub struct Choice {
    /// Which image, in a file that holds several [default: 0]
    #[arg(long, value_name = "N")]
    image: Option<u32>,
}

impl Choice {
    pub fn number(&self) -> u32 {
        self.image.unwrap_or(0)
    }

    pub fn open(&self, client: &Client, path: &Location) -> Result<Image> {
        let mut options = OpenOptions::default();
        options.image = self.number();
        let image = client.open_with(path.expose(), &options)?;
        image.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        self.mention_larger(path, image.numbers().largest);
        Ok(image)
    }

    /// Warns if the default passes over the file's `largest` image.
    pub fn mention_larger(&self, path: &Location, largest: u32) {
        if self.image.is_none() && largest != 0 {
            eprintln!("warning: {path}: this is image 0, and --image {largest} is larger");
        }
    }
}
