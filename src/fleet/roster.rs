//! The clusters and sites of the fleet, each with its polling task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::RwLock;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::member::Member;
use super::misses::Misses;
use super::shared::Shared;
use super::site::Site;
use super::site_state::SiteState;
use super::status::Status;
use super::{health_checks, poll};
use crate::clusters::registry::Registry;
use crate::config::FleetSection;
use crate::flink::operator::ManagedClusters;
use crate::flink::{Class, ClusterName, JobId, Operation};
use crate::upstream::Fetcher;

#[derive(Default)]
pub struct Fleet {
    pub(super) shared: Arc<Shared>,
    pub(super) sites: RwLock<BTreeMap<ClusterName, Arc<Site>>>,
    pub(super) missed: Misses,
    is_incomplete: AtomicBool,
}

/// A name that leads to a site.
pub struct SiteRoute {
    pub site: Arc<SiteState>,
    pub name: ClusterName,
    pub alias_of: Option<ClusterName>,
}

impl Fleet {
    /// Follows the registry's own clusters. Call this on the control thread, where the polls then run.
    pub fn follow(
        &self,
        registry: &Registry,
        sites: &Registry,
        managed: ManagedClusters,
        config: &FleetSection,
        fetcher: Fetcher,
    ) {
        // New clusters are first polled soon, but not all at once.
        const FIRST_POLLS_APART: Duration = Duration::from_millis(2);
        let interval = config.poll_interval.0;
        self.shared
            .checks_health
            .store(config.job_health && interval.is_some(), Relaxed);
        let new_interval =
            std::mem::replace(&mut *self.shared.interval.write(), interval) != interval;
        self.follow_sites(sites, new_interval, fetcher);
        let mut members = self.shared.members.write();
        self.is_incomplete.store(registry.partial, Relaxed);
        let is_own = |name: &ClusterName| {
            registry.get(name.as_str()).is_some_and(|cluster| {
                cluster.spec.alias_of.is_none() && !cluster.spec.is_at_a_site()
            })
        };
        members.retain(|name, member| {
            let stays = if member.site.is_some() {
                !is_own(name) && !managed.contains_key(name)
            } else {
                is_own(name)
            };
            if !stays {
                self.shared.forget(member);
            }
            stays
        });
        self.shared.managed.store(Arc::new(managed));
        let mut first_poll = Instant::now();
        for cluster in registry
            .clusters()
            .filter(|cluster| !cluster.spec.is_at_a_site())
        {
            match members.get(&cluster.spec.name) {
                Some(member) => member.update(cluster, interval.is_some(), new_interval),
                None => {
                    let member = Member::new(cluster.spec.name.clone(), cluster.clone(), None);
                    let polling =
                        poll::run(self.shared.clone(), member.clone(), fetcher, first_poll);
                    let checked = member.clone();
                    let checking = async move { health_checks::run(&checked, fetcher).await };
                    member.run_as(tokio::spawn(join(polling, checking)).abort_handle());
                    members.insert(cluster.spec.name.clone(), member);
                    first_poll += FIRST_POLLS_APART;
                }
            }
        }
    }

    fn follow_sites(&self, links: &Registry, new_interval: bool, fetcher: Fetcher) {
        let mut sites = self.sites.write();
        sites
            .extract_if(.., |name, _| links.get(name.as_str()).is_none())
            .for_each(|(_, gone)| gone.retire());
        for link in links.clusters() {
            let start = || Site::start(link, &self.shared, fetcher);
            sites
                .entry(link.spec.name.clone())
                .and_modify(|site| site.update(link, new_interval))
                .or_insert_with(start);
        }
    }

    /// Ends when `site_routes` has changed.
    pub async fn new_site_routes(&self) {
        self.shared.on_new_routes.notified().await;
    }

    pub fn site_routes(&self) -> Vec<SiteRoute> {
        let (members, mut routes) = (self.shared.members.read(), Vec::new());
        for (name, member) in &*members {
            let Some((site, status)) = member.site.as_ref().map(|site| (site, member.last_poll()))
            else {
                continue;
            };
            if !status.is_absent {
                let alias = status
                    .managed
                    .as_ref()
                    .and_then(|managed| managed.alias(name.as_str()));
                let alias = alias.filter(|alias| {
                    alias.namespace() == Some(site.name.as_str()) && !members.contains_key(alias)
                });
                routes.extend(alias.map(|alias| SiteRoute {
                    site: site.clone(),
                    name: alias,
                    alias_of: Some(name.clone()),
                }));
                routes.push(SiteRoute {
                    site: site.clone(),
                    name: name.clone(),
                    alias_of: None,
                });
            }
        }
        routes
    }

    /// Whether one of its sites is at this address.
    pub fn has_site_at(&self, url: &str) -> bool {
        self.sites.read().values().any(|site| site.url() == url)
    }

    pub fn site_states(&self) -> Vec<Arc<SiteState>> {
        self.sites
            .read()
            .values()
            .map(|site| site.state.clone())
            .collect()
    }

    /// A site sends a job's stack trace and history only when they are wanted.
    pub async fn fetch_details(&self, cluster: &str, job: JobId) {
        let Some(member) = self.shared.member(cluster) else {
            return;
        };
        let site = self
            .sites
            .read()
            .values()
            .find(|site| site.owns(&member))
            .cloned();
        if let Some(site) = site {
            site.fetch_details(&member.name, job).await;
        }
    }

    pub fn is_changed_by(operation: Operation) -> bool {
        // A stop or savepoint ends while its client asks for the trigger's status.
        !operation.is_harmless() && operation != Operation::Heartbeat
            || operation == Operation::TriggerStatus
    }

    /// Call when such an operation has ended, however it ended, so that the next list shows its effect.
    pub fn note_change(&self, cluster: &ClusterName, operation: Operation) {
        if let Some(member) = self.shared.members.read().get(cluster) {
            member.touch(operation.class() == Class::Deploy);
            self.shared.changed.set(cluster, true);
        }
    }

    pub fn is_polling(&self) -> bool {
        self.shared.interval.read().is_some()
    }

    pub fn is_history_server(&self, cluster: &ClusterName) -> bool {
        self.shared.history_servers.contains(cluster)
    }

    /// Whether there may be clusters of its own that discovery has not found.
    pub(super) fn lacks_own_clusters(&self) -> bool {
        self.is_incomplete.load(Relaxed)
    }

    pub(super) fn is_incomplete(&self) -> bool {
        self.lacks_own_clusters() || self.sites.read().values().any(|site| site.is_incomplete())
    }

    /// In order of name. Patterns take time to match, so this holds neither the lock nor the thread meanwhile.
    pub(super) async fn members_where(&self, wanted: impl Fn(&str) -> bool) -> Vec<Arc<Member>> {
        let (all, mut members) = (
            Vec::from_iter(self.shared.members.read().values().cloned()),
            Vec::new(),
        );
        for member in all {
            consume_budget().await;
            members.extend(wanted(member.name.as_str()).then_some(member));
        }
        members
    }

    /// This gateway's own clusters in order of name, as they are known now.
    pub fn statuses(&self) -> Vec<(ClusterName, Arc<Status>)> {
        let members = self.shared.members.read();
        members
            .values()
            .filter(|member| member.site.is_none())
            .map(|member| (member.name.clone(), member.status()))
            .collect()
    }
}
