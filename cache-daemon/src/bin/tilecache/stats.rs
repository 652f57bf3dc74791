//! `tilecache stats`

use std::io::IsTerminal;
use std::time::Duration;

use tilecache_client::{Client, Result};

use crate::print_line;
use crate::report::Report;

const FIRST_SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Show the daemon's counters, and advice on what would make reading faster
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
            let text = if self.json { format!("{:#}", report.json()) } else { report.prometheus() };
            print_line(text);
            return Ok(());
        }
        let clear =
            if self.watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        std::thread::sleep(FIRST_SAMPLE_INTERVAL);
        loop {
            let now = client.stats()?;
            print_line(format_args!("{clear}{}", Report::new(now.clone(), &earlier)));
            if !self.watch {
                return Ok(());
            }
            earlier = now;
            std::thread::sleep(REFRESH_INTERVAL);
            print_line("");
        }
    }
}
