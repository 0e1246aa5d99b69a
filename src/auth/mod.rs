//! Who is calling, and what they may do.

mod credentials;
mod fingerprint;
mod guesses;
mod identity;
mod jwt;
mod provider;
mod review;
mod session;
pub mod sign_in;
mod tokens;
mod verified;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::HeaderMap;

use credentials::BAD_CREDENTIALS;
pub use guesses::Guesses;
use identity::Grants;
pub use identity::{Identity, Visitor};
use jwt::JwtIssuers;
use provider::Rechecks;
pub use provider::{Challenge, Denial, Oidc};
pub use review::Reviewer;
pub use session::{Cookies, Keys, Proof, Session};
use verified::Verified;

use crate::config::{Access, AuthSection, Files, Problems, Role};
use crate::flink::ClusterName;
use crate::net::tls::{ClientCertificate, ClientVerifier};
use crate::service::rejection::{Reason, Rejection};

/// How long a JWT is taken without another look at its issuer's keys, in seconds.
const JWT_REMEMBERED_FOR: u64 = 60;

pub struct Auth {
    pub anonymous: Arc<Identity>,
    tokens: tokens::Tokens,
    audience: Option<String>,
    certificates: Option<Arc<ClientVerifier>>,
    issuers: JwtIssuers,
    pub oidc: Option<Arc<Oidc>>,
    pub keys: Keys,
    pub has_a_shared_key: bool,
    /// In seconds.
    session_lifetime: u64,
    grants: Grants,
    jwts: Verified,
    sessions: Verified,
    rechecks: Rechecks,
    /// There is some way to log in, or no way in without.
    checks_credentials: bool,
    /// Browsers may hold credentials for this gateway, also ones that a reload has turned off.
    pub has_logins: bool,
    pub takes_tokens: bool,
    pub trusts_cluster_pages: bool,
}

impl Auth {
    /// Without a section every caller is an admin; validation keeps such a gateway on loopback.
    /// Nothing but the issuers' public keys is taken over from `earlier`.
    pub fn load(
        access: &Access,
        files: &mut Files,
        problems: &mut Problems,
        earlier: Option<&Self>,
    ) -> Self {
        let open = AuthSection {
            anonymous: Some(Role::Admin),
            ..AuthSection::default()
        };
        let (section, trust) = (
            access.section.as_ref().unwrap_or(&open),
            access.section.as_ref().and(access.client_trust.as_ref()),
        );
        let audience = section
            .service_accounts
            .as_ref()
            .map(|accounts| accounts.audience.clone());
        let takes_tokens =
            !section.tokens.is_empty() || audience.is_some() || !section.jwt.is_empty();
        let grants = Grants::new(section, takes_tokens || section.oidc.is_some());
        let anonymous = grants.identity(identity::ANONYMOUS.into(), &[]);
        let known: Vec<_> = earlier.map(Self::all_issuers).unwrap_or_default();
        let oidc = section.oidc.as_ref().and_then(|oidc| {
            let off = |error: anyhow::Error| {
                problems.add_lockout(
                    &["auth", "oidc"],
                    format_args!("{error:#}. Its users are signed out"),
                );
            };
            Oidc::load(oidc, files, &known).map_err(off).ok()
        });
        let checks_credentials =
            anonymous.can_sign_in || trust.is_some() || anonymous.best_role().is_none();
        Self {
            checks_credentials,
            has_logins: checks_credentials || access.had_logins,
            takes_tokens,
            trusts_cluster_pages: section.trust_cluster_pages,
            tokens: tokens::load(&section.tokens, &grants, files, problems),
            // Loading the server's own TLS reports a file that cannot be read.
            certificates: trust.and_then(|trust| ClientVerifier::load(trust, files).ok()),
            issuers: JwtIssuers::load(&section.jwt, files, problems, &known),
            oidc: oidc.map(Arc::new),
            keys: if access.sessions_are_off {
                Keys::default()
            } else {
                Keys::load(&section.session, files, problems)
            },
            has_a_shared_key: section.session.key_file.is_some(),
            session_lifetime: section.session.lifetime.0.as_secs(),
            jwts: Verified::default(),
            sessions: Verified::default(),
            rechecks: Rechecks::default(),
            anonymous,
            audience,
            grants,
        }
    }

