//! The ready addresses in an EndpointSlice.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;

use super::FlinkService;

pub(super) struct Slice {
    pub namespace: String,
    pub service: String,
    owner: Option<String>,
    ports: Vec<(String, u16)>,
    ready: Vec<IpAddr>,
}

impl Slice {
    pub fn of(slice: &EndpointSlice) -> Option<Self> {
        let namespace = slice.namespace()?;
        let usable = |endpoint: &&Endpoint| {
            let home = endpoint.target_ref.as_ref().and_then(|pod| pod.namespace.as_ref());
            endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
                && home.is_none_or(|home| *home == namespace)
        };
        let ports = slice.ports.iter().flatten();
        Some(Self {
            service: slice.labels().get("kubernetes.io/service-name")?.clone(),
            owner: slice.owner_references().iter().find(|owner| owner.kind == "Service").map(|owner| owner.uid.clone()),
            ports: ports
                .filter_map(|port| Some((port.name.clone().unwrap_or_default(), port.port?.try_into().ok()?)))
                .collect(),
            // Host names are left out: they would let a tenant point the gateway anywhere.
            ready: slice
                .endpoints
                .iter()
                .filter(usable)
                .filter_map(|endpoint| endpoint.addresses.first()?.parse().ok())
                .collect(),
            namespace,
        })
    }

    pub fn addresses_for(&self, service: &FlinkService) -> impl Iterator<Item = SocketAddr> {
        // An upgrade recreates the Service, and the old one's slices may outlive it.
        let current = self.owner.is_none() || self.owner == service.uid;
        let port = self.ports.iter().find(|(name, _)| current && *name == service.port_name).map(|(_, port)| *port);
        self.ready.iter().filter_map(move |ip| Some(SocketAddr::new(*ip, port?)))
    }
}
