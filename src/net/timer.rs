//! A timeout that is used again and again.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Runs only while there is something to wait for, so IO that never blocks never touches the clock.
#[derive(Default)]
pub struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    is_running: bool,
}

impl Timer {
    /// Ready once `limit` has passed since the first call after `stop`.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        let sleep = self
            .sleep
            .get_or_insert_with(|| Box::pin(sleep_until(Instant::now() + limit)));
        if !std::mem::replace(&mut self.is_running, true) {
            sleep.as_mut().reset(Instant::now() + limit);
        }
        sleep.as_mut().poll(cx)
    }

    /// Stops the timer when it ends. If it is dropped, the timer runs on.
    pub async fn expired(&mut self, limit: Duration) {
        poll_fn(|cx| self.poll_expired(cx, limit)).await;
        self.stop();
    }

    /// `None` if `work` takes longer than `limit`.
    pub async fn limit<T>(&mut self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.stop();
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending => self.poll_expired(cx, limit).map(|()| None),
        })
        .await
    }

    pub fn stop(&mut self) {
        self.is_running = false;
    }
}