    fn all_issuers(&self) -> Vec<Arc<provider::Issuer>> {
        let for_programs = self.issuers.0.iter().map(|(_, issuer)| issuer.clone());
        for_programs
            .chain(self.oidc.iter().map(|oidc| oidc.issuer.clone()))
            .collect()
    }

    /// A token counts before a certificate. Bad credentials are refused, never taken as none.
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        certificate: Option<&ClientCertificate>,
        reviewer: &Reviewer,
    ) -> Result<Arc<Identity>, Rejection> {
        if !self.checks_credentials {
            return Ok(self.anonymous.clone());
        }
        let Some(token) = credentials::token_in(headers)? else {
            let Some(certificate) = certificate else {
                return Ok(self.anonymous.clone());
            };
            if !self
                .certificates
                .as_ref()
                .is_some_and(|verifier| certificate.is_trusted_by(verifier))
            {
                return Err(BAD_CREDENTIALS);
            }
            return Ok(self.grants.identity(
                format!("cert:{}", certificate.common_name),
                &certificate.organizations,
            ));
        };
        self.identify_token(&token, reviewer).await
    }

    pub async fn identify_token(
        &self,
        token: &[u8],
        reviewer: &Reviewer,
    ) -> Result<Arc<Identity>, Rejection> {
        let has_issuers = !self.issuers.0.is_empty();
        // A JWT is looked for first, since it is long to fingerprint.
        let remembered = has_issuers.then(|| self.jwts.get(token, None)).flatten();
        if let Some(identity) =
            remembered.or_else(|| self.tokens.get(&fingerprint::fingerprint(token)).cloned())
        {
            return Ok(identity);
        }
        if has_issuers && let Some((subject, expiry)) = Box::pin(self.issuers.verify(token)).await?
        {
            let identity = self.grants.identity(subject, &[]);
            self.jwts.insert(
                token,
                None,
                &identity,
                expiry.min(now() + JWT_REMEMBERED_FOR),
            );
            return Ok(identity);
        }
        let audience = self.audience.as_deref().ok_or(BAD_CREDENTIALS)?;
        let account = Box::pin(reviewer.review(token, audience)).await?;
        Ok(self
            .grants
            .identity(account.subject.clone(), &account.groups))
    }

    /// `cluster` must be one that the caller named or can see, so that the text confirms no hidden one.
    pub fn refusal(&self, identity: &Identity, needed: Role, cluster: Option<&str>) -> Rejection {
        let (role, place) = match cluster {
            Some(name) if ClusterName::is_valid(name) => {
                (identity.role_on(name), format!("on cluster {name}"))
            }
            Some(_) => (None, "on this cluster".into()),
            None if identity.best_role().is_some() => (identity.best_role(), "at most".into()),
            None => (None, "on any cluster".into()),
        };
        let role = role.map_or("no role".into(), |role| format!("the {role} role"));
        let facts = format!(
            "{} has {role} {place}, and this request needs the {needed} role",
            identity.name
        );
        if self.checks_credentials && identity.is_anonymous() {
            let fix = "; sign in at /auth/login, or send a token as Bearer or as the Basic password, or a client certificate";
            Rejection::new(401, Reason::LoginRequired, facts + fix)
        } else {
            Rejection::new(
                403,
                Reason::Forbidden,
                facts + "; ask whoever runs the gateway for a grant in auth.grants",
            )
        }
    }
}

/// In seconds since 1970, as replicas and providers can agree on it.
pub fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}

/// 128 bits, fit for a URL or a cookie.
pub fn random_text() -> String {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Stands for a secret in a URL, where it may be logged.
pub fn digest_text(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(fingerprint::fingerprint(secret.as_bytes()))
}
