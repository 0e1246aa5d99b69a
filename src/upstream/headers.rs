//! Which headers pass between a client and a cluster.

use http::HeaderName;

/// Names the cluster that a response came from.
pub(super) const CLUSTER: HeaderName = HeaderName::from_static("x-flink-gateway-cluster");

/// Those with which a gateway speaks for itself.
pub(super) fn is_a_gateways(name: &HeaderName) -> bool {
    name.as_str().starts_with("x-flink-gateway-")
}

/// Those that Flink reads, and those that trace a request. Any other may hold a credential.
pub(super) fn goes_to_cluster(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "content-type"
            | "content-encoding"
            | "if-modified-since"
            | "via"
            | "x-request-id"
            | "traceparent"
    )
}

/// Flink's CORS headers let every web site read its API. The others would act on the gateway's
/// origin, beyond this cluster.
pub(super) fn goes_to_client(name: &HeaderName) -> bool {
    let name = name.as_str();
    !name.starts_with("access-control-")
        && !matches!(
            name,
            "set-cookie"
                | "refresh"
                | "link"
                | "alt-svc"
                | "clear-site-data"
                | "service-worker-allowed"
                | "speculation-rules"
                | "strict-transport-security"
                | "www-authenticate"
                | "nel"
                | "report-to"
        )
}
