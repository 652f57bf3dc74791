//! The `--image` flag.

use std::path::Path;

use tilecache_client::{Client, Image, OpenOptions, Result};
use tilecache_protocol::printable;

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

    pub fn open(&self, client: &Client, path: &Path) -> Result<Image> {
        let mut options = OpenOptions::default();
        options.image = self.number();
        let image = client.open_with(path, &options)?;
        image.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        self.mention_larger(path, image.numbers().largest);
        Ok(image)
    }

    /// Warns if the default passes over the file's `largest` image.
    pub fn mention_larger(&self, path: &Path, largest: u32) {
        if self.image.is_none() && largest != 0 {
            let path = printable(&path.to_string_lossy());
            eprintln!("warning: {path}: this is image 0, and --image {largest} is larger");
        }
    }
}
