//! Finds Flink clusters in Kubernetes. The watches are tasks on the control thread.

mod blue_green;
mod resource;
mod rights;
mod service;
mod slice;
mod watch;
mod watch_state;

use std::collections::HashMap;
use std::collections::btree_map::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use resource::{FlinkBlueGreenDeployment, FlinkDeployment, FlinkSessionJob};
pub use service::FlinkService;
pub use slice::PodAddress;
use slice::Slice;
use watch::Watch;
use watch_state::{Progress, Scope};

use crate::config::{Dial, Kubernetes};
use crate::flink::ClusterName;
use crate::flink::operator::{Managed, ManagedClusters, OperatorResource, ResourceKind};
use crate::kubernetes::api_server::ApiServer;

/// A selector cannot say "or", so each kind of Service has watches of its own.
const SELECTORS: [&str; 3] = [
    "type in (flink-native-kubernetes,flink-standalone-kubernetes)",
    "app=flink,component=jobmanager,cluster",
    "flink-rest-gateway/enabled=true",
];

/// Kubernetes copies a Service's labels to its EndpointSlices only if the Service has a selector.
/// These are the rest.
const HAND_MADE_SLICES: &str = "kubernetes.io/service-name,\
    endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io";
/// After this, a namespace that is slow or failing no longer keeps the others from being served.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Discovered {
    pub service: Arc<FlinkService>,
    /// Sorted, so that every gateway prefers the same one.
    pub targets: Vec<PodAddress>,
}

pub struct Discovery {
    pub api_server: &'static ApiServer,
    pub dial: Dial,
    namespaces: Vec<Watches>,
    changed: Arc<Notify>,
    first_list_deadline: Instant,
    has_label_selector: bool,
}

/// The watches of one namespace, or of all.
struct Watches {
    services: Vec<Watch<FlinkService>>,
    slices: Vec<Watch<Slice>>,
    /// Deployments come first, since a blue/green name is resolved from them. Readiness waits for
    /// none of these.
    resources: [Watch<OperatorResource>; 3],
}

impl Watches {
    /// `scope` has no selector and is optional, as the watches of the operator's resources are.
    fn start(scope: &Scope, selectors: &[String], failing: &IntGauge) -> Self {
        let required = |selector: &str| Scope {
            selector: selector.into(),
            failing: Some(failing.clone()),
            ..scope.clone()
        };
        let selectors = selectors.iter().map(String::as_str);
        Self {
            services: selectors
                .clone()
                .map(|selector| Watch::start::<Service>(required(selector), FlinkService::of))
                .collect(),
            slices: selectors
                .chain([HAND_MADE_SLICES])
                .map(|selector| Watch::start::<EndpointSlice>(required(selector), Slice::of))
                .collect(),
            resources: [
                Watch::start(scope.clone(), FlinkDeployment::summary),
                Watch::start(scope.clone(), FlinkSessionJob::summary),
                Watch::start(scope.clone(), FlinkBlueGreenDeployment::summary),
            ],
        }
    }

    fn progress(&self) -> impl Iterator<Item = Progress> {
        self.services
            .iter()
            .map(Watch::progress)
            .chain(self.slices.iter().map(Watch::progress))
    }

    fn has_listed(&self) -> bool {
        self.progress().all(|progress| progress.has_listed)
    }
}

/// `None` stands for all namespaces.
async fn namespaces_to_watch(
    section: &Kubernetes,
    client: &Client,
    selectors: &[String],
) -> Result<Vec<Option<String>>> {
    let mut named: Vec<String> = section
        .namespaces
        .iter()
        .map(|namespace| namespace.as_str().into())
        .collect();
    if named.is_empty() && section.dial == Dial::ApiServer {
        let asking = rights::usable_namespaces(client, selectors);
        named = timeout(2 * FIRST_LIST_TIMEOUT, asking)
            .await
            .context("the API server does not respond; try kubectl auth whoami")??;
    }
    if named.is_empty() {
        return Ok(vec![None]);
    }
    Ok(named.into_iter().map(Some).collect())
}

