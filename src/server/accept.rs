//! Accepts clients, up to the limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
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
        let (this, socket) = (self.clone(), TcpListener::from_std(listener.socket)?);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = this.drain.begun() => {}
                () = this.accept(&socket, listener.scheme) => {}
            }
        });
        Ok(())
    }

    async fn accept(self: &Arc<Self>, listener: &TcpListener, scheme: Scheme) {
        static WARNING: Occasional = Occasional::new();
        let limit = self.limits.max_connections.0;
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let others = self.drain.enter();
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
