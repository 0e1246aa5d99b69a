//! Charges what clients' connections hold.
//!
//! A connection learns of its buffers only once they have grown, so the charge always succeeds.
//! The server then makes room by closing idle connections.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::ledger::Budget;
use super::resource::Resource;

/// The budget's part for clients' connections.
#[derive(Clone, Copy)]
pub struct ClientMemory(pub &'static Budget);

impl ClientMemory {
    pub fn used(self) -> usize {
        self.0.used(Resource::ClientMemory)
    }

    pub fn is_exceeded(self) -> bool {
        self.used() > self.0.capacity(Resource::ClientMemory)
    }

    pub fn charge(self, bytes: usize) -> ConnectionCharge {
        let charge = ConnectionCharge {
            budget: self.0,
            bytes: 0.into(),
        };
        charge.set(bytes);
        charge
    }
}

/// One connection's part, given back when it is dropped.
pub struct ConnectionCharge {
    budget: &'static Budget,
    bytes: AtomicUsize,
}

impl ConnectionCharge {
    pub fn get(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn set(&self, bytes: usize) {
        let total = self.budget.counter(Resource::ClientMemory);
        let before = self.bytes.swap(bytes, Relaxed);
        if bytes > before {
            total.fetch_add(bytes - before, Relaxed);
        } else if bytes < before {
            total.fetch_sub(before - bytes, Relaxed);
        }
    }

    /// Raises it to at least `bytes`. False if that took more, and the clients are over their
    /// limit.
    pub fn grow_to(&self, bytes: usize) -> bool {
        if bytes <= self.get() {
            return true;
        }
        self.set(bytes);
        !ClientMemory(self.budget).is_exceeded()
    }
}

impl Drop for ConnectionCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}
