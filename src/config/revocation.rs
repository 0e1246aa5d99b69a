//! Decides who may call while the file is broken: a mistake elsewhere must not keep a credential
//! alive.

use std::collections::HashMap;

use super::auth::AuthSection;
use super::file::Config;
use super::problems::Problems;
use super::tls::Trust;

/// What a configuration says about who may call.
#[derive(Clone, Default)]
pub struct Access {
    pub section: Option<AuthSection>,
    pub client_trust: Option<Trust>,
    /// `auth.session` is broken, so no cookie counts.
    pub sessions_are_off: bool,
    /// This file, broken or not, or an earlier one of this process configures a way to log in.
    /// Browsers keep their cookies and certificates when a reload turns that way off, so clusters'
    /// pages must stay isolated.
    pub had_logins: bool,
}

impl Access {
    pub fn of(config: &Config) -> Self {
        let client_trust = config.tls.as_ref().and_then(|tls| tls.client_trust().ok()?);
        let has_logins = |auth: &AuthSection| auth.has_credentials() || client_trust.is_some();
        Self {
            section: config.auth.clone(),
            had_logins: config.auth.as_ref().is_some_and(has_logins),
            client_trust,
            sessions_are_off: false,
        }
    }
}

/// The access of the last file that was valid YAML, and that file.
pub struct LastAccess {
    access: Access,
    file: Problems,
}

impl LastAccess {
    pub fn new(config: &Config, file: Problems) -> Self {
        Self {
            access: Access::of(config),
            file,
        }
    }

    /// What to apply for a file that was accepted.
    pub fn accept(&mut self, config: &Config, file: Problems) -> Access {
        self.remember(Access::of(config), file);
        self.access.clone()
    }

    /// What to apply for a file that was rejected. It never opens a gateway that had an `auth`
    /// section.
    pub fn reject(&mut self, config: &Config, file: Problems) -> Access {
        if file.document.children().is_empty() {
            // Text that cannot be parsed adds nothing, and keeps only the entries that it still
            // has, line for line.
            let old = Lines::of(&self.file.text);
            let new = Lines::of(&file.text);
            return self.intact_entries(|key| new.contains(old.of_entry(&self.file, key)));
        }
        let mut access = Access::of(config);
        if self.access.section.is_some() {
            access.section.get_or_insert_default();
        }
        self.remember(access, file);
        self.intact_entries(|_| true)
    }

    fn remember(&mut self, mut access: Access, file: Problems) {
        access.had_logins |= self.access.had_logins;
        self.access = access;
        self.file = file;
    }

    /// Leaves out each entry that is no longer written, or that has an error: without the broken
    /// key, it would fall back to a default that nobody asked for.
    fn intact_entries(&self, is_written: impl Fn(&[&str]) -> bool) -> Access {
        let mut access = self.access.clone();
        let Some(section) = &mut access.section else {
            return access;
        };
        self.retain_intact(&mut section.tokens, "tokens", &is_written);
        self.retain_intact(&mut section.grants, "grants", &is_written);
        self.retain_intact(&mut section.jwt, "jwt", &is_written);

        let is_intact = |key| is_written(&["auth", key]) && !self.file.has_under(&["auth", key]);
        if !is_intact("service_accounts") {
            section.service_accounts = None;
        }
        if !is_intact("oidc") {
            section.oidc = None;
        }
        if !is_written(&["auth", "anonymous"]) {
            section.anonymous = None;
        }
        if !is_written(&["auth", "trust_cluster_pages"]) {
            section.trust_cluster_pages = false;
        }
        if !is_written(&["tls", "client_ca_file"]) && !is_written(&["tls", "client_truststore"]) {
            access.client_trust = None;
        }
        let has_session = self.file.document.get(&["auth", "session"]).is_some();
        access.sessions_are_off = has_session && !is_intact("session");
        access
    }

    /// Errors are matched to items by line, since items move up when a broken one is cut.
    fn retain_intact<T>(
        &self,
        items: &mut Vec<T>,
        list: &str,
        is_written: impl Fn(&[&str]) -> bool,
    ) {
        let broken_lines = self.file.lines_under(&["auth", list]);
        let mut index = 0;
        items.retain(|_| {
            let key = ["auth", list, &index.to_string()];
            index += 1;
            self.file.document.get(&key).is_some_and(|item| {
                broken_lines.range(item.lines()).next().is_none() && is_written(&key)
            })
        });
    }
}

/// A text's lines, indexed so that a search does not read them all.
struct Lines<'a> {
    lines: Vec<&'a str>,
    positions: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Lines<'a> {
    fn of(text: &'a str) -> Self {
        let lines: Vec<_> = text.lines().collect();
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (position, line) in lines.iter().enumerate() {
            positions.entry(*line).or_default().push(position);
        }
        Self { lines, positions }
    }

    /// From this key to the last one under it. Empty if the file has no such key.
    fn of_entry(&self, file: &Problems, key: &[&str]) -> &[&'a str] {
        let Some(numbers) = file.document.get(key).map(|node| node.lines()) else {
            return &[];
        };
        let first = numbers.start().saturating_sub(1) as usize;
        let end = *numbers.end() as usize;
        self.lines.get(first..end).unwrap_or_default()
    }

    /// Whether these lines follow one another somewhere. Only the places of the rarest are tried.
    fn contains(&self, wanted: &[&str]) -> bool {
        let positions_of = |line: &&str| self.positions.get(*line).map_or(&[][..], Vec::as_slice);
        let rarest = wanted
            .iter()
            .map(positions_of)
            .enumerate()
            .min_by_key(|(_, positions)| positions.len());
        let Some((offset, positions)) = rarest else {
            return false;
        };
        positions
            .iter()
            .filter_map(|position| position.checked_sub(offset))
            .any(|start| self.lines[start..].starts_with(wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::yaml;

    /// The subjects of the grants that stay when `second` is rejected after `first`.
    fn grants_left(first: &str, second: &str) -> Vec<String> {
        let mut problems = Problems::default();
        let config = yaml::parse(first, &mut problems);
        let mut last = LastAccess::new(&config, problems);
        let mut problems = Problems::default();
        let config = yaml::parse(second, &mut problems);
        assert!(!problems.is_empty());
        let grants = last.reject(&config, problems).section.unwrap().grants;
        grants.into_iter().map(|grant| grant.subject).collect()
    }

    fn grants(subjects: &[&str]) -> String {
        let mut text = String::from("auth:\n  grants:\n");
        for subject in subjects {
            text += &format!("    - role: admin\n      subject: {subject}\n      clusters: x\n");
        }
        text
    }

    #[test]
    fn only_the_broken_item_is_left_out() {
        let good = grants(&["a", "b", "c"]);
        for mistake in ["subjet: b", "subject: b\n      except: x"] {
            let broken = good.replace("subject: b", mistake);
            assert_eq!(grants_left(&good, &broken), ["a", "c"], "{mistake}");
        }
    }

    #[test]
    fn text_that_is_not_yaml_keeps_what_it_still_has_and_adds_nothing() {
        let broken = grants(&["c", "new", "a"]) + "}";
        assert_eq!(grants_left(&grants(&["a", "b", "c"]), &broken), ["a", "c"]);
    }
}
