//! Signs a user in at an OpenID Connect provider, and later asks whether they may go on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::time::timeout;
use tracing::warn;
use url::Url;

use super::calls::Calls;
use super::claims::Claims;
use super::client::{Challenge, OauthClient, Prompt, Tokens};
use super::denial::Denial;
use super::issuer::Issuer;
use super::rechecks::{Outcome, RETRY_AFTER, Rechecks};
use super::user::{Token, User};
use crate::auth::clock::Timestamp;
use crate::auth::secrets::settings_digest;
use crate::config::{Files, OidcSection};
use crate::telemetry::LogThrottle;

const DEFAULT_RECHECK_INTERVAL: Duration = Duration::from_secs(120);
/// A session that cannot be checked for sure lasts this many recheck intervals.
const GRACE_INTERVALS: u32 = 3;
/// For claims that are only shown.
const WAIT_FOR_EXTRAS: Duration = Duration::from_secs(1);
const CANNOT_CHECK: Denial = Denial::Refused("can no longer be checked");

/// The claims that some grant depends on. A provider's failure to give any other stops nobody.
#[derive(Clone, Copy)]
pub struct NeededClaims {
    pub groups: bool,
    pub email: bool,
}

pub struct Oidc {
    pub issuer: Arc<Issuer>,
    /// Of the settings that give a session its meaning.
    pub digest: u64,
    pub recheck_interval: Duration,
    client: OauthClient,
    needed: NeededClaims,
    sign_in_calls: Calls,
    recheck_calls: Calls,
    revocation_calls: Calls,
    rechecks: Rechecks,
}

impl Oidc {
    pub fn load(
        section: &OidcSection,
        needed: NeededClaims,
        files: &mut Files,
        earlier: &[Arc<Issuer>],
    ) -> Result<Self> {
        let secret = section
            .client_secret_file
            .as_ref()
            .map(|file| files.secret(file));
        let secret = secret
            .transpose()
            .map_err(|cause| anyhow!("client_secret_file {cause}"))?;
        ensure!(secret.as_deref() != Some(""), "client_secret_file is empty");
        let issuer = Issuer::load(&section.issuer, section.ca_file.as_deref(), files, earlier)?;
        let recheck_interval = section
            .recheck_interval
            .map_or(DEFAULT_RECHECK_INTERVAL, |interval| interval.0);
        Ok(Self {
            digest: settings_digest([
                section.issuer.as_str(),
                section.client_id.as_str(),
                section.subject_claim.as_deref().unwrap_or_default(),
                section.groups_claim.as_deref().unwrap_or_default(),
            ]),
            recheck_interval,
            client: OauthClient {
                issuer: issuer.clone(),
                section: section.clone(),
                secret,
            },
            needed,
            sign_in_calls: Calls::to(&issuer),
            recheck_calls: Calls::to(&issuer),
            revocation_calls: Calls::to(&issuer),
            rechecks: Rechecks::new(renewal_interval(recheck_interval)),
            issuer,
        })
    }

    pub fn host(&self) -> &str {
        self.issuer
            .url
            .as_str()
            .split('/')
            .nth(2)
            .unwrap_or_default()
    }

    /// After this much, an open page has its session renewed, so that it never runs out.
    pub fn renewal_interval(&self) -> Duration {
        renewal_interval(self.recheck_interval)
    }

    pub fn end_of_grace(&self, checked_at: Timestamp) -> Timestamp {
        checked_at + self.recheck_interval.saturating_mul(GRACE_INTERVALS)
    }

    /// Where to send the browser.
    pub async fn begin(
        &self,
        challenge: &Challenge,
        state: &str,
        prompt: Prompt,
    ) -> Result<Url, Denial> {
        let url = self
            .client
            .authorization_url(challenge, state, prompt)
            .await;
        url.map_err(|error| Denial::of(self.issuer.url.as_str(), &error))
    }

    /// Gives the subject too. `network` is the caller's, who has no other name yet.
    pub async fn finish(
        self: &Arc<Self>,
        challenge: Challenge,
        code: String,
        network: &str,
    ) -> Result<(String, User), Denial> {
        let this = self.clone();
        let job = async move { this.sign_in(&challenge, &code).await };
        self.sign_in_calls.spawn(network, job.boxed()).await
    }

