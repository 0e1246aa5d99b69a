//! Finds Flink clusters in Kubernetes. The watches are tasks on the control thread.

mod service;
mod slice;
mod watch;

use std::collections::HashMap;
use std::collections::btree_map::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use prometheus::IntGauge;
use tokio::sync::Notify;

pub use service::FlinkService;
use slice::Slice;
use watch::{Scope, Watch};

use crate::config::Kubernetes;
use crate::kubernetes;

/// A selector cannot say "or", so each kind of Service has watches of its own.
const SELECTORS: [&str; 3] = [
    "type in (flink-native-kubernetes,flink-standalone-kubernetes)",
    "app=flink,component=jobmanager,cluster",
    "flink-rest-gateway/enabled=true",
];

pub struct Discovered {
    pub service: Arc<FlinkService>,
    /// Sorted, so that every gateway prefers the same one.
    pub addresses: Vec<SocketAddr>,
}

pub struct Discovery {
    services: Vec<Watch<FlinkService>>,
    /// One for each watch in `services`, with the same scope.
    slices: Vec<Watch<Slice>>,
    changed: Arc<Notify>,
}

impl Discovery {
    pub async fn start(section: &Kubernetes, failing: &IntGauge) -> Result<Self> {
        let client = kubernetes::client().await?;
        let mut this = Self { services: Vec::new(), slices: Vec::new(), changed: Arc::default() };
        let listed = section.namespaces.iter().map(|namespace| Some(namespace.as_str().to_owned()));
        for namespace in listed.chain(section.namespaces.is_empty().then_some(None)) {
            for selector in SELECTORS {
                let extra = section.label_selector.as_deref().filter(|extra| !extra.is_empty());
                let scope = Scope {
                    client: client.clone(),
                    namespace: namespace.clone(),
                    selector: extra.map_or(selector.into(), |extra| format!("{selector},{extra}")),
                    changed: this.changed.clone(),
                    failing: failing.clone(),
                };
                this.services.push(Watch::start::<Service>(scope.clone(), FlinkService::of));
                this.slices.push(Watch::start::<EndpointSlice>(scope, Slice::of));
            }
        }
        Ok(this)
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn has_listed(&self) -> bool {
        self.services.iter().all(Watch::has_listed) && self.slices.iter().all(Watch::has_listed)
    }

    pub fn clusters(&self) -> Vec<Discovered> {
        let slices: Vec<_> = self.slices.iter().flat_map(Watch::items).collect();
        let mut slices_of: HashMap<_, Vec<_>> = HashMap::new();
        for slice in &slices {
            slices_of.entry((&slice.namespace, &slice.service)).or_default().push(slice);
        }
        // Until its slices are listed too, a Service would look like one with no pods.
        let listed = self.services.iter().zip(&self.slices).filter(|(_, slices)| slices.has_listed());
        let mut services: Vec<_> = listed.flat_map(|(services, _)| services.items()).collect();
        // Of two Services with one cluster name, the one that comes first here is inserted last.
        services.sort_by(|a, b| (b.kind, &b.service).cmp(&(a.kind, &a.service)));
        let services: BTreeMap<_, _> = services.into_iter().map(|service| (service.cluster.clone(), service)).collect();

        let discovered = |service: Arc<FlinkService>| {
            let slices = slices_of.get(&(&service.namespace, &service.service)).into_iter().flatten();
            let mut addresses: Vec<_> = slices.flat_map(|slice| slice.addresses_for(&service)).collect();
            addresses.sort();
            addresses.dedup();
            Discovered { service, addresses }
        };
        services.into_values().map(discovered).collect()
    }
}
