//! The checks that involve more than one key.

use std::collections::{HashMap, HashSet};

use super::origins::is_loopback;
use super::{AuthSection, Config, HostTemplate, Problems, Scheme};
use crate::flink::{ClusterName, is_a_first_segment};

const MOST_IO_THREADS: usize = 256;

pub(super) fn check(config: &Config, problems: &mut Problems) {
    // After an earlier problem, what is missing may only have been unreadable.
    let read_whole = problems.is_empty();
    if read_whole
        && config.clusters.is_empty()
        && config.sites.is_empty()
        && config.kubernetes.is_none()
    {
        problems.add(&[], "no cluster is named and discovery is off; add --cluster NAME=URL or --kubernetes, or a `clusters`, `sites` or `kubernetes` section");
    }
    if config
        .io_threads
        .is_some_and(|count| count.0 > MOST_IO_THREADS)
    {
        problems.add(&["io_threads"], format!("is at most {MOST_IO_THREADS}"));
    }
    if config.memory_limit.is_some_and(|limit| limit.0 < 64 << 20) {
        problems.add(&["memory_limit"], "is at least 64MiB");
    }
    listeners(config, problems);
    clusters(config, problems);
    sites(config, problems);
    layers(config, problems);
    public_url(config, problems);
    if let Some(section) = &config.auth {
        auth(config, section, problems);
    }
}

fn listeners(config: &Config, problems: &mut Problems) {
    let listeners = config.listeners();
    if listeners.is_empty() {
        problems.add(&["listen"], "needs an address");
    }
    let mut taken = HashSet::from([config.admin_listen.0]);
    for (address, _) in listeners {
        if address.port() != 0 && !taken.insert(address) {
            problems.add(
                &["listen"],
                format!("{address} is used twice; give each listener its own port"),
            );
        }
        if !address.ip().is_loopback() && config.auth.is_none() && !problems.has_under(&["auth"]) {
            problems.add(
                &["listen"],
                format!(
                    "{address} is beyond loopback, and Flink's API runs any code it is sent; say who may call it \
                 with an `auth` section in the file, such as `auth: {{anonymous: viewer}}`"
                ),
            );
        }
    }
}

fn clusters(config: &Config, problems: &mut Problems) {
    let mut owners: HashMap<_, _> = config
        .allowed_hosts
        .iter()
        .map(|host| (host, "allowed_hosts"))
        .collect();
    for (name, entry) in &config.clusters {
        let name = name.as_str();
        let url_key = ["clusters", name, "url"];
        match entry.url.split_first() {
            None if problems.has_under(&url_key) => {}
            None => problems.add(
                &["clusters", name],
                "needs a `url`, such as http://jobmanager:8081",
            ),
            Some((first, rest)) => {
                if rest
                    .iter()
                    .any(|url| url.scheme != first.scheme || url.prefix != first.prefix)
                {
                    problems.add(&url_key, "replicas need the same scheme and path prefix");
                }
                if first
                    .scheme
                    .zip(entry.scheme)
                    .is_some_and(|(written, set)| written != set)
                {
                    problems.add(
                        &["clusters", name, "scheme"],
                        "differs from the URL's; keep one of them",
                    );
                }
            }
        }
        for host in entry.hosts.iter() {
            if let Some(owner) = owners.insert(host, name).filter(|owner| *owner != name) {
                problems.add(
                    &["clusters", name, "hosts"],
                    format!("{} already belongs to {owner}", host.as_str()),
                );
            }
        }
    }
}

fn sites(config: &Config, problems: &mut Problems) {
    for (name, site) in &config.sites {
        let key = |last| ["sites", name.as_str(), last];
        if name.namespace().is_some() || name.as_str().contains("--") {
            problems.add(
                &["sites", name.as_str()],
                "a site's name has no dot and no '--'",
            );
        }

        match site.url.scheme {
            None => problems.add(&key("url"), "needs https:// or http:// before it"),
            Some(Scheme::Http) if site.token_file.is_some() && !is_loopback(&site.url.host) => {
                problems.add_warning(
                    &key("url"),
                    "is not https://, so the network can read the site's token",
                );
            }
            Some(_) => {}
        }
        if let Some((first, _)) = config
            .sites
            .iter()
            .find(|(other, entry)| *other < name && entry.url == site.url)
        {
            problems.add(
                &key("url"),
                format!("is also that of {first}, so every job would be listed twice"),
            );
        }
        if let Err(message) = site.tls.files() {
            problems.add(&key("tls"), message);
        }
    }
}

/// The path is cut off any request that has it, so it must not be a route itself.
fn public_url(config: &Config, problems: &mut Problems) {
    let first = config
        .public_url
        .as_ref()
        .and_then(|url| url.path().split('/').nth(1))
        .unwrap_or_default();
    if is_a_first_segment(first) || matches!(first, "clusters" | "auth" | "whoami" | "export") {
        problems.add(
            &["public_url"],
            format!("/{first} is one of the gateway's routes; use a path such as /flink"),
        );
    }
}

