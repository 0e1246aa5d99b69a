//! Checks the session on the gateway's origin before a tab relies on it for a while.

use tokio::time::sleep;

use super::context::{Context, see_other};
use super::destination::Destination;
use super::lock::{Step, Turn};
use crate::auth::resume::{Recheck, RequestKind, Resumed, note_outage};
use crate::auth::session::Session;
use crate::service::body::Response;
use crate::service::rejection::Rejection;

pub(super) enum Checked {
    /// The browser must come to the same route again.
    Pending(Response),
    Holds(Resumed),
    /// Whoever could say whether it holds does not respond.
    Unknown(Session, Rejection),
    Ended,
    Absent,
}

/// `route` is the one under `/auth/` that is being served.
pub(super) async fn check(
    context: &mut Context<'_>,
    route: &str,
    mut recheck: Recheck,
    destination: &Destination,
) -> Result<Checked, Rejection> {
    let mut turn: Turn = context.query()?;
    let come_again = |turn: &Turn| {
        let location = format!("{route}?{}&{}", destination.as_query(), turn.as_query());
        see_other(&location).map(Checked::Pending)
    };
    let Some(session) = context.session() else {
        return Ok(if context.session_id().is_some() {
            Checked::Ended
        } else {
            Checked::Absent
        });
    };
    if context.auth.spends_refresh_token(&session, recheck)
        && let Step::Again(wait) = turn.advance(&mut context.cookies)
    {
        sleep(wait).await;
        return come_again(&turn);
    }

    if turn.is_anothers(&context.cookies) && context.auth.spends_refresh_token(&session, recheck) {
        // This tab has waited in vain for that one, which is still waiting for the provider.
        note_outage(&mut context.cookies);
        recheck = Recheck::WhenDue;
    }
    let Context {
        auth,
        cookies,
        reviewer,
        ..
    } = context;
    let outcome = auth
        .resume(
            session.clone(),
            RequestKind::Other,
            recheck,
            cookies,
            reviewer,
        )
        .await;
    let is_renewed = cookies.has_changes()
        && outcome
            .as_ref()
            .is_ok_and(|resumed| !resumed.is_provider_down);
    turn.release(cookies);
    match outcome {
        // The new cookie and a ticket together would not fit nginx's default buffer.
        Ok(_) if is_renewed && !destination.host.is_empty() && !turn.is_over() => {
            come_again(&Turn::over())
        }
        Ok(resumed) => Ok(Checked::Holds(resumed)),
        Err(rejection) if rejection.status >= 500 => Ok(Checked::Unknown(session, rejection)),
        Err(_) => Ok(Checked::Ended),
    }
}
