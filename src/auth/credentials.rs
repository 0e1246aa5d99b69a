//! Finds the token in a request.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::service::rejection::{Reason, Rejection};

pub(super) const BAD_CREDENTIALS: Rejection = Rejection::fixed(
    401,
    Reason::BadCredentials,
    "the credentials are not valid; check the token or certificate, and its audience and expiry",
);

/// As Bearer, or as the Basic password with any user name.
pub(super) fn token_in(headers: &HeaderMap) -> Result<Option<Cow<'_, [u8]>>, Rejection> {
    let mut values = headers.get_all(AUTHORIZATION).into_iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => value
            .to_str()
            .ok()
            .and_then(parse)
            .map(Some)
            .ok_or(BAD_CREDENTIALS),
        _ => Err(BAD_CREDENTIALS),
    }
}

fn parse(value: &str) -> Option<Cow<'_, [u8]>> {
    let (scheme, rest) = value.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(rest.trim().as_bytes().into());
    }
    let pair = BASE64_STANDARD
        .decode(rest.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|&b| b == b':')?;
    Some(pair[colon + 1..].to_vec().into())
}
