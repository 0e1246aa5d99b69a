//! The checks of the `auth` section that involve more than one key.

use std::collections::HashSet;

use super::auth::{AuthSection, OidcSection};
use super::file::Config;
use super::problems::Problems;
use super::tls::ServerTls;
use crate::flink::ClusterName;

const RESERVED_PARAMETERS: [&str; 9] = [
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
const SUBJECT_FORMS: &str = "is user:NAME, group:NAME, token:NAME, jwt:NAME:SUB, \
                             cert:COMMON_NAME, serviceaccount:NAMESPACE:NAME or anonymous";

pub(super) fn check(config: &Config, section: &AuthSection, problems: &mut Problems) {
    let is_complete = !problems.has_under(&["auth"]);
    if is_complete && section.anonymous.is_none() && section.grants.is_empty() {
        problems.add_lockout(
            &["auth"],
            "lets nobody in; add `grants`, or `anonymous: viewer`",
        );
    }
    let credentials = Credentials {
        tokens: token_names(section, problems),
        issuers: issuer_names(section, problems),
        has_oidc: section.oidc.is_some(),
        has_service_accounts: section.service_accounts.is_some(),
        has_certificates: config
            .tls
            .as_ref()
            .is_some_and(ServerTls::asks_for_certificates),
        is_complete,
    };
    if let Some(section) = &section.oidc {
        oidc(section, problems);
    }
    cluster_origins(config, section, problems);
    grants(section, &credentials, problems);
}

fn token_names<'a>(section: &'a AuthSection, problems: &mut Problems) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for (index, token) in section.tokens.iter().enumerate() {
        let name = token.name.as_str();
        if name.is_empty() || name.contains(char::is_control) || !names.insert(name) {
            problems.add(
                &["auth", "tokens", &index.to_string(), "name"],
                "each token needs a name of its own",
            );
        }
    }
    names
}

fn issuer_names<'a>(section: &'a AuthSection, problems: &mut Problems) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for (index, entry) in section.jwt.iter().enumerate() {
        if !names.insert(entry.name.as_str()) || !ClusterName::is_valid(&entry.name) {
            problems.add(
                &["auth", "jwt", &index.to_string(), "name"],
                "each issuer needs a name of its own, in lowercase letters, digits and '-'",
            );
        }
    }
    names
}

fn oidc(section: &OidcSection, problems: &mut Problems) {
    for name in section.parameters.keys() {
        if RESERVED_PARAMETERS.contains(&name.as_str()) {
            problems.add(
                &["auth", "oidc", "parameters", name],
                "is set by the gateway; remove it",
            );
        }
    }
    if section
        .recheck_interval
        .is_some_and(|interval| interval.0.as_secs() == 0)
    {
        problems.add(&["auth", "oidc", "recheck_interval"], "is at least 1s");
    }
}

/// A cluster's origin sends a browser to the gateway's own to sign in, so that must be known.
fn cluster_origins(config: &Config, section: &AuthSection, problems: &mut Problems) {
    let signs_in = section.oidc.is_some() || !section.tokens.is_empty();
    let knows_its_url = config.public_url.is_some() || config.allowed_hosts.len() == 1;
    let is_remote = config
        .host_template
        .as_ref()
        .and_then(|template| template.host_for("x"))
        .is_some_and(|host| !host.ends_with(".localhost"));
    if signs_in && is_remote && !knows_its_url {
        problems.add_warning(
            &["host_template"],
            "needs public_url, or no browser can sign in on a cluster's origin",
        );
    }
}

fn grants(section: &AuthSection, credentials: &Credentials<'_>, problems: &mut Problems) {
    for (index, grant) in section.grants.iter().enumerate() {
        let index = index.to_string();
        let key = ["auth", "grants", &index, "subject"];
        // Only a warning: revoking a credential leaves its grants idle, and must not fail.
        if let Some(cause) = credentials.missing_for(&grant.subject) {
            problems.add_warning(&key, format_args!("{cause}, so this grant does nothing"));
        } else if !is_a_subject(&grant.subject) {
            problems.add(&key, SUBJECT_FORMS);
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

fn is_a_subject(subject: &str) -> bool {
    match subject.split_once(':') {
        Some(("user" | "jwt" | "token" | "cert" | "serviceaccount" | "group", name)) => {
            !name.is_empty()
        }
        _ => subject == "anonymous",
    }
}

/// What a grant's subject can refer to.
struct Credentials<'a> {
    tokens: HashSet<&'a str>,
    issuers: HashSet<&'a str>,
    has_oidc: bool,
    has_service_accounts: bool,
    has_certificates: bool,
    /// Nothing was cut from the section, so what is absent was never written.
    is_complete: bool,
}

impl Credentials<'_> {
    /// Why no caller can ever have this subject.
    fn missing_for(&self, subject: &str) -> Option<&'static str> {
        Some(match subject.split_once(':')? {
            ("cert", _) if !self.has_certificates => {
                "needs tls.client_ca_file or tls.client_truststore"
            }
            ("serviceaccount", _) if !self.has_service_accounts => {
                "needs an auth.service_accounts section"
            }
            _ if !self.is_complete => return None,
            ("token", name) if !name.contains('*') && !self.tokens.contains(name) => {
                "names no token in auth.tokens"
            }
            ("user", _) if !self.has_oidc => "needs an auth.oidc section",
            ("jwt", rest) if !self.has_issuer_of(rest) => {
                "names no issuer in auth.jwt, as jwt:NAME:SUB"
            }
            _ => return None,
        })
    }

    fn has_issuer_of(&self, subject: &str) -> bool {
        let (name, sub) = subject.split_once(':').unwrap_or((subject, ""));
        name.contains('*') || !sub.is_empty() && self.issuers.contains(name)
    }
}
