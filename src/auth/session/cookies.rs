//! The gateway's cookies on one origin. None has a `Domain`, and no script can read one.

use std::borrow::Cow;

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};

use crate::clusters::forwarded::public_scheme;
use crate::clusters::router::{LOCAL, Router, authority_of, split_port};
use crate::config::Scheme;
use crate::service::body::Request;

/// A browser takes such a cookie only from the host itself, so a sibling origin cannot plant one.
const HOST_ONLY: &str = "__Host-";

/// The cookies that a request brought, and the changes that its response is to make.
pub struct Cookies {
    lines: Vec<HeaderValue>,
    /// Of every name.
    prefix: Cow<'static, str>,
    changes: Vec<HeaderValue>,
}

impl Cookies {
    pub fn of(request: &Request, router: &Router) -> Self {
        let is_https = router
            .public_url
            .as_ref()
            .is_some_and(|url| url.0.scheme() == "https")
            || public_scheme(request) == Scheme::Https;
        let prefix = if is_https {
            "__Host-flink-".into()
        } else {
            // A host's ports share its cookies, and two port-forwards may lead to two gateways.
            let (host, port) = split_port(authority_of(request));
            [
                if host.ends_with(LOCAL) { HOST_ONLY } else { "" },
                "flink",
                port.trim_start_matches(':'),
                "-",
            ]
            .concat()
            .into()
        };
        Self {
            lines: request.headers().get_all(COOKIE).iter().cloned().collect(),
            prefix,
            changes: Vec::new(),
        }
    }

    pub fn may_be_in(headers: &HeaderMap) -> bool {
        headers.contains_key(COOKIE)
    }

    /// Names, less the prefix, and values; the oldest first. Other programs' cookies may hold any bytes.
    pub(super) fn all(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let pairs = self
            .lines
            .iter()
            .map(HeaderValue::as_bytes)
            .flat_map(|line| {
                let mut start = 0;
                let ends = memchr::memchr_iter(b';', line).chain([line.len()]);
                ends.map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
            });
        pairs.filter_map(|pair| {
            let pair = pair.trim_ascii().strip_prefix(self.prefix.as_bytes())?;
            memchr::memchr(b'=', pair).map(|at| (&pair[..at], &pair[at + 1..]))
        })
    }

    /// Those whose name starts so, by the rest of their name.
    pub fn starting(&self, start: &str) -> Vec<(String, String)> {
        let text = |bytes| str::from_utf8(bytes).ok().map(String::from);
        self.all()
            .filter_map(|(name, value)| text(name.strip_prefix(start.as_bytes())?).zip(text(value)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.starting(name)
            .into_iter()
            .find(|(rest, _)| rest.is_empty())
            .map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &str, value: &str, seconds: u64) {
        let secure = if self.prefix.starts_with(HOST_ONLY) {
            "; Secure"
        } else {
            ""
        };
        let line = format!(
            "{}{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}",
            self.prefix
        );
        self.changes.extend(HeaderValue::try_from(line));
    }

    pub fn remove(&mut self, name: &str) {
        self.set(name, "", 0);
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn into_changes(self) -> Vec<HeaderValue> {
        self.changes
    }
}
