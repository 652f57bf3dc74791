//! A job's environment variables for accessing a file: credentials, endpoints, proxies and the disk
//! cache. Each query carries them, because jobs with different credentials may share a daemon.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Location;
use crate::settings::is_truthy;
use crate::url::{Service, Url};

/// The variables that set the disk cache's folder, its budget, and the mounts that it caches.
pub const DISK_VARIABLES: [&str; 3] =
    ["TILECACHE_DISK", "TILECACHE_DISK_SIZE", "TILECACHE_DISK_MOUNTS"];
/// The variables that name a file of CA certificates. `AWS_CA_BUNDLE` applies only to S3.
pub const CERTIFICATE_VARIABLES: [&str; 4] =
    ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// The variables for a Hugging Face hub's address and token. An environment has them only for URLs
/// on that hub, because no other server may receive the token.
pub const HUB_VARIABLES: [&str; 2] = ["HF_ENDPOINT", "HF_TOKEN"];
const HUB_TOKEN_VARIABLES: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];

/// Suffixes of variables that hold paths, made absolute as the daemon's working directory differs.
const PATH_SUFFIXES: [&str; 6] =
    ["_FILE", "_BUNDLE", "_CREDENTIALS", "_SERVICE_ACCOUNT", "_ACCOUNT_PATH", "_DISK"];

fn is_path(name: &str) -> bool {
    PATH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether the variable `name` affects access to `service`. `HOME` and `PATH` do too, but are left
/// out because the daemon must still inherit them.
fn applies_to(service: Service, name: &str) -> bool {
    let prefixes: &[&str] = match service {
        Service::S3 => &["AWS_"],
        Service::Google => &["GOOGLE_", "GCE_METADATA_", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_"],
        Service::Azure => &["AZURE_", "MSI_", "IDENTITY_", "DEFAULT_IDENTITY_CLIENT_ID"],
        Service::Web => &[],
    };
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        || name.to_ascii_lowercase().ends_with("_proxy")
        || DISK_VARIABLES.contains(&name)
        || CERTIFICATE_VARIABLES[1..].contains(&name)
        || ["SSL_CERT_DIR", "TILECACHE_ANONYMOUS"].contains(&name)
}

/// Whether the variable `name` is sent with each query, so that a new daemon should not inherit it.
pub fn is_job_variable(name: &str) -> bool {
    [Service::S3, Service::Google, Service::Azure].iter().any(|&service| applies_to(service, name))
        || HUB_TOKEN_VARIABLES.contains(&name)
}

/// A job's credentials and settings for accessing one file. Never display or store these secrets.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobEnvironment {
    /// The environment variables by name. No value is empty.
    pub variables: BTreeMap<String, String>,
    /// The query string of the file's URL, which may contain a signature.
    pub query: String,
    /// How long the job waits for a reply from the daemon.
    pub timeout: Duration,
}

impl fmt::Debug for JobEnvironment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

impl JobEnvironment {
    /// Captures this process's current variables that apply to `location`.
    pub fn for_file(location: &Location, timeout: Duration) -> Self {
        match Url::from_path(location.expose()) {
            Some(Url { service, query, name, .. }) => {
                let locates_credentials =
                    |name: &str| service != Service::Web && ["HOME", "PATH"].contains(&name);
                let include = |name: &str| applies_to(service, name) || locates_credentials(name);
                let mut variables = Self::capture(include).variables;
                if let Some(hub) = hub_address(name) {
                    variables.insert(HUB_VARIABLES[0].into(), hub);
                    variables.extend(hub_token().map(|token| (HUB_VARIABLES[1].into(), token)));
                }
                Self { variables, query: query.into(), timeout }
            }
            None if std::env::var_os(DISK_VARIABLES[2]).is_some() => Self::for_disk(),
            None => Self::default(),
        }
    }

    /// Captures this process's disk cache variables.
    pub fn for_disk() -> Self {
        Self::capture(|name| DISK_VARIABLES.contains(&name))
    }

    fn capture(include: impl Fn(&str) -> bool) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let Some(name) = name.to_str().filter(|name| include(name)) else { continue };
            // Credentials that were read from a file often end in a newline.
            if let Some(value) = non_blank(value.to_string_lossy().into()) {
                variables.insert(name.into(), if is_path(name) { absolute(&value) } else { value });
            }
        }
        Self { variables, ..Self::default() }
    }

    /// The files and folders that the variables name, which the daemon may open for the job.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.variables.iter().filter(|(name, _)| is_path(name) || *name == "HOME");
        paths.map(|(_, path)| Path::new(path))
    }

    /// The value of the variable `name`, if it is set.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The value of the first variable in `names` that is set.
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

/// The address of the Hugging Face hub that hosts `url`, if any, with a trailing slash.
fn hub_address(url: &str) -> Option<String> {
    let hubs = variable(HUB_VARIABLES[0]).into_iter().chain(["https://huggingface.co".into()]);
    hubs.map(|hub| format!("{}/", hub.trim_end_matches('/')))
        .find(|hub| url.get(..hub.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(hub)))
}

/// The Hugging Face token from the environment, or else the one that `hf auth login` stored.
fn hub_token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|value| is_truthy(&value)) {
        return None;
    }
    HUB_TOKEN_VARIABLES.into_iter().find_map(variable).or_else(|| {
        let cache_home = variable("XDG_CACHE_HOME").unwrap_or("~/.cache".into());
        let home = variable("HF_HOME").unwrap_or(format!("{cache_home}/huggingface"));
        let file = variable("HF_TOKEN_PATH").unwrap_or(format!("{home}/token"));
        non_blank(std::fs::read_to_string(absolute(&file)).ok()?)
    })
}

fn absolute(path: &str) -> String {
    let in_home = path.strip_prefix("~/").zip(std::env::home_dir());
    let path = in_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest));
    std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
}
