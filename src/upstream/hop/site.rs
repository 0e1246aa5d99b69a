//! A request through another gateway, with this one's token and its caller's name.

use http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, X_FRAME_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::flink::wire::shortened;
use crate::service::body::{Request, Response, buffered};
use crate::service::failure::{Failure, MaybeSent, NotSent};
use crate::service::rejection::REASON;
use crate::upstream::buffer_response::SMALL_RESPONSE;
use crate::upstream::call::{Call, Caller};
use crate::upstream::headers::{CLUSTER, is_a_gateways};

/// For the site's logs, and to divide the hub's share there. It grants nothing.
const CALLER: HeaderName = HeaderName::from_static("x-flink-gateway-caller");
const LONGEST_CALLER: usize = 320;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const NOT_A_GATEWAY: MaybeSent = MaybeSent::Broken(
    "something other than the site's gateway responded; check its url and any proxy before it",
);
const NO_TOKEN: NotSent =
    NotSent::Refused("the site does not accept this gateway's token; check its token_file");

pub fn caller_named_in(headers: &HeaderMap) -> Option<Box<str>> {
    let name = percent_decode(headers.get(CALLER)?.as_bytes()).decode_utf8_lossy();
    Some(shortened(&name, LONGEST_CALLER).into())
}

pub(super) fn prepare(request: &mut Request, call: &Call, authorization: Option<&HeaderValue>) {
    let headers = request.headers_mut();
    if let Some(authorization) = authorization {
        headers.insert(AUTHORIZATION, authorization.clone());
    }
    if let Caller::Client { name, .. } = &call.caller {
        let name = utf8_percent_encode(&shortened(name, LONGEST_CALLER), ESCAPED).to_string();
        headers.insert(CALLER, name.try_into().expect("it has been encoded"));
    }
}

/// An error of the site's own keeps its reason, and is read whole for the front to quote.
pub(super) async fn interpret(mut response: Response, call: &Call) -> Result<Response, Failure> {
    let status = response.status();
    let headers = response.headers_mut();
    if !headers.keys().any(is_a_gateways) {
        return Err(NOT_A_GATEWAY.into());
    }
    // They guard the site's origin. This gateway guards its own.
    headers.remove(CONTENT_SECURITY_POLICY);
    headers.remove(X_FRAME_OPTIONS);
    // A site names the cluster only on what the cluster sent. One of an older release passes on a
    // reason that the cluster made up.
    if headers.contains_key(CLUSTER) || status.as_u16() < 400 {
        headers.remove(REASON);
    }
    if !headers.contains_key(REASON) {
        return Ok(response);
    }
    if status == StatusCode::UNAUTHORIZED {
        // The caller's own login is not at fault.
        return Err(NO_TOKEN.into());
    }
    buffered(response, SMALL_RESPONSE, &call.payer).await
}
