//! The authorization code flow, and the later questions about the user whom it signed in.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse,
    TokenUrl,
};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::super::fingerprint::digest_of;
use super::super::{now, random_text};
use super::calls::Calls;
use super::issuer::Endpoints;
use super::{Claims, Denial, Issuer};
use crate::config::{Files, OidcSection};

#[derive(Clone, Debug, Deserialize, Serialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type IssuedTokens = StandardTokenResponse<IdToken, BasicTokenType>;
type OauthClient = oauth2::Client<
    BasicErrorResponse,
    IssuedTokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// What the browser keeps, encrypted, while it is at the provider.
#[derive(Deserialize, Serialize)]
pub struct Challenge {
    pub state: String,
    nonce: String,
    verifier: String,
    redirect_uri: Url,
}

/// What the provider last said of a user.
#[derive(Clone, Deserialize, Serialize)]
pub struct Standing {
    pub subject: String,
    pub(in crate::auth) groups: Vec<String>,
    pub(in crate::auth) checked_at: u64,
    /// A digest of the settings under which it was said.
    pub(in crate::auth) provider: u64,
    sub: String,
    /// With which to ask again: a refresh token, or failing that an access token.
    pub(super) token: String,
    is_refresh_token: bool,
}

pub struct Oidc {
    pub(in crate::auth) issuer: Arc<Issuer>,
    pub(in crate::auth) digest: u64,
    /// In seconds.
    pub(in crate::auth) recheck_interval: u64,
    section: OidcSection,
    secret: Option<String>,
    sign_ins: Calls,
    rechecks: Calls,
    revocations: Calls,
}

