//! Finds out whose a session is, and whether it still holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::authenticator::Auth;
use super::clock::Timestamp;
use super::identity::Identity;
use super::provider::{Denial, Oidc, User};
use super::review::Reviewer;
use super::session::{Cookies, Credential, Delegation, Session};
use crate::service::rejection::{Reason, Rejection};

/// While the session can go on without the provider, a request waits only this long for it.
const WAIT_IN_GRACE: Duration = Duration::from_secs(2);
/// How long a session that began with a token is taken without another look at that token.
const TOKEN_REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// How long it stays news that the provider did not respond.
const OUTAGE_REMEMBERED_FOR: Duration = Duration::from_secs(15);
/// A cookie on the gateway's origin that holds this news.
const PROVIDER_DOWN: &str = "provider-down";
/// A cookie on the gateway's origin that names the tab which is spending the refresh token.
pub(super) const RENEWING: &str = "renewing";

/// Of a longer list of groups, only those that the grants name are kept.
const GROUP_BYTES: usize = 1024;
/// The same for the groups and the provider's token together, so that the response that sets the
/// cookie fits nginx's default buffer of 4 KiB.
const GROUP_AND_TOKEN_BYTES: usize = 2000;

const ENDED: Rejection = Rejection::fixed(
    401,
    Reason::SessionEnded,
    "the session has ended; sign in again at /auth/login",
);
const RENEWAL_DUE: Rejection = Rejection::fixed(
    401,
    Reason::RenewalDue,
    "the session must be renewed; open /auth/login",
);
const UNAVAILABLE: Rejection = Rejection::fixed(
    503,
    Reason::IssuerUnavailable,
    "the identity provider does not respond, so the session cannot be checked; \
     try again, or see the gateway's log",
);

/// What a request is for, as far as its session cares.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    /// A browser opens a page, so it can be sent through `/auth/login` and back.
    Page,
    /// A script, style or image of Flink's UI. It holds no secret, and no page would ask again.
    UiFile,
    Other,
}

/// When the provider is asked, and for how long it is waited for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recheck {
    /// Unless a tab is asking just now, and the session can go on meanwhile.
    WhenDue,
    /// Also in the last quarter of the interval, so that the session is good for a while yet.
    Early,
    /// The same, and nobody is looking, so even a slow provider's new token reaches the browser.
    InBackground,
}

/// A session that holds.
pub(super) struct Resumed {
    pub identity: Arc<Identity>,
    /// As it is now, after any recheck.
    pub session: Session,
    /// When it needs another check.
    pub until: Timestamp,
    /// The provider was to be asked, and did not respond.
    pub is_provider_down: bool,
}

/// Where a session stands, as far as that is known without asking anyone.
pub(super) struct Schedule {
    pub valid_until: Timestamp,
    pub renew_at: Timestamp,
    pub is_provider_down: bool,
}

/// `cluster` is the cluster whose origin it is, or `None` on the gateway's own.
impl Auth {
    /// `None` if the cookies hold no session. A renewed one is written to them.
    pub async fn identify_session(
        &self,
        cookies: &mut Cookies,
        cluster: Option<&str>,
        kind: RequestKind,
        reviewer: &Reviewer,
    ) -> Result<Option<Arc<Identity>>, Rejection> {
        let Some(key) = self
            .sessions
            .cache_key(cookies, cluster)
            .filter(|_| self.checks_credentials)
        else {
            return Ok(None);
        };
        if let Some(identity) = self.verified_sessions.get(&key) {
            return Ok(Some(identity));
        }
        let session = self.sessions.read(cookies, cluster).ok_or(ENDED)?;
        // There, tabs take turns to spend the refresh token.
        if kind == RequestKind::Page
            && self.spends_refresh_token(&session, Recheck::WhenDue)
            && !knows_of_outage(cookies)
            && !self.leaves_it_to_another_tab(&session, cookies)
        {
            return Err(RENEWAL_DUE);
        }
        let resumed =
            Box::pin(self.resume(session, kind, Recheck::WhenDue, cookies, reviewer)).await?;
        // A browser that missed the renewal must get it again.
        if !cookies.has_changes() {
            self.verified_sessions
                .insert(&key, &resumed.identity, resumed.until);
        }
        Ok(Some(resumed.identity))
    }

