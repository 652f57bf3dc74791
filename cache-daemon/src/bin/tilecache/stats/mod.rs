//! `tilecache stats`

mod advice;
mod prometheus;
mod report;
mod window;

use std::io::IsTerminal;

use tilecache_client::{Client, Result};

use self::report::Report;
use self::window::Window;
use crate::print_line;

/// Show where the clients' time goes, what would make reading faster, and the daemon's counters
#[derive(clap::Args)]
#[group(multiple = false)]
#[command(
    after_help = "Examples:\n  tilecache stats --watch\n  tilecache stats --prometheus > tilecache.prom"
)]
pub struct Stats {
    /// Print the same as JSON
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
        if self.prometheus {
            print_line(prometheus::metrics(&client.stats()?));
            return Ok(());
        }
        let clear =
            if self.watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        loop {
            let report = Report(Window::measure(client)?);
            match self.json {
                true => print_line(format_args!("{:#}", report.json())),
                false => print_line(format_args!("{clear}{report}")),
            }
            if !self.watch {
                return Ok(());
            }
            print_line("");
        }
    }
}
