//! An issuer's discovery document and keys, and the check of a JWT against them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwapOption;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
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

use super::claims::Claims;
use super::denial::Denial;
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

pub(super) struct Published {
    document: Document,
    /// Each with its id.
    keys: Vec<(Option<String>, DecodingKey)>,
}

/// The discovery document. A field is checked when it is used, since an issuer of JWTs alone may
/// have anything in the others.
struct Document {
    fields: Claims,
    is_https: bool,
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
    /// Takes over one of `earlier` if it is the same, so that its keys outlive a reload. Call it on
    /// the control thread.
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
            Arc::new(Self {
                url: url.clone(),
                https,
                control_thread: Handle::current(),
                known: ArcSwapOption::empty(),
                fetch: Mutex::default(),
            })
        }))
    }

    /// Checks signature, issuer, audience and times.
    pub async fn verify(self: &Arc<Self>, token: &str, audience: &str) -> Result<Claims, Denial> {
        let arrived = Instant::now();
        let header = header_of(token)?;
        let mut validation = Validation::new(header.alg);
        validation.leeway = CLOCK_SKEW;
        validation.validate_nbf = true;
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

    /// What is known, even if the issuer is unreachable now.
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
                Arc::new(fetched.map_err(|error| Denial::of(this.url.as_str(), &error))?);
            this.known.store(Some(published.clone()));
            Ok(published)
        });
        let fetch = task
            .map(|done| done.unwrap_or(Err(Denial::Unavailable)))
            .boxed()
            .shared();
        *latest = Some((start, fetch.clone()));
        fetch
    }

    async fn download(&self) -> Result<Published> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let own = self.url.as_str();
        let url = format!(
            "{}/.well-known/openid-configuration",
            own.trim_end_matches('/')
        );
        let document = Document {
            fields: self.https.get(&url).await?,
            is_https: own.starts_with("https:"),
        };
        let name = document.fields.name("issuer").unwrap_or_default();
        ensure!(
            name == own,
            "it calls itself {name:?}; write exactly that as `issuer`"
        );
        let keys_url = document
            .endpoint("jwks_uri")?
            .context("it has no jwks_uri")?;
        let set: KeySet = self.https.get(keys_url.as_str()).await?;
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
            document,
        })
    }
}

fn header_of(token: &str) -> Result<Header, Denial> {
    let header = jsonwebtoken::decode_header(token).ok();
    let is_usable =
        |header: &Header| header.crit.is_none() && header.alg.family() != AlgorithmFamily::Hmac;
    header.filter(is_usable).ok_or_else(|| {
        let json = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default());
        let fields: Claims = serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_default();
        Denial::Refused(match fields.name("alg") {
            Some("ES512") => {
                "is signed with ES512, which is not supported, unlike RSA, ES256, ES384 and Ed25519"
            }
            _ => "is not signed with RSA, ES256, ES384 or Ed25519",
        })
    })
}

impl Document {
    fn endpoint(&self, name: &str) -> Result<Option<Url>> {
        let Some(text) = self.fields.name(name) else {
            return Ok(None);
        };
        let url = Url::parse(text).with_context(|| format!("its {name} is not a URL"))?;
        let is_private = url.scheme() == "https" || !self.is_https && IssuerUrl::is_private(&url);
        ensure!(is_private, "its endpoint {url} is not https");
        Ok(Some(url))
    }
}

impl Published {
    pub fn endpoint(&self, name: &str) -> Result<Option<Url>> {
        self.document.endpoint(name)
    }

    pub fn takes_basic_auth(&self) -> bool {
        let methods = self
            .document
            .fields
            .list("token_endpoint_auth_methods_supported");
        methods.is_none_or(|methods| {
            methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic")
        })
    }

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
