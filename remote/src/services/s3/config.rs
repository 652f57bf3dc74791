//! The AWS config and credentials files, read as the AWS CLI reads them.
//!
//! INI libraries differ from the CLI in nested settings, indented keys and the names of sections. A
//! difference loses the endpoint, and signed requests then go to Amazon.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::ErrorKind;

use tilecache_protocol::environment::Environment;
use tilecache_protocol::settings::is_on;

use crate::failure::{Cause, Failure, Outcome};

/// Keys are in lower case. A nested setting's value has one `key = value` on each further line.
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

    pub fn path(self, environment: &Environment) -> Option<String> {
        let name = if self == Self::Config { "config" } else { "credentials" };
        let in_home = || Some(format!("{}/.aws/{name}", environment.get("HOME")?));
        environment.get(self.variable()).map(String::from).or_else(in_home)
    }
}

/// A file's sections, each under the plain spelling of its name.
#[derive(Default, Hash)]
pub struct File(BTreeMap<String, Section>);

fn profile_section(name: &str) -> String {
    if name == "default" { name.into() } else { format!("profile {name}") }
}

/// Undoes quotes, and takes `[profile default]` for `[default]`.
fn plain_name(header: &str) -> String {
    match shlex::split(header).as_deref() {
        Some([kind, name]) if kind == "profile" => profile_section(name),
        Some([kind, name]) => format!("{kind} {name}"),
        _ => header.into(),
    }
}

impl File {
    /// An absent file is empty.
    pub async fn read(kind: FileKind, environment: &Environment) -> Outcome<Self> {
        let Some(path) = kind.path(environment) else { return Ok(Self::default()) };
        let unreadable = |cause| Failure::new(Cause::Other, format!("the AWS file {path} {cause}"));
        match tokio::fs::read(&path).await {
            Ok(bytes) => Self::parse(kind, &String::from_utf8_lossy(&bytes))
                .map_err(|line| unreadable(format!("is malformed in line {line}"))),
            Err(error) if is_absent(error.kind()) => Ok(Self::default()),
            Err(error) => Err(unreadable(format!("cannot be read: {error}"))),
        }
    }

    /// The error is the number of a line, whose text may be a secret.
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
            if let Some((key, _)) = last.as_ref().filter(|(_, own)| indent > *own) {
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
            let name = if kind == FileKind::Config { plain_name(header) } else { header.into() };
            let known = named.entry(name).or_default();
            // Of two spellings of one name, the later stands alone.
            if known.0 != header {
                *known = (header, Section::new());
            }
            known.1.extend(section);
        }
        Ok(Self(named.into_iter().map(|(name, (_, section))| (name, section)).collect()))
    }

    /// The same settings, spelled so that any parser agrees on them.
    pub fn to_plain_text(&self) -> String {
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
    pairs
        .find(|(own, _)| own.trim() == key)
        .map(|(_, value)| value.trim())
        .filter(|value| !value.is_empty())
}

/// The settings of a job's profile.
#[derive(Hash)]
pub struct Profile {
    /// `None` unless the job names one.
    pub name: Option<String>,
    settings: Section,
    /// Its `[services]` section. `None` if it names one that is not there.
    services: Option<Section>,
    has_endpoint_plugin: bool,
}

impl Profile {
    pub async fn load(environment: &Environment) -> Outcome<Self> {
        let File(mut config) = File::read(FileKind::Config, environment).await?;
        let File(mut credentials) = File::read(FileKind::Credentials, environment).await?;
        let named = environment.first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let name = named.unwrap_or("default");
        let parts = [config.remove(&profile_section(name)), credentials.remove(name)];
        if name != "default" && parts.iter().all(Option::is_none) {
            let message =
                format!("there is no AWS profile {name:?} in the config or credentials file");
            return Err(Failure::new(Cause::Other, message));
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

    /// A switch, from its `AWS_` variable or else from the profile.
    pub fn is_on(&self, environment: &Environment, key: &str) -> bool {
        environment.get(&format!("AWS_{}", key.to_uppercase())).or(self.get(key)).is_some_and(is_on)
    }

    /// The endpoint that the job has set in place of Amazon's.
    pub fn endpoint<'a>(&'a self, environment: &'a Environment) -> Outcome<Option<&'a str>> {
        if self.is_on(environment, "ignore_configured_endpoint_urls") {
            return Ok(None);
        }
        if let Some(endpoint) = environment.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
            return Ok(Some(endpoint));
        }
        let services = self.services.as_ref().ok_or_else(|| {
            let name = self.get("services").unwrap_or_default();
            Failure::new(Cause::Other, format!("the AWS config has no section [services {name}]"))
        })?;
        Ok((self.s3("endpoint_url").filter(|_| self.has_endpoint_plugin))
            .or(nested(services, "s3", "endpoint_url"))
            .or(self.get("endpoint_url"))
            // `object_store`'s own name for it.
            .or(environment.get("AWS_ENDPOINT")))
    }
}
