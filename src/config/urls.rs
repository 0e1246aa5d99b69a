//! The URLs at which browsers find the gateway, and the gateway its identity providers.

use std::str::FromStr;

use url::{Host, Url};

use super::units::scalar;

fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    let has_suffix = url.query().is_some() || url.fragment().is_some();
    (!has_user && !has_suffix).then_some(url)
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
