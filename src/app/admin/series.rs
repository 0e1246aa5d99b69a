//! What the series of clusters and of jobs have in common: whose they are, and where to look.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use crate::config::PublicUrl;
use crate::fleet::{Entry, Problem, Status};
use crate::flink::Labels;

/// One of the gateway's own clusters, as it is at the time of a scrape.
pub(super) struct Polled {
    pub entry: Entry,
    pub status: Arc<Status>,
}

pub(super) struct Series {
    /// The keys of `fleet.metric_labels`, by their names in Prometheus.
    keys: BTreeMap<String, String>,
    /// The fleet page's address, with no slash at its end. Empty without `public_url`.
    page: String,
}

impl Series {
    pub fn new(metric_labels: &[String], public_url: Option<&PublicUrl>) -> Self {
        let named = |key: &String| {
            let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            (format!("label_{name}"), key.clone())
        };
        let page = public_url.map(|url| url.0.as_str().trim_end_matches('/'));
        Self {
            keys: metric_labels.iter().map(named).collect(),
            page: page.unwrap_or_default().into(),
        }
    }

    /// Such as `,label_team="checkout"`.
    pub fn owner(&self, labels: &Labels) -> String {
        let label = |(name, key): (&String, &String)| {
            Some(format!(r#",{name}="{}""#, escaped(labels.get(key)?)))
        };
        self.keys.iter().filter_map(label).collect()
    }

    pub fn link(&self, problem: &Problem) -> String {
        format!("{}/{}", self.page, problem.link())
    }
}

pub(super) fn write_header(text: &mut String, name: &str, help: &str) -> fmt::Result {
    writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge")
}

/// As the value of a label.
pub(super) fn escaped(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ")
}
