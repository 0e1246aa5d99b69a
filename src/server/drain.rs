//! Counts open connections, tells them when to finish, and sees the last one go.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Drain {
    begun: AtomicBool,
    on_begin: Notify,
    open: AtomicUsize,
    on_empty: Notify,
}

impl Drain {
    /// Stops the accepting, and has each connection close after its request in flight.
    pub fn begin(&self) {
        self.begun.store(true, SeqCst);
        self.on_begin.notify_waiters();
    }

    pub(super) fn has_begun(&self) -> bool {
        self.begun.load(SeqCst)
    }

    pub(super) async fn begun(&self) {
        let notified = self.on_begin.notified();
        if !self.has_begun() {
            notified.await;
        }
    }

    /// Gives the number of connections that were open before this one. `None` once the drain has
    /// begun: the process may already be ending, and a change sent now would get no answer.
    pub(super) fn enter(&self) -> Option<usize> {
        // Counted before the flag is read, so that either this sees the drain or `finished` sees this.
        let others = self.open.fetch_add(1, SeqCst);
        if self.has_begun() {
            self.leave();
            return None;
        }
        Some(others)
    }

    pub(super) fn leave(&self) {
        if self.open.fetch_sub(1, SeqCst) == 1 && self.has_begun() {
            self.on_empty.notify_waiters();
        }
    }

    /// Waits, after `begin`, for the last connection.
    pub async fn finished(&self) {
        loop {
            let notified = pin!(self.on_empty.notified());
            if self.open.load(SeqCst) == 0 {
                return;
            }
            notified.await;
        }
    }
}

// Here, because from outside the process the moment is too short to hit.
#[test]
fn no_client_gets_in_once_the_last_may_have_been_seen_off() {
    let drain = Drain::default();
    assert_eq!(drain.enter(), Some(0));
    drain.begin();
    drain.leave();
    assert_eq!((drain.enter(), drain.open.load(SeqCst)), (None, 0));
}
