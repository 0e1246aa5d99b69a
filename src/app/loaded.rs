//! A configuration with all its files read.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use http::HeaderValue;
use rustls::ServerConfig;

use crate::auth::Auth;
use crate::clusters::registry::Registry;
use crate::clusters::router::Router;
use crate::config::{ClusterLayer, Config, Effective, Files, Problems, TlsFiles, secrets_in};
use crate::flink::ClusterName;
use crate::front::Snapshot;
use crate::net::tls::{self, Connector};
use crate::telemetry::Spans;

pub(super) struct Loaded {
    pub config: Config,
    pub tls: Option<Arc<ServerConfig>>,
    router: Arc<Router>,
    /// One for each set of TLS files that any cluster, named or discovered, can end up with.
    pub connectors: HashMap<TlsFiles, Option<Connector>>,
    /// Each as an `authorization` header.
    pub site_tokens: HashMap<ClusterName, HeaderValue>,
    /// For the receiver of spans. `None` if tracing is off.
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
        Self {
            tls: server_tls(&config, files, problems),
            connectors: connectors(&config, files, problems),
            site_tokens: site_tokens(&config, files, problems),
            collector: collector(&config, files, problems),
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

fn server_tls(
    config: &Config,
    files: &mut Files,
    problems: &mut Problems,
) -> Option<Arc<ServerConfig>> {
    let section = config
        .tls
        .as_ref()
        .filter(|_| !problems.has_under(&["tls"]))?;
    or_report(tls::server_config(section, files), &["tls"], problems)
}

fn connectors(
    config: &Config,
    files: &mut Files,
    problems: &mut Problems,
) -> HashMap<TlsFiles, Option<Connector>> {
    let mut connectors = HashMap::new();
    let mut load = |key: &[&str], settings: Effective| {
        connectors
            .entry(settings.tls)
            .or_insert_with_key(|wanted| or_report(Connector::load(wanted, files), key, problems));
    };
    load(&["defaults", "tls"], Effective::inherited(config, None));
    for namespace in config.namespaces.keys() {
        let settings = Effective::inherited(config, Some(namespace));
        load(&["namespaces", namespace, "tls"], settings);
    }
    for (name, entry) in &config.clusters {
        let settings = Effective::derive(config, name, ClusterLayer::Entry(entry));
        load(&["clusters", name.as_str(), "tls"], settings);
    }
    for (name, site) in &config.sites {
        let settings = Effective::at_site(config, site, None);
        load(&["sites", name.as_str(), "tls"], settings);
    }
    connectors
}

fn site_tokens(
    config: &Config,
    files: &mut Files,
    problems: &mut Problems,
) -> HashMap<ClusterName, HeaderValue> {
    let mut tokens = HashMap::new();
    for (name, site) in &config.sites {
        let Some(path) = &site.token_file else {
            continue;
        };
        let header = files.secret(path).and_then(|text| bearer(&text));
        if let Some(header) = or_report(header, &["sites", name.as_str(), "token_file"], problems) {
            tokens.insert(name.clone(), header);
        }
    }
    tokens
}

/// The file may be a copy of the site's own, with comments, and several tokens during a rotation.
/// The first counts.
fn bearer(text: &str) -> Result<HeaderValue, String> {
    let (_, token) = secrets_in(text)
        .next()
        .ok_or("is empty, or has only comments")?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| "holds something other than a token")?;
    header.set_sensitive(true);
    Ok(header)
}

fn collector(config: &Config, files: &mut Files, problems: &mut Problems) -> Option<Connector> {
    let section = config.tracing.as_ref()?;
    if Spans::are_disabled() {
        problems.add_warning(&["tracing"], "is off, because OTEL_SDK_DISABLED is true");
        return None;
    }
    let connector = Connector::trusting(section.ca_file.as_deref(), files);
    or_report(connector, &["tracing", "ca_file"], problems)
}

fn or_report<T>(
    outcome: Result<T, impl Display>,
    key: &[&str],
    problems: &mut Problems,
) -> Option<T> {
    outcome
        .map_err(|error| problems.add(key, format_args!("{error:#}")))
        .ok()
}
