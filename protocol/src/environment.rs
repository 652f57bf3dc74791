//! What a job's environment says of how to reach a file. It goes with each question, because jobs
//! with other keys may share the daemon.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Location;
use crate::settings::is_on;
use crate::url::{Service, Url};

/// The variables that name the disk cache's folder, its budget, and the folders that it is for.
pub const DISK: [&str; 3] = ["TILECACHE_DISK", "TILECACHE_DISK_SIZE", "TILECACHE_DISK_MOUNTS"];
/// Those that name a file of certificates. Only S3 gets the first.
pub const CERTIFICATES: [&str; 4] =
    ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Set for a URL of a Hugging Face hub: the hub's address, and the token that only it may get.
pub const HUB: [&str; 2] = ["HF_ENDPOINT", "HF_TOKEN"];
const HUB_TOKENS: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];

/// Their values are paths, which the daemon would take from another folder.
const PATH_ENDINGS: [&str; 6] =
    ["_FILE", "_BUNDLE", "_CREDENTIALS", "_SERVICE_ACCOUNT", "_ACCOUNT_PATH", "_DISK"];

/// Whether a variable bears on a service. `HOME` and `PATH` do too, but are no job's own.
fn is_for(service: Service, name: &str) -> bool {
    let starts: &[&str] = match service {
        Service::S3 => &["AWS_"],
        Service::Google => &["GOOGLE_", "GCE_METADATA_", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_"],
        Service::Azure => &["AZURE_", "MSI_", "IDENTITY_", "DEFAULT_IDENTITY_CLIENT_ID"],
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
        || HUB_TOKENS.contains(&name)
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
    pub fn for_file(location: &Location, timeout: Duration) -> Self {
        match Url::of(location.expose()) {
            Some(Url { service, query, name, .. }) => {
                let finds_keys =
                    |name: &str| service != Service::Web && ["HOME", "PATH"].contains(&name);
                let mut variables =
                    Self::of(|name| is_for(service, name) || finds_keys(name)).variables;
                if let Some(hub) = hub_of(name) {
                    variables.insert(HUB[0].into(), hub);
                    variables.extend(hub_token().map(|token| (HUB[1].into(), token)));
                }
                Self { variables, query: query.into(), timeout }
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

fn non_blank(text: String) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn variable(name: &str) -> Option<String> {
    non_blank(std::env::var(name).ok()?)
}

/// The address of the Hugging Face hub that `url` is on, with a slash at its end.
fn hub_of(url: &str) -> Option<String> {
    let hubs = variable(HUB[0]).into_iter().chain(["https://huggingface.co".into()]);
    hubs.map(|hub| format!("{}/", hub.trim_end_matches('/')))
        .find(|hub| url.get(..hub.len()).is_some_and(|start| start.eq_ignore_ascii_case(hub)))
}

/// The token in the environment, or else the one that `hf auth login` has stored.
fn hub_token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|value| is_on(&value)) {
        return None;
    }
    HUB_TOKENS.into_iter().find_map(variable).or_else(|| {
        let caches = variable("XDG_CACHE_HOME").unwrap_or("~/.cache".into());
        let home = variable("HF_HOME").unwrap_or(format!("{caches}/huggingface"));
        let file = variable("HF_TOKEN_PATH").unwrap_or(format!("{home}/token"));
        non_blank(std::fs::read_to_string(absolute(&file)).ok()?)
    })
}

fn absolute(path: &str) -> String {
    let in_home = path.strip_prefix("~/").zip(std::env::home_dir());
    let path = in_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest));
    std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
}
