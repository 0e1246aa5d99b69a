//! Signing in on the gateway's own origin, with a token or at the provider.

use std::sync::Arc;
use std::time::Duration;

use http::header::REFERER;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use url::Url;

use super::destination::ReturnTo;
use super::logout::{self, SIGNED_OUT};
use super::{Signed, Visit, cluster_origins, pages, see_other};
use crate::auth::{Challenge, Denial, Proof, Session, now};
use crate::clusters::router::opens_a_page;
use crate::service::body::Response;
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};

/// Each visit to the provider has a cookie, since several tabs may be there at once.
const CHALLENGE: &str = "challenge-";
const MOST_CHALLENGES: usize = 4;
/// The time to sign in at the provider, in seconds.
const CHALLENGE_LIFETIME: u64 = 15 * 60;
const LARGEST_FORM: usize = 32 * 1024;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const OFF: Rejection = Rejection::fixed(
    503,
    Reason::SignInUnavailable,
    "signing in is off, as the gateway cannot use its auth.session or auth.oidc section; its log says why",
);
const STALE: Rejection = Rejection::fixed(
    403,
    Reason::SignInFailed,
    "this sign-in was already used, has expired, or began in another browser; sign in again. \
     If that fails too, allow cookies, and check that all replicas have the same auth.session.key_file",
);

/// Every way in and out passes here, so this is where sessions that an earlier sign-in left on clusters are ended.
pub(super) async fn open(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    let destination: ReturnTo = visit.query()?;
    // An image or a script of another origin must not set any of this off.
    if !opens_a_page(visit.request.headers()) {
        return Ok(pages::sign_in(visit, &destination, None));
    }
    // A session on an address would be a second one, which signing out on `localhost` could not end.
    let home = visit.home()?;
    if home.has_moved {
        return see_other(&format!(
            "{}auth/login?{}",
            home.root(),
            destination.as_query()
        ));
    }
    let signed_in = match visit
        .auth
        .resume(&mut visit.cookies, None, visit.reviewer)
        .await
    {
        Ok((identity, session, _)) => Some((identity, session)),
        Err(rejection) if rejection.status == 401 => None,
        Err(rejection) => return Err(rejection),
    };
    if signed_in.is_none() {
        Session::remove_from(&mut visit.cookies);
    }
    let current = signed_in.as_ref().map(|(_, session)| session.id.as_str());
    if let Some(page) = cluster_origins::end_one_left_over(visit, current, &destination)? {
        return Ok(page);
    }
    match signed_in {
        None => Ok(pages::sign_in(visit, &destination, None)),
        Some(_) if destination.host.is_empty() => see_other(&destination.landing(false)),
        Some((identity, session)) => {
            cluster_origins::issue_ticket(visit, &identity, &session, &destination)
        }
    }
}

pub(super) async fn submit(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Form {
        token: Option<String>,
        #[serde(flatten)]
        destination: ReturnTo,
    }
    let body = std::mem::take(visit.request.body_mut()).buffer(LARGEST_FORM, &visit.payer);
    let body = timeout(FORM_TIMEOUT, body)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(ClientError::TooSlow)?;
    let form = serde_urlencoded::from_bytes(body.as_full().ok_or(Rejection::fixed(
        413,
        Reason::BodyTooLarge,
        "the form is over 32 KiB",
    ))?);
    let Form { token, destination } = form.map_err(|_| ClientError::Malformed)?;
    if visit.auth.keys.is_empty() {
        return Err(OFF);
    }
    let Some(token) = token.as_deref().map(str::trim) else {
        return go_to_provider(visit, &destination).await;
    };
    match visit
        .auth
        .identify_token(token.as_bytes(), visit.reviewer)
        .await
    {
        Ok(identity) => start(
            visit,
            identity.name.clone(),
            Proof::Token(token.into()),
            &destination.as_query(),
        ),
        Err(rejection) if rejection.status == 401 => {
            sleep(visit.guesses.delay_for(visit.address).unwrap_or_default()).await;
            let complaint = "That token is not valid. It may have been revoked, or have expired.";
            Ok(rejection.label(pages::sign_in(visit, &destination, Some(complaint))))
        }
        Err(rejection) => Err(rejection),
    }
}

