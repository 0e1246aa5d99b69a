//! JWTs from the issuers in `auth.jwt`.

use std::sync::Arc;

use super::clock::Timestamp;
use super::provider::{Claims, Denial, Issuer};
use crate::config::{Files, JwtEntry, Problems};
use crate::service::rejection::{Reason, Rejection};

const UNAVAILABLE: Rejection = Rejection::fixed(
    503,
    Reason::IssuerUnavailable,
    "the key that signed the token is not known, and its issuer does not respond; try again, or see the gateway's log",
);

pub(super) struct Jwt {
    pub subject: String,
    pub expiry: Timestamp,
}

pub(super) struct JwtIssuers(pub Vec<(JwtEntry, Arc<Issuer>)>);

impl JwtIssuers {
    pub fn load(
        entries: &[JwtEntry],
        files: &mut Files,
        problems: &mut Problems,
        earlier: &[Arc<Issuer>],
    ) -> Self {
        let mut issuers = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            match Issuer::load(&entry.issuer, entry.ca_file.as_deref(), files, earlier) {
                Ok(issuer) => issuers.push((entry.clone(), issuer)),
                Err(error) => {
                    let key = ["auth", "jwt", &index.to_string(), "ca_file"];
                    problems
                        .add_lockout(&key, format_args!("{error:#}. jwt:{} is off", entry.name));
                }
            }
        }
        Self(issuers)
    }

    /// `None` if it does not claim to be from one of these issuers.
    pub async fn verify(&self, token: &[u8]) -> Result<Option<Jwt>, Rejection> {
        let token = str::from_utf8(token).unwrap_or_default();
        let Some((entry, issuer)) = self.pick(token) else {
            return Ok(None);
        };
        let refusal = |cause| {
            Rejection::new(
                401,
                Reason::BadCredentials,
                format!("the JWT {cause}; get a new one"),
            )
        };
        let claims =
            issuer
                .verify(token, &entry.audience)
                .await
                .map_err(|denial| match denial {
                    Denial::Refused(cause) => refusal(cause),
                    Denial::Unavailable => UNAVAILABLE,
                })?;
        let sub = claims
            .name("sub")
            .ok_or_else(|| refusal("has no usable sub"))?;
        let expiry = claims
            .get("exp")
            .and_then(|time| time.as_f64())
            .unwrap_or_default();
        Ok(Some(Jwt {
            subject: format!("jwt:{}:{sub}", entry.name),
            expiry: Timestamp::from_seconds(expiry as u64),
        }))
    }

    /// What the token says of itself only chooses whose keys must vouch for it.
    fn pick(&self, token: &str) -> Option<&(JwtEntry, Arc<Issuer>)> {
        let claims: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        let audiences = claims.list("aud").unwrap_or_default();
        let mut named = self
            .0
            .iter()
            .filter(|(entry, _)| claims.name("iss") == Some(entry.issuer.as_str()));
        named
            .clone()
            .find(|(entry, _)| audiences.contains(&entry.audience))
            .or_else(|| named.next())
    }
}
