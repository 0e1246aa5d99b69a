//! Keeps the provider from signing in, unasked, someone who has left this browser.
//!
//! The provider still knows whoever signed out here, or was replaced by a token's user. So both
//! leave a mark. While it is there, the provider is visited only on a click and is told to ask who
//! is there. Only a sign-in for which it was told so removes the mark.

use crate::auth::session::{A_YEAR, Cookies};

const MARK: &str = "signed-out";
const AFTER_SIGN_OUT: &str = "1";
const AFTER_TOKEN: &str = "token";

pub(super) fn is_required(cookies: &Cookies) -> bool {
    cookies.get(MARK).is_some()
}

/// Whether nobody has signed in since the last sign-out.
pub(super) fn is_signed_out(cookies: &Cookies) -> bool {
    cookies.get(MARK).is_some_and(|mark| mark == AFTER_SIGN_OUT)
}

pub(super) fn require_after_sign_out(cookies: &mut Cookies) {
    cookies.set(MARK, AFTER_SIGN_OUT, A_YEAR);
}

pub(super) fn require_after_token(cookies: &mut Cookies) {
    cookies.set(MARK, AFTER_TOKEN, A_YEAR);
}

pub(super) fn satisfy(cookies: &mut Cookies) {
    cookies.remove(MARK);
}
