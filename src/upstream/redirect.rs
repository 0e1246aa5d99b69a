//! Keeps a cluster's redirects on its own route. Flink names its own address, which clients cannot
//! reach, and a hostile cluster could send a browser, with its login, to another cluster's cancel.

use http::HeaderValue;
use url::{Position, Url};

use crate::clusters::registry::Spec;
use crate::clusters::router::{Prefix, up_to_root};
use crate::config::Scheme;
use crate::service::failure::{Failure, MaybeSent};

/// `None` if the location is not a web address at all.
pub(super) fn keep_on_route(
    location: &HeaderValue,
    target: &str,
    spec: &Spec,
    route: Prefix,
    depth: usize,
) -> Result<Option<HeaderValue>, Failure> {
    // Resolving it as a browser would leaves no `..`, however it was spelt.
    let resolve = || {
        let base = Url::parse(&format!("http://cluster{target}")).ok()?;
        let to = base
            .join(location.to_str().ok()?)
            .ok()
            .filter(|to| matches!(to.scheme(), "http" | "https"))?;
        Some((base, to))
    };
    let Some((base, to)) = resolve() else {
        return Ok(None);
    };
    if spec.settings.scheme == Scheme::Http && to.scheme() == "https" && to.path() == base.path() {
        return Err(MaybeSent::Broken(
            "it got plain HTTP on a TLS port; use https:// for this cluster",
        )
        .into());
    }
    let rest = &to[Position::BeforePath..];
    let rest = rest
        .strip_prefix(&spec.destination.prefix)
        .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        .unwrap_or(rest);
    // Also after routing by job id: on the shared origin, any other path could lead to another
    // cluster.
    let prefix = if route == Prefix::OwnOrigin {
        String::new()
    } else {
        format!("{}clusters/{}", up_to_root(depth), spec.name)
    };
    // Two leading slashes would name another host.
    Ok(format!("{prefix}/{}", rest.trim_start_matches('/'))
        .try_into()
        .ok())
}
