//! Reaches the API server through a proxy where kubectl would.
//!
//! kube's own proxy support is left off. It fails on a stray comma in `NO_PROXY`, does not match subdomains, and
//! sends loopback addresses to the proxy.

use std::env;
use std::time::Duration;

use anyhow::{Result, bail};
use http::Uri;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

pub type Dialer = BoxCloneSyncService<Uri, TokioIo<Box<dyn Stream>>, BoxError>;

pub fn connector(config: &Config) -> Result<Dialer> {
    let proxy = match &config.proxy_url {
        Some(url) => choose(
            url,
            &config.cluster_url,
            &variable("HTTPS_PROXY"),
            &variable("NO_PROXY"),
        )?,
        None => None,
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    // A laptop that has slept must notice that its watches are gone.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = proxy else {
        return with_tls(tcp, config);
    };
    match proxy.uri().scheme_str() {
        Some("http") => with_tls(tunnel(&proxy, tcp), config),
        Some("https") => {
            let mut for_proxy = config.clone();
            for_proxy.tls_server_name = None;
            with_tls(
                tunnel(
                    &proxy,
                    for_proxy.rustls_https_connector_with_connector(tcp)?,
                ),
                config,
            )
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            match proxy.raw_auth() {
                Some((user, password)) => {
                    with_tls(socks.with_auth(user.into(), password.into()), config)
                }
                None => with_tls(socks, config),
            }
        }
        _ => bail!(UNSUPPORTED),
    }
}

// No message repeats the URL, which may hold a password.
const UNSUPPORTED: &str =
    "the proxy in HTTPS_PROXY or proxy-url needs an http://, https:// or socks5:// URL";

fn variable(name: &str) -> String {
    let values = [name.to_owned(), name.to_lowercase()]
        .into_iter()
        .filter_map(|name| env::var(name).ok());
    values
        .into_iter()
        .find(|value| !value.is_empty())
        .unwrap_or_default()
}

/// kube gives `url` from the kubeconfig's `proxy-url`, which has no exceptions, or else from `HTTPS_PROXY`.
fn choose(url: &Uri, server: &Uri, https_proxy: &str, no_proxy: &str) -> Result<Option<Intercept>> {
    let matcher = if https_proxy
        .parse::<Uri>()
        .is_ok_and(|from_variable| from_variable == *url)
    {
        // The matcher knows neither `host:port` nor `*.domain`.
        let port = format!(":{}", server.port_u16().unwrap_or(443));
        let listed = no_proxy.split(',').map(str::trim).map(|entry| {
            let entry = entry
                .strip_suffix(&port)
                .unwrap_or(entry)
                .trim_matches(['[', ']']);
            entry.strip_prefix("*.").unwrap_or(entry)
        });
        let exceptions: Vec<_> = listed.chain(["localhost", "127.0.0.0/8", "::1"]).collect();
        Matcher::builder()
            .https(https_proxy)
            .no(exceptions.join(","))
    } else {
        Matcher::builder().all(url.to_string())
    };
    let Ok(matcher) = matcher.build_strict() else {
        bail!(UNSUPPORTED)
    };
    Ok(matcher.intercept(server))
}

/// The proxy that `HTTPS_PROXY` and `NO_PROXY` give any other server.
pub fn from_environment(server: &Uri) -> Result<Option<Intercept>> {
    let https_proxy = variable("HTTPS_PROXY");
    if https_proxy.is_empty() {
        return Ok(None);
    }
    let Ok(url) = https_proxy.parse() else {
        bail!(UNSUPPORTED)
    };
    choose(&url, server, &https_proxy, &variable("NO_PROXY"))
}

pub fn tunnel<C>(proxy: &Intercept, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

fn with_tls<C>(connector: C, config: &Config) -> Result<Dialer>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let boxed = |stream| TokioIo::new(Box::new(TokioIo::new(stream)) as Box<dyn Stream>);
    Ok(BoxCloneSyncService::new(
        config
            .rustls_https_connector_with_connector(connector)?
            .map_response(boxed),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: &str = "proxy.test:3128";

    fn is_proxied(server: &str, https_proxy: &str, no_proxy: &str) -> bool {
        choose(
            &PROXY.parse().unwrap(),
            &server.parse().unwrap(),
            https_proxy,
            no_proxy,
        )
        .unwrap()
        .is_some()
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        let named = "https://api.corp.test:6443";
        for no_proxy in [
            "*",
            "api.corp.test",
            "CORP.test",
            ".corp.test",
            "*.corp.test",
            ",a, corp.test:6443,",
        ] {
            assert!(!is_proxied(named, PROXY, no_proxy), "{no_proxy}");
        }
        for no_proxy in ["", ",", "orp.test", "api.corp.test:443", "10.0.0.0/8"] {
            assert!(is_proxied(named, PROXY, no_proxy), "{no_proxy}");
        }
        for (server, no_proxy) in [
            ("https://10.1.2.3", "10.0.0.0/8"),
            ("https://10.1.2.3", "10.1.2.3:443"),
            ("https://[fd00::1]:6443", "[fd00::1]:6443"),
            ("https://127.0.0.1:6443", ""),
            ("https://localhost:6443", ""),
            ("http://api.corp.test", ""),
        ] {
            assert!(!is_proxied(server, PROXY, no_proxy), "{server}");
        }
    }

    #[test]
    fn a_kubeconfigs_own_proxy_has_no_exceptions() {
        assert!(is_proxied("https://127.0.0.1:6443", "other.test:1", "*"));
    }
}
