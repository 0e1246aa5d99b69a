//! Charges what a request holds to the process, to its caller and to its cluster.
//!
//! Nobody has a fixed share. A caller may take more while it holds at most three times what is
//! still free, and a cluster while it holds at most what is still free. So each can take most of an
//! idle gateway, and none can take the last of it.
//!
//! A request for a named caller counts against its sender like any other, and in addition must
//! leave the sender as much room as that caller holds. So names divide a share and never add to it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::account::{Account, CallerId};
use super::ledger::{Budget, IdleSocket};
use super::resource::{Priority, Resource};
use crate::service::owned::bytes_holding;

/// The memory of a few ordinary requests, or of a sign-in.
const SMALL_CALLER: usize = 128 * 1024;

/// Pays for one request or poll.
pub struct Payer {
    budget: &'static Budget,
    pub priority: Priority,
    caller: Arc<Account>,
    cluster: OnceLock<Arc<Account>>,
    /// Held for as long as this is: 1 for a client's request, and 0 for the gateway's own work.
    requests: usize,
    /// Held for as long as this is.
    memory: usize,
}

impl Budget {
    /// For a client's request, which costs one of the requests in flight and `memory`.
    pub fn request(
        &'static self,
        caller: Arc<Account>,
        priority: Priority,
        memory: usize,
    ) -> Result<Arc<Payer>, Resource> {
        let mut payer = Payer::new(self, caller, priority);
        payer.take(Resource::Requests, 1)?;
        payer.requests = 1;
        payer.take(Resource::Memory, memory)?;
        payer.memory = memory;
        Ok(Arc::new(payer))
    }

    /// For the gateway's own work, which costs only what is charged to it.
    pub fn own_work(&'static self, account: Arc<Account>, priority: Priority) -> Arc<Payer> {
        Arc::new(Payer::new(self, account, priority))
    }
}

impl Payer {
    fn new(budget: &'static Budget, caller: Arc<Account>, priority: Priority) -> Self {
        Self {
            budget,
            priority,
            caller,
            cluster: OnceLock::new(),
            requests: 0,
            memory: 0,
        }
    }

    pub fn caller_id(&self) -> CallerId {
        self.caller.id()
    }

    /// What its caller holds at this priority, through all of its payers.
    pub fn held(&self, resource: Resource) -> usize {
        self.caller.held(self.priority, resource)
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
        for (resource, amount) in self.own_cost() {
            let counter = cluster.counter(self.priority, resource);
            counter.fetch_add(amount, Relaxed);
        }
        for (resource, amount) in self.own_cost() {
            let is_exempt = self.is_ordinary_memory(resource) && self.is_small();
            if !is_exempt && !self.is_within_shares(resource, amount) {
                return Err(resource);
            }
        }
        Ok(())
    }

    pub fn charge(self: &Arc<Self>, resource: Resource, amount: usize) -> Result<Charge, Resource> {
        let mut charge = self.no_charge(resource);
        charge.grow(amount)?;
        Ok(charge)
    }

    /// For what only makes a request cheaper. It leaves two thirds to what requests need.
    pub fn charge_if_plenty(self: &Arc<Self>, resource: Resource, amount: usize) -> Option<Charge> {
        if self.budget.used(resource) + amount > self.budget.capacity(resource) / 3 {
            return None;
        }
        self.charge(resource, amount).ok()
    }

    /// An empty charge, to be grown.
    pub fn no_charge(self: &Arc<Self>, resource: Resource) -> Charge {
        Charge {
            payer: self.clone(),
            resource,
            amount: 0,
        }
    }

    /// The gateway's own work gets only half of the permits, since it gains little from them.
    pub fn idle_socket(&self) -> Option<IdleSocket> {
        let all = self.budget.plan.sockets;
        let is_own_work = self.requests == 0;
        self.budget
            .idle_socket(if is_own_work { all / 2 } else { all })
    }