impl Oidc {
    pub(in crate::auth) fn load(
        section: &OidcSection,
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
        ensure!(
            secret.as_ref().is_none_or(|secret| !secret.is_empty()),
            "client_secret_file is empty"
        );
        let claims = [&section.subject_claim, &section.groups_claim]
            .map(|name| name.as_deref().unwrap_or_default());
        let issuer = Issuer::load(&section.issuer, section.ca_file.as_deref(), files, earlier)?;
        Ok(Self {
            digest: digest_of([
                section.issuer.as_str(),
                section.client_id.as_str(),
                claims[0],
                claims[1],
            ]),
            recheck_interval: section
                .recheck_interval
                .map_or(120, |interval| interval.0.as_secs()),
            section: section.clone(),
            secret,
            sign_ins: Calls::to(&issuer),
            rechecks: Calls::to(&issuer),
            revocations: Calls::to(&issuer),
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

    /// Where to send the browser. With `must_prompt`, the provider is to ask who is there although it knows.
    pub async fn begin(
        &self,
        redirect_uri: Url,
        must_prompt: bool,
    ) -> Result<(Url, Challenge), Denial> {
        let published = self.issuer.published().await?;
        let client = self
            .client(&published.endpoints)
            .map_err(|error| Denial::unavailable(self.issuer.url.as_str(), &error))?;
        let client = client.set_redirect_uri(RedirectUrl::from_url(redirect_uri.clone()));
        let ((pkce, verifier), nonce) = (PkceCodeChallenge::new_random_sha256(), random_text());
        let usual = ["openid", "email", "profile"];
        let more = self
            .section
            .scopes
            .iter()
            .map(String::as_str)
            .filter(|scope| !usual.contains(scope));
        let mut request = client
            .authorize_url(|| CsrfToken::new(random_text()))
            .add_scopes(
                usual
                    .into_iter()
                    .chain(more)
                    .map(|scope| Scope::new(scope.into())),
            )
            .set_pkce_challenge(pkce)
            .add_extra_param("nonce", nonce.clone());
        for (name, value) in &self.section.parameters {
            request = request.add_extra_param(name.clone(), value.clone());
        }
        if must_prompt && !self.section.parameters.contains_key("prompt") {
            request = request.add_extra_param("prompt", "login");
        }
        let (url, state) = request.url();
        Ok((
            url,
            Challenge {
                state: state.into_secret(),
                nonce,
                verifier: verifier.into_secret(),
                redirect_uri,
            },
        ))
    }

    pub async fn finish(
        self: &Arc<Self>,
        challenge: Challenge,
        code: String,
    ) -> Result<Standing, Denial> {
        let this = self.clone();
        let calls = async move {
            let published = this.issuer.published().await?;
            let client = this.client(&published.endpoints)?;
            let client = client.set_redirect_uri(RedirectUrl::from_url(challenge.redirect_uri));
            let request = client.exchange_code(AuthorizationCode::new(code));
            let request = request.set_pkce_verifier(PkceCodeVerifier::new(challenge.verifier));
            let tokens = granted(request.request_async(&this.issuer.https).boxed().await)?;
            let mut claims = this
                .id_claims(&tokens)
                .await?
                .context("it gave no ID token")?;
            ensure!(
                claims.name("nonce") == Some(challenge.nonce.as_str()),
                Denial::Refused("has a wrong nonce")
            );
            let sub = claims
                .name("sub")
                .context("the ID token has no usable sub")?
                .to_owned();
            let access_token = tokens.access_token().secret();
            if this.name_in(&claims).is_none() || this.groups_in(&claims).is_none() {
                claims.complete_with(
                    this.userinfo(&published.endpoints, access_token, &sub)
                        .await?
                        .unwrap_or_default(),
                );
            }
            let name = this.name_in(&claims).or(this
                .section
                .subject_claim
                .is_none()
                .then_some(sub.as_str()));
            Ok(Standing {
                subject: format!(
                    "user:{}",
                    name.ok_or(Denial::Refused("lacks the claim in subject_claim"))?
                ),
                groups: this.groups_in(&claims).unwrap_or_default(),
                checked_at: now(),
                provider: this.digest,
                token: tokens
                    .refresh_token()
                    .map_or(access_token, RefreshToken::secret)
                    .clone(),
                is_refresh_token: tokens.refresh_token().is_some(),
                sub,
            })
        };
        self.sign_ins.spawn(calls.boxed()).await
    }

    /// Asks whether the user may still be signed in, and for their groups.
    pub(super) fn recheck(
        self: &Arc<Self>,
        mut standing: Standing,
    ) -> BoxFuture<'static, Result<Standing, Denial>> {
        const ENDED: Denial = Denial::Refused("can no longer be checked");
        let this = self.clone();
        let calls = async move {
            let published = this.issuer.published().await?;
            let (mut access_token, mut claims) = (standing.token.clone(), None);
            if standing.is_refresh_token {
                let (client, token) = (
                    this.client(&published.endpoints)?,
                    RefreshToken::new(standing.token.clone()),
                );
                let tokens = granted(
                    client
                        .exchange_refresh_token(&token)
                        .request_async(&this.issuer.https)
                        .boxed()
                        .await,
                )?;
                claims = this.id_claims(&tokens).await?;
                ensure!(
                    claims
                        .as_ref()
                        .is_none_or(|claims| claims.name("sub") == Some(standing.sub.as_str())),
                    ENDED
                );
                access_token.clone_from(tokens.access_token().secret());
                standing
                    .token
                    .clone_from(tokens.refresh_token().unwrap_or(&token).secret());
            }
            let mut groups = claims.as_ref().and_then(|claims| this.groups_in(claims));
            if groups.is_none() {
                let userinfo = this
                    .userinfo(&published.endpoints, &access_token, &standing.sub)
                    .await?;
                ensure!(userinfo.is_some() || standing.is_refresh_token, ENDED);
                groups = userinfo.and_then(|claims| this.groups_in(&claims));
            }
            // The groups may be in ID tokens alone, and only a new sign-in then gets one.
            ensure!(
                groups.is_some() || claims.is_some() || standing.groups.is_empty(),
                ENDED
            );
            Ok(Standing {
                groups: groups.unwrap_or_default(),
                checked_at: now(),
                ..standing
            })
        };
        self.rechecks.spawn(calls.boxed())
    }

    /// Makes every copy of the session fail its next recheck.
    pub fn revoke(self: &Arc<Self>, standing: Standing) -> BoxFuture<'static, Result<(), Denial>> {
        let this = self.clone();
        // By hand, since the library refuses a provider on loopback here.
        let calls = async move {
            let published = this.issuer.published().await?;
            let Some(url) = &published.endpoints.revocation_endpoint else {
                return Ok(());
            };
            ensure!(
                standing.provider == this.digest,
                Denial::Refused("is another provider's")
            );
            let mut request = http::Request::post(url.as_str())
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            let (id, mut form) = (&this.section.client_id, vec![("token", &standing.token)]);
            match &this.secret {
                Some(secret) if takes_basic(&published.endpoints) => {
                    let pair = [id, secret].map(|part| {
                        form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>()
                    });
                    request = request.header(
                        AUTHORIZATION,
                        format!("Basic {}", BASE64_STANDARD.encode(pair.join(":"))),
                    );
                }
                secret => form.extend(
                    secret
                        .iter()
                        .map(|secret| ("client_secret", secret))
                        .chain([("client_id", id)]),
                ),
            }
            let request = request.body(serde_urlencoded::to_string(form)?.into_bytes())?;
            let status = this.issuer.https.send(request).await?.status();
            ensure!(status.is_success(), "{url} responded with {status}");
            Ok(())
        };
        self.revocations.spawn(calls.boxed())
    }

    fn client(&self, endpoints: &Endpoints) -> Result<OauthClient> {
        let urls = endpoints
            .authorization_endpoint
            .clone()
            .zip(endpoints.token_endpoint.clone());
        let (authorization, token) =
            urls.context("it has no authorization_endpoint and token_endpoint")?;
        let client: OauthClient =
            oauth2::Client::new(ClientId::new(self.section.client_id.clone()))
                .set_auth_uri(AuthUrl::from_url(authorization))
                .set_token_uri(TokenUrl::from_url(token))
                .set_auth_type(if takes_basic(endpoints) {
                    AuthType::BasicAuth
                } else {
                    AuthType::RequestBody
                });
        Ok(match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.clone())),
            None => client,
        })
    }

    async fn id_claims(&self, tokens: &IssuedTokens) -> Result<Option<Claims>, Denial> {
        let Some(token) = &tokens.extra_fields().id_token else {
            return Ok(None);
        };
        let claims = self.issuer.verify(token, &self.section.client_id).await?;
        match claims.get("azp") {
            Some(party) if *party != self.section.client_id => {
                Err(Denial::Refused("was made for another client"))
            }
            _ => Ok(Some(claims)),
        }
    }

    /// `None` if there is no such endpoint, or if it does not take the token.
    async fn userinfo(
        &self,
        endpoints: &Endpoints,
        access_token: &str,
        sub: &str,
    ) -> Result<Option<Claims>> {
        let Some(url) = &endpoints.userinfo_endpoint else {
            return Ok(None);
        };
        let request = http::Request::get(url.as_str())
            .header(AUTHORIZATION, format!("Bearer {access_token}"));
        let response = self.issuer.https.send(request.body(Vec::new())?).await?;
        let claims: Claims = match response.status() {
            StatusCode::OK => {
                serde_json::from_slice(response.body()).context("userinfo is not JSON")?
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Ok(None),
            status => bail!("{url} responded with {status}"),
        };
        ensure!(
            claims.name("sub") == Some(sub),
            Denial::Refused("is for another user than the provider's userinfo")
        );
        Ok(Some(claims))
    }

    fn name_in<'a>(&self, claims: &'a Claims) -> Option<&'a str> {
        self.section
            .subject_claim
            .as_ref()
            .map_or_else(|| claims.verified_email(), |claim| claims.name(claim))
    }

    fn groups_in(&self, claims: &Claims) -> Option<Vec<String>> {
        claims.list(self.section.groups_claim.as_deref().unwrap_or("groups"))
    }
}

fn takes_basic(endpoints: &Endpoints) -> bool {
    let methods = endpoints.token_endpoint_auth_methods_supported.as_ref();
    methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"))
}

/// These speak of the user. Any other error is the provider's, or the gateway's settings'.
const REFUSALS: [&str; 5] = [
    "invalid_grant",
    "interaction_required",
    "login_required",
    "consent_required",
    "access_denied",
];

fn granted(
    outcome: Result<IssuedTokens, RequestTokenError<std::io::Error, BasicErrorResponse>>,
) -> Result<IssuedTokens> {
    outcome.map_err(|error| match error {
        RequestTokenError::ServerResponse(error) if REFUSALS.contains(&error.error().as_ref()) => {
            Denial::Refused("was used before, has expired or was withdrawn").into()
        }
        RequestTokenError::ServerResponse(error) => {
            anyhow!("{error}; check client_id and client_secret_file")
        }
        RequestTokenError::Request(error) => error.into(),
        // The body, which that error can quote, may hold tokens.
        _ => anyhow!("the token endpoint did not give the expected JSON"),
    })
}
