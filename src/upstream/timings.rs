//! Where a call's time went, for the access log and the trace.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Phase {
    /// For a connection, or behind an identical read.
    Queued,
    Connecting,
    /// From the request's first byte until the gateway can respond.
    Waiting,
}

#[derive(Clone, Copy, Default)]
pub struct Timings {
    /// The replica that was last tried.
    pub address: Option<SocketAddr>,
    spent: [Duration; 3],
    current: Option<(Phase, Instant)>,
}

impl Timings {
    pub(super) fn enter(&mut self, phase: Option<Phase>) {
        let now = Instant::now();
        if let Some((ended, since)) = self.current {
            self.spent[ended as usize] += now - since;
        }
        self.current = phase.map(|phase| (phase, now));
    }

    /// For each phase in its order. One that the client did not wait out ends now.
    pub fn spent(mut self) -> [Duration; 3] {
        self.enter(None);
        self.spent
    }
}
