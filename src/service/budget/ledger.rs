//! How much of each resource the process has, and how much of it is in use.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use strum::EnumCount;

use super::account::Account;
use super::plan::Plan;
use super::resource::Resource;

pub struct Budget {
    pub plan: Plan,
    used: [AtomicUsize; Resource::COUNT],
    /// The part of the memory in use that is neither for polls nor for control requests.
    pub(super) ordinary_memory: AtomicUsize,
    idle_sockets: AtomicUsize,
    /// The root of the callers' accounts.
    callers: Arc<Account>,
}

impl Budget {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            used: Default::default(),
            ordinary_memory: 0.into(),
            idle_sockets: 0.into(),
            callers: Arc::default(),
        }
    }

    pub fn capacity(&self, resource: Resource) -> usize {
        match resource {
            Resource::Memory => self.plan.memory,
            Resource::Requests => self.plan.clients.count,
            Resource::Sockets => self.plan.sockets,
            Resource::ClientMemory => self.plan.clients.memory,
        }
    }

    pub fn used(&self, resource: Resource) -> usize {
        self.counter(resource).load(Relaxed)
    }

    /// The same account for as long as anyone holds it.
    pub fn account_of(&self, caller: &Arc<str>) -> Arc<Account> {
        self.callers.child(caller)
    }

    pub(super) fn counter(&self, resource: Resource) -> &AtomicUsize {
        &self.used[resource as usize]
    }

    /// `None` if `most` are already out.
    pub(super) fn idle_socket(&'static self, most: usize) -> Option<IdleSocket> {
        let others = self.idle_sockets.fetch_add(1, Relaxed);
        let permit = IdleSocket(self);
        (others < most).then_some(permit)
    }
}

/// The right to keep a connection to a cluster open between requests.
pub struct IdleSocket(&'static Budget);

impl Drop for IdleSocket {
    fn drop(&mut self) {
        self.0.idle_sockets.fetch_sub(1, Relaxed);
    }
}
