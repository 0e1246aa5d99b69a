//! Charges what a request holds to the process, to its caller and to its cluster.
//!
//! Nobody has a fixed share. A caller may take more while it holds at most three times what is still free, and a
//! cluster while it holds at most what is still free. So each can take most of an idle gateway, and none can take
//! the last of it. The top eighth of each resource is for control requests, and the eighth below for polls too.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::plan::Plan;

/// As an error, the resource that has run out.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    #[error(
        "the gateway has no memory to spare for this caller or cluster; try again, or raise memory_limit"
    )]
    Memory,
    #[error(
        "the gateway has too many requests in flight for this caller or cluster; try again, or raise \
         clients.max_connections and the limit on open files"
    )]
    Requests,
    #[error(
        "the gateway has no file descriptors to spare; try again, or raise its limit on open files"
    )]
    Sockets,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Ordinary,
    Poll,
    Control,
}

/// What one caller or cluster holds. Control requests are counted apart, so that its reads cannot shut them out.
#[derive(Debug, Default)]
pub struct Account([[AtomicUsize; 3]; 2]);

pub struct Budget {
    pub plan: Plan,
    used: [AtomicUsize; 3],
    idle_sockets: AtomicUsize,
    callers: Mutex<HashMap<Arc<str>, Weak<Account>>>,
}

impl Budget {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            used: Default::default(),
            idle_sockets: 0.into(),
            callers: Mutex::default(),
        }
    }

    pub fn capacity(&self, resource: Resource) -> usize {
        [self.plan.memory, self.plan.clients.count, self.plan.sockets][resource as usize]
    }

    pub fn used(&self, resource: Resource) -> usize {
        self.used[resource as usize].load(Relaxed)
    }

    /// The same account for as long as anyone holds it.
    pub fn account_of(&self, caller: &Arc<str>) -> Arc<Account> {
        let mut callers = self.callers.lock();
        callers
            .get(caller)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                if callers.len() == callers.capacity() {
                    callers.retain(|_, account| account.strong_count() > 0);
                }
                let account = Arc::default();
                callers.insert(caller.clone(), Arc::downgrade(&account));
                account
            })
    }

    /// For a client's request, which costs one of the requests in flight and `memory`.
    pub fn request(
        &'static self,
        caller: Arc<Account>,
        priority: Priority,
        memory: usize,
    ) -> Result<Arc<Payer>, Resource> {
        let mut payer = Payer {
            budget: self,
            priority,
            caller,
            cluster: OnceLock::new(),
            base: [0; 3],
        };
        for (resource, amount) in [(Resource::Requests, 1), (Resource::Memory, memory)] {
            payer.take(resource, amount)?;
            payer.base[resource as usize] = amount;
        }
        Ok(Arc::new(payer))
    }

    /// For the gateway's own work, which costs only what is charged to it.
    pub fn own_work(&'static self, account: Arc<Account>, priority: Priority) -> Arc<Payer> {
        Arc::new(Payer {
            budget: self,
            priority,
            caller: account,
            cluster: OnceLock::new(),
            base: [0; 3],
        })
    }
}

/// Pays for one request or poll.
pub struct Payer {
    budget: &'static Budget,
    pub priority: Priority,
    caller: Arc<Account>,
    cluster: OnceLock<Arc<Account>>,
    /// Of each resource, held for as long as this is.
    base: [usize; 3],
}

impl Payer {
    /// Equal for the requests of one caller that are in flight together.
    pub fn caller_id(&self) -> usize {
        Arc::as_ptr(&self.caller).addr()
    }

    /// Charges the same caller, and no cluster.
    pub fn unbound(&self) -> Arc<Self> {
        self.budget.own_work(self.caller.clone(), self.priority)
    }

