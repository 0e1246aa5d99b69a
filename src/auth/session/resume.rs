//! Finds out whose a session is, and whether it still holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::super::provider::Denial;
use super::super::{Auth, Identity, Reviewer, now};
use super::{Cookies, Proof, Session};
use crate::service::rejection::{Reason, Rejection};

/// While the provider is away, a session lasts this many recheck intervals from its last check.
const GRACE: u64 = 3;
/// Within that time, a request waits only this long for the provider.
const WAIT_IN_GRACE: Duration = Duration::from_secs(2);

const ENDED: Rejection = Rejection::fixed(
    401,
    Reason::SessionEnded,
    "the session has ended; sign in again at /auth/login",
);
const UNAVAILABLE: Rejection = Rejection::fixed(
    503,
    Reason::IssuerUnavailable,
    "the identity provider does not respond, so the session cannot be checked; try again, or see the gateway's log",
);

impl Auth {
    /// `None` if the cookies hold no session. A renewed one is written to them.
    pub async fn identify_session(
        &self,
        cookies: &mut Cookies,
        cluster: Option<&str>,
        reviewer: &Reviewer,
    ) -> Result<Option<Arc<Identity>>, Rejection> {
        let Some(text) = Session::text_in(cookies).filter(|_| self.has_logins) else {
            return Ok(None);
        };
        if let Some(identity) = self.sessions.get(&text, cluster) {
            return Ok(Some(identity));
        }
        let (identity, _, until) = Box::pin(self.resume(cookies, cluster, reviewer)).await?;
        // A browser that missed the renewal must get it again.
        if !cookies.has_changes() {
            self.sessions.insert(&text, cluster, &identity, until);
        }
        Ok(Some(identity))
    }

    /// Also gives the session as it is now, and until when it needs no further check.
    pub async fn resume(
        &self,
        cookies: &mut Cookies,
        cluster: Option<&str>,
        reviewer: &Reviewer,
    ) -> Result<(Arc<Identity>, Session, u64), Rejection> {
        let mut session = self.open_session(cookies, cluster).ok_or(ENDED)?;
        if let Some(renewed) = self.recheck(&session.proof).await? {
            session.proof = renewed;
            self.store(&session, cluster, cookies)?;
        }
        let (identity, until) = match &session.proof {
            Proof::Token(token) => {
                let identity = self.identify_token(token.as_bytes(), reviewer).await;
                (
                    identity.map_err(|rejection| {
                        if rejection.status == 401 {
                            ENDED
                        } else {
                            rejection
                        }
                    })?,
                    now() + 5,
                )
            }
            Proof::User { standing, .. } => {
                let interval = self.oidc.as_ref().map_or(0, |oidc| oidc.recheck_interval);
                (
                    self.grants
                        .identity(standing.subject.clone(), &standing.groups),
                    standing.checked_at + interval,
                )
            }
        };
        let until = until.min(self.end_of(&session));
        Ok((identity, session, until))
    }

    /// A new proof, if it was time to ask the provider.
    async fn recheck(&self, proof: &Proof) -> Result<Option<Proof>, Rejection> {
        let Proof::User {
            standing,
            shortened_for,
        } = proof
        else {
            return Ok(None);
        };
        let oidc = self
            .oidc
            .as_ref()
            .filter(|oidc| oidc.digest == standing.provider)
            .ok_or(ENDED)?;
        let age = now().saturating_sub(standing.checked_at);
        // A grant may now name a group that was left out.
        if age < oidc.recheck_interval
            && shortened_for.is_none_or(|digest| digest == self.grants.groups_digest)
        {
            return Ok(None);
        }
        let (recheck, is_in_grace) = (
            self.rechecks.of(oidc, standing),
            age < GRACE * oidc.recheck_interval,
        );
        let outcome = match is_in_grace {
            true => timeout(WAIT_IN_GRACE, recheck)
                .await
                .unwrap_or(Err(Denial::Unavailable)),
            false => recheck.await,
        };
        match outcome {
            Ok(standing) => Ok(Some(self.proof_of(standing))),
            Err(Denial::Refused(_)) => Err(ENDED),
            Err(Denial::Unavailable) if is_in_grace => Ok(None),
            Err(Denial::Unavailable) => Err(UNAVAILABLE),
        }
    }
}
