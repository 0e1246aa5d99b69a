//! What `templates/session.js` calls to keep an open page's session alive, and to learn of its end.
//!
//! On a cluster's origin the script starts a chain of redirects that it cannot read: to the
//! gateway's origin, and back with a ticket. That ticket opens only beside the session that it
//! renews, and only that origin's own pages can start the chain.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use serde::Serialize;

use super::check::{Checked, check};
use super::context::{Context, see_other};
use super::destination::Destination;
use super::{logout, ticket};
use crate::auth::resume::{Recheck, RequestKind, Schedule};
use crate::auth::session::Session;
use crate::service::body::{self, Response};
use crate::service::rejection::Rejection;

/// The longest that an open page goes without asking.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Status {
    /// `None`: nobody.
    subject: Option<Arc<str>>,
    state: State,
    /// The page is to have the session renewed now.
    renew: bool,
    provider_down: bool,
    /// Milliseconds until the page is to ask again.
    pause: u128,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    /// Requests are served, as the subject or as anonymous.
    Valid,
    /// Not until the provider has been asked.
    Due,
    Ended,
}

impl Status {
    fn new(subject: Option<Arc<str>>, state: State) -> Self {
        Self {
            subject,
            state,
            renew: false,
            provider_down: false,
            pause: LONGEST_PAUSE.as_millis(),
        }
    }

    fn into_response(self) -> Response {
        body::response(
            StatusCode::OK,
            body::JSON,
            serde_json::to_vec(&self).unwrap_or_default(),
        )
    }
}

/// On either origin. It never asks the provider.
pub(super) async fn status(context: &mut Context<'_>) -> Result<Response, Rejection> {
    // A token counts before a session, and the page has nothing to watch.
    if context.request.headers().contains_key(AUTHORIZATION) {
        return Ok(nothing());
    }
    let status = match context.session() {
        Some(session) => status_of(context, session).await,
        None if context.session_id().is_some() => Status::new(None, State::Ended),
        None => {
            let identity = context
                .auth
                .identify(&HeaderMap::new(), context.certificate, context.reviewer)
                .await?;
            Status::new(identity.as_visitor("").name, State::Valid)
        }
    };
    Ok(status.into_response())
}

async fn status_of(context: &mut Context<'_>, session: Session) -> Status {
    let subject = session.subject.clone();
    let Context {
        auth,
        cookies,
        reviewer,
        ..
    } = context;
    match auth.schedule(&session, cookies) {
        Err(_) => Status::new(None, State::Ended),
        Ok(Some(schedule)) => by_schedule(context, subject, &schedule),
        Ok(None) => match auth
            .resume(
                session,
                RequestKind::Other,
                Recheck::WhenDue,
                cookies,
                reviewer,
            )
            .await
        {
            Err(rejection) if rejection.status == 401 => Status::new(None, State::Ended),
            // If Kubernetes cannot check the token just now, the page's own requests will say so.
            _ => Status::new(Some(subject), State::Valid),
        },
    }
}

fn by_schedule(context: &Context<'_>, subject: Arc<str>, schedule: &Schedule) -> Status {
    let interval = context
        .auth
        .oidc
        .as_ref()
        .map_or(LONGEST_PAUSE, |oidc| oidc.recheck_interval);
    let renew = schedule.renew_at.has_passed();
    let pause = if renew {
        interval / 4
    } else {
        schedule.renew_at.time_left()
    };
    Status {
        subject: Some(subject),
        state: if schedule.valid_until.has_passed() {
            State::Due
        } else {
            State::Valid
        },
        renew,
        provider_down: schedule.is_provider_down,
        pause: pause.min(LONGEST_PAUSE).as_millis(),
    }
}

/// On the cluster's origin.
pub(super) fn ask(context: &Context<'_>) -> Result<Response, Rejection> {
    let Some(secret) = context.auth.sessions.text_in(&context.cookies) else {
        return Ok(nothing());
    };
    let destination = ticket::from_here(context, &secret, Destination::default());
    see_other(&format!(
        "{}auth/renew?{}",
        context.home()?.root(),
        destination.as_query()
    ))
}

/// On the gateway's origin, for its own pages and for a cluster's.
pub(super) async fn renew(context: &mut Context<'_>) -> Result<Response, Rejection> {
    let destination: Destination = context.query()?;
    let is_for_a_cluster = !destination.host.is_empty();
    let (session, is_provider_down) =
        match check(context, "renew", Recheck::InBackground, &destination).await? {
            Checked::Pending(redirect) => return Ok(redirect),
            Checked::Holds(resumed) => (resumed.session, resumed.is_provider_down),
            Checked::Unknown(session, _) => (session, true),
            Checked::Ended | Checked::Absent if is_for_a_cluster => return Ok(nothing()),
            // Only this request has heard the provider's refusal.
            Checked::Ended | Checked::Absent => {
                return Ok(Status::new(None, State::Ended).into_response());
            }
        };
    if !is_for_a_cluster {
        return see_other("session");
    }
    let home = context.home()?;
    let cluster = context.cluster_at(&destination.host, &home);
    let Some(cluster) =
        cluster.filter(|_| logout::has_session_at(context, &destination.host, &session))
    else {
        return Ok(nothing());
    };
    let delegated = context.auth.delegate(&session, &cluster, is_provider_down);
    let ticket = ticket::seal(context, &delegated, &cluster, &destination.state)?;
    see_other(&format!(
        "{}auth/renew?ticket={ticket}",
        home.root_at(&destination.host)
    ))
}

/// On the cluster's origin.
pub(super) fn redeem(context: &mut Context<'_>, cluster: &str) -> Result<Response, Rejection> {
    let secret = context.auth.sessions.text_in(&context.cookies);
    let session = secret.and_then(|secret| ticket::open(context, cluster, &secret));
    if let Some(session) =
        session.filter(|session| context.session_id().as_ref() == Some(&session.id))
    {
        context
            .auth
            .sessions
            .update(&session, Some(cluster), &mut context.cookies)?;
    }
    see_other("session")
}

fn nothing() -> Response {
    body::response(StatusCode::NO_CONTENT, body::JSON, "")
}
