//! Where a browser finds the gateway's own pages.

use url::Position;

use crate::clusters::forwarded::{base_path, is_proxied, public_authority, public_scheme};
use crate::clusters::router::{LOCAL, Router, depth_of, split_port, up_to_root};
use crate::config::{PublicUrl, Scheme};
use crate::service::body::Request;

/// No parameter of a request has a say in this, so no link can send a visitor, or a ticket, to another site.
pub struct Home {
    scheme: String,
    authority: String,
    /// Empty, or with no slash at its end.
    path: String,
    /// From the page that was asked for.
    link: String,
    /// The browser has the gateway by an address, and should use `localhost`.
    pub has_moved: bool,
}

impl Home {
    /// `None` on a cluster's origin, if the configuration does not say.
    pub fn of(request: &Request, router: &Router, is_on_a_cluster: bool) -> Option<Self> {
        let (scheme, asked) = (
            public_scheme(request),
            public_authority(request).to_ascii_lowercase(),
        );
        let (host, port) = split_port(&asked);
        let is_on_loopback =
            scheme == Scheme::Http && matches!(host, "127.0.0.1" | "[::1]") && !is_on_a_cluster;
        let (scheme, authority) = match (&router.public_url, &router.own_hosts[..]) {
            (Some(PublicUrl(url)), _) => (
                url.scheme().into(),
                url[Position::BeforeHost..Position::AfterPort].into(),
            ),
            (None, own_hosts) => {
                let host = match own_hosts {
                    // Cookies go by name, and the clusters' origins under `.localhost` will come back to this one.
                    _ if is_on_loopback && !is_proxied(request) => "localhost",
                    _ if !is_on_a_cluster && !host.is_empty() => host,
                    [only] if is_local(only.as_str()) == is_local(host) => only.as_str(),
                    _ if is_local(host) => "localhost",
                    _ => return None,
                };
                (scheme.to_string(), [host, port].concat())
            }
        };
        let is_here = router.public_url.is_none() && authority == asked;
        let path = base_path(request, router.public_url.as_ref());
        let mut this = Self {
            scheme,
            authority,
            path,
            link: String::new(),
            has_moved: false,
        };
        this.link = if is_here {
            up_to_root(depth_of(request.uri().path()))
        } else {
            this.root()
        };
        this.has_moved = is_on_loopback && this.has_local_origins();
        Some(this)
    }

    /// The root, relative where it can be, since a proxy in front may have cut a path off. Ends in a slash.
    pub fn link(&self) -> &str {
        &self.link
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
        is_local(split_port(&self.authority).0)
    }

    /// As through a port-forward. No certificate would cover those names, and HTTPS there is likely a proxy's.
    pub fn has_local_origins(&self) -> bool {
        self.is_local() && self.scheme == "http"
    }
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.ends_with(LOCAL)
}
