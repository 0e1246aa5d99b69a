//! Sends the files of Flink's UI well compressed, and lets browsers keep those whose name has a hash in it.

use http::header::{CACHE_CONTROL, CONTENT_TYPE, IF_MODIFIED_SINCE, LAST_MODIFIED};
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;

use super::compressed_files::CompressedFiles;
use super::last_sent::{LastSent, Place, Version};
use super::record::Record;
use crate::flink::Operation;
use crate::service::body::{Body, Request, Response, buffered, is_html};
use crate::service::budget::{Budget, Resource};
use crate::service::gzip;
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next, leak};
use crate::upstream::Call;

/// The log viewer's script is over 3 MB.
const LARGEST_FILE: usize = 5 * 1024 * 1024;
/// Flink closes the connection after a 304, so a smaller file is cheaper to fetch again.
const WORTH_ASKING: usize = 256 * 1024;

#[derive(Clone)]
pub(super) struct UiFiles {
    files: &'static CompressedFiles,
    last_sent: &'static LastSent,
}

impl Middleware for UiFiles {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        match Record::of(request)
            .call
            .as_ref()
            .filter(|call| call.operation == Operation::UiFile)
            .cloned()
        {
            None => next.run(request).await,
            Some(call) => Box::pin(self.serve(&call, request, next)).await,
        }
    }
}

impl UiFiles {
    /// Call this on the control thread.
    pub fn new(budget: &'static Budget) -> Self {
        Self {
            files: leak(CompressedFiles::new(budget)),
            last_sent: leak(LastSent::default()),
        }
    }

    async fn serve(
        &self,
        call: &Call,
        request: &mut Request,
        next: &impl Next,
    ) -> Result<Response, Rejection> {
        let (is_accepted, is_hashed) = (
            gzip::is_accepted(request.headers()),
            has_a_hash(request.uri().path()),
        );
        // Another version of such a file has another name, so a date's coarse second cannot hide an upgrade.
        let place = (is_accepted && is_hashed)
            .then(|| place_of(call, request))
            .flatten();
        let known = place.as_ref().and_then(|place| self.last_sent.get(place));
        request.headers_mut().extend(
            known
                .as_ref()
                .map(|known| (IF_MODIFIED_SINCE, known.modified.clone())),
        );

        let mut response = next.run(request).await?;
        match known.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            Some(known) => fill_in(&mut response, known),
            None if is_accepted => response = self.compress(response, call, place).await?,
            None => {}
        }
        if is_hashed && response.status() == StatusCode::OK {
            let for_a_year = HeaderValue::from_static("private, max-age=31536000, immutable");
            response.headers_mut().insert(CACHE_CONTROL, for_a_year);
        }
        Ok(response)
    }

    /// Whatever is left as it is here, the layer `compress` takes on at its faster level.
    async fn compress(
        &self,
        response: Response,
        call: &Call,
        place: Option<Place>,
    ) -> Result<Response, Rejection> {
        // A page is yet to get its bar.
        let is_a_page = is_html(&response);
        let size = response
            .body()
            .size_hint()
            .exact()
            .map_or(usize::MAX, |size| size as usize);
        if is_a_page
            || size > LARGEST_FILE
            || !gzip::is_worthwhile(&response)
            || call
                .payer
                .charge_if_plenty(Resource::Memory, size)
                .is_none()
        {
            return Ok(response);
        }
        let response = buffered(response, LARGEST_FILE, &call.payer).await;
        let mut response = response
            .map_err(|failure| Rejection::of_failure(failure, &call.cluster.spec.name, true))?;
        if let Some(plain) = response.body().as_full().cloned()
            && let Some(file) = self.files.compress(&plain).await
            && let Some(compressed) = file.compressed()
        {
            if let Some(place) = place.filter(|_| size >= WORTH_ASKING) {
                self.last_sent.insert(place, response.headers(), &file);
            }
            gzip::label(response.headers_mut());
            *response.body_mut() = Body::full(compressed);
        }
        Ok(response)
    }
}

/// As in `main.5d2c31a0c3e1b7f4.js`.
fn has_a_hash(path: &str) -> bool {
    let mut parts = path.rsplit('.');
    let is_a_hash = |part: &str| part.len() >= 16 && part.bytes().all(|b| b.is_ascii_hexdigit());
    matches!(parts.next(), Some("js" | "css")) && parts.next().is_some_and(is_a_hash)
}

/// `None` if the client wants no body, or has a copy of its own to ask about.
fn place_of(call: &Call, request: &Request) -> Option<Place> {
    let [_, _, target] = call.target(request);
    (request.method() == Method::GET && !request.headers().contains_key(IF_MODIFIED_SINCE))
        .then(|| (call.cluster.spec.name.clone(), target.into()))
}

fn fill_in(
    not_modified: &mut Response,
    Version {
        modified,
        content_type,
        compressed,
    }: Version,
) {
    *not_modified.status_mut() = StatusCode::OK;
    not_modified.headers_mut().insert(LAST_MODIFIED, modified);
    not_modified
        .headers_mut()
        .insert(CONTENT_TYPE, content_type);
    gzip::label(not_modified.headers_mut());
    *not_modified.body_mut() = Body::full(compressed);
}
