//! Works out from Host and path what a request is for, and what it does. It reveals nothing to the caller yet.

use arc_swap::ArcSwap;
use http::header::{HOST, TRANSFER_ENCODING};
use http::{Method, Version};

use super::record::{Record, Route, Target};
use super::state::Snapshot;
use crate::api::OwnRoute;
use crate::auth::sign_in::SignInRoute;
use crate::clusters::router::{Match, Prefix, authority_of, is_browser};
use crate::flink::classify;
use crate::service::body::{Request, Response};
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next};
use crate::upstream::has_been_forwarded;

/// Sets `Record::route`.
#[derive(Clone)]
pub(super) struct FindRoute(pub &'static ArcSwap<Snapshot>);

impl Middleware for FindRoute {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        Record::of_mut(request).route = Some(route(self.0, request)?);
        next.run(request).await
    }
}

fn route(snapshot: &ArcSwap<Snapshot>, request: &Request) -> Result<Route, Rejection> {
    let (method, path) = (request.method(), request.uri().path());
    if !path.starts_with('/') || method == Method::CONNECT {
        return Err(ClientError::Malformed.into());
    }
    let (headers, hosts) = (
        request.headers(),
        request.headers().get_all(HOST).iter().count(),
    );
    if hosts > 1 || hosts == 0 && request.version() == Version::HTTP_11 {
        return Err(ClientError::BadHost.into());
    }
    // Hyper undoes only the chunking, and any other coding would reach Flink unannounced.
    if headers
        .get_all(TRANSFER_ENCODING)
        .iter()
        .enumerate()
        .any(|(n, coding)| n > 0 || !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(ClientError::TransferCoding.into());
    }
    if has_been_forwarded(headers) {
        let text =
            "the request came back to this gateway; point the cluster's URL at its JobManager";
        return Err(Rejection::fixed(503, Reason::Loop, text));
    }

    let Snapshot {
        router,
        registry,
        auth,
        ..
    } = &**snapshot.load();
    let found = router.route(registry, authority_of(request), path, || {
        is_browser(headers)
    });
    let prefix = if let Match::Cluster { prefix, .. } = found {
        prefix
    } else {
        Prefix::SharedOrigin(0)
    };
    let classification = classify(method, &path[prefix.length()..]);
    // Flink has no such routes, so a cluster's origin can lend them to the gateway.
    let sign_in =
        SignInRoute::of(path).filter(|_| found == Match::Fleet || auth.anonymous.can_sign_in);
    let target = match (found, sign_in) {
        (Match::Fleet, Some(route)) => Target::SignIn(route, None),
        (Match::Cluster { name, .. }, Some(route)) => Target::SignIn(route, Some(name.into())),
        (Match::UnknownHost, Some(route)) => Target::SignIn(route, Some("".into())),
        (Match::Cluster { name, .. }, None) => registry
            .get(&name)
            .cloned()
            .map_or_else(|| Target::UnknownCluster(name.into()), Target::Cluster),
        (Match::UnknownHost, None) => Target::UnknownHost,
        (Match::Fleet, None) => {
            let by_id = classification
                .subject
                .map_or(Target::NoClusterNamed, Target::ById);
            OwnRoute::of(method, path).map_or(by_id, Target::Own)
        }
    };
    Ok(Route {
        target,
        prefix,
        classification,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Setting, verdict};

    #[tokio::test]
    async fn a_request_that_could_be_read_in_two_ways_is_refused() {
        let (setting, host) = (Setting::new(json!({})), ("host", "localhost"));
        let verdict = |headers| {
            verdict(
                FindRoute(setting.snapshot),
                setting.request("GET /overview", headers),
            )
        };
        let (one, two, coded) = (
            [host],
            [host, host],
            [host, ("transfer-encoding", "gzip, chunked")],
        );
        assert_eq!(verdict(&one).await, "passed");
        assert_eq!(
            [
                verdict(&[]).await,
                verdict(&two).await,
                verdict(&coded).await
            ],
            ["bad-request"; 3]
        );
    }
}
