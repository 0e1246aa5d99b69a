//! Turns unready, finishes what is in flight, and ends as soon as that is done or at a deadline.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::server::Drain;

/// After the deadline, for the last answers to be written.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Shutdown {
    /// From the signal on.
    pub stopping: CancellationToken,
    pub drain: Arc<Drain>,
    /// From the deadline on.
    pub give_up: CancellationToken,
    signals: [Signal; 2],
}

impl Shutdown {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            stopping: CancellationToken::new(),
            drain: Arc::default(),
            give_up: CancellationToken::new(),
            signals: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?],
        })
    }

    pub async fn signal(&mut self) {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    pub async fn finish(&mut self, delay: Duration, limit: Duration) {
        info!("shutting down once the calls in flight are done");
        self.stopping.cancel();
        let drain = self.drain.clone();
        let gently = async {
            // A load balancer goes on sending clients until it has seen that the gateway is unready.
            sleep(delay).await;
            drain.begin();
            timeout(limit, drain.finished()).await
        };
        let done = tokio::select! {
            drained = gently => drained.is_ok(),
            () = self.signal() => false,
        };
        if !done {
            warn!("giving up on the calls still in flight; shutdown.timeout says how long to wait for them");
            drain.begin();
            self.give_up.cancel();
            let _ = timeout(FAREWELL, drain.finished()).await;
        }
    }
}
