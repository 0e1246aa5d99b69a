//! `check`: validates a configuration and shows what each cluster ends up with.

use std::fmt::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};

use super::loaded::Loaded;
use crate::auth::Auth;
use crate::clusters::registry::Spec;
use crate::config::{Access, ClusterEntry, ClusterUrl, Files, Kubernetes, Scheme, Source};
use crate::kubernetes::discovery::Discovery;
use crate::telemetry::{self, Metrics};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the report. With `no_files` it reads nothing but the configuration file, and calls nobody.
pub async fn check(source: &Source, no_files: bool) -> Result<String> {
    let mut files = Files::default();
    let (config, mut problems) = source.read(&mut files);
    let loaded = if no_files {
        Loaded::without_files(config)
    } else {
        let loaded = Loaded::new(config, &mut files, &mut problems);
        Auth::load(&Access::of(&loaded.config), &mut files, &mut problems, None);
        loaded
    };
    problems.count_lockouts_as_errors();
    if !problems.is_empty() {
        return Err(problems.into());
    }
    problems
        .warnings()
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));
    telemetry::init_log(&loaded.config.log)?;
    let mut report = String::new();
    let mut discovery = None;
    if let Some(section) = loaded.config.kubernetes.as_ref().filter(|_| !no_files) {
        // A file is often checked far from the cluster that it is for.
        match discover(section).await {
            Ok(started) => discovery = Some(started),
            Err(error) => writeln!(report, "Discovered clusters are not shown: {error}.\n")?,
        }
    }
    let discovered = discovery
        .as_ref()
        .map(Discovery::clusters)
        .unwrap_or_default();
    let specs = loaded.specs(
        discovery
            .as_ref()
            .map(|discovery| (discovery, &*discovered)),
        &Default::default(),
        &[],
    );
    for spec in &specs {
        write_cluster(&mut report, spec, loaded.config.clusters.get(&spec.name))?;
    }
    for (name, site) in &loaded.config.sites {
        let ClusterUrl {
            scheme,
            host,
            port,
            prefix,
        } = &site.url;
        writeln!(
            report,
            "{name} (site)\n  {:<20}{}://{host}:{port}{prefix}\n",
            "url",
            scheme.unwrap_or(Scheme::Https)
        )?;
    }
    writeln!(
        report,
        "The configuration is valid. Clusters: {}.",
        specs.len()
    )?;
    Ok(report)
}

/// `entry` is absent for a discovered cluster.
fn write_cluster(report: &mut String, spec: &Spec, entry: Option<&ClusterEntry>) -> fmt::Result {
    let source = if entry.is_some() {
        "configured"
    } else {
        "discovered"
    };
    writeln!(report, "{} ({source})", spec.name)?;
    // An https:// URL gives no address to dial while its certificates are unread.
    let addresses: Vec<_> = match entry {
        Some(entry) => entry.url.iter().map(|url| (&url.host, url.port)).collect(),
        None => spec
            .destination
            .endpoints
            .iter()
            .map(|endpoint| (&endpoint.host, endpoint.port))
            .collect(),
    };
    let scheme = spec.settings.scheme;
    let prefix = &spec.destination.prefix;
    for (host, port) in addresses {
        writeln!(report, "  {:<20}{scheme}://{host}:{port}{prefix}", "url")?;
    }
    for host in &spec.hosts {
        writeln!(report, "  {:<20}{}", "host", host.as_str())?;
    }
    for (key, value, layer) in spec.settings.explain() {
        writeln!(report, "  {key:<20}{value:<12} ({layer})")?;
    }
    writeln!(report)
}

async fn discover(section: &Kubernetes) -> Result<Discovery> {
    let discovery = Discovery::start(section, &Metrics::new()?.failing_watches).await?;
    let listed = async {
        while !discovery.has_listed() {
            discovery.changed().await;
        }
    };
    tokio::time::timeout(DISCOVERY_TIMEOUT, listed)
        .await
        .context("Kubernetes gave no list in 5 s")?;
    Ok(discovery)
}
