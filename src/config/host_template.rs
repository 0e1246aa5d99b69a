//! `host_template`: the host name that each cluster gets, and the cluster that a host name means.

use std::borrow::Cow;
use std::str::FromStr;

use super::address::HostName;
use super::units::scalar;

const LONGEST_LABEL: usize = 63;

/// A host name with a placeholder for the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostTemplate {
    before: String,
    after: String,
    /// `{id}--{namespace}`, which one wildcard certificate covers.
    is_one_label: bool,
    /// The names of the sites. A label that ends in one reads `{id}--{namespace}--{site}`.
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
        let around = |placeholder: &str, is_one_label: bool| {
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
        around("{cluster}", false)
            .or_else(|| around("{id}--{namespace}", true))
            .ok_or(
                "needs {cluster} or {id}--{namespace} once, then a domain, with no scheme or \
                 port: \"{cluster}.flink.example.com\"",
            )
    }
}

scalar!(HostTemplate, {"type": "string", "pattern": "\\{cluster\\}|\\{id\\}--\\{namespace\\}"});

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
