//! `check`: validates a configuration and shows what each cluster ends up with.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Loaded;
use crate::config::{Files, Kubernetes, Source};
use crate::discovery::{Discovered, Discovery};
use crate::telemetry::{self, Metrics};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the report.
pub async fn check(source: &Source) -> Result<String> {
    let loaded = Loaded::from(source, &mut Files::default())?;
    telemetry::init_log(&loaded.config.log);
    let mut report = String::new();
    let mut discovered = Vec::new();
    if let Some(section) = &loaded.config.kubernetes {
        // A file is often checked far from the cluster that it is for.
        match discover(section).await {
            Ok(found) => discovered = found,
            Err(error) => writeln!(report, "Discovered clusters are not shown: {error}.\n")?,
        }
    }
    let specs = loaded.specs(&discovered);
    for spec in &specs {
        let from_file = loaded.config.clusters.contains_key(&spec.name);
        writeln!(report, "{} ({})", spec.name, if from_file { "configured" } else { "discovered" })?;
        for origin in &spec.destination.origins {
            writeln!(
                report,
                "  {:<20}{}://{}{}",
                "url",
                spec.settings.scheme,
                origin.authority(),
                spec.destination.prefix
            )?;
        }
        for host in &spec.hosts {
            writeln!(report, "  {:<20}{}", "host", host.as_str())?;
        }
        for (key, value, layer) in spec.settings.explain() {
            writeln!(report, "  {key:<20}{value:<12} ({layer})")?;
        }
        writeln!(report)?;
    }
    writeln!(report, "The configuration is valid. Clusters: {}.", specs.len())?;
    Ok(report)
}

async fn discover(section: &Kubernetes) -> Result<Vec<Discovered>> {
    let discovery = Discovery::start(section, &Metrics::new()?.failing_watches).await?;
    let listed = async {
        while !discovery.has_listed() {
            discovery.changed().await;
        }
    };
    tokio::time::timeout(DISCOVERY_TIMEOUT, listed).await.context("Kubernetes gave no list in 5 s")?;
    Ok(discovery.clusters())
}
