//! The control loop: reloads, discovery's changes and the pools' upkeep, one at a time and in order.

use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use super::Loaded;
use crate::auth::Auth;
use crate::clusters::pool::Resolver;
use crate::clusters::registry::Registry;
use crate::config::{Config, Files, LastAccess, Problems, Source};
use crate::front::Gateway;
use crate::kubernetes::discovery::Discovery;
use crate::upstream::Fetcher;

const UPKEEP: Duration = Duration::from_secs(1);
/// Changes within this time become one snapshot, so a storm of events costs few.
const BATCH: Duration = Duration::from_millis(50);

pub(super) struct Control {
    source: Source,
    /// As of the last attempt, good or bad, so that a broken file is reported once.
    files: Files,
    has_put_off_a_reload: bool,
    at_start: Config,
    loaded: Loaded,
    last_access: LastAccess,
    auth: Arc<Auth>,
    discovery: Option<Discovery>,
    gateway: &'static Gateway,
    fetcher: Fetcher,
    tls: Arc<ArcSwapOption<ServerConfig>>,
    resolver: Arc<Resolver>,
    /// The sites' gateways.
    sites: Registry,
    hangup: Signal,
}

impl Control {
    pub fn new(
        source: Source,
        (files, problems): (Files, Problems),
        loaded: Loaded,
        discovery: Option<Discovery>,
        gateway: &'static Gateway,
        fetcher: Fetcher,
        tls: Arc<ArcSwapOption<ServerConfig>>,
    ) -> io::Result<Self> {
        let resolver = Arc::new(Resolver::new(loaded.config.dns.clone()));
        log_warnings(&problems);
        let auth = gateway.snapshot.load().auth.clone();
        let mut this = Self {
            source,
            files,
            has_put_off_a_reload: false,
            at_start: loaded.config.clone(),
            last_access: LastAccess::new(&loaded.config, problems),
            auth,
            loaded,
            discovery,
            gateway,
            fetcher,
            tls,
            resolver,
            sites: Registry::default(),
            hangup: signal(SignalKind::hangup())?,
        };
        this.publish();
        Ok(this)
    }

    pub fn config(&self) -> &Config {
        &self.loaded.config
    }

    pub async fn run(&mut self) {
        let (mut checked, mut swept) = (Instant::now(), Instant::now());
        loop {
            let discovered = async {
                match &self.discovery {
                    Some(discovery) => discovery.changed().await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                _ = self.hangup.recv() => self.reload(Duration::ZERO).await,
                () = sleep_until(checked + self.loaded.config.reload_interval.0) => {
                    checked = Instant::now();
                    if self.files.have_changed() {
                        self.reload(BATCH).await;
                    }
                }
                () = self.gateway.fleet.new_site_routes() => {
                    self.publish();
                    sleep(BATCH).await;
                }
                () = discovered => {
                    self.publish();
                    sleep(BATCH).await;
                }
                () = sleep_until(swept + UPKEEP) => {
                    swept = Instant::now();
                    for cluster in self.gateway.snapshot.load_full().registry.clusters() {
                        cluster.backend.pool.sweep();
                        self.fetcher.probe_failed_replicas(cluster);
                    }
                }
            }
        }
    }

    /// Credentials are applied whatever else is wrong; the rest is all or nothing.
    /// Files that change again within `settle` are still being written, and wait for the next check, but only once.
    async fn reload(&mut self, settle: Duration) {
        if !std::mem::take(&mut self.has_put_off_a_reload) && !settle.is_zero() {
            let snapshot = self.files.read_again();
            sleep(settle).await;
            if snapshot.have_changed() {
                self.has_put_off_a_reload = true;
                return;
            }
        }
        self.files = Files::default();
        let (config, mut problems) = self.source.read(&mut self.files);
        let loaded = Loaded::new(config, &mut self.files, &mut problems);
        let outcome = if problems.is_empty() {
            self.suits_what_is_running(&loaded)
        } else {
            Err(problems.to_string())
        };
        let access = match &outcome {
            Ok(()) => {
                let access = self.last_access.accept(&loaded.config, problems.clone());
                self.apply(loaded);
                access
            }
            Err(_) => self.last_access.despite(&loaded.config, problems.clone()),
        };
        self.auth = Arc::new(Auth::load(
            &access,
            &mut self.files,
            &mut problems,
            Some(&self.auth),
        ));
        self.publish();
        log_warnings(&problems);
        match &outcome {
            Ok(()) => {
                info!(
                    clusters = self.gateway.snapshot.load().registry.clusters().len(),
                    "the configuration was reloaded"
                )
            }
            Err(problems) => {
                error!(
                    problems,
                    "the configuration was not reloaded, except for its credentials and grants"
                )
            }
        }
        self.gateway.metrics.reloaded(outcome.is_ok());
    }

    /// The listeners and discovery stay as they were at the start, whatever the new file says of them.
    fn suits_what_is_running(&self, new: &Loaded) -> Result<(), String> {
        if new.config.auth.is_none()
            && self
                .at_start
                .listeners()
                .iter()
                .any(|(address, _)| !address.ip().is_loopback())
        {
            return Err(
                "auth: is needed for as long as the gateway listens beyond loopback; put it back, or restart".into()
            );
        }
        if new.config.clusters.is_empty() && new.config.sites.is_empty() && self.discovery.is_none()
        {
            return Err("clusters: are needed until a restart turns discovery on; put them back, or restart".into());
        }
        if new.tls.is_none() && self.at_start.tls.is_some() {
            return Err(
                "tls: is needed for as long as the gateway serves TLS; put it back, or restart"
                    .into(),
            );
        }
        Ok(())
    }

    fn apply(&mut self, loaded: Loaded) {
        let waiting = loaded.config.needing_restart(&self.at_start);
        if !waiting.is_empty() {
            warn!(keys = waiting.join(", "), "these changes need a restart");
        }
        self.tls.store(loaded.tls.clone());
        self.loaded = loaded;
    }

    fn publish(&mut self) {
        let complete = self.discovery.as_ref().is_none_or(Discovery::has_listed);
        let discovered = self
            .discovery
            .as_ref()
            .map(Discovery::clusters)
            .unwrap_or_default();
        let before = self.gateway.snapshot.load().registry.clone();
        let managed = self
            .discovery
            .as_ref()
            .map(|discovery| discovery.managed(&discovered))
            .unwrap_or_default();
        let found = self
            .discovery
            .as_ref()
            .map(|discovery| (discovery, &*discovered));
        let specs = self
            .loaded
            .specs(found, &managed, &self.gateway.fleet.site_routes());
        let mut registry = before.next(specs, complete, &self.resolver);
        self.sites = self
            .sites
            .next(self.loaded.site_specs(), true, &self.resolver);
        registry.partial = self.discovery.as_ref().is_some_and(Discovery::is_partial);
        if self.discovery.is_some() && complete && !before.complete {
            info!(clusters = discovered.len(), "discovery has its first list");
        }
        self.gateway.fleet.follow(
            &registry,
            &self.sites,
            managed,
            &self.loaded.config.fleet,
            self.fetcher,
        );
        self.gateway.snapshot.store(Arc::new(
            self.loaded.snapshot(Arc::new(registry), self.auth.clone()),
        ));
    }
}

fn log_warnings(problems: &Problems) {
    problems
        .warnings()
        .iter()
        .for_each(|warning| warn!("{warning}"));
}
