//! Parses the AWS config and credentials files as the AWS CLI does.
//!
//! INI libraries differ from the CLI on nested settings, indented keys and section names. Such a
//! difference can lose a custom endpoint, and signed requests would then go to Amazon.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::ErrorKind;

use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::settings::is_truthy;

use crate::remote::failure::{Failure, Result};

/// A section's settings, with lower-case keys. The value of a nested setting has one `key = value`
/// on each line after the first.
type Section = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Config,
    Credentials,
}

impl FileKind {
    pub const ALL: [Self; 2] = [Self::Config, Self::Credentials];

    pub fn variable(self) -> &'static str {
        match self {
            Self::Config => "AWS_CONFIG_FILE",
            Self::Credentials => "AWS_SHARED_CREDENTIALS_FILE",
        }
    }

    pub fn path(self, env: &JobEnvironment) -> Option<String> {
        let name = if self == Self::Config { "config" } else { "credentials" };
        let in_home = || Some(format!("{}/.aws/{name}", env.get("HOME")?));
        env.get(self.variable()).map(String::from).or_else(in_home)
    }
}

/// A parsed config or credentials file: its sections, keyed by canonical name.
#[derive(Default, Hash)]
pub struct AwsFile(BTreeMap<String, Section>);

fn profile_section(name: &str) -> String {
    if name == "default" { name.into() } else { format!("profile {name}") }
}

/// A section header's canonical name: unquoted, and with `profile default` shortened to `default`.
fn canonical_name(header: &str) -> String {
    match shlex::split(header).as_deref() {
        Some([kind, name]) if kind == "profile" => profile_section(name),
        Some([kind, name]) => format!("{kind} {name}"),
        _ => header.into(),
    }
}

impl AwsFile {
    /// Reads and parses one of the job's AWS files. A missing file counts as empty.
    pub async fn read(kind: FileKind, env: &JobEnvironment) -> Result<Self> {
        let Some(path) = kind.path(env) else { return Ok(Self::default()) };
        let unreadable = |cause| Failure::other(format!("the AWS file {path} {cause}"));
        match tokio::fs::read(&path).await {
            Ok(bytes) => Self::parse(kind, &String::from_utf8_lossy(&bytes))
                .map_err(|line| unreadable(format!("is malformed in line {line}"))),
            Err(error) if is_absent(error.kind()) => Ok(Self::default()),
            Err(error) => Err(unreadable(format!("cannot be read: {error}"))),
        }
    }

    /// Parses a file's text. The error is only the bad line's number, since its text may be secret.
    fn parse(kind: FileKind, text: &str) -> Result<Self, usize> {
        let mut sections = Vec::<(&str, Section)>::new();
        // The last key, and its indentation. A line that is indented further continues its value.
        let mut last: Option<(String, usize)> = None;
        for (number, line) in (1_usize..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let section = sections.last_mut().map(|(_, section)| section);
            if let Some((key, _)) = last.as_ref().filter(|(_, key_indent)| indent > *key_indent) {
                let value = section.and_then(|section| section.get_mut(key)).ok_or(number)?;
                value.extend(["\n", line]);
            } else if let Some(rest) = line.strip_prefix('[') {
                sections.push((rest.split_once(']').ok_or(number)?.0, Section::new()));
                last = None;
            } else {
                let (key, value) = line.split_once(['=', ':']).ok_or(number)?;
                let key = key.trim().to_lowercase();
                section.ok_or(number)?.insert(key.clone(), value.trim().into());
                last = Some((key, indent));
            }
        }
        let mut named = BTreeMap::<String, (&str, Section)>::new();
        for (header, section) in sections {
            let name =
                if kind == FileKind::Config { canonical_name(header) } else { header.into() };
            let existing = named.entry(name).or_default();
            // If two headers spell one name differently, the later section replaces the earlier.
            if existing.0 != header {
                *existing = (header, Section::new());
            }
            existing.1.extend(section);
        }
        Ok(Self(named.into_iter().map(|(name, (_, section))| (name, section)).collect()))
    }

    /// Formats the settings in a canonical form, which every INI parser reads the same way.
    pub fn to_canonical_text(&self) -> String {
        let mut text = String::new();
        for (name, section) in &self.0 {
            let _ = writeln!(text, "[{name}]");
            for (key, value) in section {
                let _ = writeln!(text, "{key} = {}", value.replace('\n', "\n  "));
            }
        }
        text
    }
}

fn is_absent(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory)
}

fn nested<'a>(section: &'a Section, outer: &str, key: &str) -> Option<&'a str> {
    let mut pairs = section.get(outer)?.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

/// The settings of a job's AWS profile.
#[derive(Hash)]
pub struct Profile {
    /// The profile's name, if the job sets one explicitly.
    pub name: Option<String>,
    settings: Section,
    /// The profile's `[services]` section. `None` if the profile refers to one that does not exist.
    services: Option<Section>,
    has_endpoint_plugin: bool,
}

impl Profile {
    pub async fn load(env: &JobEnvironment) -> Result<Self> {
        let AwsFile(mut config) = AwsFile::read(FileKind::Config, env).await?;
        let AwsFile(mut credentials) = AwsFile::read(FileKind::Credentials, env).await?;
        let named = env.first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let name = named.unwrap_or("default");
        let parts = [config.remove(&profile_section(name)), credentials.remove(name)];
        if name != "default" && parts.iter().all(Option::is_none) {
            let message =
                format!("there is no AWS profile {name:?} in the config or credentials file");
            return Err(Failure::other(message));
        }
        let settings: Section = parts.into_iter().flatten().flatten().collect();
        let services = match settings.get("services") {
            Some(name) => config.remove(&format!("services {name}")),
            None => Some(Section::new()),
        };
        let mut plugins = config.remove("plugins").into_iter().flat_map(Section::into_values);
        let has_endpoint_plugin = plugins.any(|module| module == "awscli_plugin_endpoint");
        Ok(Self { name: named.map(String::from), settings, services, has_endpoint_plugin })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A setting that is nested under `s3 =`.
    pub fn s3(&self, key: &str) -> Option<&str> {
        nested(&self.settings, "s3", key)
    }

    /// A boolean setting, from its `AWS_` environment variable or else from the profile.
    pub fn is_enabled(&self, env: &JobEnvironment, key: &str) -> bool {
        let variable = format!("AWS_{}", key.to_uppercase());
        env.get(&variable).or(self.get(key)).is_some_and(is_truthy)
    }

    /// The custom endpoint that the job has configured instead of Amazon's, if any.
    pub fn endpoint<'a>(&'a self, env: &'a JobEnvironment) -> Result<Option<&'a str>> {
        if self.is_enabled(env, "ignore_configured_endpoint_urls") {
            return Ok(None);
        }
        if let Some(endpoint) = env.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
            return Ok(Some(endpoint));
        }
        let services = self.services.as_ref().ok_or_else(|| {
            let name = self.get("services").unwrap_or_default();
            Failure::other(format!("the AWS config has no section [services {name}]"))
        })?;
        Ok((self.s3("endpoint_url").filter(|_| self.has_endpoint_plugin))
            .or(nested(services, "s3", "endpoint_url"))
            .or(self.get("endpoint_url"))
            // `AWS_ENDPOINT` is `object_store`'s name for this setting.
            .or(env.get("AWS_ENDPOINT")))
    }
}
