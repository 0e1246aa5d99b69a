//! A caller, and the roles that they have.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use wildmatch::WildMatchPattern;

use crate::config::Role;
use crate::service::budget::Account;

pub(super) const ANONYMOUS: &str = "anonymous";

/// `*` is the only wildcard.
pub(super) type Pattern = WildMatchPattern<'*', '\0'>;

#[derive(Debug)]
pub struct Identity {
    /// As a grant would name it, such as `token:ci`.
    pub name: Arc<str>,
    pub groups: Vec<String>,
    /// Saves looking it up by name for each request.
    pub account: OnceLock<Arc<Account>>,
    /// Whether this gateway has a sign-in page.
    pub can_sign_in: bool,
    pub(super) everywhere: Option<Role>,
    pub(super) on_some: Vec<(Pattern, Role)>,
}

/// What a page says of the person who looks at it.
#[derive(Default)]
pub struct Visitor {
    /// `None`: not signed in.
    pub name: Option<Arc<str>>,
    /// To sign out or in. Empty if there is no such page.
    pub link: String,
    /// Leads from the page to the root of the gateway's routes on the page's own origin.
    pub root: String,
}

impl Identity {
    /// `root` leads from the page to the gateway's own routes. It is empty, or ends in a slash.
    pub fn as_visitor(&self, root: &str) -> Visitor {
        let link = match (self.can_sign_in, self.is_anonymous()) {
            (false, _) => String::new(),
            (true, true) => format!("{root}auth/login"),
            (true, false) => format!("{root}auth/logout"),
        };
        Visitor {
            name: (!self.is_anonymous()).then(|| self.name.clone()),
            link,
            root: root.into(),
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

    pub fn has_a_role(&self) -> bool {
        self.best_role().is_some()
    }

    pub fn is_anonymous(&self) -> bool {
        &*self.name == ANONYMOUS
    }

    /// Each role that it has, with the patterns of the clusters, the highest first.
    pub fn grants(&self) -> Vec<(Role, BTreeSet<String>)> {
        [Role::Admin, Role::Editor, Role::Viewer]
            .into_iter()
            .map(|role| (role, self.clusters_with(role)))
            .filter(|(_, clusters)| !clusters.is_empty())
            .collect()
    }

    fn clusters_with(&self, wanted: Role) -> BTreeSet<String> {
        let some = self.on_some.iter().filter(|(_, role)| *role == wanted);
        let all = (self.everywhere == Some(wanted)).then(|| "*".into());
        some.map(|(pattern, _)| pattern.pattern())
            .chain(all)
            .collect()
    }

    /// For `/whoami`. On a cluster's origin its pages can read this, so there it tells of that
    /// cluster alone.
    pub fn describe(&self, cluster: Option<&str>) -> Value {
        let Some(cluster) = cluster else {
            let grants = self.grants().into_iter();
            let grants: Value = grants
                .map(|(role, clusters)| json!({"role": role, "clusters": clusters}))
                .collect();
            return json!({"subject": self.name, "groups": self.groups, "grants": grants});
        };
        let grant = self
            .role_on(cluster)
            .map(|role| json!({"role": role, "clusters": [cluster]}));
        json!({"subject": self.name, "groups": [], "grants": grant.as_slice()})
    }

    /// Roughly, in bytes.
    pub(super) fn size(&self) -> usize {
        let groups: usize = self.groups.iter().map(|group| 32 + group.len()).sum();
        256 + groups + 192 * self.on_some.len()
    }
}