    /// Has the cluster pay too, unless one does already. Call it while no `Charge` is held.
    pub fn bind(&self, cluster: &Arc<Account>) -> Result<(), Resource> {
        if self.cluster.set(cluster.clone()).is_err() {
            return Ok(());
        }
        let based = [Resource::Requests, Resource::Memory];
        let held = based.map(|resource| {
            self.counter(cluster, resource)
                .fetch_add(self.base[resource as usize], Relaxed)
        });
        for (resource, by_cluster) in based.into_iter().zip(held) {
            let own = self.base[resource as usize];
            let free = self
                .ceiling(resource)
                .saturating_sub(self.budget.used(resource) - own);
            if !self.is_within_shares(
                free,
                self.counter(&self.caller, resource).load(Relaxed) - own,
                by_cluster,
            ) {
                return Err(resource);
            }
        }
        Ok(())
    }

    pub fn charge(self: &Arc<Self>, resource: Resource, amount: usize) -> Result<Charge, Resource> {
        let mut charge = self.no_charge(resource);
        charge.grow(amount).map(|()| charge)
    }

    /// For what only makes a request cheaper. It leaves two thirds of the resource to what requests need.
    pub fn charge_if_plenty(self: &Arc<Self>, resource: Resource, amount: usize) -> Option<Charge> {
        let is_plenty = self.budget.used(resource) + amount <= self.budget.capacity(resource) / 3;
        is_plenty
            .then(|| self.charge(resource, amount).ok())
            .flatten()
    }

    /// An empty charge, to be grown.
    pub fn no_charge(self: &Arc<Self>, resource: Resource) -> Charge {
        Charge {
            payer: self.clone(),
            resource,
            amount: 0,
        }
    }

    /// The right to keep a new connection open between requests. The gateway's own get only half: they gain little.
    pub fn idle_socket(&self) -> Option<IdleSocket> {
        let is_own_work = self.base[Resource::Requests as usize] == 0;
        let most = self.budget.plan.sockets / if is_own_work { 2 } else { 1 };
        let permit = IdleSocket(self.budget);
        (self.budget.idle_sockets.fetch_add(1, Relaxed) < most).then_some(permit)
    }

    fn ceiling(&self, resource: Resource) -> usize {
        let capacity = self.budget.capacity(resource);
        capacity - capacity / 8 * (Priority::Control as usize - self.priority as usize)
    }

    fn counter<'a>(&self, account: &'a Account, resource: Resource) -> &'a AtomicUsize {
        &account.0[usize::from(self.priority == Priority::Control)][resource as usize]
    }

    fn take(&self, resource: Resource, amount: usize) -> Result<(), Resource> {
        let free = self
            .ceiling(resource)
            .saturating_sub(self.budget.used[resource as usize].fetch_add(amount, Relaxed));
        let add =
            |account: &Arc<Account>| self.counter(account, resource).fetch_add(amount, Relaxed);
        let (by_caller, by_cluster) = (add(&self.caller), self.cluster.get().map_or(0, add));
        if amount == 0 || amount <= free && self.is_within_shares(free, by_caller, by_cluster) {
            return Ok(());
        }
        self.give_back(resource, amount);
        Err(resource)
    }

    /// A caller who holds little is served even on a cluster that others have filled.
    fn is_within_shares(&self, free: usize, by_caller: usize, by_cluster: usize) -> bool {
        // What is free to control requests includes their reserve, and three times that would leave the others nothing.
        let most = if self.priority == Priority::Control {
            free
        } else {
            3 * free
        };
        by_caller <= most && (by_cluster <= free || by_caller <= free / 4)
    }

    fn give_back(&self, resource: Resource, amount: usize) {
        self.budget.used[resource as usize].fetch_sub(amount, Relaxed);
        for account in [&self.caller].into_iter().chain(self.cluster.get()) {
            self.counter(account, resource).fetch_sub(amount, Relaxed);
        }
    }
}

impl Drop for Payer {
    fn drop(&mut self) {
        [Resource::Requests, Resource::Memory]
            .into_iter()
            .for_each(|resource| self.give_back(resource, self.base[resource as usize]));
    }
}

