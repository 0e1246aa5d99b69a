//! Tells whether a Service is a Flink cluster's REST endpoint, and reads its annotations.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::ResourceExt;
use tracing::warn;

use crate::config::{HostName, Own, Scheme, Tuning};
use crate::flink::ClusterName;

const OURS: &str = "flink-rest-gateway/";

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Apache,
    Spotify,
    OptedIn,
}

#[derive(Debug, PartialEq)]
pub struct FlinkService {
    /// Made from the Service's own name and namespace, so it cannot be another tenant's.
    pub cluster: ClusterName,
    pub service: String,
    pub namespace: String,
    pub port: u16,
    /// A headless Service has none.
    pub cluster_ip: Option<IpAddr>,
    pub(super) kind: Kind,
    pub(super) uid: Option<String>,
    pub(super) port_name: String,
    annotations: Annotations,
}

#[derive(Debug, Default, PartialEq)]
struct Annotations {
    tuning: Tuning,
    scheme: Option<Scheme>,
    server_name: Option<HostName>,
    port: Option<String>,
}

impl FlinkService {
    pub(super) fn of(service: &Service) -> Option<Self> {
        let (name, namespace) = (service.name_any(), service.namespace()?);
        let label = |key: &str| service.labels().get(key).map(String::as_str);
        // The internal Service has the same labels; its name and ports tell it apart.
        let named_after = |key, suffix| {
            name.strip_suffix(suffix)
                .filter(|id| label(key) == Some(*id))
        };
        let apache = matches!(
            label("type"),
            Some("flink-native-kubernetes" | "flink-standalone-kubernetes")
        );
        let spotify = label("app") == Some("flink") && label("component") == Some("jobmanager");
        let (kind, id) = match (
            named_after("app", "-rest"),
            named_after("cluster", "-jobmanager"),
            label("flink-rest-gateway/enabled"),
        ) {
            (Some(id), ..) if apache => (Kind::Apache, id),
            (_, Some(id), _) if spotify => (Kind::Spotify, id),
            (.., Some("true")) => (Kind::OptedIn, name.strip_suffix("-rest").unwrap_or(&name)),
            _ => return None,
        };
        let cluster: ClusterName = format!("{id}.{namespace}").parse().ok()?;
        let annotations = Annotations::of(service, &cluster);

        let ports = service.spec.as_ref()?.ports.as_deref().unwrap_or_default();
        let find = |wanted: &str| {
            ports.iter().find(|port| {
                port.name.as_deref() == Some(wanted) || wanted.parse() == Ok(port.port)
            })
        };
        let port: Option<&ServicePort> = match (&annotations.port, kind) {
            (Some(wanted), _) => find(wanted),
            (None, Kind::Apache) => find("rest"),
            (None, Kind::Spotify) => find("ui"),
            (None, Kind::OptedIn) => find("rest")
                .or(find("ui"))
                .or(find("8081"))
                .or(ports.first().filter(|_| ports.len() == 1)),
        };
        if port.is_none() && (kind == Kind::OptedIn || annotations.port.is_some()) {
            warn!(%cluster, "the Service's REST port is unclear, so it is not served; name it in the annotation {OURS}port");
        }
        Some(Self {
            port: port?.port.try_into().ok()?,
            port_name: port?.name.clone().unwrap_or_default(),
            cluster_ip: service
                .spec
                .as_ref()?
                .cluster_ip
                .as_ref()
                .and_then(|ip| ip.parse().ok()),
            uid: service.uid(),
            service: name,
            cluster,
            namespace,
            kind,
            annotations,
        })
    }

    pub fn own_layer(&self) -> Own<'_> {
        let Annotations {
            tuning,
            scheme,
            server_name,
            ..
        } = &self.annotations;
        Own::Annotations {
            tuning,
            scheme: *scheme,
            server_name: server_name.as_ref(),
        }
    }
}

impl Annotations {
    fn of(service: &Service, cluster: &ClusterName) -> Self {
        let mut this = Self::default();
        for (annotation, value) in service.annotations() {
            let Some(key) = annotation.strip_prefix(OURS) else {
                continue;
            };
            let value = value.trim();
            let read = match &*key.replace('-', "_") {
                "scheme" => value.parse().map(|scheme| this.scheme = Some(scheme)),
                "tls_server_name" => value.parse().map(|name| this.server_name = Some(name)),
                "port" => {
                    this.port = Some(value.into());
                    Ok(())
                }
                limit => this
                    .tuning
                    .set(limit, value)
                    .unwrap_or(Err("there is no such annotation")),
            };
            if let Err(cause) = read {
                warn!(%cluster, annotation, "an annotation is ignored: {cause}");
            }
        }
        this
    }
}