    /// Whose session the cookies hold, whatever it is now worth. It has no groups, and is only to
    /// be shown.
    pub fn owner_of_session(
        &self,
        cookies: &Cookies,
        cluster: Option<&str>,
    ) -> Option<Arc<Identity>> {
        let session = self.sessions.read(cookies, cluster)?;
        Some(self.grants.identity(&session.subject, &[]))
    }

    pub(super) async fn resume(
        &self,
        mut session: Session,
        kind: RequestKind,
        recheck: Recheck,
        cookies: &mut Cookies,
        reviewer: &Reviewer,
    ) -> Result<Resumed, Rejection> {
        let mut is_provider_down = false;
        if self.is_due(&session, recheck) {
            let is_waiting =
                recheck == Recheck::WhenDue && self.leaves_it_to_another_tab(&session, cookies);
            is_provider_down =
                is_waiting || !self.ask_provider(&mut session, recheck, cookies).await?;
        }
        let (identity, until) = match &session.credential {
            Credential::Token(token) => {
                let identity = match self.identify_token(token.as_bytes(), reviewer).await {
                    Err(rejection) if rejection.status == 401 => return Err(ENDED),
                    outcome => outcome?,
                };
                (identity, Timestamp::now() + TOKEN_REMEMBERED_FOR)
            }
            Credential::Provider { user, .. } => {
                let oidc = self.provider(user.provider)?;
                if oidc.end_of_grace(user.checked_at).has_passed() {
                    return Err(UNAVAILABLE);
                }
                let identity = self.grants.identity(&session.subject, &user.groups);
                (identity, user.checked_at + oidc.recheck_interval)
            }
            Credential::Delegated(delegation) => {
                let until = self.check_delegation(delegation, kind)?;
                (
                    self.grants.identity(&session.subject, &delegation.groups),
                    until,
                )
            }
        };
        Ok(Resumed {
            identity,
            until: until.min(self.sessions.end_of(&session)),
            session,
            is_provider_down,
        })
    }

    /// Whether resuming it would use a token that may work only once.
    pub(super) fn spends_refresh_token(&self, session: &Session, recheck: Recheck) -> bool {
        let has_one = matches!(&session.credential, Credential::Provider { user, .. } if user.has_refresh_token());
        has_one && self.is_due(session, recheck)
    }

    fn leaves_it_to_another_tab(&self, session: &Session, cookies: &Cookies) -> bool {
        let Credential::Provider { user, .. } = &session.credential else {
            return false;
        };
        let is_in_grace = |oidc: &Arc<Oidc>| !oidc.end_of_grace(user.checked_at).has_passed();
        cookies.get(RENEWING).is_some() && self.provider(user.provider).is_ok_and(is_in_grace)
    }

    fn is_due(&self, session: &Session, recheck: Recheck) -> bool {
        let Credential::Provider {
            user,
            groups_chosen_for,
        } = &session.credential
        else {
            return false;
        };
        let Ok(oidc) = self.provider(user.provider) else {
            return false;
        };
        let due_at = match recheck {
            Recheck::WhenDue => user.checked_at + oidc.recheck_interval,
            Recheck::Early | Recheck::InBackground => user.checked_at + oidc.renewal_interval(),
        };
        // A grant may now name a group that was left out.
        let lacks_groups =
            groups_chosen_for.is_some_and(|digest| digest != self.grants.groups_digest);
        due_at.has_passed() || lacks_groups
    }

    /// Writes what the provider says to the session and its cookie. False if it did not say
    /// whether the user may go on.
    async fn ask_provider(
        &self,
        session: &mut Session,
        recheck: Recheck,
        cookies: &mut Cookies,
    ) -> Result<bool, Rejection> {
        let Credential::Provider { user, .. } = &session.credential else {
            return Ok(true);
        };
        let oidc = self.provider(user.provider)?;
        let asking = oidc.recheck(user);
        let outcome = if recheck == Recheck::InBackground
            || oidc.end_of_grace(user.checked_at).has_passed()
        {
            asking.await
        } else {
            timeout(WAIT_IN_GRACE, asking)
                .await
                .unwrap_or(Err(Denial::Unavailable))
        };
        let has_answered = match outcome {
            Ok(rechecked) => {
                let is_confirmed = rechecked.is_confirmed();
                session.credential = self.credential_of(rechecked);
                self.sessions.update(session, None, cookies)?;
                is_confirmed
            }
            Err(Denial::Unavailable) => false,
            Err(Denial::Refused(_)) => return Err(ENDED),
        };
        if !has_answered {
            note_outage(cookies);
        } else if knows_of_outage(cookies) {
            cookies.remove(PROVIDER_DOWN);
        }
        Ok(has_answered)
    }

