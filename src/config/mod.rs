//! The configuration: its keys, how a file and flags become one checked value, and the layers.

mod address;
mod auth;
mod file;
mod files;
mod origins;
mod problems;
mod revocation;
mod settings;
mod sites;
mod tree;
mod units;
mod validate;
mod yaml;

use std::path::PathBuf;

pub use address::{ClusterUrl, ForwardedHeader, HostName, ListenAddress, Scheme};
pub use auth::{AuthSection, JwtEntry, OidcSection, Role, SessionSection, Token};
pub use file::{
    Clients, Config, Dial, Dns, FleetSection, Kubernetes, Log, LogFormat, LogLevel, ServerTls,
    Tracing,
};
pub use files::Files;
pub use origins::{HostTemplate, IssuerUrl, Network, PublicUrl};
pub use problems::Problems;
pub use revocation::{Access, LastAccess};
pub use settings::{
    ClusterEntry, Effective, KeyPairFiles, Limits, Own, Store, TlsFiles, Trust, Tuning,
};
pub use sites::SiteEntry;
pub use units::{Count, OneOrMany};

use crate::flink::ClusterName;

/// Where the configuration comes from: a file, and the flags or variables that beat it.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub clusters: Vec<(ClusterName, ClusterUrl)>,
    pub listen: Vec<ListenAddress>,
    pub admin_listen: Option<ListenAddress>,
    pub io_threads: Option<Count>,
    pub kubernetes: bool,
    pub kubernetes_dial: Option<Dial>,
    pub kubernetes_namespaces: Vec<HostName>,
    pub log_format: Option<LogFormat>,
    pub log_level: Option<LogLevel>,
    pub access_log: bool,
}

impl Source {
    /// Reads as much as can be read. The configuration is fit for use only if there are no problems.
    pub fn read(&self, files: &mut Files) -> (Config, Problems) {
        let mut problems = Problems::new(self.file.clone());
        let mut config = match self.file.as_ref().map(|path| files.text(path)) {
            None => Config::default(),
            Some(Ok(text)) => {
                problems.text.clone_from(&text);
                yaml::parse(&text, &mut problems)
            }
            Some(Err(error)) => {
                problems.add(
                    &[],
                    format!("cannot be read: {error}; --config takes a YAML file in UTF-8"),
                );
                Config::default()
            }
        };
        if let Some(folder) = self.file.as_ref().and_then(|path| path.parent()) {
            files.start_at(folder);
        }
        self.override_in(&mut config);
        validate::check(&config, &mut problems);
        (config, problems)
    }

    fn override_in(&self, config: &mut Config) {
        for (name, _) in &self.clusters {
            let urls = self.clusters.iter().filter(|(other, _)| other == name);
            let urls = urls.map(|(_, url)| url.clone()).collect();
            config.clusters.entry(name.clone()).or_default().url = OneOrMany(urls);
        }
        if !self.listen.is_empty() {
            config.listen = OneOrMany(self.listen.clone());
        }
        config.admin_listen = self.admin_listen.unwrap_or(config.admin_listen);
        config.io_threads = self.io_threads.or(config.io_threads);
        if self.kubernetes
            || self.kubernetes_dial.is_some()
            || !self.kubernetes_namespaces.is_empty()
        {
            let section = config.kubernetes.get_or_insert_default();
            section.dial = self.kubernetes_dial.unwrap_or(section.dial);
            if !self.kubernetes_namespaces.is_empty() {
                section.namespaces = OneOrMany(self.kubernetes_namespaces.clone());
            }
        }
        config.log.format = self.log_format.unwrap_or(config.log.format);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        config.log.access |= self.access_log;
    }
}

/// The file's JSON Schema, generated from the types.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Config).as_value())
}
