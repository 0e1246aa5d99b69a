//! The one body type of requests and responses.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;

use crate::service::budget::{Payer, Resource};
use crate::service::failure::{Failure, MaybeSent};

pub const JSON: &str = "application/json; charset=UTF-8";
pub const HTML: &str = "text/html; charset=utf-8";

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// The bytes that are in memory, and then a stream of the rest, if there is more.
#[derive(Default)]
pub struct Body {
    start: Bytes,
    rest: Option<BoxBody<Bytes, Failure>>,
}

/// How a body's stream ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    Failed,
    Dropped,
}

impl Body {
    pub fn full(bytes: impl Into<Bytes>) -> Self {
        Self {
            start: bytes.into(),
            rest: None,
        }
    }

    pub fn stream(
        start: Bytes,
        rest: impl http_body::Body<Data = Bytes, Error = Failure> + Send + Sync + 'static,
    ) -> Self {
        Self {
            start,
            rest: (!rest.is_end_stream()).then(|| rest.boxed()),
        }
    }

    /// All of it, if it is in memory. Only such a body can be sent twice.
    pub fn as_full(&self) -> Option<&Bytes> {
        self.rest.is_none().then_some(&self.start)
    }

    /// Reads it into memory if it has at most `limit` bytes. A longer one stays a stream, and loses nothing.
    pub async fn buffer(mut self, limit: usize, payer: &Arc<Payer>) -> Result<Self, Failure> {
        /// Every request has paid for this much, so that a small response is never lost to the budget.
        const PREPAID: usize = 8 * 1024;
        let declared = self.size_hint().lower();
        if self.rest.is_none() || declared > limit as u64 {
            return Ok(self);
        }
        let (mut held, mut charge) = (Vec::new(), payer.no_charge(Resource::Memory));
        while held.len() <= limit {
            let Some(frame) = self.frame().await else {
                return Ok(Self::full(charge.attach_to(held)));
            };
            let data = frame?.into_data().unwrap_or_default();
            if held.len() + data.len() > held.capacity() {
                let capacity = (held.len() + data.len())
                    .max(declared as usize)
                    .max(2 * held.len());
                let unpaid = capacity.saturating_sub(held.capacity().max(PREPAID));
                charge.grow(unpaid).map_err(MaybeSent::Exhausted)?;
                held.reserve_exact(capacity - held.len());
            }
            held.extend_from_slice(&data);
        }
        Ok(Self {
            start: charge.attach_to(held),
            rest: self.rest,
        })
    }

    /// Calls `on_end` when the stream has ended, or at once if there is none.
    pub fn on_end(mut self, on_end: impl FnOnce(Ending) + Send + Sync + Unpin + 'static) -> Self {
        match self.rest.take() {
            Some(stream) => {
                self.rest = Some(
                    OnEnd {
                        stream,
                        on_end: Some(on_end),
                    }
                    .boxed(),
                )
            }
            None => on_end(Ending::Complete),
        }
        self
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        self.rest
            .as_mut()
            .map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.as_ref().is_none_or(BoxBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.start.len() as u64)
            + self
                .rest
                .as_ref()
                .map_or(SizeHint::with_exact(0), BoxBody::size_hint)
    }
}

struct OnEnd<F: FnOnce(Ending)> {
    stream: BoxBody<Bytes, Failure>,
    on_end: Option<F>,
}

impl<F: FnOnce(Ending)> OnEnd<F> {
    fn end(&mut self, ending: Ending) {
        if let Some(on_end) = self.on_end.take() {
            on_end(ending);
        }
    }
}

impl<F: FnOnce(Ending) + Unpin> http_body::Body for OnEnd<F> {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(Pin::new(&mut self.stream).poll_frame(cx));
        match frame {
            Some(Err(_)) => self.end(Ending::Failed),
            Some(Ok(_)) if self.stream.size_hint().exact() != Some(0) => {}
            _ => self.end(Ending::Complete),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.on_end.is_none() && self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.stream.size_hint()
    }
}

impl<F: FnOnce(Ending)> Drop for OnEnd<F> {
    fn drop(&mut self) {
        self.end(Ending::Dropped);
    }
}

/// A response that the gateway makes itself.
pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = http::Response::new(Body::full(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn is_html(response: &Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

/// A copy of a request without its body.
pub fn head_of(request: &Request) -> Request {
    let mut copy = Request::new(Body::default());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    (*copy.headers_mut(), *copy.extensions_mut()) =
        (request.headers().clone(), request.extensions().clone());
    copy
}

pub fn map_body(mut response: Response, change: impl FnOnce(Body) -> Body) -> Response {
    *response.body_mut() = change(std::mem::take(response.body_mut()));
    response
}

/// Reads the body into memory, as `Body::buffer` does.
pub async fn buffered(
    mut response: Response,
    limit: usize,
    payer: &Arc<Payer>,
) -> Result<Response, Failure> {
    *response.body_mut() = std::mem::take(response.body_mut())
        .buffer(limit, payer)
        .await?;
    Ok(response)
}
