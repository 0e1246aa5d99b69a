//! The scheme, host and address of a client, when a proxy stands between it and the gateway.
//!
//! Anyone can send these headers, so they never choose a cluster or let a Host in. Another site's page cannot add them.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use http::header::{ORIGIN, REFERER};
use http::uri::Authority;

use crate::clusters::router::authority_of;
use crate::config::{Network, PublicUrl, Scheme};
use crate::server::Client;
use crate::service::body::Request;

/// Each proxy appends to these headers, so the first value is the browser's.
fn first<'a>(request: &'a Request, parameter: &str, header: &str) -> Option<&'a str> {
    let first_of = |name: &str| {
        request
            .headers()
            .get(name)?
            .to_str()
            .ok()?
            .split(',')
            .next()
    };
    let standard = first_of("forwarded").and_then(|element| {
        let mut pairs = element
            .split(';')
            .filter_map(|pair| pair.trim().split_once('='));
        pairs
            .find(|(name, _)| name.eq_ignore_ascii_case(parameter))
            .map(|(_, value)| value.trim_matches('"'))
    });
    standard.or_else(|| first_of(header)).map(str::trim)
}

pub fn public_scheme(request: &Request) -> Scheme {
    let forwarded =
        first(request, "proto", "x-forwarded-proto").and_then(|scheme| scheme.parse().ok());
    forwarded.unwrap_or(Client::of(request).scheme)
}

/// The host, with its port unless that is the scheme's default.
pub fn public_authority(request: &Request) -> String {
    let forwarded =
        first(request, "host", "x-forwarded-host").and_then(|host| host.parse::<Authority>().ok());
    let Some(authority) = forwarded.or_else(|| authority_of(request).parse().ok()) else {
        return String::new();
    };
    let port = authority
        .port_u16()
        .or_else(|| first(request, "", "x-forwarded-port")?.parse().ok());
    match (public_scheme(request), port) {
        (_, None) | (Scheme::Http, Some(80)) | (Scheme::Https, Some(443)) => {
            authority.host().into()
        }
        (_, Some(port)) => format!("{}:{port}", authority.host()),
    }
}

/// The path under which browsers find the gateway, as far as anything says: empty, or with no slash at its end.
pub fn base_path(request: &Request, public_url: Option<&PublicUrl>) -> String {
    let is_plain = |path: &&str| {
        path.starts_with('/')
            && !path.contains("//")
            && path
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"/-_~".contains(&b))
    };
    let forwarded = || first(request, "", "x-forwarded-prefix").filter(is_plain);
    public_url
        .map(PublicUrl::path)
        .or_else(forwarded)
        .unwrap_or_default()
        .trim_end_matches('/')
        .into()
}

/// Whether a proxy says that it is there. A port-forward does not.
pub fn is_proxied(request: &Request) -> bool {
    request
        .headers()
        .keys()
        .any(|name| name == "forwarded" || name.as_str().starts_with("x-forwarded-"))
}

/// The last address on the request's way that is not a trusted proxy's. Whatever stands before it, the client wrote.
pub fn client_address(request: &Request, trusted: &[Network]) -> IpAddr {
    let mut address = Client::of(request).peer.ip();
    let is_trusted = |address: IpAddr| {
        trusted
            .iter()
            .any(|network| network.0.contains(&address.to_canonical()))
    };
    if !is_trusted(address) {
        return address;
    }
    let lines = request.headers().get_all("x-forwarded-for").iter().rev();
    for hop in lines.flat_map(|line| line.as_bytes().rsplit(|&b| b == b',')) {
        let hop = str::from_utf8(hop).unwrap_or_default().trim();
        match hop
            .parse()
            .or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()))
        {
            Ok(earlier) if is_trusted(address) => address = earlier,
            _ => break,
        }
    }
    address
}

/// Whether a page of another origin made this request. `None` if the request does not say.
pub fn is_cross_origin(request: &Request, public_url: Option<&PublicUrl>) -> Option<bool> {
    let headers = request.headers();
    // `same-site` is not enough: clusters on one `host_template` are the same site.
    if let Some(site) = headers.get("sec-fetch-site") {
        return Some(site != "same-origin" && site != "none");
    }
    // Browsers send that header only to HTTPS and localhost.
    let page = headers.get(ORIGIN).or_else(|| headers.get(REFERER))?;
    let page = Uri::try_from(page.as_bytes())
        .ok()
        .filter(|page| page.scheme().is_some());
    let own = [
        authority_of(request),
        &public_authority(request),
        public_url.map_or("", |url| url.0.authority()),
    ];
    let is_own = |from: &Authority| {
        own.iter()
            .any(|own| own.eq_ignore_ascii_case(from.as_str()))
    };
    Some(!page.as_ref().and_then(Uri::authority).is_some_and(is_own))
}
