//! Turns unready, finishes what is in flight, and ends as soon as that is done or at a deadline.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::server::Connections;

/// After the deadline, for the last responses to be written.
const LAST_WRITES: Duration = Duration::from_secs(1);

pub(super) struct Shutdown {
    /// From the signal on.
    pub stopping: CancellationToken,
    /// From the end of the delay on.
    pub draining: CancellationToken,
    pub clients: &'static Connections,
    /// From the deadline on.
    pub give_up: CancellationToken,
    terminate: Signal,
    interrupt: Signal,
}

impl Shutdown {
    pub fn new(clients: &'static Connections) -> io::Result<Self> {
        Ok(Self {
            stopping: CancellationToken::new(),
            draining: CancellationToken::new(),
            clients,
            give_up: CancellationToken::new(),
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn signal(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    pub async fn finish(&mut self, delay: Duration, limit: Duration) {
        info!("shutting down once the calls in flight are done");
        self.stopping.cancel();
        let draining = self.draining.clone();
        let clients = self.clients;
        let gently = async {
            // A load balancer sends clients until it has seen that the gateway is unready.
            sleep(delay).await;
            draining.cancel();
            timeout(limit, clients.drain()).await
        };
        let done = tokio::select! {
            drained = gently => drained.is_ok(),
            () = self.signal() => false,
        };
        if !done {
            warn!(
                "giving up on the calls still in flight; shutdown.timeout says how long to wait \
                 for them"
            );
            draining.cancel();
            self.give_up.cancel();
            clients.give_up();
            let _ = timeout(LAST_WRITES, clients.drain()).await;
        }
    }
}
