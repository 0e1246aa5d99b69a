//! The HTTP/1 client: sends one request on its lease's connection, and waits for the head of the response.

use bytes::Bytes;
use http::Method;
use tokio::io::AsyncWriteExt;

use super::call::Call;
use super::download::Download;
use super::read_head::{Start, read_head};
use super::redirect::is_from_a_standby;
use super::upload::upload;
use crate::clusters::pool::{Connection, Transport};
use crate::net::http1::Framing;
use crate::service::body::{Body, Request, Response};
use crate::service::failure::{Failure, MaybeSent, NotSent, explain_io};
use crate::service::untyped::Next;

/// The extension of a response that declares no length and is not chunked.
#[derive(Clone)]
pub(super) struct EndsWithConnection;

pub(super) struct Http1Client;

impl Next<Failure> for Http1Client {
    async fn run(&self, request: &mut Request) -> Result<Response, Failure> {
        let mut call = Call::of(request);
        let mut connection = call
            .lease()
            .take()
            .ok_or(NotSent::Unreachable("its connection was lost; try again"))?;
        call.set_sent();
        let (head, start) = match request.body().as_full() {
            Some(body) => {
                let bytes = call.encode(request, &connection.replica, body);
                let Connection {
                    transport, timer, ..
                } = &mut *connection;
                let exchanging = exchange(transport, &bytes, request.method() == Method::HEAD);
                timer
                    .limit(call.response_timeout(), exchanging)
                    .await
                    .ok_or(MaybeSent::TimedOut)??
            }
            None => {
                let start = Box::pin(upload(&mut connection, request)).await?;
                call = Call::of(request);
                start
            }
        };
        if is_from_a_standby(&head, || call.path(request)) {
            return Err(NotSent::Standby.into());
        }

        let body = if head.framing == Framing::Length(start.len() as u64) {
            if head.is_keep_alive {
                call.lease().put(connection);
            }
            Body::full(start)
        } else {
            call.lease().begin_stream(connection);
            Body::stream(Bytes::new(), Download::new(call.clone(), &head, &start))
        };
        let mut response = http::Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        if head.framing == Framing::UntilClose {
            response.extensions_mut().insert(EndsWithConnection);
        }
        Ok(response)
    }
}

async fn exchange(
    transport: &mut Transport,
    request: &[u8],
    is_head: bool,
) -> Result<Start, Failure> {
    let is_plain = matches!(transport, Transport::Left(_));
    let written = match transport.write(request).await {
        // With TLS, an error may come after some of it has left.
        Err(error) if is_plain => return Err(NotSent::Unreachable(explain_io(&error)).into()),
        written => written?,
    };
    transport.write_all(&request[written..]).await?;
    transport.flush().await?;
    read_head(transport, is_head).await
}
