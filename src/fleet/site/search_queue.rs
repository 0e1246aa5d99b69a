//! The requests that wait for a site to look for their ids. All that have gathered share one call.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::fleet::task::wait_until;
use crate::flink::Subject;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SearchOutcome {
    /// The site has listed its clusters again, and the hub has what it found.
    Done,
    /// The site is down, or may have clusters of which the hub has not heard.
    Incomplete,
    /// The site or the hub has no room for a search at present. Neither is down.
    Busy,
}

pub(super) struct Waiter {
    pub subject: Subject,
    pub reply: oneshot::Sender<SearchOutcome>,
}

/// Each waiter is a request in flight, so the budget bounds the queue.
#[derive(Default)]
pub(super) struct SearchQueue {
    waiters: Mutex<Vec<Waiter>>,
    on_join: Notify,
}

impl SearchQueue {
    pub fn join(&self, subject: Subject) -> oneshot::Receiver<SearchOutcome> {
        let (reply, outcome) = oneshot::channel();
        self.waiters.lock().push(Waiter { subject, reply });
        self.on_join.notify_one();
        outcome
    }

    /// Waits for a request, and `gather` for more. Any that joins later is left for the next call,
    /// since this one may miss a job that was started just before that request arrived.
    pub async fn next_batch(&self, gather: Duration) -> Vec<Waiter> {
        while self.waiters.lock().is_empty() {
            self.on_join.notified().await;
        }
        wait_until(Instant::now() + gather).await;
        self.take_all()
    }

    pub fn take_all(&self) -> Vec<Waiter> {
        std::mem::take(&mut *self.waiters.lock())
    }
}
