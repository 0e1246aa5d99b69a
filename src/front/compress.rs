//! Compresses the response to a read, for a client that asks. Flink's own clients never do.

use super::record::Record;
use crate::service::body::{Request, Response, map_body};
use crate::service::budget::Resource;
use crate::service::gzip;
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};

#[derive(Clone)]
pub(super) struct Compress;

impl Middleware for Compress {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let is_accepted = gzip::is_accepted(request.headers());
        let response = next.run(request).await?;
        Ok(if is_accepted && gzip::is_worthwhile(&response) {
            compress(response, Record::of(request))
        } else {
            response
        })
    }
}

fn compress(mut response: Response, record: &Record) -> Response {
    // The response to a mutating request stays whole, and a sign-in page may hold a secret beside a visitor's text.
    let is_a_read = record
        .call
        .as_ref()
        .map_or(record.is_for_the_fleet(), |call| {
            call.operation.is_harmless()
        });
    // Without the memory for an encoder, the response goes as it is.
    let charge = || {
        record
            .payer()
            .charge(Resource::Memory, gzip::ENCODER_MEMORY)
            .ok()
    };
    let Some(charge) = is_a_read.then(charge).flatten() else {
        return response;
    };
    gzip::label(response.headers_mut());
    map_body(response, |body| gzip::stream(body).on_end(|_| drop(charge)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Setting, through};

    #[tokio::test]
    async fn only_a_read_that_asks_is_compressed() {
        for (line, accepted, expected) in [
            ("GET /jobs", "gzip", true),
            ("GET /jobs", "br", false),
            ("POST /jobs", "gzip", false),
        ] {
            let mut request =
                Setting::new(json!({})).request(line, &[("accept-encoding", accepted)]);
            let response = through(Compress, &mut request).await.unwrap();
            assert_eq!(
                response.headers().contains_key("content-encoding"),
                expected,
                "{line} {accepted}"
            );
        }
    }
}