    /// Gives the time until which it holds.
    fn check_delegation(
        &self,
        delegation: &Delegation,
        kind: RequestKind,
    ) -> Result<Timestamp, Rejection> {
        let oidc = self.provider(delegation.provider)?;
        let schedule = schedule_of(delegation, oidc);
        match kind {
            _ if !schedule.valid_until.has_passed() => Ok(schedule.valid_until),
            RequestKind::Page => Err(RENEWAL_DUE),
            RequestKind::UiFile if !oidc.end_of_grace(delegation.checked_at).has_passed() => {
                Ok(schedule.valid_until)
            }
            _ if schedule.is_provider_down => Err(UNAVAILABLE),
            _ => Err(ENDED),
        }
    }

    /// `None` for a session that no provider has a say in.
    pub(super) fn schedule(
        &self,
        session: &Session,
        cookies: &Cookies,
    ) -> Result<Option<Schedule>, Rejection> {
        Ok(match &session.credential {
            Credential::Token(_) => None,
            Credential::Delegated(delegation) => {
                Some(schedule_of(delegation, self.provider(delegation.provider)?))
            }
            Credential::Provider { user, .. } => {
                let oidc = self.provider(user.provider)?;
                let renew_at = user.checked_at + oidc.renewal_interval();
                let is_provider_down = renew_at.has_passed() && knows_of_outage(cookies);
                let valid_until = if is_provider_down {
                    oidc.end_of_grace(user.checked_at)
                } else {
                    user.checked_at + oidc.recheck_interval
                };
                Some(Schedule {
                    valid_until,
                    renew_at,
                    is_provider_down,
                })
            }
        })
    }

    /// What the gateway's own origin keeps of a user.
    pub(super) fn credential_of(&self, mut user: User) -> Credential {
        let size = size_of_groups(&user.groups);
        let is_long = size > GROUP_BYTES || size + user.token().len() > GROUP_AND_TOKEN_BYTES;
        if is_long {
            user.groups = self.grants.groups_that_count(&user.groups, None);
        }
        let lacks_some = is_long || !user.are_groups_known;
        Credential::Provider {
            user,
            groups_chosen_for: lacks_some.then_some(self.grants.groups_digest),
        }
    }

    /// What a cluster's origin gets of a session. The provider's token stays behind.
    pub(super) fn delegate(
        &self,
        session: &Session,
        cluster: &str,
        is_provider_down: bool,
    ) -> Session {
        let Credential::Provider { user, .. } = &session.credential else {
            return session.clone();
        };
        let groups = if size_of_groups(&user.groups) > GROUP_BYTES {
            self.grants.groups_that_count(&user.groups, Some(cluster))
        } else {
            user.groups.clone()
        };
        let delegation = Delegation {
            groups,
            provider: user.provider,
            checked_at: user.checked_at,
            provider_down_at: is_provider_down.then(Timestamp::now),
        };
        Session {
            credential: Credential::Delegated(delegation),
            ..session.clone()
        }
    }

    /// The provider, if its settings are still those under which it vouched for a session.
    fn provider(&self, digest: u64) -> Result<&Arc<Oidc>, Rejection> {
        self.oidc
            .as_ref()
            .filter(|oidc| oidc.digest == digest)
            .ok_or(ENDED)
    }
}

pub(super) fn note_outage(cookies: &mut Cookies) {
    cookies.set(PROVIDER_DOWN, "1", OUTAGE_REMEMBERED_FOR);
}

fn knows_of_outage(cookies: &Cookies) -> bool {
    cookies.get(PROVIDER_DOWN).is_some()
}

fn schedule_of(delegation: &Delegation, oidc: &Oidc) -> Schedule {
    let checked_at = delegation.checked_at;
    let valid_until = match delegation.provider_down_at {
        None => checked_at + oidc.recheck_interval,
        Some(asked_at) => oidc
            .end_of_grace(checked_at)
            .min(asked_at + oidc.recheck_interval),
    };
    Schedule {
        valid_until,
        renew_at: checked_at + oidc.renewal_interval(),
        is_provider_down: delegation
            .provider_down_at
            .is_some_and(|at| at.age() < OUTAGE_REMEMBERED_FOR),
    }
}

/// As JSON.
fn size_of_groups(groups: &[String]) -> usize {
    groups.iter().map(|group| group.len() + 3).sum()
}