impl Discovery {
    pub async fn start(section: &Kubernetes, failing: &IntGauge) -> Result<Self> {
        let api_server = ApiServer::get().await?;
        let client = api_server.client();
        let changed = Arc::<Notify>::default();
        let extra = section
            .label_selector
            .as_deref()
            .filter(|extra| !extra.is_empty());
        let selectors = SELECTORS
            .map(|selector| extra.map_or(selector.into(), |extra| format!("{selector},{extra}")));

        let mut namespaces = Vec::new();
        for namespace in namespaces_to_watch(section, &client, &selectors).await? {
            let scope = Scope {
                client: client.clone(),
                namespace,
                selector: String::new(),
                changed: changed.clone(),
                failing: None,
            };
            namespaces.push(Watches::start(&scope, &selectors, failing));
        }

        let first_list_deadline = Instant::now() + FIRST_LIST_TIMEOUT;
        let at_deadline = changed.clone();
        tokio::spawn(async move {
            sleep_until(first_list_deadline).await;
            at_deadline.notify_one();
        });
        Ok(Self {
            api_server,
            dial: section.dial,
            namespaces,
            changed,
            first_list_deadline,
            has_label_selector: extra.is_some(),
        })
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether to start serving: a namespace is listed, and none of the others is worth waiting
    /// for. It stays true.
    pub fn has_listed(&self) -> bool {
        let is_settled = |watches: &Watches| {
            watches.has_listed() || watches.progress().any(|progress| progress.was_refused)
        };
        self.namespaces.iter().any(Watches::has_listed)
            && (self.namespaces.iter().all(is_settled)
                || self.first_list_deadline <= Instant::now())
    }

    /// Whether there may be clusters that `clusters` lacks, because a watch has no list yet or is
    /// failing.
    pub fn is_partial(&self) -> bool {
        self.namespaces
            .iter()
            .flat_map(Watches::progress)
            .any(|progress| !progress.has_listed || progress.is_failing)
    }

    /// The operator's resources, by cluster. A label selector speaks of Services, so with one only
    /// theirs count.
    pub fn managed(&self, discovered: &[Discovered]) -> ManagedClusters {
        let mut managed = BTreeMap::<_, Managed>::new();
        let has_service = |name: &ClusterName| {
            discovered
                .binary_search_by(|one| one.service.cluster.cmp(name))
                .is_ok()
        };
        for mut resource in self
            .namespaces
            .iter()
            .flat_map(|watches| &watches.resources)
            .flat_map(Watch::items)
        {
            if resource.kind == ResourceKind::FlinkBlueGreenDeployment {
                let Some(active) = blue_green::active_cluster(&resource, &managed, has_service)
                else {
                    continue;
                };
                Arc::make_mut(&mut resource).cluster = active;
            }
            if !self.has_label_selector || has_service(&resource.cluster) {
                managed
                    .entry(resource.cluster.clone())
                    .or_default()
                    .0
                    .push(resource);
            }
        }
        managed
            .into_iter()
            .map(|(cluster, resources)| (cluster, Arc::new(resources)))
            .collect()
    }

    /// In order of name.
    pub fn clusters(&self) -> Vec<Discovered> {
        // Until its slices are listed too, a Service would look like one with no pods.
        let listed: Vec<_> = self
            .namespaces
            .iter()
            .filter(|watches| watches.has_listed())
            .collect();
        let slices: Vec<_> = listed
            .iter()
            .flat_map(|watches| &watches.slices)
            .flat_map(Watch::items)
            .collect();
        let mut slices_of: HashMap<_, Vec<_>> = HashMap::new();
        for slice in &slices {
            slices_of
                .entry((&slice.namespace, &slice.service))
                .or_default()
                .push(slice);
        }
        let mut services: Vec<_> = listed
            .iter()
            .flat_map(|watches| &watches.services)
            .flat_map(Watch::items)
            .collect();
        // Of two Services with one cluster name, the one that comes first here is inserted last.
        services.sort_by(|a, b| (b.kind, &b.service).cmp(&(a.kind, &a.service)));
        let services: BTreeMap<_, _> = services
            .into_iter()
            .map(|service| (service.cluster.clone(), service))
            .collect();

        let discovered = |service: Arc<FlinkService>| {
            let slices = slices_of
                .get(&(&service.namespace, &service.service))
                .into_iter()
                .flatten();
            let endpoints: Vec<_> = slices
                .flat_map(|slice| slice.endpoints_of(&service))
                .collect();
            // A JobManager that is shutting down still has the result of a stop to give.
            let best = endpoints.iter().map(|(_, condition)| *condition).min();
            let usable = endpoints
                .iter()
                .filter(|(_, condition)| Some(*condition) == best);
            let mut targets: Vec<_> = usable.map(|(target, _)| target.clone()).collect();
            targets.sort();
            targets.dedup_by_key(|target| target.address);
            Discovered { service, targets }
        };
        services.into_values().map(discovered).collect()
    }
}
