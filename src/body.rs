//! The bodies that pass between the server, the handlers and the pool.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::net::TcpStream;

use crate::splice::Pipe;

pub const JSON: &str = "application/json; charset=UTF-8";
pub const HTML: &str = "text/html; charset=utf-8";

pub type Stream = UnsyncBoxBody<Bytes, Cut>;

/// Small bodies are read whole, so that a slow client holds no upstream connection.
pub enum Body {
    Whole(Bytes),
    Stream(Stream),
    /// Only in an answer, and only for a client that `can_splice`.
    Unread(Box<Unread>),
}

/// A large body of known length, most of which is still in the cluster's socket.
pub struct Unread {
    pub start: Bytes,
    pub left: u64,
    pub socket: TcpStream,
    pub pipe: Pipe,
    pub silence: Duration,
    /// Holds the socket's place in its pool, so it comes after `socket` and is dropped after it.
    pub give_back: Box<dyn FnOnce(TcpStream) + Send>,
}

/// Why a stream ended early.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Cut {
    #[error(transparent)]
    ByClient(#[from] ClientFault),
    #[error("the cluster's answer was cut off")]
    ByCluster,
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => Pin::new(stream).poll_frame(cx),
            Self::Unread(_) => Poll::Ready(Some(Err(Cut::ByCluster))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.is_end_stream(),
            Self::Unread(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.size_hint(),
            Self::Unread(_) => SizeHint::default(),
        }
    }
}

/// Keeps `guard` alive for as long as the stream is.
pub fn guarded(stream: Stream, guard: impl Send + 'static) -> Body {
    let holding = stream.map_err(move |cut| {
        let _held = &guard;
        cut
    });
    Body::Stream(holding.boxed_unsync())
}

/// An answer that the gateway makes itself.
pub fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::Whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// What a client did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientFault {
    #[error("the request is not valid HTTP, or ended early")]
    Malformed,
    #[error("this port serves TLS; use https://")]
    PlainOnTlsPort,
    #[error("the request's head is over 64 KiB or 100 headers; send fewer headers or cookies")]
    HeadTooLarge,
    #[error("the request arrived too slowly; see clients.head_timeout and clients.stall_timeout")]
    TooSlow,
    #[error("the request's body is over the cluster's max_upload_size; raise that setting")]
    BodyTooLarge,
    #[error("the gateway is at its limit of clients; try again, or raise clients.max_connections")]
    OneTooMany,
    #[error("the client left before its request was sent")]
    Left,
}
