//! A caller, and the roles that the grants give them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use wildmatch::WildMatchPattern;

use super::fingerprint::digest_of;
use crate::config::{AuthSection, Role};
use crate::service::budget::Account;

pub(super) const ANONYMOUS: &str = "anonymous";

/// `*` is the only wildcard.
type Pattern = WildMatchPattern<'*', '\0'>;

#[derive(Debug)]
pub struct Identity {
    /// As a grant would name it, such as `token:ci`.
    pub name: Arc<str>,
    pub groups: Vec<String>,
    /// Saves looking it up by name for each request.
    pub account: OnceLock<Arc<Account>>,
    /// Whether this gateway has a sign-in page.
    pub can_sign_in: bool,
    everywhere: Option<Role>,
    on_some: Vec<(Pattern, Role)>,
}

/// What a page says of the person who looks at it.
#[derive(Default)]
pub struct Visitor {
    /// `None`: not signed in.
    pub name: Option<Arc<str>>,
    /// To sign out or in. Empty if there is no such page.
    pub link: String,
}

impl Identity {
    /// `root` leads from the page to the gateway's own routes. It is empty, or ends in a slash.
    pub fn as_visitor(&self, root: &str) -> Visitor {
        let route = if self.is_anonymous() {
            "login"
        } else {
            "logout"
        };
        let link = if self.can_sign_in {
            format!("{root}auth/{route}")
        } else {
            String::new()
        };
        Visitor {
            name: (!self.is_anonymous()).then(|| self.name.clone()),
            link,
        }
    }

    pub fn role_on(&self, cluster: &str) -> Option<Role> {
        let matching = self
            .on_some
            .iter()
            .filter(|(pattern, _)| pattern.matches(cluster));
        matching.map(|(_, role)| *role).max().max(self.everywhere)
    }

    pub fn sees(&self, cluster: &str) -> bool {
        self.sees_all() || self.role_on(cluster).is_some()
    }

    pub fn sees_all(&self) -> bool {
        self.everywhere.is_some()
    }

    /// The highest role that it has on any cluster.
    pub fn best_role(&self) -> Option<Role> {
        self.on_some
            .iter()
            .map(|(_, role)| *role)
            .max()
            .max(self.everywhere)
    }

    pub fn is_anonymous(&self) -> bool {
        &*self.name == ANONYMOUS
    }

    /// Each role that it has, with the patterns of the clusters, the highest first.
    pub fn grants(&self) -> Vec<(Role, BTreeSet<String>)> {
        let all = || {
            let some = self
                .on_some
                .iter()
                .map(|(pattern, role)| (pattern.pattern(), *role));
            some.chain(self.everywhere.map(|role| ("*".into(), role)))
        };
        let clusters_of = |wanted: Role| {
            all()
                .filter(|(_, role)| *role == wanted)
                .map(|(name, _)| name)
                .collect()
        };
        let mut grants: Vec<(Role, BTreeSet<String>)> = [Role::Admin, Role::Editor, Role::Viewer]
            .map(|role| (role, clusters_of(role)))
            .into();
        grants.retain(|(_, clusters)| !clusters.is_empty());
        grants
    }

    /// For `/whoami`. On a cluster's origin its pages can read this, so there it tells of that cluster alone.
    pub fn describe(&self, cluster: Option<&str>) -> Value {
        let (groups, grants) = match cluster {
            None => (&self.groups[..], self.grants()),
            Some(name) => (
                &[][..],
                self.role_on(name)
                    .map(|role| (role, [name.into()].into()))
                    .into_iter()
                    .collect(),
            ),
        };
        let grants: Value = grants
            .iter()
            .map(|(role, clusters)| json!({"role": role, "clusters": clusters}))
            .collect();
        json!({"subject": self.name, "groups": groups, "grants": grants})
    }

    /// Roughly, in bytes.
    pub(super) fn size(&self) -> usize {
        256 + self
            .groups
            .iter()
            .map(|group| 32 + group.len())
            .sum::<usize>()
            + 192 * self.on_some.len()
    }
}

pub(super) struct Grants {
    anonymous: Option<Role>,
    grants: Vec<(Pattern, Role, Vec<String>)>,
    can_sign_in: bool,
    /// Differs when the grants name other groups.
    pub groups_digest: u64,
}

impl Grants {
    pub fn new(section: &AuthSection, can_sign_in: bool) -> Self {
        let grants = section.grants.iter().map(|grant| {
            (
                Pattern::new(&grant.subject),
                grant.role,
                grant.clusters.to_vec(),
            )
        });
        let subjects = section.grants.iter().map(|grant| grant.subject.as_str());
        let groups: BTreeSet<_> = subjects
            .filter(|subject| subject.starts_with("group:"))
            .collect();
        Self {
            anonymous: section.anonymous,
            grants: grants.collect(),
            can_sign_in,
            groups_digest: digest_of(groups),
        }
    }

    /// Logging in never takes away what an anonymous caller may do.
    pub fn identity(&self, name: String, groups: &[String]) -> Arc<Identity> {
        let mut subjects = vec![name.clone(), ANONYMOUS.into()];
        subjects.extend(groups.iter().map(|group| format!("group:{group}")));
        let mut identity = Identity {
            name: name.into(),
            groups: groups.into(),
            account: OnceLock::new(),
            can_sign_in: self.can_sign_in,
            everywhere: self.anonymous,
            on_some: Vec::new(),
        };
        for (_, role, clusters) in self
            .grants
            .iter()
            .filter(|(to, ..)| subjects.iter().any(|subject| to.matches(subject)))
        {
            for clusters in clusters {
                match clusters.as_str() {
                    "*" => identity.everywhere = identity.everywhere.max(Some(*role)),
                    some => identity.on_some.push((Pattern::new(some), *role)),
                }
            }
        }
        Arc::new(identity)
    }

    /// As few of these groups as earn the same grants.
    pub fn groups_that_count(&self, groups: &[String]) -> Vec<String> {
        let subjects: Vec<_> = groups
            .iter()
            .map(|group| format!("group:{group}"))
            .collect();
        let first_match =
            |(to, ..): &(Pattern, Role, _)| subjects.iter().position(|subject| to.matches(subject));
        let counting: BTreeSet<_> = self.grants.iter().filter_map(first_match).collect();
        counting
            .into_iter()
            .map(|index| groups[index].clone())
            .collect()
    }
}