    fn own_cost(&self) -> [(Resource, usize); 2] {
        [
            (Resource::Requests, self.requests),
            (Resource::Memory, self.memory),
        ]
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        let cluster = self.cluster.get().map(Arc::as_ref);
        std::iter::once(&*self.caller)
            .chain(self.caller.sender())
            .chain(cluster)
    }

    /// It counts first and checks afterwards, so that two threads cannot both take the last.
    fn take(&self, resource: Resource, amount: usize) -> Result<(), Resource> {
        let used = self.budget.counter(resource).fetch_add(amount, Relaxed) + amount;
        for account in self.accounts() {
            let counter = account.counter(self.priority, resource);
            counter.fetch_add(amount, Relaxed);
        }
        let fits = if self.is_ordinary_memory(resource) {
            let by_ordinary = self.budget.ordinary_memory.fetch_add(amount, Relaxed) + amount;
            self.has_ordinary_memory(used, by_ordinary, amount)
        } else {
            used <= self.ceiling(resource) && self.is_within_shares(resource, amount)
        };
        if fits || amount == 0 {
            return Ok(());
        }
        self.give_back(resource, amount);
        Err(resource)
    }

    fn give_back(&self, resource: Resource, amount: usize) {
        self.budget.counter(resource).fetch_sub(amount, Relaxed);
        if self.is_ordinary_memory(resource) {
            self.budget.ordinary_memory.fetch_sub(amount, Relaxed);
        }
        for account in self.accounts() {
            let counter = account.counter(self.priority, resource);
            counter.fetch_sub(amount, Relaxed);
        }
    }

    fn ceiling(&self, resource: Resource) -> usize {
        self.priority.ceiling(self.budget.capacity(resource))
    }

    fn is_ordinary_memory(&self, resource: Resource) -> bool {
        resource == Resource::Memory && self.priority == Priority::Ordinary
    }

    /// Each of many large callers takes most of what is left, so together they would leave nothing.
    /// A part is therefore kept for small ones, and they have it even while a large poll is being
    /// read. `used` and `by_ordinary` include `amount`.
    fn has_ordinary_memory(&self, used: usize, by_ordinary: usize, amount: usize) -> bool {
        let capacity = self.budget.capacity(Resource::Memory);
        let ceiling = self.ceiling(Resource::Memory);
        let kept = capacity / 16;
        if self.is_small() {
            return by_ordinary <= ceiling && used + kept <= capacity;
        }
        by_ordinary + kept <= ceiling
            && used <= ceiling
            && self.is_within_shares(Resource::Memory, amount)
    }

    fn is_small(&self) -> bool {
        let sender = self.caller.sender().unwrap_or(&self.caller);
        sender.held(self.priority, Resource::Memory) <= SMALL_CALLER
    }

    /// Judges by what was held before `amount`, which has just been counted.
    fn is_within_shares(&self, resource: Resource, amount: usize) -> bool {
        let held_by =
            |account: &Account| account.held(self.priority, resource).saturating_sub(amount);
        // For a named caller, the sender must have room even if this much more were taken.
        let (sender, margin) = match self.caller.sender() {
            Some(sender) => (sender, held_by(&self.caller)),
            None => (&*self.caller, 0),
        };
        let used = self.budget.used(resource).saturating_sub(amount) + margin;
        let free = self.ceiling(resource).saturating_sub(used);
        let by_sender = held_by(sender) + margin;
        let by_cluster = self
            .cluster
            .get()
            .map_or(0, |cluster| held_by(cluster) + margin);

        let most = match self.priority {
            // What is free to these includes the reserves, so thrice that would leave reads
            // nothing.
            Priority::Control => free,
            Priority::Ordinary | Priority::Poll => 3 * free,
        };
        // A caller who holds little is served even on a cluster that others have filled.
        let holds_little = by_sender <= free / 4;
        by_sender <= most && (by_cluster <= free || holds_little)
    }
}

impl Drop for Payer {
    fn drop(&mut self) {
        for (resource, amount) in self.own_cost() {
            self.give_back(resource, amount);
        }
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
        self.payer.take(self.resource, more)?;
        self.amount += more;
        Ok(())
    }

