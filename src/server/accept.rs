//! Accepts clients, and takes each through its TLS handshake to HTTP/1 or HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::client::Client;
use super::listen::Listener;
use super::rarely::rarely;
use super::service::Server;
use super::splice::SplicedSocket;
use super::{http1, http2};
use crate::config::Scheme;
use crate::net::tls::{self, ClientCertificate};
use crate::service::failure::ClientError;
use crate::telemetry::Occasional;

/// What a TLS connection may hold: in its handshake, and with HTTP/1.
const HANDSHAKE_MEMORY: usize = 96 * 1024;
const TLS_MEMORY: usize = 48 * 1024;

impl Server {
    /// Serves the listener on the current runtime until `stop`.
    pub fn listen(&'static self, listener: Listener, stop: &CancellationToken) -> io::Result<()> {
        // As a stream, because tokio's listener would add each client to the event loop.
        let socket = TcpStream::from_std(listener.socket.into())?;
        tokio::spawn(
            stop.child_token()
                .run_until_cancelled_owned(self.accept(socket, listener.scheme)),
        );
        Ok(())
    }

    async fn accept(&'static self, listener: TcpStream, scheme: Scheme) {
        static WARNING: Occasional = Occasional::new();
        loop {
            while !self.connections.make_room() {
                sleep(Duration::from_millis(1)).await;
            }
            match listener
                .async_io(Interest::READABLE, || {
                    next_client(&SockRef::from(&listener))
                })
                .await
            {
                Ok((socket, peer)) => {
                    let client =
                        Arc::new(Client::new(socket, peer, scheme, &self.connections.memory));
                    if scheme == Scheme::Https {
                        client.set_memory(HANDSHAKE_MEMORY);
                    }
                    if let Some(open) = self.connections.register(client.clone()) {
                        tokio::spawn(async move {
                            tokio::select! {
                                biased;
                                () = self.serve(&client) => {}
                                // Only a reset frees what the kernel holds for it.
                                () = rarely(client.evicted()) => if client.memory() > HANDSHAKE_MEMORY { client.socket.abort() },
                            }
                            drop((client, open));
                        });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if WARNING.is_due() {
                        warn!(%error, "cannot accept clients; raise the limit on open files, or lower clients.max_connections");
                    }
                    // The client stays in the backlog, so trying again at once would spin.
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn serve(&'static self, client: &Arc<Client>) {
        match client.scheme {
            Scheme::Http => {
                http1::serve(self, SplicedSocket(&client.socket, &client.splicer), client).await
            }
            // Boxed, to keep the task of a plain connection small.
            Scheme::Https => Box::pin(self.serve_tls(client)).await,
        }
    }

    async fn serve_tls(&'static self, client: &Arc<Client>) {
        const TLS_HANDSHAKE: u8 = 0x16;
        static WARNING: Occasional = Occasional::new();
        let handshake = async {
            let mut first = [0];
            client
                .socket
                .register()
                .ok()?
                .peek(&mut first)
                .await
                .ok()
                .filter(|count| *count == 1)?;
            if first != [TLS_HANDSHAKE] {
                http1::send_refusal(
                    &mut &client.socket,
                    self.refuse(ClientError::PlainOnTlsPort, client),
                )
                .await;
                return None;
            }
            let accepted = TlsAcceptor::from(self.tls.load_full()?)
                .accept(&client.socket)
                .await;
            let cause = accepted
                .as_ref()
                .err()
                .and_then(tls::explain_client_failure);
            if let Some(cause) = cause.filter(|_| WARNING.is_due()) {
                warn!(peer = %client.peer, "a client's TLS handshake failed: {cause}");
            }
            accepted.ok().map(Box::new)
        };
        let stream = tokio::select! {
            stream = Box::pin(timeout(self.limits.head_timeout.0, handshake)) => stream,
            () = client.drain.notified() => return,
        };
        let Ok(Some(stream)) = stream else { return };
        let session = stream.get_ref().1;
        if let Some(chain) = session.peer_certificates() {
            client
                .certificate
                .get_or_init(|| ClientCertificate::new(chain));
        }
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        client.set_memory(if is_http2 {
            http2::HTTP2_MEMORY
        } else {
            TLS_MEMORY
        });
        if is_http2 {
            Box::pin(http2::serve(self, stream, client)).await
        } else {
            http1::serve(self, stream, client).await
        }
    }
}

fn next_client(listener: &socket2::Socket) -> io::Result<(socket2::Socket, SocketAddr)> {
    #[cfg(target_os = "linux")]
    let (socket, peer) = listener.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK)?;
    // Elsewhere a client inherits the listener's non-blocking mode.
    #[cfg(not(target_os = "linux"))]
    let (socket, peer) = listener.accept()?;
    Ok((
        socket,
        peer.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?,
    ))
}
