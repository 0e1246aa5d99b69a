//! A request through another gateway, with this one's token and its caller's name.

use http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, X_FRAME_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{CONTROLS, percent_decode, utf8_percent_encode};

use crate::flink::wire::shortened;
use crate::service::body::{Request, Response, buffered};
use crate::service::failure::{Failure, MaybeSent, NotSent};
use crate::service::rejection::REASON;
use crate::service::untyped::Next;
use crate::upstream::buffer_response::SMALL_RESPONSE;
use crate::upstream::call::{Call, Caller};

/// For the site's logs. It grants nothing there.
const CALLER: HeaderName = HeaderName::from_static("x-flink-gateway-caller");
const LONGEST_CALLER: usize = 320;

pub fn caller_named_in(headers: &HeaderMap) -> Option<Box<str>> {
    let name = percent_decode(headers.get(CALLER)?.as_bytes()).decode_utf8_lossy();
    Some(shortened(&name, LONGEST_CALLER).into())
}

pub(super) async fn send(
    authorization: Option<&HeaderValue>,
    request: &mut Request,
    next: &impl Next<Failure>,
) -> Result<Response, Failure> {
    const NOT_A_GATEWAY: MaybeSent = MaybeSent::Broken(
        "something other than the site's gateway responded; check its url and any proxy before it",
    );
    const NO_TOKEN: NotSent =
        NotSent::Refused("the site does not accept this gateway's token; check its token_file");
    let call = Call::of(request).clone();
    if let Some(authorization) = authorization {
        request
            .headers_mut()
            .insert(AUTHORIZATION, authorization.clone());
    }
    if let Caller::Client { name, .. } = &call.caller {
        let name = utf8_percent_encode(
            &shortened(name, LONGEST_CALLER),
            &const { CONTROLS.add(b'%') },
        )
        .to_string();
        request
            .headers_mut()
            .insert(CALLER, name.try_into().expect("it has been encoded"));
    }
    let mut response = next.run(request).await?;
    let headers = response.headers_mut();
    if !headers
        .keys()
        .any(|name| name.as_str().starts_with("x-flink-gateway-"))
    {
        return Err(NOT_A_GATEWAY.into());
    }
    // They guard the site's origin. This gateway guards its own.
    headers.remove(CONTENT_SECURITY_POLICY);
    headers.remove(X_FRAME_OPTIONS);
    match (headers.contains_key(REASON), response.status()) {
        (false, _) => Ok(response),
        // The caller's own login is not at fault.
        (true, StatusCode::UNAUTHORIZED) => Err(NO_TOKEN.into()),
        (true, _) => buffered(response, SMALL_RESPONSE, &call.payer).await,
    }
}
