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
    owner: Option<String>,
    ports: Vec<(String, u16)>,
    endpoints: Vec<(IpAddr, Option<Arc<str>>, Condition)>,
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
    /// But still serving.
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
        let usable = |endpoint: &Endpoint| {
            let home = endpoint
                .target_ref
                .as_ref()
                .and_then(|pod| pod.namespace.as_ref());
            // Host names are left out: they would let a tenant point the gateway anywhere.
            let address = endpoint.addresses.first()?.parse().ok()?;
            // It goes into a path on the API server, and a tenant may have written it.
            let pod = endpoint
                .target_ref
                .as_ref()
                .filter(|target| target.kind.as_deref() == Some("Pod"));
            let pod = pod
                .and_then(|pod| pod.name.as_deref())
                .filter(|name| name.parse::<HostName>().is_ok());
            home.is_none_or(|home| *home == namespace).then_some((
                address,
                pod.map(Arc::from),
                Condition::of(endpoint)?,
            ))
        };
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
        self.endpoints
            .iter()
            .filter_map(move |(ip, pod, condition)| {
                Some((
                    PodAddress {
                        address: SocketAddr::new(*ip, port?),
                        pod: pod.clone(),
                    },
                    *condition,
                ))
            })
    }
}
