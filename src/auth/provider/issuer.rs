//! An issuer's discovery document and keys, and the check of a JWT against them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::{Claims, Denial};
use crate::config::{Files, IssuerUrl};
use crate::net::https::{Https, in_time};
use crate::net::tls::Connector;

/// However many unknown keys callers name, fetches start at least this far apart.
const APART: Duration = Duration::from_secs(3);
/// After this, keys are fetched again at their next use, so that a withdrawn one stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long a request waits for that, before it goes on with the keys that are known.
const WAIT_FOR_FRESH: Duration = Duration::from_secs(2);
const CLOCK_SKEW: u64 = 30;
const MOST_KEYS: usize = 64;

#[derive(Deserialize)]
pub(super) struct Endpoints {
    issuer: String,
    jwks_uri: Url,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub userinfo_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub(super) struct Published {
    pub endpoints: Endpoints,
    /// Each with its id.
    keys: Vec<(Option<String>, DecodingKey)>,
}

type Fetch = Shared<BoxFuture<'static, Result<Arc<Published>, Denial>>>;

pub struct Issuer {
    pub url: IssuerUrl,
    pub(super) https: Https,
    pub(super) control_thread: Handle,
    known: ArcSwapOption<Published>,
    /// The latest, and when it starts.
    fetch: Mutex<Option<(Instant, Fetch)>>,
}

impl Issuer {
    /// Takes over one of `earlier` if it is the same, so that its keys outlive a reload. Call it on the control thread.
    pub fn load(
        url: &IssuerUrl,
        ca_file: Option<&Path>,
        files: &mut Files,
        earlier: &[Arc<Self>],
    ) -> Result<Arc<Self>> {
        let https = Https::new(Connector::trusting(ca_file, files)?);
        let same = earlier
            .iter()
            .find(|issuer| issuer.url == *url && issuer.https == https)
            .cloned();
        Ok(same.unwrap_or_else(|| {
            let (known, fetch) = Default::default();
            Arc::new(Self {
                url: url.clone(),
                https,
                control_thread: Handle::current(),
                known,
                fetch,
            })
        }))
    }

    /// Checks signature, issuer, audience and times.
    pub async fn verify(self: &Arc<Self>, token: &str, audience: &str) -> Result<Claims, Denial> {
        let arrived = Instant::now();
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.crit.is_none());
        let header = header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or(Denial::Refused("is not signed with RSA, ECDSA or Ed25519"))?;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW, true);
        validation.set_issuer(&[self.url.as_str()]);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);

        let known = self.published().await?.check(token, &header, &validation);
        match known {
            Some(outcome) => outcome,
            None => {
                let fresh = self.fetch_after(arrived).await?;
                let unknown = Denial::Refused("is not signed with a key that its issuer publishes");
                fresh
                    .check(token, &header, &validation)
                    .unwrap_or(Err(unknown))
            }
        }
    }

    /// What is known, even if the issuer is away now.
    pub(super) async fn published(self: &Arc<Self>) -> Result<Arc<Published>, Denial> {
        let now = Instant::now();
        let Some(known) = self.known.load_full() else {
            return self.fetch_after(now).await;
        };
        let fetched = timeout(
            WAIT_FOR_FRESH,
            self.fetch_after(now.checked_sub(FRESH_FOR).unwrap_or(now)),
        )
        .await;
        Ok(fetched.ok().and_then(Result::ok).unwrap_or(known))
    }

    /// A fetch that starts no earlier than `moment`. All who ask before it starts share it.
    fn fetch_after(self: &Arc<Self>, moment: Instant) -> Fetch {
        let mut latest = self.fetch.lock();
        let start = match &*latest {
            Some((start, fetch)) if *start >= moment => return fetch.clone(),
            Some((start, _)) => Instant::now().max(*start + APART),
            None => Instant::now(),
        };
        let this = self.clone();
        let task = self.control_thread.spawn(async move {
            sleep_until(start).await;
            let fetched = in_time(this.download()).await;
            let published =
                Arc::new(fetched.map_err(|error| Denial::unavailable(this.url.as_str(), &error))?);
            this.known.store(Some(published.clone()));
            Ok(published)
        });
        latest
            .insert((
                start,
                task.map(|done| done.unwrap_or(Err(Denial::Unavailable)))
                    .boxed()
                    .shared(),
            ))
            .1
            .clone()
    }

    async fn download(&self) -> Result<Published> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let own = self.url.as_str();
        let document = format!(
            "{}/.well-known/openid-configuration",
            own.trim_end_matches('/')
        );
        let endpoints: Endpoints = self.https.get(&document).await?;
        ensure!(
            endpoints.issuer == own,
            "it calls itself {:?}; write exactly that as `issuer`",
            endpoints.issuer
        );
        let Endpoints {
            authorization_endpoint,
            token_endpoint,
            userinfo_endpoint,
            revocation_endpoint,
            ..
        } = &endpoints;
        let optional = [
            authorization_endpoint,
            token_endpoint,
            userinfo_endpoint,
            revocation_endpoint,
        ];
        for url in optional.into_iter().flatten().chain([&endpoints.jwks_uri]) {
            let is_private =
                url.scheme() == "https" || !own.starts_with("https:") && IssuerUrl::is_private(url);
            ensure!(is_private, "its endpoint {url} is not https");
        }
        let set: KeySet = self.https.get(endpoints.jwks_uri.as_str()).await?;
        // One key of a kind that is not known here must not spoil the others.
        let keys = set.keys.into_iter().filter_map(|key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            let signs = key
                .common
                .public_key_use
                .as_ref()
                .is_none_or(|usage| *usage == PublicKeyUse::Signature);
            Some((
                key.common.key_id.clone(),
                DecodingKey::from_jwk(&key).ok().filter(|_| signs)?,
            ))
        });
        Ok(Published {
            keys: keys.take(MOST_KEYS).collect(),
            endpoints,
        })
    }
}

impl Published {
    /// `None` if it may be signed with a key that is not among these.
    fn check(
        &self,
        token: &str,
        header: &Header,
        validation: &Validation,
    ) -> Option<Result<Claims, Denial>> {
        let named = self
            .keys
            .iter()
            .filter(|(id, _)| header.kid.is_none() || *id == header.kid);
        let mut outcomes = named
            .filter(|(_, key)| key.family() == header.alg.family())
            .map(|(_, key)| {
                let cause = match jsonwebtoken::decode(token, key, validation)
                    .map_err(|error| error.into_kind())
                {
                    Ok(verified) => return Some(Ok(verified.claims)),
                    Err(ErrorKind::InvalidSignature) if header.kid.is_none() => return None,
                    Err(ErrorKind::InvalidSignature) => "has a wrong signature",
                    Err(ErrorKind::ExpiredSignature) => "has expired",
                    Err(ErrorKind::ImmatureSignature) => "is not valid yet",
                    Err(ErrorKind::InvalidAudience) => "was made for another audience",
                    Err(ErrorKind::InvalidIssuer) => "is from another issuer",
                    Err(_) => "is malformed, or lacks one of iss, sub, aud and exp",
                };
                Some(Err(Denial::Refused(cause)))
            });
        outcomes.find_map(|outcome| outcome)
    }
}
