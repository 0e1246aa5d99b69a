//! The gateway as an OAuth client: the requests that it makes of a provider.
//!
//! Providers differ in all that they need not get right, so only what is used is read of a reply.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::claims::Claims;
use super::denial::Denial;
use super::issuer::Issuer;
use crate::auth::secrets::digest_text;
use crate::config::OidcSection;

const USUAL_SCOPES: [&str; 3] = ["openid", "email", "profile"];

/// One pass of one tab through the provider.
pub struct Challenge {
    /// Known only to that browser. The nonce and the PKCE verifier follow from it.
    pub secret: String,
    pub redirect_uri: Url,
}

impl Challenge {
    pub(super) fn nonce(&self) -> String {
        digest_text(&format!("nonce {}", self.secret))
    }

    fn verifier(&self) -> String {
        digest_text(&format!("verifier {}", self.secret))
    }
}

/// Whether the provider is to ask who is there.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Prompt {
    IfNeeded,
    /// Even if it knows.
    Always,
    /// If it does not know, it sends the browser back with an error.
    Never,
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    pub access_token: Option<String>,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
}

pub(super) struct OauthClient {
    pub issuer: Arc<Issuer>,
    pub section: OidcSection,
    /// `None` for a public client.
    pub secret: Option<String>,
}

impl OauthClient {
    pub async fn authorization_url(
        &self,
        challenge: &Challenge,
        state: &str,
        prompt: Prompt,
    ) -> Result<Url> {
        let mut url = self.required_endpoint("authorization_endpoint").await?;
        let more_scopes = self.section.scopes.iter().map(String::as_str);
        let more_scopes = more_scopes.filter(|scope| !USUAL_SCOPES.contains(scope));
        let scopes: Vec<_> = USUAL_SCOPES.into_iter().chain(more_scopes).collect();
        let parameters = self
            .section
            .parameters
            .iter()
            .filter(|(name, _)| *name != "prompt");
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.section.client_id)
            .append_pair("redirect_uri", challenge.redirect_uri.as_str())
            .append_pair("scope", &scopes.join(" "))
            .append_pair("state", state)
            .append_pair("nonce", &challenge.nonce())
            .append_pair("code_challenge", &digest_text(&challenge.verifier()))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(parameters)
            .extend_pairs(self.prompt_parameter(prompt).map(|value| ("prompt", value)));
        Ok(url)
    }

    fn prompt_parameter(&self, prompt: Prompt) -> Option<String> {
        let configured = self.section.parameters.get("prompt");
        match prompt {
            Prompt::IfNeeded => configured.cloned(),
            // Some providers give a refresh token only after the prompt that is configured.
            Prompt::Never => Some(configured.map_or("none", String::as_str).into()),
            Prompt::Always => {
                let asking = if self.is_google() {
                    "select_account"
                } else {
                    "login"
                };
                let others = configured
                    .into_iter()
                    .flat_map(|words| words.split_whitespace());
                let others = others.filter(|word| !["none", asking].contains(word));
                Some(
                    [asking]
                        .into_iter()
                        .chain(others)
                        .collect::<Vec<_>>()
                        .join(" "),
                )
            }
        }
    }

    pub async fn redeem(&self, code: &str, challenge: &Challenge) -> Result<Tokens> {
        self.get_tokens(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", challenge.redirect_uri.as_str()),
            ("code_verifier", &challenge.verifier()),
        ])
        .await
    }

    pub async fn refresh(&self, token: &str) -> Result<Tokens> {
        self.get_tokens(&[("grant_type", "refresh_token"), ("refresh_token", token)])
            .await
    }

    pub async fn revoke(&self, token: &str) -> Result<()> {
        let Some(url) = self
            .issuer
            .published()
            .await?
            .endpoint("revocation_endpoint")?
        else {
            return Ok(());
        };
        // There it would sign the user out of every application of the same Cloud project.
        if self.is_google() || url.host_str() == Some("oauth2.googleapis.com") {
            return Ok(());
        }
        let status = self.post(&url, &[("token", token)]).await?.status();
        ensure!(status.is_success(), "{url} responded with {status}");
        Ok(())
    }

    /// `None` if there is no such endpoint, or if it does not take the token.
    pub async fn userinfo(&self, access_token: &str) -> Result<Option<Claims>> {
        let Some(url) = self
            .issuer
            .published()
            .await?
            .endpoint("userinfo_endpoint")?
        else {
            return Ok(None);
        };
        let request = http::Request::get(url.as_str())
            .header(AUTHORIZATION, format!("Bearer {access_token}"));
        let response = self.issuer.https.send(request.body(Vec::new())?).await?;
        match response.status() {
            StatusCode::OK => {
                serde_json::from_slice(response.body()).context("userinfo is not JSON")
            }
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(None),
            status => bail!("{url} responded with {status}"),
        }
    }

    async fn get_tokens(&self, form: &[(&str, &str)]) -> Result<Tokens> {
        let url = self.required_endpoint("token_endpoint").await?;
        let response = self.post(&url, form).await?;
        if !response.status().is_success() {
            return Err(token_error(response.status(), response.body()));
        }
        // The parser's error could quote a token.
        serde_json::from_slice(response.body())
            .map_err(|_| anyhow!("{url} did not give the expected JSON"))
    }

    /// With the client's credentials.
    async fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<http::Response<Vec<u8>>> {
        let id = self.section.client_id.as_str();
        let mut form = form.to_vec();
        let mut request = http::Request::post(url.as_str())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        match &self.secret {
            Some(secret) if self.issuer.published().await?.takes_basic_auth() => {
                let encode = |text: &str| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                };
                let pair = BASE64_STANDARD.encode(format!("{}:{}", encode(id), encode(secret)));
                request = request.header(AUTHORIZATION, format!("Basic {pair}"));
            }
            Some(secret) => form.extend([("client_id", id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        let request = request.body(serde_urlencoded::to_string(form)?.into_bytes())?;
        self.issuer.https.send(request).await
    }

    async fn required_endpoint(&self, name: &str) -> Result<Url> {
        let endpoint = self.issuer.published().await?.endpoint(name)?;
        endpoint.with_context(|| format!("it has no {name}"))
    }

    fn is_google(&self) -> bool {
        self.issuer.url.as_str().trim_end_matches('/') == "https://accounts.google.com"
    }
}

/// A refusal, unless the fault is the provider's own or that of the gateway's settings.
fn token_error(status: StatusCode, body: &[u8]) -> anyhow::Error {
    let reply: Claims = serde_json::from_slice(body).unwrap_or_default();
    let code = reply.name("error");
    let description = reply.name("error_description").unwrap_or_default();
    let is_about_the_grant = match code {
        Some(code @ ("invalid_client" | "unauthorized_client")) => {
            return anyhow!("{code} {description}; check client_id and client_secret_file");
        }
        None | Some("server_error" | "temporarily_unavailable" | "slow_down") => false,
        // Dex says so with a 500 when the source of its users no longer has this one.
        Some("invalid_request") => matches!(status.as_u16(), 400 | 500),
        Some(_) => status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS,
    };
    if is_about_the_grant {
        return Denial::INVALID_GRANT.into();
    }
    anyhow!(
        "the token endpoint responded with {status} {} {description}",
        code.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_about_the_grant_ends_a_session() {
        for (status, code, is_refusal) in [
            (400, "invalid_grant", true),
            (403, "invalid_grant", true),
            (400, "invalid_request", true),
            (500, "invalid_request", true),
            (400, "interaction_required", true),
            (401, "invalid_client", false),
            (401, "unauthorized_client", false),
            (400, "temporarily_unavailable", false),
            (429, "too_many_requests", false),
            (500, "unknown_error", false),
            (503, "invalid_request", false),
            (400, "", false),
        ] {
            let body = format!(r#"{{"error": "{code}", "error_description": 7}}"#);
            let error = token_error(StatusCode::from_u16(status).unwrap(), body.as_bytes());
            assert_eq!(error.is::<Denial>(), is_refusal, "{status} {code}");
        }
    }
}