/// Given back when it is dropped.
pub struct Charge {
    payer: Arc<Payer>,
    resource: Resource,
    amount: usize,
}

impl Charge {
    pub fn grow(&mut self, more: usize) -> Result<(), Resource> {
        self.payer
            .take(self.resource, more)
            .map(|()| self.amount += more)
    }

    pub fn shrink(&mut self, less: usize) {
        self.amount -= less;
        self.payer.give_back(self.resource, less);
    }

    /// These bytes, holding this charge until the last copy of them has been written or dropped.
    pub fn attach_to(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        crate::service::owned::bytes_holding(bytes, self)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.payer.give_back(self.resource, self.amount);
    }
}

pub struct IdleSocket(&'static Budget);

impl Drop for IdleSocket {
    fn drop(&mut self) {
        self.0.idle_sockets.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::*;
    use super::*;

    fn budget() -> &'static Budget {
        crate::service::layer::leak(Budget::new(Plan::new(1 << 30, 1 << 20, 1600)))
    }

    /// As many requests as the budget lets this caller make to this cluster.
    fn flood(
        budget: &'static Budget,
        caller: &str,
        cluster: &Arc<Account>,
        priority: Priority,
    ) -> Vec<Arc<Payer>> {
        let request = || {
            budget
                .request(budget.account_of(&caller.into()), priority, 1)
                .ok()
        };
        std::iter::from_fn(|| request().filter(|payer| payer.bind(cluster).is_ok())).collect()
    }

    #[test]
    fn a_flooded_cluster_leaves_room_for_other_clusters_other_callers_and_control() {
        let (budget, [hung, other]) = (budget(), Default::default());
        let held = flood(budget, "abuser", &hung, Ordinary);
        let also = |caller, cluster, priority| flood(budget, caller, cluster, priority).len();
        assert_eq!(held.len(), 601);
        assert_eq!(
            [
                also("abuser", &other, Ordinary),
                also("guest", &hung, Ordinary),
                also("abuser", &hung, Control)
            ],
            [300, 120, 500]
        );
        drop(held);
        assert_eq!(
            [Resource::Requests, Resource::Memory].map(|resource| budget.used(resource)),
            [0, 0]
        );
    }

    #[test]
    fn one_callers_control_requests_to_many_clusters_leave_room_for_reads() {
        let budget = budget();
        let _held: Vec<_> = (0..50)
            .map(|_| flood(budget, "abuser", &Arc::default(), Control))
            .collect();
        assert_eq!(flood(budget, "guest", &Arc::default(), Ordinary).len(), 200);
    }

    #[test]
    fn any_number_of_ordinary_callers_leaves_the_reserves() {
        let budget = budget();
        let _held: Vec<_> = (0..50)
            .map(|n| flood(budget, &n.to_string(), &Arc::default(), Ordinary))
            .collect();
        assert_eq!(budget.used(Resource::Requests), 1200);
        let _polls: Vec<_> = (50..100)
            .map(|n| flood(budget, &n.to_string(), &Arc::default(), Poll))
            .collect();
        assert_eq!(budget.used(Resource::Requests), 1400);
        assert!(!flood(budget, "0", &Arc::default(), Control).is_empty());
    }

    #[test]
    fn a_charge_lasts_as_long_as_any_copy_of_its_bytes() {
        let budget = budget();
        let payer = budget.own_work(Arc::default(), Poll);
        assert_eq!(
            payer.charge(Resource::Memory, 1 << 30).err(),
            Some(Resource::Memory)
        );
        let part = payer
            .charge(Resource::Memory, 5)
            .unwrap()
            .attach_to("bytes")
            .slice(1..);
        assert_eq!(budget.used(Resource::Memory), 5);
        drop(part);
        assert_eq!(budget.used(Resource::Memory), 0);
    }
}
