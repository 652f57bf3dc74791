//! One line of the doctor's report.

use std::fmt::{self, Display};

use serde_json::{Value, json};
use tilecache_protocol::printable;

pub struct Finding {
    name: &'static str,
    value: String,
    /// What makes tilecache slower or less able than it could be, and what to change.
    warning: Option<String>,
    /// What will make reads fail, and what to change.
    error: Option<String>,
}

impl Finding {
    pub fn new(name: &'static str, value: impl Display) -> Self {
        Self { name, value: value.to_string(), warning: None, error: None }
    }

    pub fn warn_if(self, condition: bool, advice: impl Display) -> Self {
        Self { warning: self.warning.or(condition.then(|| advice.to_string())), ..self }
    }

    pub fn fail_if(self, condition: bool, advice: impl Display) -> Self {
        Self { error: self.error.or(condition.then(|| advice.to_string())), ..self }
    }

    pub fn fail(self, advice: impl Display) -> Self {
        self.fail_if(true, advice)
    }

    pub fn is_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn to_field(&self) -> (String, Value) {
        let Self { name, value, warning, error } = self;
        let key = name.to_lowercase().replace(' ', "_");
        (key, json!({"value": value, "warning": warning, "error": error}))
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<16} {}", self.name, printable(&self.value))?;
        for (label, advice) in [("warning", &self.warning), ("error", &self.error)] {
            if let Some(advice) = advice {
                write!(f, "\n{:16} {label}: {}", "", printable(advice))?;
            }
        }
        Ok(())
    }
}

/// Joins `items`, or says that there are none.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let text = Vec::from_iter(items).join(", ");
    if text.is_empty() { "none".into() } else { text }
}