fn layers(config: &Config, problems: &mut Problems) {
    let namespaces = config
        .namespaces
        .iter()
        .map(|(name, layer)| (vec!["namespaces", name, "tls"], &layer.tls));
    let clusters = config
        .clusters
        .iter()
        .map(|(name, entry)| (vec!["clusters", name.as_str(), "tls"], &entry.tls));
    for (key, tls) in [(vec!["defaults", "tls"], &config.defaults.tls)]
        .into_iter()
        .chain(namespaces)
        .chain(clusters)
    {
        if let Err(message) = tls.files() {
            problems.add(&key, message);
        }
    }
    for name in config
        .namespaces
        .keys()
        .filter(|name| name.contains('.') || !ClusterName::is_valid(name))
    {
        problems.add(
            &["namespaces", name],
            "a namespace has lowercase letters, digits and '-', and no wildcard",
        );
    }
}

fn auth(config: &Config, section: &AuthSection, problems: &mut Problems) {
    let read_whole = !problems.has_under(&["auth"]);
    if read_whole && section.anonymous.is_none() && section.grants.is_empty() {
        problems.add_lockout(
            &["auth"],
            "lets nobody in; add `grants`, or `anonymous: viewer`",
        );
    }
    let mut names = HashSet::new();
    for (index, token) in section.tokens.iter().enumerate() {
        if token.name.is_empty()
            || token.name.contains(char::is_control)
            || !names.insert(token.name.as_str())
        {
            problems.add(
                &["auth", "tokens", &index.to_string(), "name"],
                "each token needs a name of its own",
            );
        }
    }
    providers(config, section, problems);
    let asks_for_certificates = config
        .tls
        .as_ref()
        .is_some_and(|tls| tls.asks_for_certificates());
    for (index, grant) in section.grants.iter().enumerate() {
        let index = index.to_string();
        let key = ["auth", "grants", &index, "subject"];
        // A grant is left idle when its credential is revoked, which must not fail the reload.
        let idle = match grant.subject.split_once(':') {
            None if grant.subject == "anonymous" => None,
            Some(("token", name)) if read_whole && !name.contains('*') && !names.contains(name) => {
                Some("names no token in auth.tokens")
            }
            Some(("cert", _)) if !asks_for_certificates => {
                Some("needs tls.client_ca_file or tls.client_truststore")
            }
            Some(("serviceaccount", _)) if section.service_accounts.is_none() => {
                Some("needs an auth.service_accounts section")
            }
            Some(("user", _)) if read_whole && section.oidc.is_none() => {
                Some("needs an auth.oidc section")
            }
            Some(("jwt", rest)) if read_whole && !is_from_an_issuer(section, rest) => {
                Some("names no issuer in auth.jwt, as jwt:NAME:SUB")
            }
            Some(("user" | "jwt" | "token" | "cert" | "serviceaccount" | "group", name))
                if !name.is_empty() =>
            {
                None
            }
            _ => {
                let forms = "user:NAME, group:NAME, token:NAME, jwt:NAME:SUB, cert:COMMON_NAME, \
                             serviceaccount:NAMESPACE:NAME or anonymous";
                problems.add(&key, format_args!("is {forms}"));
                None
            }
        };
        if let Some(cause) = idle {
            problems.add_warning(&key, format_args!("{cause}, so this grant does nothing"));
        }
        let can_match = |pattern: &String| ClusterName::is_valid(&pattern.replace('*', "x"));
        if grant.clusters.is_empty() || !grant.clusters.iter().all(can_match) {
            problems.add(
                &["auth", "grants", &index, "clusters"],
                "needs cluster names in lowercase, with * as a wildcard",
            );
        }
    }
}

fn is_from_an_issuer(section: &AuthSection, subject: &str) -> bool {
    let (name, sub) = subject.split_once(':').unwrap_or((subject, ""));
    name.contains('*') || !sub.is_empty() && section.jwt.iter().any(|entry| entry.name == name)
}

fn providers(config: &Config, section: &AuthSection, problems: &mut Problems) {
    const OWN_PARAMETERS: [&str; 9] = [
        "client_id",
        "code_challenge",
        "code_challenge_method",
        "nonce",
        "redirect_uri",
        "response_mode",
        "response_type",
        "scope",
        "state",
    ];
    let mut names = HashSet::new();
    for (index, entry) in section.jwt.iter().enumerate() {
        if !ClusterName::is_valid(&entry.name) || !names.insert(&entry.name) {
            let fix = "each issuer needs a name of its own, in lowercase letters, digits and '-'";
            problems.add(&["auth", "jwt", &index.to_string(), "name"], fix);
        }
    }
    if let Some(oidc) = &section.oidc {
        for name in oidc
            .parameters
            .keys()
            .filter(|name| OWN_PARAMETERS.contains(&name.as_str()))
        {
            problems.add(
                &["auth", "oidc", "parameters", name],
                "is set by the gateway; remove it",
            );
        }
        if oidc
            .recheck_interval
            .is_some_and(|interval| interval.0.as_secs() == 0)
        {
            problems.add(&["auth", "oidc", "recheck_interval"], "is at least 1s");
        }
    }
    let signs_in = section.oidc.is_some() || !section.tokens.is_empty();
    let is_remote = |template: &HostTemplate| {
        template
            .host_for("x")
            .is_some_and(|host| !host.ends_with(".localhost"))
    };
    let has_home = config.public_url.is_some() || config.allowed_hosts.len() == 1;
    if signs_in && !has_home && config.host_template.as_ref().is_some_and(is_remote) {
        problems.add_warning(
            &["host_template"],
            "needs public_url, or no browser can sign in on a cluster's origin",
        );
    }
}