    /// Asks whether the user may still be signed in, and for their groups. If the provider gave a
    /// new token and then failed, the user has that token and the old `checked_at`.
    pub fn recheck(self: &Arc<Self>, user: &User) -> Outcome {
        let has_just_failed =
            !user.is_confirmed() && user.token_at.age() < RETRY_AFTER.min(self.renewal_interval());
        if has_just_failed {
            return ready(Err(Denial::Unavailable)).boxed();
        }
        self.rechecks.share(user, || {
            let this = self.clone();
            let asked = user.clone();
            let job = async move {
                match asked.token {
                    Token::Refresh(_) => this.recheck_by_refresh(asked).await,
                    Token::Access(_) => this.recheck_by_userinfo(asked).await,
                }
            };
            self.recheck_calls.spawn(&user.sub, job.boxed())
        })
    }

    /// Makes every copy of the session fail its next recheck. It goes on if the future is dropped.
    pub fn revoke(self: &Arc<Self>, user: &User) -> BoxFuture<'static, Result<(), Denial>> {
        if user.provider != self.digest {
            return ready(Ok(())).boxed();
        }
        let this = self.clone();
        let token = user.token().to_owned();
        let job = async move { this.client.revoke(&token).await };
        self.revocation_calls.spawn(&user.sub, job.boxed())
    }

    async fn sign_in(&self, challenge: &Challenge, code: &str) -> Result<(String, User)> {
        let tokens = self.client.redeem(code, challenge).await?;
        let mut claims = self
            .id_claims(&tokens)
            .await?
            .context("it gave no ID token")?;
        let has_our_nonce = claims.name("nonce") == Some(challenge.nonce().as_str());
        ensure!(has_our_nonce, Denial::Refused("has a wrong nonce"));
        let sub = claims
            .name("sub")
            .context("the ID token has no usable sub")?
            .to_owned();
        let access_token = tokens.access_token.context("it gave no access token")?;

        let subject_claim = &self.client.section.subject_claim;
        let lacks_name = self.name_in(&claims).is_none();
        let lacks_groups = self.groups_in(&claims).is_none();
        let mut are_groups_known = !lacks_groups;
        if lacks_name || lacks_groups {
            let is_needed = lacks_name && (subject_claim.is_some() || self.needed.email)
                || lacks_groups && self.needed.groups;
            if let Some(more) = self.userinfo(&access_token, &sub, is_needed).await? {
                claims.complete_with(more);
                are_groups_known = true;
            }
        }
        let name = self
            .name_in(&claims)
            .or(subject_claim.is_none().then_some(sub.as_str()));
        let subject = format!(
            "user:{}",
            name.ok_or(Denial::Refused("lacks the claim in subject_claim"))?
        );
        self.warn_of_gaps(&claims, tokens.refresh_token.is_some());

        let now = Timestamp::now();
        let user = User {
            sub,
            groups: self.groups_in(&claims).unwrap_or_default(),
            are_groups_known,
            provider: self.digest,
            checked_at: now,
            token_at: now,
            token: tokens
                .refresh_token
                .map_or(Token::Access(access_token), Token::Refresh),
        };
        Ok((subject, user))
    }

    async fn recheck_by_refresh(&self, mut user: User) -> Result<User> {
        let mut tokens = self.client.refresh(user.token()).await?;
        if let Some(rotated) = tokens.refresh_token.take() {
            user.token = Token::Refresh(rotated);
        }
        user.token_at = Timestamp::now();
        match self.groups_after_refresh(&tokens, &user).await {
            Ok(groups) => Ok(confirmed(user, groups)),
            Err(error) => match Denial::of(self.issuer.url.as_str(), &error) {
                // The old token is spent, so the new one must reach the browser all the same.
                Denial::Unavailable => Ok(user),
                refusal => Err(refusal.into()),
            },
        }
    }

    /// `None` if they are not known.
    async fn groups_after_refresh(
        &self,
        tokens: &Tokens,
        user: &User,
    ) -> Result<Option<Vec<String>>> {
        let claims = self.id_claims(tokens).await?;
        if let Some(claims) = &claims {
            ensure!(claims.name("sub") == Some(user.sub.as_str()), CANNOT_CHECK);
            if let Some(groups) = self.groups_in(claims) {
                return Ok(Some(groups));
            }
        }
        let userinfo = match &tokens.access_token {
            Some(token) => self.userinfo(token, &user.sub, self.needed.groups).await?,
            None => None,
        };
        if let Some(groups) = userinfo.as_ref().and_then(|claims| self.groups_in(claims)) {
            return Ok(Some(groups));
        }
        // The groups may be in ID tokens alone, and only a new sign-in then gets one.
        ensure!(
            claims.is_some() || user.groups.is_empty() || !self.needed.groups,
            CANNOT_CHECK
        );
        Ok(userinfo.map(|_| Vec::new()))
    }

    /// Some providers' userinfo only repeats what is in the token, even for a user who is gone.
    /// So this is believed for a short time, and then the browser passes through the provider.
    async fn recheck_by_userinfo(&self, user: User) -> Result<User> {
        let last_check = self.recheck_interval.saturating_mul(GRACE_INTERVALS - 1);
        ensure!(user.token_at.age() < last_check, CANNOT_CHECK);
        let claims = self
            .userinfo(user.token(), &user.sub, true)
            .await?
            .ok_or(CANNOT_CHECK)?;
        let groups = self.groups_in(&claims);
        ensure!(
            groups.is_some() || user.groups.is_empty() || !self.needed.groups,
            CANNOT_CHECK
        );
        Ok(confirmed(user, Some(groups.unwrap_or_default())))
    }

    async fn id_claims(&self, tokens: &Tokens) -> Result<Option<Claims>, Denial> {
        let Some(token) = &tokens.id_token else {
            return Ok(None);
        };
        let client_id = &self.client.section.client_id;
        let claims = self.issuer.verify(token, client_id).await?;
        match claims.get("azp") {
            Some(party) if party != client_id => {
                Err(Denial::Refused("was made for another client"))
            }
            _ => Ok(Some(claims)),
        }
    }

    /// Unless it `is_needed`, a provider that fails to give it counts as one that has none.
    async fn userinfo(
        &self,
        access_token: &str,
        sub: &str,
        is_needed: bool,
    ) -> Result<Option<Claims>> {
        let asking = self.client.userinfo(access_token);
        let claims = if is_needed {
            asking.await?
        } else {
            timeout(WAIT_FOR_EXTRAS, asking)
                .await
                .ok()
                .and_then(Result::ok)
                .flatten()
        };
        let is_this_users = claims
            .as_ref()
            .is_none_or(|claims| claims.name("sub") == Some(sub));
        ensure!(
            is_this_users,
            Denial::Refused("is for another user than the provider's userinfo")
        );
        Ok(claims)
    }

    fn name_in<'a>(&self, claims: &'a Claims) -> Option<&'a str> {
        match &self.client.section.subject_claim {
            Some(claim) => claims.name(claim),
            None => claims.verified_email(),
        }
    }

    fn groups_claim(&self) -> &str {
        self.client
            .section
            .groups_claim
            .as_deref()
            .unwrap_or("groups")
    }

    fn groups_in(&self, claims: &Claims) -> Option<Vec<String>> {
        claims.list(self.groups_claim())
    }

    /// Of what works, but not as whoever set it up would expect.
    fn warn_of_gaps(&self, claims: &Claims, has_refresh_token: bool) {
        static NO_REFRESH_TOKEN: LogThrottle = LogThrottle::new();
        static GROUPS_LEFT_OUT: LogThrottle = LogThrottle::new();
        if !has_refresh_token && NO_REFRESH_TOKEN.is_due() {
            warn!(
                "the identity provider gave no refresh token, so browsers pass through it every few \
                 minutes; most providers need offline_access in auth.oidc.scopes"
            );
        }
        let pointer = claims
            .get("_claim_names")
            .and_then(|names| names.get(self.groups_claim()));
        let is_left_out =
            self.groups_in(claims).is_none() && pointer.or(claims.get("hasgroups")).is_some();
        if is_left_out && GROUPS_LEFT_OUT.is_due() {
            warn!(
                sub = claims.name("sub"),
                "the identity provider sent a pointer in place of a user's groups, as Entra ID does \
                 above 200, so no grant to a group applies; use app roles and groups_claim: roles"
            );
        }
    }
}

fn renewal_interval(recheck_interval: Duration) -> Duration {
    recheck_interval / 4 * 3
}

fn confirmed(user: User, groups: Option<Vec<String>>) -> User {
    User {
        are_groups_known: groups.is_some(),
        groups: groups.unwrap_or_default(),
        checked_at: Timestamp::now(),
        ..user
    }
}
