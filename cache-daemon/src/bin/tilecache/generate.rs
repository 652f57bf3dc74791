//! `tilecache generate`

use std::path::PathBuf;

use tilecache_client::{Error, Result};

/// Write synthetic slides, to try tilecache without real data
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilecache generate a.svs b.svs --side 20000")]
pub struct Generate {
    /// The slide files to create. Existing files are never overwritten
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The width and height of each slide, in pixels
    #[arg(long, value_name = "N", default_value_t = 8000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=60_000))]
    side: u32,
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let bar = crate::progress_bar(self.files.len() as u64, "slides");
        for (seed, path) in (0..).zip(bar.wrap_iter(self.files.iter())) {
            tilecache_formats::synthetic::write_slide(path, self.side, seed)
                .map_err(|error| Error::io(format_args!("write {}", path.display()), error))?;
        }
        bar.finish_and_clear();
        Ok(())
    }
}
