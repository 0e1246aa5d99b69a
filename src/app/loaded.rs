//! A configuration with all its files read.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderValue;
use rustls::ServerConfig;

use crate::auth::Auth;
use crate::clusters::registry::Registry;
use crate::clusters::router::Router;
use crate::config::{Config, Effective, Files, Own, Problems, TlsFiles};
use crate::flink::ClusterName;
use crate::front::Snapshot;
use crate::net::tls::{self, Connector};

pub(super) struct Loaded {
    pub config: Config,
    pub tls: Option<Arc<ServerConfig>>,
    router: Arc<Router>,
    /// One for each set of TLS files that any cluster, named or discovered, can end up with.
    pub connectors: HashMap<TlsFiles, Option<Connector>>,
    /// Each as an `authorization` header.
    pub site_tokens: HashMap<ClusterName, HeaderValue>,
    /// For the receiver of spans.
    pub collector: Option<Connector>,
}

impl Loaded {
    /// Reads none of the files that the configuration names.
    pub fn without_files(config: Config) -> Self {
        Self {
            router: Arc::new(Router::new(&config)),
            config,
            tls: None,
            connectors: HashMap::new(),
            site_tokens: HashMap::new(),
            collector: None,
        }
    }

    /// Fit for use only if there are no problems afterwards.
    pub fn new(config: Config, files: &mut Files, problems: &mut Problems) -> Self {
        let tls = config
            .tls
            .as_ref()
            .filter(|_| !problems.has_under(&["tls"]))
            .map(|section| tls::server_config(section, files));
        let tls = tls.and_then(|loaded| {
            loaded
                .map_err(|error| problems.add(&["tls"], format_args!("{error:#}")))
                .ok()
        });

        let mut connectors = HashMap::new();
        let mut load = |key: &[&str], settings: Effective| {
            connectors.entry(settings.tls).or_insert_with_key(|wanted| {
                Connector::load(wanted, files)
                    .map_err(|error| problems.add(key, format_args!("{error:#}")))
                    .ok()
            });
        };
        load(&["defaults", "tls"], Effective::inherited(&config, None));
        for namespace in config.namespaces.keys() {
            load(
                &["namespaces", namespace, "tls"],
                Effective::inherited(&config, Some(namespace)),
            );
        }
        for (name, entry) in &config.clusters {
            load(
                &["clusters", name.as_str(), "tls"],
                Effective::derive(&config, name, Own::Entry(entry)),
            );
        }
        for (name, site) in &config.sites {
            load(
                &["sites", name.as_str(), "tls"],
                Effective::at_site(&config, site, None),
            );
        }
        let mut site_tokens = HashMap::new();
        for (name, site) in &config.sites {
            match site
                .token_file
                .as_ref()
                .map(|path| files.secret(path).and_then(|text| bearer(&text)))
            {
                Some(Ok(header)) => _ = site_tokens.insert(name.clone(), header),
                Some(Err(cause)) => problems.add(&["sites", name.as_str(), "token_file"], cause),
                None => {}
            }
        }
        let collector = config.tracing.as_ref().and_then(|section| {
            Connector::trusting(section.ca_file.as_deref(), files)
                .map_err(|error| problems.add(&["tracing", "ca_file"], format_args!("{error:#}")))
                .ok()
        });
        Self {
            tls,
            connectors,
            site_tokens,
            collector,
            ..Self::without_files(config)
        }
    }

    pub fn snapshot(&self, registry: Arc<Registry>, auth: Arc<Auth>) -> Snapshot {
        Snapshot {
            registry,
            router: self.router.clone(),
            auth,
            log: self.config.log,
        }
    }
}

/// A site's own token file may hold several while they are rotated. The first counts.
fn bearer(text: &str) -> Result<HeaderValue, String> {
    let token = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty())
        .ok_or("is empty")?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| "holds something other than a token")?;
    header.set_sensitive(true);
    Ok(header)
}