    pub fn shrink(&mut self, less: usize) {
        self.amount -= less;
        self.payer.give_back(self.resource, less);
    }

    /// These bytes, holding this charge until the last copy of them has been written or dropped.
    pub fn attach_to(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        bytes_holding(bytes, self)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.payer.give_back(self.resource, self.amount);
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::*;
    use super::*;
    use crate::service::budget::Plan;

    fn budget() -> &'static Budget {
        crate::service::layer::leak(Budget::new(Plan::new(1 << 30, 1 << 20, 1600)))
    }

    /// As many requests as the budget lets this caller make to this cluster.
    /// The caller "hub/ana" is "ana" as the sender "hub" names her.
    fn flood(
        budget: &'static Budget,
        caller: &str,
        cluster: &Arc<Account>,
        priority: Priority,
    ) -> Vec<Arc<Payer>> {
        let account = match caller.split_once('/') {
            Some((sender, named)) => budget.account_of(&sender.into()).child(named),
            None => budget.account_of(&caller.into()),
        };
        let request = || budget.request(account.clone(), priority, 1).ok();
        std::iter::from_fn(|| request().filter(|payer| payer.bind(cluster).is_ok())).collect()
    }

    #[test]
    fn many_large_callers_leave_memory_for_small_ones() {
        let budget = budget();
        let request = |caller: &str| {
            budget
                .request(budget.account_of(&caller.into()), Ordinary, 40_000)
                .ok()
        };
        let mut held = Vec::new();
        for abuser in 0..30 {
            let payer = budget.own_work(budget.account_of(&abuser.to_string().into()), Ordinary);
            held.extend(std::iter::from_fn(|| {
                payer.charge(Resource::Memory, 30_000).ok()
            }));
        }
        let poll = budget.own_work(Arc::default(), Poll);
        let _list = poll
            .charge(Resource::Memory, budget.capacity(Resource::Memory) / 6)
            .unwrap();
        let guests: Vec<_> = (0..100)
            .map(|guest| request(&format!("guest {guest}")))
            .collect();
        assert!(guests.iter().all(Option::is_some));
    }

    #[test]
    fn what_polls_hold_does_not_count_against_the_part_kept_for_small_callers() {
        let budget = budget();
        let poll = budget.own_work(Arc::default(), Poll);
        let _lists = poll
            .charge(
                Resource::Memory,
                budget.capacity(Resource::Memory) / 32 * 23,
            )
            .unwrap();
        let reader = budget.own_work(Arc::default(), Ordinary);
        assert!(reader.charge(Resource::Memory, 2 * SMALL_CALLER).is_ok());
    }

    #[test]
    fn a_flooded_cluster_leaves_room_for_other_clusters_other_callers_and_control() {
        let budget = budget();
        let hung = Arc::default();
        let held = flood(budget, "abuser", &hung, Ordinary);
        assert_eq!(held.len(), 601);
        assert_eq!(
            flood(budget, "abuser", &Arc::default(), Ordinary).len(),
            300
        );
        assert_eq!(flood(budget, "guest", &hung, Ordinary).len(), 120);
        assert_eq!(flood(budget, "abuser", &hung, Control).len(), 500);
        drop(held);
        assert_eq!(budget.used(Resource::Requests), 0);
        assert_eq!(budget.used(Resource::Memory), 0);
    }

    #[test]
    fn named_callers_divide_their_senders_share_and_never_enlarge_it() {
        let budget = budget();
        let cluster = Arc::default();
        let without_names = flood(budget, "hub", &cluster, Ordinary).len();
        let held: Vec<_> = (0..50)
            .map(|n| flood(budget, &format!("hub/{n}"), &cluster, Ordinary))
            .collect();
        assert_eq!(held[0].len(), 301);
        assert_eq!(held[1].len(), 150);
        assert_eq!(budget.used(Resource::Requests), without_names);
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
