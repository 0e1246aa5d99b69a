//! The addresses at which browsers and identity providers are found.

use std::borrow::Cow;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::{Host, Url};

use super::HostName;
use super::units::scalar;

const LONGEST_LABEL: usize = 63;

/// A host name with a placeholder for the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostTemplate {
    before: String,
    after: String,
    /// `{id}--{namespace}`, which one wildcard certificate covers.
    is_one_label: bool,
    /// In one label, a name that ends in one of these has a third part.
    sites: Vec<String>,
}

impl HostTemplate {
    pub fn with_sites(self, sites: impl Iterator<Item = impl ToString>) -> Self {
        Self {
            sites: sites.map(|site| site.to_string()).collect(),
            ..self
        }
    }
    pub fn cluster_in<'a>(&self, host: &'a str) -> Option<Cow<'a, str>> {
        let middle = host.strip_prefix(&self.before)?.strip_suffix(&self.after)?;
        if !self.is_one_label {
            return Some(middle.into());
        }
        let dotted = |text: &str| {
            text.rsplit_once("--")
                .map_or(text.into(), |(id, last)| format!("{id}.{last}"))
        };
        let name = match middle.rsplit_once("--") {
            Some((rest, site)) if self.sites.iter().any(|known| known == site) => {
                format!("{}.{site}", dotted(rest))
            }
            _ => dotted(middle),
        };
        (!middle.contains('.')).then(|| name.into())
    }

    /// `None` if that name would be too long, or would be read as another cluster's.
    pub fn host_for(&self, cluster: &str) -> Option<String> {
        let middle = if self.is_one_label {
            cluster.replace('.', "--")
        } else {
            cluster.into()
        };
        let host = format!("{}{middle}{}", self.before, self.after);
        let fits = host.split('.').all(|label| label.len() <= LONGEST_LABEL);
        (fits && self.cluster_in(&host).is_some_and(|name| name == cluster)).then_some(host)
    }
}

impl FromStr for HostTemplate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_end_matches('.').to_lowercase();
        let around = |(placeholder, is_one_label): (&str, bool)| {
            let (before, after) = text.split_once(placeholder)?;
            let is_valid =
                after.contains('.') && format!("{before}x{after}").parse::<HostName>().is_ok();
            is_valid.then(|| Self {
                before: before.into(),
                after: after.into(),
                is_one_label,
                sites: Vec::new(),
            })
        };
        [("{cluster}", false), ("{id}--{namespace}", true)]
            .into_iter()
            .find_map(around)
            .ok_or(
                "needs {cluster} or {id}--{namespace} once, then a domain, with no scheme or port: \
             \"{cluster}.flink.example.com\"",
            )
    }
}

scalar!(HostTemplate, {"type": "string", "pattern": "\\{cluster\\}|\\{id\\}--\\{namespace\\}"});

fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none())
    .then_some(url)
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublicUrl(pub Url);

impl PublicUrl {
    /// Empty, or with no slash at its end.
    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        plain_url(text)
            .map(Self)
            .ok_or("needs a URL that starts with http:// or https://, with no user, query or #")
    }
}

scalar!(PublicUrl, {"type": "string", "examples": ["https://flink.example.com"]});

/// As it was written, since a token's `iss` must be the same text.
#[derive(Clone, Debug, PartialEq)]
pub struct IssuerUrl(String);

impl IssuerUrl {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether nobody on the network can read or change what goes there.
    pub fn is_private(url: &Url) -> bool {
        url.scheme() == "https"
            || url.scheme() == "http" && url.host().is_some_and(|host| is_loopback(&host))
    }
}

pub(super) fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
        Host::Domain(name) => name.as_ref() == "localhost",
    }
}

impl FromStr for IssuerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = plain_url(text).filter(Self::is_private);
        url.map(|_| Self(text.into()))
            .ok_or("needs an https:// URL with no user or query; http:// only on loopback")
    }
}

scalar!(IssuerUrl, {"type": "string", "examples": ["https://login.example.com"]});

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_clusters_never_get_one_name() {
        let template: HostTemplate = "{id}--{namespace}.flink.test".parse().unwrap();
        let too_long = format!("{}.shop", "x".repeat(58));
        for (cluster, host) in [
            ("orders.shop", Some("orders--shop.flink.test")),
            ("orders", Some("orders.flink.test")),
            ("a--b.c", Some("a--b--c.flink.test")),
            ("a.b--c", None),
            ("a.b.c", None),
            ("orders--shop", None),
            (&too_long, None),
        ] {
            assert_eq!(template.host_for(cluster).as_deref(), host, "{cluster}");
        }
        assert_eq!(template.cluster_in("orders.shop.flink.test"), None);
    }
}
