//! Who is calling, and what they may do.

mod credentials;
mod identity;
mod review;

use std::sync::Arc;

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use identity::Grants;
pub use identity::Identity;
pub use review::Reviewer;

use crate::config::{Config, Files, Problems, Role};
use crate::tls::Holder;

/// Tokens are compared by hash, so that not even their length shows in the time taken.
type Fingerprint = [u8; 32];

fn fingerprint(token: &[u8]) -> Fingerprint {
    digest(&SHA256, token).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denied {
    LoginRequired(Role),
    BadCredentials,
    Forbidden(Role),
    ReviewUnavailable,
}

pub struct Auth {
    anonymous: Arc<Identity>,
    tokens: Vec<(Fingerprint, Arc<Identity>)>,
    audience: Option<String>,
    grants: Grants,
    /// There is some way to log in.
    pub has_logins: bool,
    pub trusts_cluster_pages: bool,
}

impl Auth {
    pub fn load(config: &Config, files: &mut Files, problems: &mut Problems) -> Self {
        let mut section = config.auth.clone().unwrap_or_default();
        if config.auth.is_none() {
            // Validation keeps such a gateway on loopback.
            section.anonymous = Some(Role::Admin);
        }
        let grants = Grants::new(&section);
        let mut tokens = Vec::new();
        for (index, token) in section.tokens.iter().enumerate() {
            let read = files.secret(&token.token_file).and_then(|text| {
                let (text, taken) = (text.trim(), |print| tokens.iter().any(|(other, _)| *other == print));
                if text.is_empty() || !text.bytes().all(|b| b.is_ascii_graphic()) {
                    Err("must hold one token of printable ASCII, with no spaces".into())
                } else if taken(fingerprint(text.as_bytes())) {
                    Err("holds the same token as another entry; give each its own".into())
                } else {
                    Ok(fingerprint(text.as_bytes()))
                }
            });
            match read {
                Ok(print) => tokens.push((print, grants.identity(format!("token:{}", token.name), &token.groups))),
                Err(message) => problems.add(&["auth", "tokens", &index.to_string(), "token_file"], message),
            }
        }
        let audience = section.service_accounts.map(|accounts| accounts.audience);
        let certificates = config.auth.is_some() && config.tls.as_ref().is_some_and(|tls| tls.asks_for_certificates());
        Self {
            anonymous: grants.identity(identity::ANONYMOUS.into(), &[]),
            has_logins: !tokens.is_empty() || audience.is_some() || certificates,
            trusts_cluster_pages: section.trust_cluster_pages,
            tokens,
            audience,
            grants,
        }
    }

    /// A token counts before a certificate. Bad credentials are refused, never taken as none.
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        certificate: Option<&Holder>,
        reviewer: &Reviewer,
    ) -> Result<Arc<Identity>, Denied> {
        if !self.has_logins {
            return Ok(self.anonymous.clone());
        }
        let Some(token) = credentials::token_in(headers)? else {
            return Ok(certificate.map_or_else(
                || self.anonymous.clone(),
                |holder| {
                    self.grants.identity(
                        format!("cert:{}", holder.common_name.as_deref().unwrap_or_default()),
                        &holder.organizations,
                    )
                },
            ));
        };
        let print = fingerprint(&token);
        // Every entry is compared, whichever matches.
        if let Some((_, identity)) =
            self.tokens.iter().filter(|(known, _)| known.ct_eq(&print).into()).fold(None, |_, entry| Some(entry))
        {
            return Ok(identity.clone());
        }
        let audience = self.audience.as_deref().ok_or(Denied::BadCredentials)?;
        let account = Box::pin(reviewer.review(&token, audience)).await?;
        Ok(self.grants.identity(account.subject.clone(), &account.groups))
    }

    /// Decided by the name alone, so the answer is the same whether or not such a cluster exists.
    pub fn authorize(&self, identity: &Identity, cluster: &str, needed: Role) -> Result<(), Denied> {
        if identity.role_on(cluster) >= Some(needed) { Ok(()) } else { Err(self.refusal(identity, needed)) }
    }

    pub fn refusal(&self, identity: &Identity, needed: Role) -> Denied {
        if self.has_logins && identity.is_anonymous() {
            Denied::LoginRequired(needed)
        } else {
            Denied::Forbidden(needed)
        }
    }
}
