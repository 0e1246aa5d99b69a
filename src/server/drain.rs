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

    /// Gives the number of connections that were open before this one.
    pub(super) fn enter(&self) -> usize {
        self.open.fetch_add(1, SeqCst)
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
