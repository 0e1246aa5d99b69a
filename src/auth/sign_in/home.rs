//! Where a browser finds the gateway's own pages.

use url::Position;

use crate::clusters::forwarded::{
    base_path, is_proxied, public_authority, public_host, public_scheme,
};
use crate::clusters::router::{Router, depth_of, is_local_name, split_port, up_to_root};
use crate::config::{PublicUrl, Scheme};
use crate::service::body::Request;

/// No parameter of a request has a say in this, so no link can send a visitor, or a ticket, to
/// another site.
pub struct Home {
    scheme: String,
    authority: String,
    /// Empty, or with no slash at its end.
    path: String,
    /// From the page that was asked for, if that is on the gateway's own origin.
    relative_root: Option<String>,
    is_asked_by_address: bool,
}

impl Home {
    /// `None` on a cluster's origin, if the configuration does not say.
    pub fn of(request: &Request, router: &Router, is_on_a_cluster: bool) -> Option<Self> {
        let scheme = public_scheme(request);
        let asked = public_authority(request).to_ascii_lowercase();
        let (host, port) = split_port(&asked);
        let is_asked_by_address = scheme == Scheme::Http
            && matches!(host, "127.0.0.1" | "[::1]")
            && !is_on_a_cluster
            && !is_proxied(request);
        let path = base_path(request, router.public_url.as_ref());
        if let Some(PublicUrl(url)) = &router.public_url {
            return Some(Self {
                scheme: url.scheme().into(),
                authority: url[Position::BeforeHost..Position::AfterPort].into(),
                path,
                relative_root: None,
                is_asked_by_address,
            });
        }

        let own_host = match &router.own_hosts[..] {
            // Cookies go by name, and the clusters' origins under `.localhost` come back to this
            // one.
            _ if is_asked_by_address && path.is_empty() => "localhost",
            _ if !is_on_a_cluster && !host.is_empty() => host,
            [only] if is_local_name(only.as_str()) == is_local_name(host) => only.as_str(),
            _ if is_local_name(host) => "localhost",
            _ => return None,
        };
        Some(Self {
            scheme: scheme.to_string(),
            authority: [own_host, port].concat(),
            relative_root: (own_host == host).then(|| root_from(request, &path)),
            path,
            is_asked_by_address,
        })
    }

    /// The root, relative where it can be, since a proxy in front may have cut a path off. Ends in
    /// a slash.
    pub fn link(&self) -> String {
        self.relative_root.clone().unwrap_or_else(|| self.root())
    }

    /// Ends in a slash.
    pub fn root(&self) -> String {
        format!("{}://{}{}/", self.scheme, self.authority, self.path)
    }

    /// The same scheme and port, at a cluster's host. Ends in a slash.
    pub fn root_at(&self, host: &str) -> String {
        format!("{}://{host}{}/", self.scheme, split_port(&self.authority).1)
    }

    pub fn is_local(&self) -> bool {
        is_local_name(split_port(&self.authority).0)
    }

    /// As through a port-forward. No certificate would cover those names, and HTTPS there is likely
    /// a proxy's. So is a path, and that proxy would not serve their root.
    pub fn has_local_origins(&self) -> bool {
        self.is_local() && self.scheme == "http" && self.path.is_empty()
    }

    /// The browser has the gateway by an address, and should use `localhost`. A session on the
    /// address would be a second one, which signing out on `localhost` could not end.
    pub(super) fn has_moved(&self) -> bool {
        self.is_asked_by_address && self.has_local_origins()
    }
}

/// How the gateway's origin is to name the cluster's origin that this request is on.
pub(super) fn origin_host(request: &Request) -> String {
    public_host(request)
        .trim_end_matches('.')
        .to_ascii_lowercase()
}

/// The way from a page to the root of its own origin's routes. A known path is spelled out, since
/// from `/flink`, without its slash, a relative link would miss it.
pub(super) fn root_from(request: &Request, base_path: &str) -> String {
    if base_path.is_empty() {
        up_to_root(depth_of(request.uri().path()))
    } else {
        format!("{base_path}/")
    }
}
