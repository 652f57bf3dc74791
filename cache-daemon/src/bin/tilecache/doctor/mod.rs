//! `tilecache doctor`

mod caches;
mod daemon;
mod finding;
mod installation;
mod machine;

use std::process::ExitCode;

use serde_json::Value;
use tilecache_client::Address;

use self::finding::Finding;
use crate::{json, print_line};

/// Describe the installation and the machine for a bug report, and say what to change
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  srun tilecache doctor\n\nIt starts no daemon, and changes nothing. \
    The exit code is 1 if it finds an error."
)]
pub struct Doctor {
    /// Print the same as JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, address: Address) -> ExitCode {
        let groups =
            [installation::check(), machine::check(), daemon::check(address), caches::check()];
        let findings = Vec::from_iter(groups.into_iter().flatten());
        if self.json {
            let fields = findings.iter().map(Finding::to_field);
            print_line(json::to_text(&Value::Object(fields.collect())));
        } else {
            findings.iter().for_each(print_line);
        }
        ExitCode::from(u8::from(findings.iter().any(Finding::is_error)))
    }
}
