//! `/auth/login` on the gateway's own origin. The table in `mod.rs` says what it does.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;

use super::check::{Checked, check};
use super::context::{Context, OFF, see_other};
use super::destination::Destination;
use super::home::Home;
use super::pages::{self, Notice};
use super::{logout, prompt, provider_pass, ticket};
use crate::auth::resume::Recheck;
use crate::auth::session::{Credential, Session};
use crate::clusters::router::opens_a_page;
use crate::service::body::Response;
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};

pub const LARGEST_FORM: usize = 32 * 1024;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);
const FORM_TOO_LARGE: Rejection =
    Rejection::fixed(413, Reason::BodyTooLarge, "the form is over 32 KiB");

pub(super) async fn open(context: &mut Context<'_>) -> Result<Response, Rejection> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Query {
        /// The user has chosen to go on without signing in.
        anonymous: bool,
    }
    let destination: Destination = context.query()?;
    // An image or a script of another origin must not set any of this off.
    if !opens_a_page(context.request.headers()) {
        return Ok(pages::sign_in(context, &destination, Notice::None));
    }
    let home = context.home()?;
    if home.has_moved() {
        return see_other(&format!(
            "{}auth/login?{}",
            home.root(),
            destination.as_query()
        ));
    }
    if has_overtaken_a_sign_out(context) {
        context.auth.sessions.end(&mut context.cookies);
        return see_other(&destination.next_round());
    }
    if let Some(page) = logout::end_one_left_over(context, &home, &destination) {
        return Ok(page);
    }

    let notice = match check(context, "login", Recheck::Early, &destination).await? {
        Checked::Pending(redirect) => return Ok(redirect),
        Checked::Holds(_) if destination.host.is_empty() => {
            return see_other(&destination.landing(false));
        }
        Checked::Holds(resumed) => return ticket::issue(context, &home, &resumed, &destination),
        Checked::Unknown(session, rejection) => Notice::Unchecked(session.subject, rejection),
        _ if context.query::<Query>()?.anonymous => {
            return go_on_as_anonymous(context, &home, &destination);
        }
        Checked::Ended => Notice::Ended,
        Checked::Absent if prompt::is_signed_out(&context.cookies) => Notice::SignedOut,
        Checked::Absent => Notice::None,
    };
    if destination.is_going_in_circles() {
        return Ok(pages::sign_in(
            context,
            &destination,
            Notice::Failed(ticket::GOING_IN_CIRCLES),
        ));
    }
    Ok(pages::sign_in(context, &destination, notice))
}

/// A callback that was under way when the mark was set can still have brought a session.
fn has_overtaken_a_sign_out(context: &Context<'_>) -> bool {
    let is_the_providers =
        |session: Session| matches!(session.credential, Credential::Provider { .. });
    prompt::is_required(&context.cookies) && context.session().is_some_and(is_the_providers)
}

/// A session that has ended would stand in the way, here and on the clusters' origins.
fn go_on_as_anonymous(
    context: &mut Context<'_>,
    home: &Home,
    destination: &Destination,
) -> Result<Response, Rejection> {
    context.auth.sessions.end(&mut context.cookies);
    match context.cluster_at(&destination.host, home) {
        None => see_other(&destination.landing(false)),
        Some(cluster) => see_other(&logout::way_out_of(context, home, &cluster, destination)),
    }
}

pub(super) async fn submit(context: &mut Context<'_>) -> Result<Response, Rejection> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Form {
        token: Option<String>,
        /// The page sends it by itself, to replace a session that has ended.
        silent: bool,
    }
    let body = std::mem::take(context.request.body_mut()).buffer(LARGEST_FORM, &context.payer);
    let body = timeout(FORM_TIMEOUT, body)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(ClientError::TooSlow)?;
    let body = body.as_full().ok_or(FORM_TOO_LARGE)?;
    let form: Form = serde_urlencoded::from_bytes(body).map_err(|_| ClientError::Malformed)?;
    let destination: Destination =
        serde_urlencoded::from_bytes(body).map_err(|_| ClientError::Malformed)?;
    if context.auth.sessions.keys.is_empty() {
        return Err(OFF);
    }
    match form.token {
        Some(token) => with_token(context, token.trim(), &destination).await,
        None => provider_pass::begin(context, &destination, form.silent).await,
    }
}

async fn with_token(
    context: &mut Context<'_>,
    token: &str,
    destination: &Destination,
) -> Result<Response, Rejection> {
    match context
        .auth
        .identify_token(token.as_bytes(), context.reviewer)
        .await
    {
        Ok(identity) => {
            prompt::require_after_token(&mut context.cookies);
            let credential = Credential::Token(token.into());
            let location = format!("login?{}", destination.as_query());
            logout::replace_session(context, identity.name.clone(), credential, &location)
        }
        Err(rejection) if rejection.status == 401 => {
            context.guesses.pace(context.address).await;
            Ok(rejection.label(pages::sign_in(context, destination, Notice::WrongToken)))
        }
        Err(rejection) => Err(rejection),
    }
}
