//! A timeout for hand-written `poll` functions.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

/// Starts when it is first polled, so IO that never blocks never touches the clock.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Ready once `limit` has passed since the first call after `stop`.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        let running = self.0.get_or_insert_with(|| Box::pin(sleep(limit)));
        running.as_mut().poll(cx)
    }

    pub fn stop(&mut self) {
        self.0 = None;
    }
}
