//! The scheme, host, path and address of a client, when a proxy stands between it and the gateway.
//!
//! Anyone can send these headers, so they never choose a cluster or let a Host in. Another site's
//! page cannot add them.

use std::net::{IpAddr, SocketAddr};

use http::header::{COOKIE, ORIGIN, REFERER};
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Uri, Version};

use super::router::{authority_of, split_port};
use crate::config::{Network, PublicUrl, Scheme};
use crate::server::Client;
use crate::service::body::Request;

const FORWARDED: HeaderName = HeaderName::from_static("forwarded");
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Holds the path under which a browser has signed in, if no proxy says so.
pub const PATH_COOKIE: &str = "flink-gateway-path";

/// What a refusal adds when a proxy in front may be its cause.
pub const PROXY_ADVICE: &str =
    "A proxy in front must pass on Host with its port, or set X-Forwarded-Host";

/// Each proxy appends to these headers, so the first value is the browser's.
fn first_value(request: &Request, header: HeaderName) -> Option<&str> {
    let values = request.headers().get(header)?.to_str().ok()?;
    values.split(',').next().map(str::trim)
}

/// A parameter of the standard header `Forwarded`.
fn standard<'a>(request: &'a Request, parameter: &str) -> Option<&'a str> {
    let pairs = first_value(request, FORWARDED)?.split(';');
    let mut pairs = pairs.filter_map(|pair| pair.trim().split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(parameter))?;
    Some(value.trim_matches('"'))
}

fn forwarded_host(request: &Request) -> Option<&str> {
    standard(request, "host").or_else(|| first_value(request, X_FORWARDED_HOST))
}

/// The other end of the connection.
pub fn peer_of(request: &Request) -> IpAddr {
    Client::of(request).peer.ip().to_canonical()
}

pub fn public_scheme(request: &Request) -> Scheme {
    let forwarded = standard(request, "proto").or_else(|| first_value(request, X_FORWARDED_PROTO));
    let forwarded = forwarded.and_then(|scheme| scheme.parse().ok());
    forwarded.unwrap_or(Client::of(request).scheme)
}

/// Without its port, and not checked.
pub fn public_host(request: &Request) -> &str {
    split_port(forwarded_host(request).unwrap_or_else(|| authority_of(request))).0
}

/// The host, with its port unless that is the scheme's default.
pub fn public_authority(request: &Request) -> String {
    let forwarded = forwarded_host(request).and_then(|host| host.parse::<Authority>().ok());
    let Some(authority) = forwarded.or_else(|| authority_of(request).parse().ok()) else {
        return String::new();
    };
    let port = authority
        .port_u16()
        .or_else(|| first_value(request, X_FORWARDED_PORT)?.parse().ok());
    match (public_scheme(request), port) {
        (_, None) | (Scheme::Http, Some(80)) | (Scheme::Https, Some(443)) => {
            authority.host().into()
        }
        (_, Some(port)) => format!("{}:{port}", authority.host()),
    }
}

/// The path under which browsers find the gateway, as far as anything says: empty, or with no
/// slash at its end.
pub fn base_path(request: &Request, public_url: Option<&PublicUrl>) -> String {
    if let Some(url) = public_url {
        return url.path().into();
    }
    let remembered = || {
        let mut cookies = cookies_in(request.headers().get_all(COOKIE));
        let (_, path) = cookies.find(|(name, _)| *name == PATH_COOKIE.as_bytes())?;
        str::from_utf8(path).ok()
    };
    let path = first_value(request, X_FORWARDED_PREFIX).or_else(remembered);
    path.filter(|path| is_base_path(path))
        .unwrap_or_default()
        .trim_end_matches('/')
        .into()
}

/// Whether it can stand in a link or a cookie as it is, and leads to no other host.
pub fn is_base_path(path: &str) -> bool {
    path.starts_with('/')
        && path.len() <= 256
        && !path.contains("//")
        && path
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"/-_~".contains(&b))
}

/// Names and values, in the browser's order. Other programs' cookies may hold any bytes.
pub fn cookies_in<'a>(
    lines: impl IntoIterator<Item = &'a HeaderValue>,
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let pairs = lines
        .into_iter()
        .map(HeaderValue::as_bytes)
        .flat_map(|line| {
            let mut start = 0;
            let ends = memchr::memchr_iter(b';', line).chain([line.len()]);
            ends.map(move |end| line[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
        });
    pairs.filter_map(|pair| memchr::memchr(b'=', pair).map(|at| (&pair[..at], &pair[at + 1..])))
}

/// Whether there is any sign of a proxy. A port-forward gives none. An nginx that was told nothing
/// gives only HTTP/1.0, which no browser speaks.
pub fn is_proxied(request: &Request) -> bool {
    let is_a_proxys = |name: &HeaderName| {
        name == FORWARDED || name == "x-real-ip" || name.as_str().starts_with("x-forwarded-")
    };
    request.version() == Version::HTTP_10 || request.headers().keys().any(is_a_proxys)
}

/// From whom the nearest proxy says that it has the request.
pub fn last_hop(request: &Request) -> Option<&str> {
    let line = request
        .headers()
        .get_all(X_FORWARDED_FOR)
        .iter()
        .next_back()?;
    line.to_str().ok()?.rsplit(',').next().map(str::trim)
}

/// The last address on the request's way that is not a trusted proxy's. Whatever stands before it,
/// the client wrote.
pub fn client_address(request: &Request, peer: IpAddr, trusted: &[Network]) -> IpAddr {
    let is_trusted = |address: IpAddr| {
        trusted
            .iter()
            .any(|network| network.0.contains(&address.to_canonical()))
    };
    let mut address = peer;
    if !is_trusted(address) {
        return address;
    }
    let lines = request.headers().get_all(X_FORWARDED_FOR).iter().rev();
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
