//! The cap on one cluster's sockets, and the queue for them, shared by all threads.
//!
//! Invariants:
//! - `leased + idle.len() <= max_connections`. A lease is the right to one socket, which it closes
//!   or hands back before the right passes on. After the cap is lowered, old leases run out first.
//! - Long calls hold at most `long_cap` leases.
//! - No waiter could be admitted: every change that frees a lease ends in `admit_waiters`.
//!
//! Races: a lease sent to a waiter that has just left is dropped, which passes it on. Leases are
//! sent and dropped only while the lock is free.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::NotSent;
use super::connection::{Connection, this_thread};
use super::replicas::Replicas;
use crate::config::Limits;

/// Another thread's connection is taken over, rather than a new one made, once it has been idle this long.
const ABANDONED: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Short,
    Long,
}

pub(super) struct Pool(Mutex<State>);

struct State {
    limits: Limits,
    replicas: Replicas,
    leased: usize,
    leased_long: usize,
    /// Most recently used last.
    #[expect(clippy::vec_box, reason = "connections are large and move in and out")]
    idle: Vec<Box<Connection>>,
    /// One queue for each lane, in order of `Waiter::number`.
    waiters: [VecDeque<Waiter>; 2],
    arrivals: u64,
    closed: bool,
}

struct Waiter {
    number: u64,
    lease: oneshot::Sender<Lease>,
}

pub struct Usage {
    pub active: usize,
    pub idle: usize,
    pub queued: usize,
}

pub(super) struct Lease {
    /// Absent: the holder dials.
    pub connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
    lane: Lane,
}

/// A place in the queue, given up when dropped.
struct Place<'a> {
    pool: &'a Pool,
    lane: Lane,
    number: u64,
}

impl Pool {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            limits,
            replicas: Replicas::default(),
            leased: 0,
            leased_long: 0,
            idle: Vec::new(),
            waiters: Default::default(),
            arrivals: 0,
            closed: false,
        })))
    }

    pub fn try_lease(self: &Arc<Self>, lane: Lane) -> Option<Lease> {
        let mut state = self.0.lock();
        state.has_room(lane).then(|| state.lease(self, lane))
    }

    pub async fn lease(self: &Arc<Self>, lane: Lane, limit: Duration) -> Result<Lease, NotSent> {
        let (sender, receiver) = oneshot::channel();
        let place = {
            let mut state = self.0.lock();
            if state.has_room(lane) {
                return Ok(state.lease(self, lane));
            }
            // Counted by lane, so that a pile of long calls does not turn reads away.
            if state.waiters[lane as usize].len() >= state.limits.max_queue.0 {
                return Err(NotSent::QueueFull);
            }
            state.arrivals += 1;
            let number = state.arrivals;
            state.waiters[lane as usize].push_back(Waiter { number, lease: sender });
            Place { pool: self, lane, number }
        };
        let lease = tokio::time::timeout(limit, receiver).await;
        let lease = lease.ok().and_then(Result::ok).ok_or(NotSent::QueueTimeout)?;
        std::mem::forget(place);
        Ok(lease)
    }

    fn admit_waiters<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        while let Some((lane, waiter)) = state.next_waiter() {
            let lease = state.lease(self, lane);
            MutexGuard::unlocked(&mut state, || drop(waiter.lease.send(lease)));
        }
    }

    pub fn set_limits(self: &Arc<Self>, limits: Limits) {
        let mut state = self.0.lock();
        state.limits = limits;
        let room = limits.max_connections.0.saturating_sub(state.leased);
        state.idle.truncate(room);
        self.admit_waiters(state);
    }

    pub fn replicas<T>(&self, with: impl FnOnce(&mut Replicas) -> T) -> T {
        with(&mut self.0.lock().replicas)
    }

    /// Closes the idle connections that are dead, old, unused or to the wrong address.
    pub fn sweep(&self) {
        let now = Instant::now();
        let mut state = self.0.lock();
        let mut idle = std::mem::take(&mut state.idle);
        idle.retain_mut(|connection| state.wants(connection, now));
        state.idle = idle;
    }

    /// Calls in flight finish, but their connections are not kept.
    pub fn close(&self) {
        self.0.lock().closed = true;
        self.sweep();
    }

    pub fn usage(&self) -> Usage {
        let state = self.0.lock();
        Usage { active: state.leased, idle: state.idle.len(), queued: state.waiters.iter().map(VecDeque::len).sum() }
    }
}

impl State {
    fn has_room(&self, lane: Lane) -> bool {
        let cap = self.limits.max_connections.0;
        let long_cap = (cap - cap.div_ceil(4)).max(1);
        self.leased < cap && (lane == Lane::Short || self.leased_long < long_cap)
    }

    /// The one that has waited longest among those there is room for.
    fn next_waiter(&mut self) -> Option<(Lane, Waiter)> {
        let first_in = |lane: Lane| Some((self.waiters[lane as usize].front()?.number, lane));
        let (_, lane) = [Lane::Short, Lane::Long]
            .into_iter()
            .filter_map(first_in)
            .filter(|(_, lane)| self.has_room(*lane))
            .min_by_key(|(number, _)| *number)?;
        Some((lane, self.waiters[lane as usize].pop_front()?))
    }

    fn lease(&mut self, pool: &Arc<Pool>, lane: Lane) -> Lease {
        let connection = self.take_idle();
        self.leased += 1;
        self.leased_long += usize::from(lane == Lane::Long);
        Lease { connection, pool: pool.clone(), lane }
    }

    fn take_idle(&mut self) -> Option<Box<Connection>> {
        let (here, now) = (this_thread(), Instant::now());
        loop {
            let oldest = self.idle.first()?;
            let at_cap = self.leased + self.idle.len() >= self.limits.max_connections.0;
            let own = self.idle.iter().rposition(|connection| connection.home == here);
            let index = own.or_else(|| (at_cap || now - oldest.idle_since >= ABANDONED).then_some(0))?;
            let mut connection = self.idle.remove(index);
            if self.wants(&mut connection, now) {
                return Some(connection);
            }
        }
    }

    fn wants(&self, connection: &mut Connection, now: Instant) -> bool {
        !self.closed
            && connection.is_quiet()
            && now < connection.idle_since + self.limits.idle_timeout.0
            && now < connection.born + self.limits.max_connection_age.0
            && self.replicas.current().is_some_and(|current| Arc::ptr_eq(current, &connection.replica))
    }
}

impl Lease {
    /// The answer has been read to its end.
    pub fn end_call(&mut self, stays_open: bool) {
        if let Some(connection) = self.connection.as_mut().filter(|_| stays_open) {
            connection.end_call();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let connection = self.connection.take().filter(|connection| !connection.busy);
        let mut state = self.pool.0.lock();
        state.leased -= 1;
        state.leased_long -= usize::from(self.lane == Lane::Long);
        if let Some(mut connection) = connection {
            connection.idle_since = Instant::now();
            if !state.closed && state.leased + state.idle.len() < state.limits.max_connections.0 {
                state.idle.push(connection);
            }
        }
        self.pool.admit_waiters(state);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let waiters = &mut self.pool.0.lock().waiters[self.lane as usize];
        if let Ok(index) = waiters.binary_search_by_key(&self.number, |waiter| waiter.number) {
            waiters.remove(index);
        }
    }
}
