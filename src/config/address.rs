//! Addresses, URLs, host names and header names in the configuration.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::HeaderName;
use ipnet::IpNet;
use url::{Host, Url};

use super::units::scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenAddress(pub SocketAddr);

impl ListenAddress {
    pub fn loopback(port: u16) -> Self {
        Self(([127, 0, 0, 1], port).into())
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.trim().split_once(':') {
            Some(("", port)) => format!("[::]:{port}"),
            _ => text.trim().replacen("localhost:", "127.0.0.1:", 1),
        };
        address
            .parse()
            .map(Self)
            .map_err(|_| "needs an address and a port, such as 127.0.0.1:8080, or :8080 for all")
    }
}

scalar!(ListenAddress, {"type": "string", "examples": ["127.0.0.1:8080"]});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
}

impl FromStr for Scheme {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_lowercase() {
            "http" => Ok(Self::Http),
            "https" => Ok(Self::Https),
            _ => Err("the scheme is http or https"),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
        })
    }
}

scalar!(Scheme, {"enum": ["http", "https"]});

/// Where one replica of a cluster listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClusterUrl {
    /// Absent: the cluster's `scheme` setting decides.
    pub scheme: Option<Scheme>,
    pub host: Host,
    pub port: u16,
    /// Empty, or a path with no trailing slash.
    pub prefix: String,
}

impl FromStr for ClusterUrl {
    type Err = String;

    // No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FLINK_PORT: u16 = 8081;
        let (scheme, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) => (Some(scheme.parse::<Scheme>()?), rest),
            None => (None, text.trim()),
        };
        // A scheme that `url` does not know, because it would drop a written `:80`.
        let not_a_url = |error| format!("needs a URL such as http://jobmanager:8081 ({error})");
        let url = Url::parse(&format!("flink://{rest}")).map_err(not_a_url)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a cluster's URL takes no user or password; remove them".into());
        }
        // An address copied from the browser ends in `#/overview`; that part is ignored.
        if url.query().is_some() || rest.contains(char::is_whitespace) {
            return Err(
                "a cluster's URL takes no query and no spaces; write replicas as a list".into(),
            );
        }
        let host = Host::parse(url.host_str().unwrap_or_default()).map_err(not_a_url)?;
        let port = url.port().unwrap_or(match scheme {
            Some(Scheme::Http) => 80,
            Some(Scheme::Https) => 443,
            None => FLINK_PORT,
        });
        if port == 0 {
            return Err("a cluster's port is from 1 to 65535".into());
        }
        Ok(Self {
            scheme,
            host,
            port,
            prefix: url.path().trim_end_matches('/').into(),
        })
    }
}

scalar!(ClusterUrl, {"type": "string", "examples": ["http://jobmanager:8081"]});

/// A host name in lowercase, with no port or final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim_end_matches('.').to_lowercase();
        let fits = |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'_');
        let valid = name.len() <= 253
            && name
                .split('.')
                .all(|label| !label.is_empty() && label.bytes().all(fits));
        valid
            .then_some(Self(name))
            .ok_or("needs a host name, with no scheme, port or wildcard")
    }
}

scalar!(HostName, {"type": "string"});

/// A request header that a cluster may be given.
#[derive(Clone, Debug, PartialEq)]
pub struct ForwardedHeader(pub HeaderName);

/// Those that belong to one connection, and those that the gateway writes or acts on.
const HANDLED_BY_THE_GATEWAY: [&str; 13] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

impl FromStr for ForwardedHeader {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.parse().ok().filter(|_| !text.contains('*'));
        let name: HeaderName = name.ok_or("needs a header's whole name, such as x-team")?;
        match name.as_str() {
            "authorization" | "cookie" => {
                Err("cannot hold authorization or cookie: a cluster gets no credential")
            }
            handled if HANDLED_BY_THE_GATEWAY.contains(&handled) => Err(
                "cannot hold a header that the gateway handles itself, such as host or connection",
            ),
            _ => Ok(Self(name)),
        }
    }
}

scalar!(ForwardedHeader, {"type": "string", "examples": ["x-team"]});

/// An address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| "needs an address or a range, such as 10.0.0.0/8")
    }
}

scalar!(Network, {"type": "string", "examples": ["10.0.0.0/8"]});
