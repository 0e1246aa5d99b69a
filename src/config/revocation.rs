//! Decides who may call while the file is broken: a mistake elsewhere must not keep a credential alive.

use super::{AuthSection, Config, Problems, Trust};

/// What a configuration says about who may call.
#[derive(Clone, Default)]
pub struct Access {
    pub section: Option<AuthSection>,
    pub client_trust: Option<Trust>,
    /// `auth.session` is in doubt, so no cookie counts.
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

    fn remember(&mut self, mut access: Access, file: Problems) {
        access.had_logins |= self.access.had_logins;
        *self = Self { access, file };
    }

    /// What to apply although this file is rejected. It never opens a gateway that had an `auth` section.
    pub fn despite(&mut self, config: &Config, file: Problems) -> Access {
        if !file.is_yaml() {
            return self.less_doubtful(|key| self.is_still_written(key, &file.text));
        }
        let mut access = Access::of(config);
        if self.access.section.is_some() {
            access.section.get_or_insert_default();
        }
        self.remember(access, file);
        self.less_doubtful(|_| true)
    }

    /// Text that cannot be parsed adds nothing, and keeps only the entries whose lines it still has.
    fn is_still_written(&self, key: &[&str], text: &str) -> bool {
        let (entry, lines) = (self.file.lines_of(key), text.lines().collect::<Vec<_>>());
        !entry.is_empty() && lines.windows(entry.len()).any(|window| window == entry)
    }

    /// Also leaves out what had an error: with that key cut out, it would fall back to a default.
    fn less_doubtful(&self, stays: impl Fn(&[&str]) -> bool) -> Access {
        let stays = &stays;
        let listed = |list: &'static str| {
            let is_sound = move |index| !self.file.has_in_item(&["auth", list], index);
            (0..).map(move |index: usize| {
                stays(&["auth", list, &index.to_string()]) && is_sound(index)
            })
        };
        let is_sound = |key: &str| stays(&["auth", key]) && !self.file.has_under(&["auth", key]);
        let Access {
            section: Some(mut section),
            mut client_trust,
            ..
        } = self.access.clone()
        else {
            return Access {
                had_logins: self.access.had_logins,
                ..Access::default()
            };
        };
        client_trust.take_if(|_| {
            !stays(&["tls", "client_ca_file"]) && !stays(&["tls", "client_truststore"])
        });
        let (mut tokens, mut grants, mut issuers) =
            (listed("tokens"), listed("grants"), listed("jwt"));
        section.tokens.retain(|_| tokens.next() == Some(true));
        section.grants.retain(|_| grants.next() == Some(true));
        section.jwt.retain(|_| issuers.next() == Some(true));
        section
            .anonymous
            .take_if(|_| !stays(&["auth", "anonymous"]));
        section
            .service_accounts
            .take_if(|_| !is_sound("service_accounts"));
        section.oidc.take_if(|_| !is_sound("oidc"));
        section.trust_cluster_pages &= stays(&["auth", "trust_cluster_pages"]);
        let sessions_are_off =
            !self.file.lines_of(&["auth", "session"]).is_empty() && !is_sound("session");
        Access {
            section: Some(section),
            client_trust,
            sessions_are_off,
            had_logins: self.access.had_logins,
        }
    }
}
