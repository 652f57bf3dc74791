//! What a job's environment says of how to reach a file. It goes with each question, because jobs
//! with other keys may share the daemon.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::url::{Service, Url};

/// The variables that name the disk cache's folder, its budget, and the folders that it is for.
pub const DISK: [&str; 3] = ["TILECACHE_DISK", "TILECACHE_DISK_SIZE", "TILECACHE_DISK_MOUNTS"];
/// Those that name a file of certificates. Only S3 gets the first.
pub const CERTIFICATES: [&str; 4] =
    ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Their values are paths, which the daemon would take from another folder.
const PATH_ENDINGS: [&str; 6] =
    ["_FILE", "_BUNDLE", "_CREDENTIALS", "_SERVICE_ACCOUNT", "_ACCOUNT_PATH", "_DISK"];

/// Whether a variable bears on a service. `HOME` and `PATH` do too, but are no job's own.
fn is_for(service: Service, name: &str) -> bool {
    let starts: &[&str] = match service {
        Service::S3 => &["AWS_"],
        Service::Google => &["GOOGLE_", "GCE_METADATA_", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_"],
        Service::Azure => &["AZURE_"],
        Service::Web => &[],
    };
    starts.iter().any(|start| name.starts_with(start))
        || name.to_ascii_lowercase().ends_with("_proxy")
        || [&DISK[..], &CERTIFICATES[1..], &["SSL_CERT_DIR", "TILECACHE_ANONYMOUS"]]
            .concat()
            .contains(&name)
}

/// Whether a variable goes with a job's questions, so that a daemon should not inherit it.
pub fn is_the_jobs_own(name: &str) -> bool {
    [Service::S3, Service::Google, Service::Azure].iter().any(|&service| is_for(service, name))
}

/// How one job reaches one file. It holds secrets, so it is neither shown nor stored.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Environment {
    /// None of them is empty.
    pub variables: BTreeMap<String, String>,
    /// The URL's query.
    pub query: String,
    /// How long the job waits for an answer.
    pub timeout: Duration,
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

impl Environment {
    /// What this process has for a path or URL just now.
    pub fn for_file(path: &Path, timeout: Duration) -> Self {
        match Url::of(path) {
            Some(Url { service, query, .. }) => {
                let finds_keys =
                    |name: &str| service != Service::Web && ["HOME", "PATH"].contains(&name);
                let own = Self::of(|name| is_for(service, name) || finds_keys(name));
                Self { query: query.into(), timeout, ..own }
            }
            None if std::env::var_os(DISK[2]).is_some() => Self::for_disk(),
            None => Self::default(),
        }
    }

    /// What this process says of the disk cache.
    pub fn for_disk() -> Self {
        Self::of(|name| DISK.contains(&name))
    }

    fn of(is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().filter(|name| is_wanted(name)) {
                let value = value.to_string_lossy();
                // A key that was read from a file often has its line end.
                match value.trim() {
                    "" => continue,
                    value if PATH_ENDINGS.iter().any(|ending| name.ends_with(ending)) => {
                        variables.insert(name.into(), absolute(value))
                    }
                    value => variables.insert(name.into(), value.into()),
                };
            }
        }
        Self { variables, ..Self::default() }
    }

    /// A variable's value.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The value of the first of these that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }
}

fn absolute(path: &str) -> String {
    let in_home = path.strip_prefix("~/").zip(std::env::home_dir());
    let path = in_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest));
    std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
}