async fn go_to_provider(
    visit: &mut Visit<'_>,
    destination: &ReturnTo,
) -> Result<Response, Rejection> {
    let oidc = visit.auth.oidc.clone().ok_or(OFF)?;
    let usual = Url::parse(&format!("{}auth/callback", visit.home()?.root()))
        .map_err(|_| ClientError::BadHost)?;
    // Only the browser knows the path that a proxy has cut off. The provider checks the result against its own list.
    let page = visit
        .request
        .headers()
        .get(REFERER)
        .and_then(|page| Url::parse(page.to_str().ok()?).ok());
    let is_our_page =
        |page: &Url| page.origin() == usual.origin() && page.path().ends_with("/auth/login");
    let page = page.filter(|page| visit.router.public_url.is_none() && is_our_page(page));
    let callback = page
        .and_then(|page| page.join("callback").ok())
        .unwrap_or(usual);
    let must_prompt = visit.cookies.get(SIGNED_OUT).is_some();
    let (url, challenge) = oidc.begin(callback, must_prompt).await.map_err(explain)?;
    for (state, _) in visit
        .cookies
        .starting(CHALLENGE)
        .iter()
        .rev()
        .skip(MOST_CHALLENGES - 1)
        .take(MOST_CHALLENGES)
    {
        visit.cookies.remove(&format!("{CHALLENGE}{state}"));
    }
    let (purpose, kept) = (
        [CHALLENGE, challenge.state.as_str()],
        (&challenge, destination.as_query()),
    );
    let sealed = visit
        .auth
        .keys
        .seal(&purpose, now() + CHALLENGE_LIFETIME, &kept)
        .ok_or(OFF)?;
    visit
        .cookies
        .set(&purpose.concat(), &sealed, CHALLENGE_LIFETIME);
    see_other(url.as_str())
}

/// Only the browser that has the challenge can use the code, and it loses the challenge in doing so.
pub(super) async fn callback(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Reply {
        state: String,
        code: Option<String>,
        error: String,
    }
    let Reply { state, code, error } = visit.query()?;
    let purpose = [CHALLENGE, state.as_str()];
    let sealed = visit.cookies.get(&purpose.concat()).ok_or(STALE)?;
    visit.cookies.remove(&purpose.concat());
    let (challenge, query): (Challenge, String) =
        visit.auth.keys.open(&purpose, &sealed).ok_or(STALE)?;
    let Some(code) = code else {
        let is_a_code =
            error.len() < 64 && error.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        let error = if is_a_code { error.as_str() } else { "unknown" };
        let text = format!(
            "the identity provider did not sign you in ({error}); try again, or ask whoever runs it"
        );
        return Err(Rejection::new(403, Reason::SignInFailed, text));
    };
    let oidc = visit.auth.oidc.clone().ok_or(OFF)?;
    // Anyone can make up a code, so each counts as a guess.
    sleep(visit.guesses.delay_for(visit.address).unwrap_or_default()).await;
    let standing = oidc.finish(challenge, code).await.map_err(explain)?;
    let (name, proof) = (
        standing.subject.as_str().into(),
        visit.auth.proof_of(standing),
    );
    start(visit, name, proof, &query)
}

fn start(
    visit: &mut Visit<'_>,
    name: Arc<str>,
    proof: Proof,
    query: &str,
) -> Result<Response, Rejection> {
    // The provider may have given the same user the same grant again, which must then stay.
    if let Some(earlier) = visit
        .auth
        .open_session(&visit.cookies, None)
        .filter(|earlier| earlier.name != name)
    {
        drop(logout::revoke(&visit.auth, earlier));
    }
    visit
        .auth
        .start_session(&Session::new(name.clone(), proof), None, &mut visit.cookies)?;
    visit.cookies.remove(SIGNED_OUT);
    let mut response = see_other(&format!("login?{query}"))?;
    response.extensions_mut().insert(Signed(name));
    Ok(response)
}

fn explain(denial: Denial) -> Rejection {
    match denial {
        Denial::Refused(cause) => Rejection::new(
            403,
            Reason::SignInFailed,
            format!("the identity provider's code or token {cause}; sign in again"),
        ),
        Denial::Unavailable => Rejection::fixed(
            503,
            Reason::IssuerUnavailable,
            "the identity provider does not respond, or does not accept this gateway; try again, or see the gateway's log",
        ),
    }
}
