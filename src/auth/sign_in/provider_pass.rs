//! One tab's way to the provider and back: the authorization code flow, with PKCE.
//!
//! The link travels in OAuth's `state`, so it is never lost. The tab's secret stays behind in a
//! cookie that is named after that `state`, so only this browser can use the code, and only once.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::REFERER;
use serde::{Deserialize, Serialize};
use url::Url;

use super::context::{Context, OFF, see_other};
use super::destination::Destination;
use super::pages::{self, Notice};
use super::{logout, prompt};
use crate::auth::guesses::network_of;
use crate::auth::provider::{Challenge, Denial, Prompt};
use crate::auth::secrets::{random_text, short_digest};
use crate::service::body::Response;
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};

/// The time to sign in at the provider. After it, the tab starts over.
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(12 * 3600);

const UNAVAILABLE: Rejection = Rejection::fixed(
    503,
    Reason::IssuerUnavailable,
    "the identity provider does not respond, or does not accept this gateway; \
     try again, or see the gateway's log",
);

/// OAuth's `state`. Anyone can make one up, but then has no cookie for it.
#[derive(Deserialize, Serialize)]
struct State {
    /// Tells apart two tabs with one link.
    tab: String,
    /// As a query.
    destination: String,
    callback: String,
    prompt: Prompt,
}

impl State {
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    fn decode(text: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
    }
}

pub(super) async fn begin(
    context: &mut Context<'_>,
    destination: &Destination,
    is_silent: bool,
) -> Result<Response, Rejection> {
    let oidc = context.auth.oidc.clone().ok_or(OFF)?;
    let prompt = if prompt::is_required(&context.cookies) {
        Prompt::Always
    } else if is_silent {
        Prompt::Never
    } else {
        Prompt::IfNeeded
    };
    let challenge = Challenge {
        secret: random_text(),
        redirect_uri: callback_url(context)?,
    };
    let state = State {
        tab: random_text(),
        destination: destination.as_query(),
        callback: challenge.redirect_uri.to_string(),
        prompt,
    };
    let state = state.encode();
    let Ok(url) = oidc.begin(&challenge, &state, prompt).await else {
        return Ok(pages::sign_in(
            context,
            destination,
            Notice::Failed(UNAVAILABLE),
        ));
    };
    let tab = short_digest(&state);
    context.cookies.set_for_tab(
        logout::CHALLENGES,
        &tab,
        &challenge.secret,
        CHALLENGE_LIFETIME,
    );
    see_other(url.as_str())
}

/// Without `public_url`, only the browser knows what a proxy in front has changed of the address.
/// The form was our own page's, and the provider checks the result against its own list.
fn callback_url(context: &Context<'_>) -> Result<Url, Rejection> {
    let referer = context.request.headers().get(REFERER);
    let page = referer.and_then(|page| Url::parse(page.to_str().ok()?).ok());
    let is_our_form = |page: &Url| {
        page.path().ends_with("/auth/login") || page.path().ends_with("/auth/callback")
    };
    let callback =
        match page.filter(|page| context.router.public_url.is_none() && is_our_form(page)) {
            Some(page) => page.join("callback"),
            None => Url::parse(&format!("{}auth/callback", context.home()?.root())),
        };
    Ok(callback.map_err(|_| ClientError::BadHost)?)
}

pub(super) async fn finish(context: &mut Context<'_>) -> Result<Response, Rejection> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Reply {
        state: String,
        code: Option<String>,
        error: String,
    }
    let reply: Reply = context.query()?;
    let Some(state) = State::decode(&reply.state) else {
        return see_other("login");
    };
    let destination: Destination =
        serde_urlencoded::from_str(&state.destination).unwrap_or_default();
    let start_over = || see_other(&destination.next_round());

    let cookie = format!("{}{}", logout::CHALLENGES, short_digest(&reply.state));
    let Some(secret) = context.cookies.get(&cookie) else {
        return start_over();
    };
    context.cookies.remove(&cookie);
    // This pass began before someone signed out, or in with a token.
    if prompt::is_required(&context.cookies) && state.prompt != Prompt::Always {
        return start_over();
    }
    let Some(code) = reply.code else {
        return after_error(context, &reply.error, state.prompt, destination);
    };

    let oidc = context.auth.oidc.clone().ok_or(OFF)?;
    let redirect_uri = state.callback.parse().map_err(|_| ClientError::Malformed)?;
    let network = network_of(context.address).to_string();
    let denial = match oidc
        .finish(
            Challenge {
                secret,
                redirect_uri,
            },
            code,
            &network,
        )
        .await
    {
        Ok((subject, user)) => {
            if state.prompt == Prompt::Always {
                prompt::satisfy(&mut context.cookies);
            }
            let credential = context.auth.credential_of(user);
            return logout::replace_session(
                context,
                subject.into(),
                credential,
                &destination.next_round(),
            );
        }
        Err(denial) => denial,
    };
    // Anyone can make up a code, so each that fails counts as a guess.
    context.guesses.pace(context.address).await;
    let rejection = match denial {
        // The first time, it has most likely waited too long. After that, something is wrong.
        _ if denial == Denial::INVALID_GRANT && destination.round == 0 => return start_over(),
        Denial::Refused(cause) => failed(format!(
            "the identity provider's code or token {cause}; sign in again"
        )),
        Denial::Unavailable => UNAVAILABLE,
    };
    Ok(pages::sign_in(
        context,
        &destination,
        Notice::Failed(rejection),
    ))
}

/// The provider has sent the browser back without a code.
fn after_error(
    context: &Context<'_>,
    error: &str,
    prompt: Prompt,
    mut destination: Destination,
) -> Result<Response, Rejection> {
    if prompt == Prompt::Never {
        destination.choose = true;
        return see_other(&destination.next_round());
    }
    // As Keycloak says of a form that has expired, or that another tab has made needless.
    if matches!(error, "temporarily_unavailable" | "login_required") && destination.round < 2 {
        return see_other(&destination.next_round());
    }
    let is_a_code = (1..64).contains(&error.len())
        && error.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    let error = if is_a_code { error } else { "unknown" };
    let text = format!(
        "the identity provider did not sign you in ({error}); try again, or ask whoever runs it"
    );
    Ok(pages::sign_in(
        context,
        &destination,
        Notice::Failed(failed(text)),
    ))
}

fn failed(text: String) -> Rejection {
    Rejection::new(403, Reason::SignInFailed, text)
}
