//! Signing out on the gateway's own origin. It needs nothing from the provider.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::{Signed, Visit, pages, see_other};
use crate::auth::{Auth, Denial, Proof, Session};
use crate::service::body::Response;
use crate::service::rejection::Rejection;

/// While this cookie is there, the provider is visited only on a click, and is told to ask who is there.
/// Otherwise any open tab would sign the user in again at once.
pub(super) const SIGNED_OUT: &str = "signed-out";
const SIGNED_OUT_LIFETIME: u64 = 30 * 24 * 3600;
const WAIT_FOR_PROVIDER: Duration = Duration::from_secs(2);

/// Says who is signed in, and offers the button.
pub(super) async fn open(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    let Some(session) = visit.auth.open_session(&visit.cookies, None) else {
        return see_other("login");
    };
    let resumed = timeout(
        WAIT_FOR_PROVIDER,
        visit.auth.resume(&mut visit.cookies, None, visit.reviewer),
    )
    .await;
    let identity = resumed
        .ok()
        .and_then(Result::ok)
        .map(|(identity, ..)| identity);
    Ok(pages::sign_out(&session.name, identity.as_deref()))
}

/// The sign-in page, to which this leads, then ends the sessions on the clusters' origins.
pub(super) async fn submit(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    let mut response = see_other("login")?;
    if let Some(session) = visit.auth.open_session(&visit.cookies, None) {
        response
            .extensions_mut()
            .insert(Signed(session.name.clone()));
        if let Some(revoking) = revoke(&visit.auth, session) {
            let _ = timeout(WAIT_FOR_PROVIDER, revoking).await;
        }
    }
    Session::remove_from(&mut visit.cookies);
    visit.cookies.set(SIGNED_OUT, "1", SIGNED_OUT_LIFETIME);
    Ok(response)
}

/// It goes on when the future is dropped.
pub(super) fn revoke(
    auth: &Auth,
    session: Session,
) -> Option<BoxFuture<'static, Result<(), Denial>>> {
    let Proof::User { standing, .. } = session.proof else {
        return None;
    };
    Some(auth.oidc.as_ref()?.revoke(standing))
}
