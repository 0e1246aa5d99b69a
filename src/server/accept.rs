//! Accepts clients, up to the limit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tracing::warn;

use super::{Client, Handler, Listener, Server, connection};
use crate::config::Scheme;
use crate::telemetry::Occasional;

/// This many clients beyond the limit are told why; further ones are just closed.
const TOLD_WHY: usize = 128;

/// Counts one connection as open.
pub(super) struct Admission<S> {
    pub server: Arc<Server<S>>,
    pub over_limit: bool,
}

impl<S> Drop for Admission<S> {
    fn drop(&mut self) {
        self.server.open_connections.as_ref().inspect(|gauge| gauge.dec());
        self.server.drain.leave();
    }
}

impl<S: Handler> Server<S> {
    /// Serves the listener on the current runtime until the drain begins.
    pub fn listen(self: &Arc<Self>, listener: Listener) -> io::Result<()> {
        // As a stream, because tokio's listener would add each client to the event loop.
        let (this, socket) = (self.clone(), TcpStream::from_std(listener.socket.into())?);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = this.drain.begun() => {}
                () = this.accept(&socket, listener.scheme) => {}
            }
        });
        Ok(())
    }

    async fn accept(self: &Arc<Self>, listener: &TcpStream, scheme: Scheme) {
        static WARNING: Occasional = Occasional::new();
        let limit = self.limits.max_connections.0;
        loop {
            match listener.async_io(Interest::READABLE, || next_client(&SockRef::from(listener))).await {
                Ok((stream, peer)) => {
                    let Some(others) = self.drain.enter() else { return };
                    self.open_connections.as_ref().inspect(|gauge| gauge.inc());
                    let admission = Admission { server: self.clone(), over_limit: others >= limit };
                    if others < limit + TOLD_WHY {
                        tokio::spawn(connection::serve(admission, Client::new(stream, peer, scheme)));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if WARNING.is_due() {
                        warn!(%error, "cannot accept clients; raise the limit on open files, or lower clients.max_connections");
                    }
                    // The client stays in the backlog, so trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

fn next_client(listener: &Socket) -> io::Result<(Socket, SocketAddr)> {
    #[cfg(target_os = "linux")]
    let (socket, peer) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    // Elsewhere a client inherits the listener's non-blocking mode.
    #[cfg(not(target_os = "linux"))]
    let (socket, peer) = listener.accept()?;
    Ok((socket, peer.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?))
}
