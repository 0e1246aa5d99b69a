//! The usable addresses in an EndpointSlice.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;

use super::service::FlinkService;
use crate::config::HostName;

#[derive(PartialEq)]
pub(super) struct Slice {
    pub namespace: String,
    pub service: String,
    /// The uid of its Service.
    owner: Option<String>,
    ports: Vec<(String, u16)>,
    endpoints: Vec<UsableEndpoint>,
}

#[derive(PartialEq)]
struct UsableEndpoint {
    ip: IpAddr,
    pod: Option<Arc<str>>,
    condition: Condition,
}

impl UsableEndpoint {
    /// A tenant may have written the endpoint, so it must not lead out of its namespace.
    fn of(endpoint: &Endpoint, namespace: &str) -> Option<Self> {
        let target = endpoint.target_ref.as_ref();
        let target_namespace = target.and_then(|target| target.namespace.as_deref());
        if target_namespace.is_some_and(|other| other != namespace) {
            return None;
        }
        // The name goes into a path on the API server.
        let pod = target
            .filter(|target| target.kind.as_deref() == Some("Pod"))
            .and_then(|pod| pod.name.as_deref())
            .filter(|name| name.parse::<HostName>().is_ok());
        Some(Self {
            // Host names are left out: they could point the gateway anywhere.
            ip: endpoint.addresses.first()?.parse().ok()?,
            pod: pod.map(Arc::from),
            condition: Condition::of(endpoint)?,
        })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodAddress {
    pub address: SocketAddr,
    /// A slice that was made by hand may name none.
    pub pod: Option<Arc<str>>,
}

/// In order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Ready,
    /// Shutting down, but still serving.
    Terminating,
}

impl Condition {
    fn of(endpoint: &Endpoint) -> Option<Self> {
        let conditions = endpoint.conditions.clone().unwrap_or_default();
        match (conditions.ready, conditions.serving, conditions.terminating) {
            (None | Some(true), _, None | Some(false)) => Some(Self::Ready),
            // A Service with `publishNotReadyAddresses` calls even a terminating pod ready.
            (None | Some(true), ..) | (_, Some(true), Some(true)) => Some(Self::Terminating),
            _ => None,
        }
    }
}

impl Slice {
    pub fn of(slice: &EndpointSlice) -> Option<Self> {
        let namespace = slice.namespace()?;
        let usable = |endpoint| UsableEndpoint::of(endpoint, &namespace);
        let ports = slice.ports.iter().flatten();
        Some(Self {
            service: slice.labels().get("kubernetes.io/service-name")?.clone(),
            owner: slice
                .owner_references()
                .iter()
                .find(|owner| owner.kind == "Service")
                .map(|owner| owner.uid.clone()),
            ports: ports
                .filter_map(|port| {
                    Some((
                        port.name.clone().unwrap_or_default(),
                        port.port?.try_into().ok()?,
                    ))
                })
                .collect(),
            endpoints: slice.endpoints.iter().filter_map(usable).collect(),
            namespace,
        })
    }

    pub fn endpoints_of(
        &self,
        service: &FlinkService,
    ) -> impl Iterator<Item = (PodAddress, Condition)> {
        // An upgrade recreates the Service, and the old one's slices may outlive it.
        let current = self.owner.is_none() || self.owner == service.uid;
        let port = self
            .ports
            .iter()
            .find(|(name, _)| current && *name == service.port_name)
            .map(|(_, port)| *port);
        self.endpoints.iter().filter_map(move |endpoint| {
            let target = PodAddress {
                address: SocketAddr::new(endpoint.ip, port?),
                pod: endpoint.pod.clone(),
            };
            Some((target, endpoint.condition))
        })
    }
}
