//! `auth.grants`: from a name and its groups to roles.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::identity::{ANONYMOUS, Identity, Pattern};
use super::secrets::settings_digest;
use crate::config::{AuthSection, Role};

struct Grant {
    subject: Pattern,
    role: Role,
    clusters: Vec<String>,
}

pub(super) struct Grants {
    anonymous: Option<Role>,
    grants: Vec<Grant>,
    can_sign_in: bool,
    /// Differs when the grants name other groups.
    pub groups_digest: u64,
    /// Whether a user's groups can make a difference.
    pub name_groups: bool,
    /// Whether a user's email address can.
    pub name_addresses: bool,
}

impl Grants {
    pub fn new(section: &AuthSection, can_sign_in: bool) -> Self {
        let grants = section.grants.iter().map(|grant| Grant {
            subject: Pattern::new(&grant.subject),
            role: grant.role,
            clusters: grant.clusters.to_vec(),
        });
        let subjects = || section.grants.iter().map(|grant| grant.subject.as_str());
        let groups: BTreeSet<_> = subjects()
            .filter(|subject| subject.starts_with("group:"))
            .collect();
        Self {
            anonymous: section.anonymous,
            grants: grants.collect(),
            can_sign_in,
            name_groups: !groups.is_empty(),
            name_addresses: subjects()
                .any(|subject| subject.starts_with("user:") && subject.contains(['@', '.'])),
            groups_digest: settings_digest(groups),
        }
    }

    /// Logging in never takes away what an anonymous caller may do.
    pub fn identity(&self, name: &str, groups: &[String]) -> Arc<Identity> {
        let mut subjects = vec![name.into(), ANONYMOUS.into()];
        subjects.extend(groups.iter().map(|group| format!("group:{group}")));
        let mut identity = Identity {
            name: name.into(),
            groups: groups.into(),
            account: OnceLock::new(),
            can_sign_in: self.can_sign_in,
            everywhere: self.anonymous,
            on_some: Vec::new(),
        };
        for grant in &self.grants {
            if !subjects
                .iter()
                .any(|subject| grant.subject.matches(subject))
            {
                continue;
            }
            for clusters in &grant.clusters {
                match clusters.as_str() {
                    "*" => identity.everywhere = identity.everywhere.max(Some(grant.role)),
                    some => identity.on_some.push((Pattern::new(some), grant.role)),
                }
            }
        }
        Arc::new(identity)
    }

    /// As few of these groups as earn the same grants: on one cluster, or with `None` on all.
    pub fn groups_that_count(&self, groups: &[String], cluster: Option<&str>) -> Vec<String> {
        let subjects: Vec<_> = groups
            .iter()
            .map(|group| format!("group:{group}"))
            .collect();
        let counting: BTreeSet<_> = self
            .grants
            .iter()
            .filter(|grant| cluster.is_none_or(|cluster| grant.covers(cluster)))
            .filter_map(|grant| {
                subjects
                    .iter()
                    .position(|subject| grant.subject.matches(subject))
            })
            .collect();
        counting
            .into_iter()
            .map(|index| groups[index].clone())
            .collect()
    }
}

impl Grant {
    fn covers(&self, cluster: &str) -> bool {
        self.clusters
            .iter()
            .any(|pattern| Pattern::new(pattern).matches(cluster))
    }
}
