//! The gateway's cookies on one origin. None has a `Domain`, and no script can read one.

use std::net::IpAddr;
use std::time::Duration;

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};

use crate::clusters::forwarded::{self, PATH_COOKIE, cookies_in};
use crate::clusters::router::{LOCAL, Router, authority_of, is_loopback_host, split_port};
use crate::config::Scheme;
use crate::service::body::Request;

/// A browser takes such a cookie only from the host itself, so a sibling origin cannot plant one.
const HOST_ONLY: &str = "__Host-";
pub const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The cookies that a request brought, and the changes that its response is to make.
pub struct Cookies {
    lines: Vec<HeaderValue>,
    /// Of every name. It keeps apart two gateways on one host.
    prefix: String,
    /// For the browser's rules on when to send them.
    attributes: &'static str,
    bound_to: String,
    changes: Vec<HeaderValue>,
}

impl Cookies {
    pub fn of(request: &Request, router: &Router) -> Self {
        Self::under(
            &forwarded::base_path(request, router.public_url.as_ref()),
            request,
            router,
        )
    }

    /// For a gateway that browsers find under `base_path`.
    pub fn under(base_path: &str, request: &Request, router: &Router) -> Self {
        let (host, port) = split_port(authority_of(request));
        let is_https = router
            .public_url
            .as_ref()
            .is_some_and(|url| url.0.scheme() == "https")
            || forwarded::public_scheme(request) == Scheme::Https;
        let is_host_only = is_https || host.ends_with(LOCAL);
        // A host's ports share its cookies, and two port-forwards may lead to two gateways.
        let port = if is_https {
            ""
        } else {
            port.trim_start_matches(':')
        };

        let mut prefix = String::with_capacity(32);
        prefix.extend([if is_host_only { HOST_ONLY } else { "" }, "flink", port]);
        prefix.extend(
            base_path
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '.' }),
        );
        prefix.push('-');

        // To a browser, `a.localhost` is another site than `localhost`, so a cluster's page could
        // not have its session renewed with `Lax` cookies. Only Chromium, which sends this header,
        // both takes `Secure` cookies here and gives them to another site's requests.
        let attributes = if host == "localhost" && request.headers().contains_key("sec-ch-ua") {
            "SameSite=None; Secure"
        } else if is_host_only {
            "SameSite=Lax; Secure"
        } else {
            "SameSite=Lax"
        };
        Self {
            lines: request.headers().get_all(COOKIE).iter().cloned().collect(),
            prefix,
            attributes,
            bound_to: binding(request),
            changes: Vec::new(),
        }
    }

    pub fn may_be_in(headers: &HeaderMap) -> bool {
        headers.contains_key(COOKIE)
    }

    /// Where the request came from, if a session must be good only from there. Else empty.
    pub(super) fn bound_to(&self) -> &str {
        &self.bound_to
    }

    /// Names, less the prefix, and values; the oldest first.
    pub(super) fn all(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        cookies_in(&self.lines)
            .filter_map(|(name, value)| Some((name.strip_prefix(self.prefix.as_bytes())?, value)))
    }

    /// Those whose name starts so, by the rest of their name.
    pub fn starting(&self, start: &str) -> Vec<(String, String)> {
        let text = |bytes| str::from_utf8(bytes).ok().map(String::from);
        self.all()
            .filter_map(|(name, value)| text(name.strip_prefix(start.as_bytes())?).zip(text(value)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self.all().find(|(known, _)| *known == name.as_bytes())?;
        String::from_utf8(value.into()).ok()
    }

    pub fn set(&mut self, name: &str, value: &str, lifetime: Duration) {
        let Self {
            prefix, attributes, ..
        } = self;
        let seconds = lifetime.as_millis().div_ceil(1000);
        let line =
            format!("{prefix}{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; {attributes}");
        self.changes.extend(HeaderValue::try_from(line));
    }

    /// Sets one of the cookies of which each tab has its own, and removes the oldest beyond what
    /// fits a request's head.
    pub fn set_for_tab(&mut self, kind: &str, tab: &str, value: &str, lifetime: Duration) {
        const MOST_TABS: usize = 24;
        self.remove_oldest(kind, MOST_TABS - 1);
        self.set(&format!("{kind}{tab}"), value, lifetime);
    }

    /// Of those whose name starts with `kind`, all but the `kept` newest.
    pub fn remove_oldest(&mut self, kind: &str, kept: usize) {
        // More would not fit the head of a response. The rest go with later ones.
        const MOST_AT_ONCE: usize = 24;
        for (rest, _) in self
            .starting(kind)
            .iter()
            .rev()
            .skip(kept)
            .take(MOST_AT_ONCE)
        {
            self.remove(&format!("{kind}{rest}"));
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.set(name, "", Duration::ZERO);
    }

    /// Has the browser tell this gateway, and no other on its host, under which path it is.
    pub fn remember_base_path(&mut self, path: &str) {
        let seconds = A_YEAR.as_secs();
        let attributes = self.attributes;
        let line =
            format!("{PATH_COOKIE}={path}; Max-Age={seconds}; Path={path}; HttpOnly; {attributes}");
        self.changes.extend(HeaderValue::try_from(line));
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// As `Set-Cookie` lines.
    pub fn into_changes(self) -> Vec<HeaderValue> {
        self.changes
    }
}

/// A browser sends the cookies of `localhost` to every port of it, such as a tenant's JobManager
/// behind its own port-forward. So a session that began there works only from the same address.
fn binding(request: &Request) -> String {
    if !is_loopback_host(forwarded::public_host(request)) {
        return String::new();
    }
    let peer = match forwarded::peer_of(request) {
        // Not all of 127.0.0.0/8: Istio's sidecar passes the pod network's requests on from there.
        IpAddr::V4(address) if address.octets() == [127, 0, 0, 1] => "loopback".into(),
        IpAddr::V6(address) if address.is_loopback() => "loopback".into(),
        address => address.to_string(),
    };
    // A proxy on this machine makes every request come from loopback, but says whose it is.
    peer + forwarded::last_hop(request).unwrap_or_default()
}
