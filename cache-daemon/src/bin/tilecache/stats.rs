//! `tilecache stats`

use std::io::IsTerminal;
use std::time::Duration;

use tilecache_client::{Client, Result};

use crate::report::Report;
use crate::say;

const SAMPLE: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_secs(1);

/// Show what the daemon is doing, and what would make it faster
#[derive(clap::Args)]
#[group(multiple = false)]
#[command(
    after_help = "Examples:\n  tilecache stats --watch\n  tilecache stats --prometheus > tilecache.prom"
)]
pub struct Stats {
    /// Print the counters as JSON
    #[arg(long)]
    json: bool,
    /// Refresh every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print the counters in Prometheus' text format
    #[arg(long)]
    prometheus: bool,
}

impl Stats {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut earlier = client.stats()?;
        if self.json || self.prometheus {
            let report = Report::new(earlier, &Default::default());
            say(if self.json { format!("{:#}", report.json()) } else { report.prometheus() });
            return Ok(());
        }
        let clear =
            if self.watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        std::thread::sleep(SAMPLE);
        loop {
            let now = client.stats()?;
            say(format_args!("{clear}{}", Report::new(now.clone(), &earlier)));
            if !self.watch {
                return Ok(());
            }
            earlier = now;
            std::thread::sleep(REFRESH);
            say("");
        }
    }
}
